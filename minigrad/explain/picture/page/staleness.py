"""Finding a value that was taken out of a tensor, as by `x.item()` or `mask = x > 0`, and went back into its graph."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from ....core.node import LEAF
from ....ops.discrete import OF_VALUES
from ...names.operands import callee_of
from ...names.source import Typed
from ..scene import Scene

_CONVERSIONS = {*OF_VALUES, *"item data numpy tolist detach stop_gradient grad float int bool array asarray".split()}
_BY_SHAPES = "cross_entropy diag tril triu trace tile repeat roll pad take take_along_axis".split()
_OF_A_SHAPE = ("shape", "size", "ndim")


def stale_value(scene: Scene) -> str | None:
    naming = scene.naming
    tensors = {text.partition("[")[0] for node, text in naming.texts.items() if node.requires_grad}
    seen = set()
    for node, datum in naming.data.leaves.items():
        typed = naming.instructions.typed(datum.operand.node)
        # An index or a mask that no source accounts for may be the order in which `np.sort` found the entries.
        is_unexplained = datum.expression is None and node.value.dtype.kind in "biu"
        if is_unexplained and not (typed and _indexes_by_shapes(typed)):
            return "an index or a mask in it"
        expression = datum.expression or (typed and typed.node)
        if typed and expression and expression not in seen:
            seen.add(expression)
            if any(_converts(part, tensors) for part in _parts_behind(expression, typed)):
                return ast.unparse(datum.expression) if datum.expression else "a constant"
    oldest = min(node.serial for node in scene.graph if node.requires_grad)
    for node in scene.graph:
        is_forgotten = node.op is not LEAF and not node.args
        is_cut = any(parent and not parent.args and parent not in scene.labels.given for parent in node.parents)
        if not node.requires_grad and node.serial > oldest and (is_forgotten or is_cut):
            return scene.labels.given[node].text if node in scene.labels.given else "a constant"
    return None


def _indexes_by_shapes(typed: Typed) -> bool:
    """Or by plain arguments, which are checked in the source."""
    return callee_of(typed.node) in _BY_SHAPES if isinstance(typed.node, ast.Call) else True


def _variables_in(expression: ast.AST) -> Iterator[str]:
    """Those whose values count, and not only their shapes."""
    if isinstance(expression, ast.Name):
        yield expression.id
    elif getattr(expression, "attr", None) not in _OF_A_SHAPE:
        for part in ast.iter_child_nodes(expression):
            yield from _variables_in(part)


def _converts(part: ast.AST, tensors: set[str]) -> bool:
    function = part.func if isinstance(part, ast.Call) else part if isinstance(part, ast.Attribute) else None
    name = getattr(function, "attr", None) or getattr(function, "id", None)
    is_conversion = isinstance(part, ast.Compare) or name in _CONVERSIONS
    return is_conversion and not tensors.isdisjoint(_variables_in(part))


def _parts_behind(expression: ast.AST, typed: Typed) -> Iterator[ast.AST]:
    """Those of an expression, those of what its function assigns to the variables in it, and so on."""
    function = typed.function()
    assigned: dict[str, list[ast.AST]] = defaultdict(list)
    for node in ast.walk(function or typed.source.tree):
        if isinstance(node, ast.Assign) and Typed(typed.source, node).function() is function:
            for name in _variables_in(node.targets[0]):
                assigned[name].append(node.value)
    pending = [expression]
    for value in pending:
        yield from ast.walk(value)
        pending += [earlier for name in _variables_in(value) for earlier in assigned.pop(name, ())]
