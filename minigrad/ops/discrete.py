"""Functions with no gradient: comparisons, rounding, positions and shapes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from ..core.op import NUMPY, Function, Handle, Op, Value, ufunc
from .base import implements

equal = ufunc(np.equal, scalar=operator.eq)
not_equal = ufunc(np.not_equal, scalar=operator.ne)
less = ufunc(np.less, scalar=operator.lt)
less_equal = ufunc(np.less_equal, scalar=operator.le)
greater = ufunc(np.greater, scalar=operator.gt)
greater_equal = ufunc(np.greater_equal, scalar=operator.ge)
isnan = ufunc(np.isnan, scalar=lambda x: x != x)
isfinite = ufunc(np.isfinite, scalar=lambda x: abs(x.astype(float)) < math.inf)
sign = ufunc(np.sign, scalar=lambda x: (x > 0).select(1, (x < 0).select(-1, abs(x))))
floor = ufunc(np.floor, scalar=lambda x: x.intrinsic("floor"))
ceil = ufunc(np.ceil, scalar=lambda x: x.intrinsic("ceil"))
ufunc(np.rint, scalar=lambda x: x.intrinsic("rint"))
ufunc(np.trunc, scalar=lambda x: x.intrinsic("trunc"))
ufunc(np.isinf, scalar=lambda x: abs(x.astype(float)) == math.inf)
floor_divide = ufunc(np.floor_divide)

logical_and = ufunc(np.logical_and, scalar=operator.and_)
logical_or = ufunc(np.logical_or, scalar=operator.or_)
logical_not = ufunc(np.logical_not, scalar=operator.invert)
bitwise_and = ufunc(np.bitwise_and, scalar=operator.and_)
bitwise_or = ufunc(np.bitwise_or, scalar=operator.or_)
bitwise_xor = ufunc(np.bitwise_xor)
invert = ufunc(np.invert, scalar=operator.invert)
LOGIC = (logical_and, logical_or, logical_not, bitwise_and, bitwise_or, invert)  # Their scalar code takes booleans.

for _function in (np.logical_xor, np.signbit, np.heaviside):
    ufunc(_function)

OF_VALUES = """argmax argmin nanargmax nanargmin argsort argpartition argwhere nonzero flatnonzero count_nonzero
    all any allclose isclose array_equal array_equiv isin isneginf isposinf isreal iscomplex fix
    searchsorted digitize""".split()
OF_SHAPES = """shape ndim size zeros_like ones_like empty_like result_type can_cast iscomplexobj isrealobj
    diag_indices_from tril_indices_from triu_indices_from""".split()


class OfValues(Op):
    """Ops take data by position only, so the names of keywords and any words (side="left") are built in."""

    def __init__(self, function: Function, names: tuple[str, ...], words: tuple[tuple[int, str], ...]) -> None:
        super().__init__(function.__name__, self._forward)
        self.function, self.names, self.words = function, names, dict(words)

    def arguments(self, given: Sequence[Value]) -> tuple[list[Value], dict[str, Value]]:
        args = [self.words.get(i, arg) for i, arg in enumerate(given)]
        first = len(args) - len(self.names)
        return args[:first], dict(zip(self.names, args[first:]))

    def _forward(self, *given: Value) -> Value:
        args, keywords = self.arguments(given)
        return self.function(*args, **keywords)


_op = cache(OfValues)


def of_values(function: Function) -> Function:
    def call(*args: Value, **keywords: Value) -> Value:
        args = (*args, *keywords.values())
        words = tuple((i, arg) for i, arg in enumerate(args) if isinstance(arg, str))
        return _op(function, tuple(keywords), words)(*[None if isinstance(arg, str) else arg for arg in args])

    return call


def _of_shapes(function: Callable[..., Value]) -> Function:
    def stand_in(x: Value) -> Value:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Handle) else x  # type: ignore[attr-defined]

    return lambda *args, **keywords: function(*map(stand_in, args), **keywords)


NUMPY.update({getattr(np, name): of_values(getattr(np, name)) for name in OF_VALUES})
NUMPY.update({getattr(np, name): _of_shapes(getattr(np, name)) for name in OF_SHAPES})


@implements(np.round, np.around)
def _round(a: Value, *args: Value, **keywords: Value) -> Value:
    is_to_whole_numbers = not args and not keywords and a.dtype.kind == "f"
    return np.rint(a) if is_to_whole_numbers else of_values(np.round)(a, *args, **keywords)


NUMPY[np.reciprocal] = lambda x: 1.0 / x if x.dtype.kind == "f" else of_values(np.reciprocal)(x)
NUMPY[np.linalg.matrix_rank] = of_values(np.linalg.matrix_rank)
