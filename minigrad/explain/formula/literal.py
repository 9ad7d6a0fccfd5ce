"""Plain steps: one line for each gradient, just as the rules compute it. The time is linear in the graph."""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.backward import walk
from ...core.node import Node, leaf
from ...core.op import Op, Shape, Value
from ...eager.ancestry import ancestors
from ...eager.interpreter import current, node_of
from ...eager.masks import Masked
from ...eager.rules import Rules
from ...eager.tensor import wrap
from ...graph.expression import Step
from ...graph.tracing import LiteralTracer
from ...ops.indexing import last_writes
from ..names.arrays import description_of, letters_for
from ..names.name import Letters, Name
from ..notation import SYMBOL, is_a, size, step, symbol
from .equations import Equation, Equations
from .program import Program
from .spelling import SPELLINGS, spelled

_LONGEST = 12  # A gradient of more names and ops than this gets a line of its own.


def backward_graph(root: Node, seed: Node, is_masked: bool) -> dict[Node, Node]:
    """The graph of each gradient."""
    rules = Rules(root, set(ancestors([root])))
    with current.using(LiteralTracer(records=True)):
        apply_rule = Masked(rules, wrap(seed)).apply_rule if is_masked else rules.on_tensors
        found = walk(root, wrap(seed), apply_rule, rules.wanted) if root.requires_grad else {}
        return {node: node_of(g) if hasattr(g, "_node") else leaf(g) for node, g in found.items()}


def for_people(op: Op, args: Sequence[Value], shape: Shape) -> Value:
    return spelled(op, args, for_people) if op in SPELLINGS else step(op, *args, shape=shape)


def for_code(op: Op, args: Sequence[Value], shape: Shape) -> Value:
    return step(op, *args, shape=shape)


class Constants:
    """Names for the arrays that rules bring in."""

    def __init__(self, letters: Letters) -> None:
        self.letters = letters

    def of(self, value: Value) -> Value:
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if not value.ndim:
            return value.item()
        name = self.letters.invent(letters_for(value), value.shape, value)
        name.note = description_of(value)
        return symbol(name)


def plain_steps(
    program: Program, seed: Name | None, is_masked: bool, make: Callable[[Op, Sequence[Value], Shape], Value]
) -> Equations:
    letters = Letters(program.naming.letters.taken)
    constants, names = Constants(letters), dict(program.names)
    first = leaf(np.ones_like(program.root.value)[()] if seed is None or seed.value is None else seed.value)
    if seed is not None:
        names[first] = seed
    found = backward_graph(program.root, first, is_masked)
    result = found.get(program.target) or leaf(np.zeros_like(program.target.value))
    owners = {g: node for node, g in found.items()} | {result: program.target}

    def name_of(node: Node) -> Name:
        if node not in names:
            names[node] = letters.invent("t" if node.args else "w", node.shape, node.value, numbered=bool(node.args))
            names[node].note = "" if node.args else f"the parameter of shape {node.shape}"
        return names[node]

    written: dict[Node, Value] = {}
    lines, definitions = [], []
    for node in ancestors([result], lambda node: () if node in program.names else node.parents):
        if node in program.names or node is first and seed or not node.args and node.requires_grad:
            x = symbol(name_of(node))
        elif not node.args or node.op is last_writes:
            x = constants.of(node.value)
        else:
            args = [written[parent] if parent else constants.of(arg) for arg, parent in zip(node.args, node.parents)]
            x = make(node.op, args, node.shape)
            if node.serial < first.serial and (node.requires_grad or size(x) > _LONGEST) and not is_a(x, SYMBOL):
                definitions.append(Equation(name_of(node), [x]))
                x = symbol(name_of(node))
        if node is result or type(x) is Step and not is_a(x, SYMBOL) and (node in owners or size(x) > _LONGEST):
            name = (
                name_of(owners[node]).gradient()
                if node in owners
                else Name(letters.fresh("g", numbered=True), node.shape)
            )
            lines.append(Equation(name, [x]))
            x = symbol(name)
        written[node] = x
    return Equations(lines, lines, definitions)
