"""The expression graph: steps that know their shape and dtype, and need no value."""

import math
from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike

from ..core.node import LEAF, clock
from ..core.op import Array, Op, Shape, Value
from ..eager.ancestry import ancestors
from ..eager.finite import is_finite
from ..eager.stable.ranges import is_within
from ..ops.axes import REDUCED, Flow
from ..ops.copies import astype
from ..ops.discrete import greater, less, logical_and, logical_not, logical_or, not_equal
from ..ops.indexing import Key, add_at, gather
from ..ops.reductions import summed
from ..ops.selection import absolute, choose
from ..ops.shapes import broadcast, permuted, reshaped
from ..ops.signals import windows

LONGEST_TURNED = 24  # Native code may store an array in another order, if its last axis is no longer than this.
_WORTH_A_VIEW = 1 << 14  # Entries.


def _scatter_all(shape: Shape, keys: tuple[Key, ...], *parts: Value) -> Value:
    total = np.zeros(shape, parts[0].dtype)
    for key, part in zip(keys, parts):
        add_at(total, part, key)
    return total


SCATTER_ALL = Op("scatter_all", _scatter_all)  # A sum of scatters by slices, in one array.
COPY = Op("copy", lambda x: np.array(x, order="C"), kind="elementwise", scalar=lambda x: x)


def _nan_where(is_wrong: Value) -> Value:
    return summed(choose(is_wrong, math.nan, 0.0), tuple(range(len(is_wrong.shape))), False)


def _over_all_axes(x: Value, *settings: Value) -> Flow:
    return Flow((), [[REDUCED for _ in x.shape]])


def _range_expansion(x: Value, low: float, high: float, or_zero: bool) -> Value:
    size = absolute(x)
    is_outside = greater(size, high)
    if low:
        is_small = less(size, low)
        is_outside = logical_or(is_outside, logical_and(is_small, not_equal(x, 0)) if or_zero else is_small)
    return _nan_where(is_outside)


# A probe is 0 if all is well with each entry, and otherwise NaN. So many can be added up.
_WELL, _UNWELL = np.float64(0), np.float64(math.nan)
FINITE_PROBE = Op(
    "finite_probe",
    lambda x: _WELL if is_finite(x) else _UNWELL,
    axes=_over_all_axes,
    expansion=lambda x: astype(summed(x - x, tuple(range(len(x.shape))), False), np.dtype(float)),
)
TRUE_PROBE = Op(
    "true_probe",
    lambda x: _WELL if x.all() else _UNWELL,
    axes=_over_all_axes,
    expansion=lambda x: _nan_where(logical_not(x)),
)
RANGE_PROBE = Op(
    "range_probe",
    lambda x, *limits: _WELL if is_within(x, *limits) else _UNWELL,
    axes=_over_all_axes,
    expansion=_range_expansion,
)
PROBES = (FINITE_PROBE, TRUE_PROBE, RANGE_PROBE)


def key_of(arg: Value) -> object:
    """An argument in a form that can be hashed, and in which 1 is not 1.0."""
    if type(arg) is int:
        return arg
    if type(arg) is tuple:
        return tuple(map(key_of, arg))
    return (type(arg), repr(arg)) if isinstance(arg, (bool, float, slice, np.generic)) else arg


class Step:
    """One value: `op` of steps and settings, or a leaf, which is a constant `value` or else an input."""

    __slots__ = ("op", "args", "operands", "shape", "dtype", "value", "strides", "serial", "exact", "is_view")

    def __init__(
        self, op: Op, args: tuple[Value, ...], shape: Shape, dtype: np.dtype[np.generic], exact: bool = False
    ) -> None:
        self.op, self.args = op, args
        self.operands: list[Step] = [arg for arg in args if type(arg) is Step]
        self.shape, self.dtype = shape, dtype
        self.value: Value = None
        self.strides: Shape | None = None  # In entries, for an input whose layout is known.
        self.exact = exact  # It must round as typed.
        self.serial = clock()
        self.is_view = op.views and self._only_changes_strides()

    @staticmethod
    def input(shape: Shape, dtype: np.dtype[np.generic], strides: Shape | None = None) -> Step:
        step = Step(LEAF, (), shape, dtype)
        step.strides = strides
        return step

    @staticmethod
    def constant(value: Value) -> Step:
        step = Step(LEAF, (), value.shape, value.dtype)
        step.value = value
        return step

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_leaf(self) -> bool:
        return self.op is LEAF

    def _only_changes_strides(self) -> bool:
        """Whether the step only changes how its operand's memory is read, whatever the layout of that."""
        if self.op is reshaped:
            if [n for n in self.shape if n != 1] == [n for n in self.args[0].shape if n != 1]:
                return True
            return (
                self.size >= _WORTH_A_VIEW and all(type(n) is int for n in self.shape) and _laid_out(self) is not None
            )
        if self.op is gather:
            return len(self.args) == 2 and bool not in map(type, self.args[1])
        return self.op in (permuted, broadcast, windows)


def strides_only(shape: Shape, strides: Sequence[int]) -> Array:
    """An array whose entries must not be read. What NumPy does to its strides tells what a view does."""
    return as_strided(np.empty(1, np.uint8), shape, strides)


def _laid_out(step: Step) -> Array | None:
    """A `strides_only` for a view that needs no copy. None unless its base is sure to lie in C's order."""
    chain, base = [step], step.args[0]
    while base.is_view:
        chain.append(base)
        base = base.args[0]
    last = next((n for n in reversed(base.shape) if n != 1), 1)
    if (
        base.is_leaf
        or not all(view.shape for view in chain)
        or last <= LONGEST_TURNED
        or any(type(n) is not int for x in (base, *chain) for n in x.shape)
    ):
        return None
    probe = strides_only(base.shape, [math.prod(base.shape[axis + 1 :]) for axis in range(len(base.shape))])
    try:
        for view in reversed(chain):
            probe = (
                probe.reshape(view.shape, copy=False) if view.op is reshaped else view.op.forward(probe, *view.args[1:])
            )
    except ValueError:
        return None
    return probe


def needed(results: Iterable[Step]) -> list[Step]:
    """The results and all that they need, in an order in which they can be computed."""
    return ancestors(results, attrgetter("operands"))


def base_of(step: Step) -> Step:
    while step.is_view:
        step = step.args[0]
    return step


def stand_in(shape: Shape, dtype: DTypeLike) -> Value:
    """An array of this shape that takes no memory."""
    entry = np.array(0.5).astype(dtype)[()]
    return np.broadcast_to(entry, shape) if shape else entry
