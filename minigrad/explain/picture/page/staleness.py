"""Finding a value that left a graph, as by `x.item()` or `mask = x > 0`, and may have gone back into it."""

import ast

from ....core.node import LEAF, Node
from ....eager.ancestry import ancestors
from ....eager.exits import MOST_KEPT
from ....eager.sites import location
from ....ops.copies import detach
from ...names.arithmetic import is_a_plain_number
from ...names.naming import Naming
from ...names.operands import operands_of
from ...names.source import Typed, typed_at
from ..scene import Scene

_ONLY_COMPARE = ("max", "min", "sorted")


def stale_value(scene: Scene) -> str | None:
    """What may be out of date at other inputs."""
    oldest = min(node.serial for node in scene.graph if node.requires_grad)
    for node in scene.graph:
        is_forgotten = node.op is not LEAF and not node.args
        is_cut = any(parent and not parent.args and parent not in scene.labels.given for parent in node.parents)
        if not node.requires_grad and node.serial > oldest and (is_forgotten or is_cut):
            return scene.labels.given[node].text if node in scene.labels.given else "a constant"

    latest, rebuilt = _latest_arrival_of_data(scene.graph, scene.naming), _rebuilt_expressions(scene.naming)
    if len(scene.exits) == MOST_KEPT and oldest < min(scene.exits[0].serial, latest):
        return "a constant"
    for serial, site in scene.exits:
        if site is not None and oldest < serial < latest:
            typed = typed_at(site)
            if typed is None or not (typed.node in rebuilt or _is_only_looked_at(typed)):
                return f"{ast.unparse(typed.node) if typed else 'a value'} ({location(site)})"
    return None


def _latest_arrival_of_data(graph: list[Node], naming: Naming) -> int:
    """The serial of the last node that has a constant which was not typed as a number."""
    numbers = {use.operand for use in naming.instructions.uses() if is_a_plain_number(use.expression)}
    for node in reversed(graph):
        if not node.args and not node.requires_grad:
            return node.serial
        if any(operand.parent is None and naming.is_data(operand) for operand in set(operands_of(node)) - numbers):
            return node.serial
    return 0


def _rebuilt_expressions(naming: Naming) -> set[ast.AST]:
    """Those that the replay computes from its own nodes, such as the condition in `np.where(z > 0, z, 0)`."""
    found: set[ast.AST] = set()
    for use in naming.instructions.uses():
        graph = naming.data.graphs.get(use.operand)
        if graph is not None and any(node.op is detach for node in ancestors([graph])):
            found.update(ast.walk(use.expression))
    for datum in naming.data.leaves.values():
        found.difference_update(ast.walk(datum.expression) if datum.expression else ())
    return found


def _is_only_looked_at(typed: Typed) -> bool:
    """It is printed, or decides the course of the program, which stays as drawn."""
    inner: ast.AST = typed.node
    if _calls(inner, *_ONLY_COMPARE):
        return True
    for outer in (inner, *typed.source.around(inner)):
        if _calls(outer, "print") or isinstance(outer, ast.JoinedStr) or getattr(outer, "test", None) is inner:
            return True
        inner = outer
    return False


def _calls(expression: ast.AST, *names: str) -> bool:
    return isinstance(expression, ast.Call) and ast.unparse(expression.func) in names
