"""What the compiler adds to an expression graph: a guard on its results, and a choice of layouts."""

import math
from collections.abc import Iterable

import numpy as np

from ..core.op import Op, Shape, Value
from ..eager.stable.ranges import is_within
from ..graph.expression import COPY, SCATTER_ALL, Step
from ..graph.rewriting import Builder
from ..ops.arithmetic import add, square
from ..ops.axes import REDUCED, Flow
from ..ops.discrete import greater, less, logical_and, logical_or, not_equal
from ..ops.parallel import SHORT_DOT
from ..ops.reductions import summed
from ..ops.selection import absolute, choose


def _probe(x: Value) -> Value:
    return np.vdot(x, x) if x.size <= SHORT_DOT else np.add.reduce(x, None)


# One number that is finite only if every entry is.
PROBE = Op(
    "probe",
    _probe,
    axes=lambda x: Flow((), [[REDUCED for _ in x.shape]]),
    expansion=lambda x: summed(square(x), tuple(range(len(x.shape))), False),
)


def _range_expansion(x: Value, low: float, high: float, or_zero: bool) -> Value:
    size = absolute(x)
    is_outside = greater(size, high)
    if low:
        is_small = less(size, low)
        is_outside = logical_or(is_outside, logical_and(is_small, not_equal(x, 0)) if or_zero else is_small)
    return summed(choose(is_outside, math.nan, 0.0), tuple(range(len(x.shape))), False)


# 0 if each entry is between two sizes, and otherwise NaN.
RANGE_PROBE = Op(
    "range_probe",
    lambda x, *limits: np.float64(0 if is_within(x, *limits) else math.nan),
    axes=lambda x, *limits: Flow((), [[REDUCED for _ in x.shape]]),
    expansion=_range_expansion,
)
PROBES = (PROBE, RANGE_PROBE)


def guard(build: Builder, results: list[Step], ranges: list[tuple[Step, float, float, bool]]) -> Step:
    """One number that is finite only if all the results are, the builder's conditions hold, and all is in range."""
    suspects = [build(choose, condition, 0.0, math.nan) for condition in build.conditions]
    suspects += [build(RANGE_PROBE, *limits, like=np.float64(0)) for limits in ranges]
    for result in results:
        result = result.args[0] if result.op is COPY else result
        suspects += result.operands if result.op is SCATTER_ALL else [result]
    total = build.constant(0.0)
    for step in dict.fromkeys(suspects):
        if step.dtype.kind == "f" and step.size:
            total = build(add, total, build(PROBE, step, like=step.dtype.type(0)) if step.shape else step)
    return total


def narrow_shapes(steps: Iterable[Step]) -> set[Shape]:
    """The shapes that are reduced along a short last axis. They run faster stored column by column."""
    reduced = [s.args[0].shape for s in steps if s.op.kind in ("reduction", "along") and s.args[1] == (1,)]
    return {shape for shape in reduced if len(shape) == 2 and shape[1] <= 24 and shape[1] < shape[0]}
