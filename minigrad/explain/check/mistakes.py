"""Why a hand-written gradient is wrong, worked out from the numbers."""

from collections.abc import Callable
from fractions import Fraction
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...eager.backward import differentiate
from ...eager.interpreter import RECORDING
from ...eager.rules import Rules
from ...ops.arithmetic import add
from ...ops.elementary import log
from ...ops.selection import clamp, maximum


class Truth(NamedTuple):
    """The right gradient, as far as it is known: entry by entry, or along some directions."""

    x: Value
    values: Value
    project: Callable[[Value], Value]
    accepts: Callable[[Value], bool]  # Of a projected gradient.
    lengths: set[int]  # Of the axes in the problem.

    def matches(self, gradient: Value) -> bool:
        return gradient.shape == self.x.shape and self.accepts(self.project(gradient))


def _ratio(x: Value, y: Value) -> float:
    """The c that brings c * y nearest to x."""
    return float(x @ y / (y @ y)) if y @ y > 0 else 0.0


def _scaled(given: Value, truth: Truth) -> str | None:
    factor = _ratio(truth.project(given), truth.values)
    if not factor or not np.isfinite(factor) or not truth.matches(given / factor):
        return None
    times = float(f"{max(abs(factor), 1 / abs(factor)):.5g}")
    if times == 1:
        return "the sign is flipped" if factor < 0 else None
    if given.size == 1 and times not in truth.lengths and Fraction(times).limit_denominator(4) != times:
        return None  # Any one number is a multiple of any other.
    text = f"it is too {'large' if abs(factor) > 1 else 'small'} by a factor of {times:g}"
    if times in truth.lengths:
        text += ", the length of an axis: " + (
            f"a sum for a mean (divide by {times:g})" if abs(factor) > 1 else "a mean for a sum"
        )
    return "the sign is flipped, and " * (factor < 0) + text


def _right_but_for_scale(given: Value, truth: Truth) -> str | None:
    """An empty string if it is right, the fault if only its scale is wrong, and None otherwise."""
    if given.shape != truth.x.shape:
        return None
    scale = "" if truth.matches(given) else _scaled(given, truth)
    return scale and f"; also, {scale}"


def _misshapen(given: Value, truth: Truth) -> str:
    shape, text = truth.x.shape, f"the shapes differ: it has {given.shape}, but the argument has {truth.x.shape}"
    if given.size == truth.x.size:
        return text + ("; its values are right once reshaped" if truth.matches(given.reshape(shape)) else "")
    guess = ""
    for axes in (a for n in range(1, given.ndim + 1) for a in combinations(range(given.ndim), n)):
        total, which = given.sum(axes), f"axis {axes[0]} was" if len(axes) == 1 else f"axes {axes} were"
        if total.size == truth.x.size and all(given.shape[i] > 1 for i in axes):
            if (also := _right_but_for_scale(total.reshape(shape), truth)) is not None:
                return f"{text}; {which} not summed{also}"
            guess = guess or f"; it looks as if {which} not summed"
    return text + guess


def diagnose(given: Value, truth: Truth) -> str | None:
    """What is wrong with a gradient that does not match, if it is one of the usual things."""
    if given.ndim > 1 and given.size > 1 and given.shape == truth.x.shape and (scale := _scaled(given, truth)):
        return scale
    if given.ndim > 1 and (also := _right_but_for_scale(given.T, truth)) is not None:
        return f"it is transposed{also}"
    if given.shape != truth.x.shape:
        return _misshapen(given, truth)
    if not np.isfinite(given).all():
        return "it has entries that are not finite"
    if scale := _scaled(given, truth):
        return scale
    missing = truth.values - truth.project(given)
    for term, what in ((truth.x, "the parameter"), (np.sign(truth.x), "the parameter's sign")):
        weight = _ratio(missing, truth.project(term))
        if given.size > 1 and given.any() and weight and truth.matches(given + weight * term):
            fault = "is missing" if weight > 0 else "is extra, or has the wrong sign"
            return f"the difference is a multiple of {what} ({weight:.4g} times it): a penalty term {fault}"
    # The data's term may be scaled wrongly while the penalty's is right.
    terms = np.column_stack([truth.project(given), truth.project(truth.x)])
    if len(terms) > 2 and given.any():
        scale, weight = np.linalg.lstsq(terms, truth.values)[0]
        if scale and truth.matches(scale * given + weight * truth.x):
            cause = _scaled((scale * given + weight * truth.x) / scale, truth)
            return cause and f"apart from a multiple of the parameter (a penalty term), {cause}"
    return None


def without_epsilons(root: Node, target: Node) -> tuple[float, Value]:
    """The epsilon that guards a logarithm in this graph, and the gradient with it taken out."""
    copies: dict[Node, Node] = {}
    found = 0.0
    for node in ancestors([root]):
        operands = [copies.get(x, x) if isinstance(x, Node) else x for x in node.operands]
        guard = node.parents[0] if node.op is log and node.parents else None
        if guard is not None and guard.op in (add, clamp, maximum):
            tiny = [x for x in guard.operands if isinstance(x, float | np.floating) and 0 < x <= 1e-4]
            inner = [x for x in guard.parents if x and x.requires_grad]
            if tiny and len(inner) == 1:
                found, operands = float(tiny[0]), [copies.get(inner[0], inner[0])]
        if any(a is not b for a, b in zip(operands, node.operands)):
            copies[node] = RECORDING.node_for(node.op, operands)
    if root not in copies:
        return 0.0, None
    return found, differentiate(Rules(copies[root], {target}), np.ones_like(root.value)[()], quiet=True).get(target)
