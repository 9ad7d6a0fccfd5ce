"""What a traced value inherits from those that it was computed from."""

from collections.abc import Callable, Sequence

from ..core.node import Node
from ..eager.ancestry import ancestors
from ..eager.routes import computed, computed_parents
from ..ops.arithmetic import add, divide, multiply, negative, power, remainder, subtract
from ..ops.copies import astype, detach
from ..ops.discrete import floor_divide
from ..ops.selection import absolute

_PYTHON_OPERATORS = {add, subtract, multiply, divide, power, negative, absolute, remainder, floor_divide, detach}


class Inherited(dict[Node, bool]):
    """A fact about each node. Unless it has been set, it follows by a rule from the facts about its parents."""

    def __init__(self, rule: Rule, sources_of: Callable[[Node], Sequence[Node | None]] = computed_parents) -> None:
        self.rule, self.sources_of = rule, sources_of

    def __missing__(self, node: Node) -> bool:
        if all(source is None or source in self for source in self.sources_of(node)):
            unknown = [node]
        else:
            unknown = ancestors([node], lambda n: () if n in self else self.sources_of(n))
        for earlier in unknown:
            if earlier not in self:
                self[earlier] = self.rule(earlier, self)
        return self[node]


type Rule = Callable[[Node, Inherited], bool]


def is_discrete(node: Node) -> bool:
    if node.op is astype:
        return bool(node.value.dtype.kind != "f")
    return bool(node.parents) and not node.op.rules and node.op is not detach


def varies(node: Node, known: Inherited) -> bool:
    """Its value may be another at the next call."""
    return any(known[parent] for parent in computed_parents(node) if parent)


def operands_in_python(node: Node) -> Sequence[Node | None]:
    return computed_parents(node) if computed(node).op in _PYTHON_OPERATORS else ()


def is_python_float(node: Node, known: Inherited) -> bool:
    """In an eager call it would be one of Python's numbers, which adapt to float32 as arrays do not."""
    form = computed(node)
    are_numbers = (known[p] if p else type(arg) in (int, float) for arg, p in zip(form.args, form.parents))
    return form.op in _PYTHON_OPERATORS and all(are_numbers)


def is_plain(node: Node, known: Inherited) -> bool:
    """In an eager call it would be no tensor."""
    if node.parameter is not None:
        return False
    sources = [parent for parent in computed_parents(node) if parent]
    is_from_plain = bool(sources) and all(known[source] for source in sources) and not node.requires_grad
    return is_from_plain or node.op is not astype and is_discrete(node)
