"""Formulas for a picture, in the names of its boxes: the rule on a wire, and the gradient in a box."""

from contextlib import suppress

import numpy as np

from ...core.node import Node
from ...core.op import Array, Shape, Value
from ...eager.routes import as_identified, skipped_by
from ...ops.activations import sigmoid, softmax
from ...ops.base import shape_of
from ..names.name import Name
from ..names.naming import Naming
from ..notation import names_in
from .arrays import TooTangled
from .axes import layout_of
from .code import Code
from .derivation import Derivation
from .layout import Arranger
from .polynomial import Polynomial
from .program import Program

_LONGEST = 12  # Later formulas refer by name to a gradient that costs more than this.


def _textbook(node: Node) -> Node:
    """A sigmoid or a softmax that was typed out is one."""
    form = as_identified(node)
    return form if form.op in (sigmoid, softmax) else node


def _program(naming: Naming, root: Node, starts: list[Node], inputs: list[Node], names: dict[Node, Name]) -> Program:
    """It begins at the `inputs`, and no op in it has a name but for the `names`."""

    def view(node: Node) -> Node:
        return node if any(skipped in inputs for skipped in skipped_by(node)) else _textbook(node)

    program = Program(naming, root, starts[0], view, {node: names[node] for node in inputs}, starts[1:])
    program.without_loops()
    program.names = {copy: name for copy, name in program.names.items() if not copy.args}
    program.names |= {program.copies[node]: name for node, name in names.items() if node in program.copies}
    return program


def local_rule(
    naming: Naming, node: Node, source: Node, names: dict[Node, Name], seed: Name | None, seconds: float
) -> Value:
    """What `node` sends back to `source` when its gradient is `seed`, or 1. The other `names` are the only inputs."""
    program = _program(naming, node, [source], [other for other in names if other is not node], names)
    derivation = Derivation(program, frozenset(), seconds, invents_names=False)
    derivation.run(seed, is_jacobian=False)
    arranger, found = Arranger(derivation.lowering, derivation.simplifier), derivation.lines[-1][0].closed
    if seed is None and node.shape:  # It is the factor for each entry, which may be left to broadcast.
        return arranger.loose(found, layout_of(source.shape))
    return _written(arranger, found, source.shape)


def _written(arranger: Arranger, gradient: Polynomial, shape: Shape) -> Value:
    """One number may stand for all the entries, but a vector may not stand for a matrix."""
    loose = arranger.loose(gradient, layout_of(shape))
    return loose if shape_of(loose) in ((), shape) else arranger.full(gradient, layout_of(shape))


def gradient_formulas(
    naming: Naming, root: Node, inputs: list[Node], names: dict[Node, Name], values: dict[Node, Array], seconds: float
) -> tuple[dict[Node, Value], list[str]]:
    """The formulas that could be derived in time and that give these `values`, and the facts that they rest on."""
    starts = [node for node in inputs if node.requires_grad]
    program = _program(naming, root, starts, inputs, names)
    derivation = Derivation(program, frozenset(), seconds, _LONGEST, invents_names=False)
    with suppress(TooTangled):
        derivation.run(None, is_jacobian=False)
    derivation.algebra.allow(seconds)
    arranger = Arranger(derivation.lowering, derivation.simplifier)
    nodes = {name.text: node for node, name in names.items() if node in values}
    found = {}
    for line, _ in derivation.lines:
        if node := nodes.get(line.name.of or ""):
            line.name.value = values[node]
            with suppress(TooTangled):
                expression = _written(arranger, line.closed, node.shape)
                if gives(expression, values[node]):
                    found[node] = expression
    return found, list(derivation.algebra.facts)


def gives(expression: Value, expected: Array) -> bool:
    """Where the formula is 0 / 0 at these values, it is still the one to read."""
    if any(name.value is None for name in names_in(expression)):
        return False
    code = Code()
    try:
        value = np.asarray(eval(code(expression), code.namespace), float)
    except np.linalg.LinAlgError:
        return False
    tolerance = np.finfo(expected.dtype).eps ** 0.5 * np.max(np.abs(expected), initial=1e-3)
    return not np.any(np.isfinite(value) & (np.abs(value - expected) > tolerance))
