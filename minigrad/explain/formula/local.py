"""The rule of a few ops taken together, for a picture's wire or a line of the checker's report."""

from ...core.node import Node
from ...core.op import Value
from ..names.name import Name
from ..names.naming import Naming
from .axes import layout_of
from .derivation import Derivation
from .layout import Arranger
from .program import Program

_SECONDS = 1.0


def local_rule(naming: Naming, node: Node, source: Node, names: dict[Node, Name], seed: Name | None) -> Value:
    """What `node` sends back to `source` when its gradient is `seed`, or 1. The `names` are the only inputs."""
    inputs = {other: name for other, name in names.items() if other is not node}
    program = Program(naming, node, source, lambda typed: typed, inputs)
    program.without_loops()
    program.names[program.root] = names[node]
    derivation = Derivation(program, frozenset(), invents_names=False, seconds=_SECONDS)
    derivation.run(seed, is_jacobian=False)
    found = derivation.lines[-1][0].closed
    return Arranger(derivation.lowering, derivation.simplifier).loose(found, layout_of(source.shape))
