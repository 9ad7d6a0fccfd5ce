"""The gradients and local derivatives in a picture. From a seed that is a tensor, they are recorded."""

from collections.abc import Collection
from functools import partial

from ...core.node import Node
from ...core.op import Value
from ...eager.backward import differentiate
from ...eager.routes import reaching, skipped_by
from ...eager.rules import Rules


def gradients(root: Node, wanted: Collection[Node], graph: list[Node], seed: Value) -> dict[Node, Value]:
    """Those that a stable form goes around take theirs from the graph as it was typed."""
    wanted = {node for node in wanted if node.requires_grad}
    if not wanted:
        return {}
    found = differentiate(Rules(root, wanted, oldest=min(node.serial for node in wanted)), seed, quiet=True)
    for node in wanted.intersection(skipped for form in graph for skipped in skipped_by(form)):
        found |= differentiate(Rules(root, {node}, oldest=node.serial, form=partial(reaching, node)), seed, quiet=True)
    return found


def local_derivative(node: Node, source: Node, through: Collection[Node], seed: Value) -> Value:
    """What `node` sends to `source` through these nodes alone, as they were typed."""
    rules = Rules(node, {source}, oldest=source.serial, within=through, form=lambda typed: typed)
    return differentiate(rules, seed, quiet=True).get(source, seed * 0)
