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
    rough = np.flatnonzero(quick < limit)
    if len(rough) > quick.size // 4 or not (quick.flags.c_contiguous and x.flags.c_contiguous):
        return exact(x)
    quick.reshape(-1)[rough] = exact(x.take(rough))
    return quick
