"""A slope such as 1 - tanh(x)**2 is quickest from the result that is at hand, but loses its digits near 0."""

import numpy as np

from ..core.op import Function, Value

ROUGH = {"d": 2.0**-10, "f": 2.0**-5}  # A difference from 1 below this is computed the long way.


def mended(quick: Value, exact: Function, x: Value) -> Value:
    """`quick`, which is 1 minus something, with `exact(x)` in place of its smallest entries."""
    limit = ROUGH.get(quick.dtype.char, 1.0)
    if not quick.ndim:
        return quick if quick >= limit else exact(x)
    if not quick.size or quick.item(quick.argmin()) >= limit:
        return quick
    is_rough = quick < limit
    if np.count_nonzero(is_rough) > quick.size // 8:
        return exact(x)
    quick[is_rough] = exact(x[is_rough])
    return quick
