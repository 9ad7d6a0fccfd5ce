"""The exponential and the root of a matrix, Sylvester's equation, and banded systems. SciPy computes them."""

import numpy as np
lazy import scipy.linalg

from ..core.op import Function, Op, Value, define
from .base import NO_COMPLEX
from .copies import detach
from .indexing import scatter


def _for_each_matrix(name: str) -> Function:
    """SciPy's function on stacks of matrices. Where an entry is not finite, the result is NaN."""

    def forward(*args: Value) -> Value:
        function, leading = (
            getattr(scipy.linalg, name),
            np.broadcast_shapes(*[x.shape[:-2] for x in args]),
        )
        stacks = [np.broadcast_to(x, leading + x.shape[-2:]) for x in args]
        out = np.full(stacks[-1].shape, np.nan, np.result_type(*args, 1.0))
        for index in np.ndindex(leading):
            matrices = [stack[index] for stack in stacks]
            if all(np.isfinite(matrix).all() for matrix in matrices):
                result = np.real_if_close(function(*matrices))
                if np.iscomplexobj(result):
                    raise TypeError(f"{name} of this matrix is not real, and {NO_COMPLEX}")
                out[index] = result
        return out

    return forward


def _exponential_rule(g: Value, out: Value, a: Value) -> Value:
    """It is the top right block of expm([[aᵀ, g], [0, aᵀ]]). A g of size 1 costs that no digits."""
    n = a.shape[-1]
    size = np.max(np.abs(detach(g)), (-2, -1), keepdims=True) + np.finfo(g.dtype).tiny
    blocks = [np.concatenate(row, -1) for row in ([a.mT, g / size], [np.zeros(a.shape, g.dtype), a.mT])]
    return exponential(np.concatenate(blocks, -2))[..., :n, n:] * size


exponential: Op = define("expm", _for_each_matrix("expm"), _exponential_rule, takes_stacks=True)
# The x for which a x + x b = q.
sylvester: Op = define(
    "solve_sylvester",
    _for_each_matrix("solve_sylvester"),
    lambda g, out, a, b, q: -sylvester(a.mT, b.mT, g) @ out.mT,
    lambda g, out, a, b, q: -(out.mT @ sylvester(a.mT, b.mT, g)),
    lambda g, out, a, b, q: sylvester(a.mT, b.mT, g),
    takes_stacks=True,
)
square_root = define(
    "sqrtm", _for_each_matrix("sqrtm"), lambda g, out, a: sylvester(out.mT, out.mT, g), takes_stacks=True
)


def _solve_banded(bands: Value, b: Value, above: int) -> Value:
    """Row k of `bands` is the diagonal that lies `above - k` above the main one, with each entry in its column."""
    x = scipy.linalg.solve_banded((len(bands) - 1 - above, above), bands, b, check_finite=False)
    return x.astype(np.result_type(bands, b), copy=False)


def _shifted(x: Value, by: int) -> Value:
    """x[j + by] at each j, and 0 past the ends."""
    count, margin = x.shape[0], abs(by)
    return scatter(x, (count + 2 * margin, *x.shape[1:]), (slice(margin, margin + count),))[margin + by :][:count]


def _right_side_rule(g: Value, out: Value, bands: Value, b: Value, above: int) -> Value:
    transposed = np.stack([_shifted(bands[k], above - k) for k in reversed(range(len(bands)))])
    return banded_solution(transposed, g, len(bands) - 1 - above)


def _bands_rule(g: Value, out: Value, bands: Value, b: Value, above: int) -> Value:
    for_b = _right_side_rule(g, out, bands, b, above)
    return -np.stack([(_shifted(for_b, k - above) * out).sum(1) for k in range(len(bands))])


banded_solution: Op = define("solve_bands", _solve_banded, _bands_rule, _right_side_rule)
