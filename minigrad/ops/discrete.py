"""Functions with no gradient: comparisons, rounding, positions and shapes."""

from collections.abc import Callable
from functools import cache

import numpy as np

from .base import NUMPY, Function, Op, Recorder, Value, ufunc

UFUNCS = """equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not logical_xor
    bitwise_and bitwise_or bitwise_xor invert isnan isinf isfinite signbit sign floor ceil rint trunc
    floor_divide heaviside""".split()  # noqa: SIM905
OF_VALUES = """argmax argmin nanargmax nanargmin argsort argpartition argwhere nonzero flatnonzero count_nonzero
    all any allclose isclose array_equal array_equiv isin isneginf isposinf isreal iscomplex round around fix
    searchsorted digitize""".split()  # noqa: SIM905
OF_SHAPES = """shape ndim size zeros_like ones_like empty_like result_type can_cast iscomplexobj isrealobj
    diag_indices_from tril_indices_from triu_indices_from""".split()  # noqa: SIM905


@cache
def _op(function: Function, names: tuple[str, ...], words: tuple[tuple[int, str], ...]) -> Op:
    """Ops take data by position only, so the names of keywords and any words (side="left") are built in."""

    def forward(*given: Value) -> Value:
        args = [dict(words).get(i, arg) for i, arg in enumerate(given)]
        first = len(args) - len(names)
        return function(*args[:first], **dict(zip(names, args[first:])))

    return Op(function.__name__, forward)


def of_values(function: Function) -> Function:
    def call(*args: Value, **keywords: Value) -> Value:
        args = (*args, *keywords.values())
        words = tuple((i, arg) for i, arg in enumerate(args) if isinstance(arg, str))
        return _op(function, tuple(keywords), words)(*[None if isinstance(arg, str) else arg for arg in args])

    return call


def _of_shapes(function: Callable[..., Value]) -> Function:
    def stand_in(x: Value) -> Value:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Recorder) else x  # type: ignore[attr-defined]

    return lambda *args, **keywords: function(*map(stand_in, args), **keywords)


for _name in UFUNCS:
    ufunc(getattr(np, _name))
NUMPY.update({getattr(np, name): of_values(getattr(np, name)) for name in OF_VALUES})
NUMPY.update({getattr(np, name): _of_shapes(getattr(np, name)) for name in OF_SHAPES})
NUMPY[np.linalg.matrix_rank] = of_values(np.linalg.matrix_rank)
