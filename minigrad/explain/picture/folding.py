"""Deciding what a picture shows: which nodes get a box, and which are folded into one."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ...core.node import Node
from ...eager.finite import is_finite
from ...eager.names import LAYER
from ...eager.parameters import parameter_of
from ...eager.routes import computed
from ...ops.arithmetic import add
from ..formula.forward import ACTIVATIONS
from ..names.loops import longest_repeat

MAX_BOXES = 40
_MAX_EXPRESSION = 9  # Ops in the label of one box.


@dataclass(eq=False)
class Group:
    """Nodes shown as one box, which stands for the last of them."""

    kind: str  # "value", "repeat", "inputs" or "rest".
    nodes: list[Node] = field(default_factory=list)
    period: int = 0


def _crossing(body: list[Node], steps: dict[Node, Node]) -> int:
    sources = {parent for node in body for parent in steps[node].parents if parent and is_op(parent, steps)}
    return len(sources - set(body))


def _repeats(ops: list[Node], steps: dict[Node, Node], named: set[Node]) -> list[Group]:
    kinds: dict[str, int] = {}
    codes = np.array([kinds.setdefault(steps[node].op.name, len(kinds)) for node in ops])
    groups = []
    for _ in range(8):
        start, period, length = longest_repeat(codes, fewest=4, shortest=12)
        if not length:
            break
        # A round ends where the fewest values cross into the next, and on a named value if that is a tie.
        scores = {
            end: (_crossing(ops[end - period : end], steps), ops[end - 1] not in named)
            for end in range(start + length, start + length - period, -1)
        }
        end = min(scores, key=lambda end: (*scores[end], bool((end - start) % period)))
        start = end - (end - start) // period * period
        groups.append(Group("repeat", ops[start:end], period))
        codes[start:end] = -1 - np.arange(start, end)
    return groups


def first_fault(graph: list[Node]) -> Node | None:
    """The oldest value that is not finite, if the result is not."""
    return None if is_finite(graph[-1].value) else next(node for node in graph if not is_finite(node.value))


def fold(steps: dict[Node, Node], named: set[Node], enabled: bool | None) -> dict[Node, Group]:
    """The group of each node. `steps` maps the nodes, oldest first, to their typed forms."""
    graph = list(steps)
    root, fault = graph[-1], first_fault(graph)
    ops = [node for node in graph if is_op(node, steps)]
    users: dict[Node, list[Node]] = {node: [] for node in graph}
    for node in ops:
        for parent in filter(None, steps[node].parents):
            users[parent].append(node)

    owner: dict[Node, Group] = {}
    for group in _repeats(ops, steps, named) if enabled is not False or len(ops) > 5 * MAX_BOXES else ():
        owner |= dict.fromkeys(group.nodes, group)
        _gather_inputs(group, steps, users, owner)
    if fault:
        owner[fault] = Group("value", [fault])

    has_steps = any(node in named or LAYER.of(node) for node in ops if node is not root)
    keep = named | {root} | {node for node in ops if LAYER.of(node)}
    if enabled is False or enabled is None and not has_steps and len(ops) <= 6 and not any(n.value.ndim for n in ops):
        keep |= set(ops)
    else:
        # A layer reads best as two boxes, the sum and its activation, whether or not the user named them.
        for node in ops:
            form = computed(node)
            if form.op in ACTIVATIONS and (total := form.parents[0]) and is_layer(total):
                keep |= {node, total}
    for node in reversed(graph):
        if node not in owner and (node.requires_grad or node in keep):
            groups = {owner[user] for user in users[node] if user in owner}
            joins = len(groups) == 1 and node not in keep and is_op(node, steps) and _has_room(next(iter(groups)), node)
            group = groups.pop() if joins else Group("value")
            group.nodes.insert(0, node)
            owner[node] = group
    _limit(owner, steps, root, fault, MAX_BOXES * (1 if enabled is not False else 5))
    return owner


def _has_room(group: Group, *nodes: Node) -> bool:
    """Arrays get longer labels than scalars, since their loss is best read as one line."""
    has_arrays = any(node.value.ndim for node in (*nodes, *group.nodes))
    return group.kind == "value" and len(group.nodes) < _MAX_EXPRESSION * (1 + has_arrays)


def is_layer(node: Node) -> bool:
    """Whether a node is a matrix product, or one plus something."""
    parts = (node, *node.parents) if node.op is add else (node,)
    return any(part and part.op.name.endswith("matmul") for part in parts)


def is_op(node: Node, steps: dict[Node, Node]) -> bool:
    return bool(steps[node].args)


def _gather_inputs(
    group: Group, steps: dict[Node, Node], users: dict[Node, list[Node]], owner: dict[Node, Group]
) -> None:
    """The parameters that each round has for itself, such as a layer's weights, share one box."""
    places: dict[tuple[int, int], list[Node]] = {}
    for position, node in enumerate(group.nodes):
        for i, parent in enumerate(steps[node].parents):
            if parent and not is_op(parent, steps) and len(set(users[parent])) == 1 and parent not in owner:
                places.setdefault((position % group.period, i), []).append(parent)
    for nodes in places.values():
        if len(nodes) > 2 and nodes[0].requires_grad:
            owner |= dict.fromkeys(nodes, Group("inputs", nodes))


def _limit(owner: dict[Node, Group], steps: dict[Node, Node], root: Node, fault: Node | None, most: int) -> None:
    """Keep the boxes nearest the result, the fault and the most used parameters; the rest become one."""
    if len(set(owner.values())) <= most:
        return
    near = {owner[root]: None}
    pending = [owner[root]]
    for group in pending:
        for parent in (p for node in group.nodes[-100:] for p in steps[node].parents if p in owner):
            if owner[parent] not in near and len(near) < 3:
                near[owner[parent]] = None
                pending.append(owner[parent])
    uses = Counter(owner[p] for step in steps.values() for p in step.parents if p in owner and parameter_of(p))
    kept = {*near, *(group for group, _ in uses.most_common(4)), owner.get(fault)}  # type: ignore[arg-type]
    rest = Group("rest", [node for node in steps if node in owner and owner[node] not in kept])
    owner |= dict.fromkeys(rest.nodes, rest)
