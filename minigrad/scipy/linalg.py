"""`scipy.linalg`. The settings that only spare SciPy a copy or a check change nothing here."""

import numpy as np
from scipy import linalg

from ..core.op import Value
from ..ops import matrix_functions
from ..ops.base import as_array, as_real, refuse
from .twins import the_rest_of, twin_in

_twin = twin_in(linalg)
__getattr__, __all__ = the_rest_of(linalg), linalg.__all__
__path__: list[str] = []  # With this, Python lets the import hook find SciPy's modules inside it.


def _square(a: Value) -> Value:
    a = np.atleast_2d(as_real(a))
    if a.shape[-1] != a.shape[-2]:
        raise ValueError(f"expected a square matrix, not shape {a.shape}")
    return a


def _symmetric(a: Value, lower: bool) -> Value:
    """The matrix that one triangle stands for."""
    return np.where(np.tri(a.shape[-1], dtype=bool) == lower, a, a.mT)


@_twin
def cholesky(a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.cholesky(_square(a), upper=not lower)


@_twin
def cho_factor(a: Value, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return cholesky(a, lower), lower


@_twin
def cho_solve(c_and_lower: Value, b: Value, overwrite_b: bool = False, check_finite: bool = True) -> Value:
    factor, lower = c_and_lower
    halfway = solve_triangular(factor, b, "N" if lower else "T", lower)
    return solve_triangular(factor, halfway, "T" if lower else "N", lower)


@_twin
def solve_triangular(
    a: Value,
    b: Value,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    a = np.tril(_square(a)) if lower else np.triu(_square(a))
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    return np.linalg.solve(a if trans in (0, "N") else a.mT, as_real(b))


@_twin
def solve(
    a: Value,
    b: Value,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Value:
    a = _square(a)
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a, lower), b)
    if assume_a in ("lower triangular", "upper triangular"):
        return solve_triangular(a, b, int(transposed), assume_a == "lower triangular")
    if assume_a in ("sym", "her", "symmetric", "hermitian"):
        a = _symmetric(a, lower)
    elif assume_a in ("diagonal", "tridiagonal"):
        width = int(assume_a == "tridiagonal")
        a = np.tril(np.triu(a, -width), width)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise refuse("assume_a", assume_a)
    return np.linalg.solve(a.mT if transposed else a, np.atleast_1d(as_real(b)))


@_twin
def solve_sylvester(a: Value, b: Value, q: Value) -> Value:
    return matrix_functions.sylvester(_square(a), _square(b), as_real(q))


@_twin
def solve_continuous_lyapunov(a: Value, q: Value) -> Value:
    return solve_sylvester(a, _square(a).mT, q)


@_twin
def solve_discrete_lyapunov(a: Value, q: Value, method: str | None = None) -> Value:
    """Cayley's transform of `a` makes it a continuous one."""
    a = _square(a)
    identity = np.eye(a.shape[-1], dtype=a.dtype)
    inverse = np.linalg.inv(a + identity)
    return solve_continuous_lyapunov(identity - 2 * inverse, -2 * inverse @ _square(q) @ inverse.mT)


@_twin
def solve_banded(
    l_and_u: tuple[int, int],
    ab: Value,
    b: Value,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Value:
    (below, above), bands, b = l_and_u, as_real(ab), as_real(b)
    if b.ndim not in (1, 2) or bands.shape != (below + above + 1, len(b)):
        raise ValueError(f"bands of shape {bands.shape} do not fit l_and_u={l_and_u} and b of shape {b.shape}")
    return matrix_functions.banded_solution(bands, b.reshape(len(b), -1), int(above)).reshape(b.shape)


@_twin
def expm(A: Value) -> Value:
    return matrix_functions.exponential(_square(A))


@_twin
def sqrtm(A: Value) -> Value:
    return matrix_functions.square_root(_square(A))


@_twin
def block_diag(*arrs: Value) -> Value:
    blocks = [np.atleast_2d(as_array(block)) for block in arrs]
    if any(block.ndim != 2 for block in blocks):
        raise ValueError(f"block_diag takes numbers, vectors and matrices, not shapes {[x.shape for x in blocks]}")
    width, start, rows = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        rows.append(np.pad(block, ((0, 0), (start, width - start - block.shape[1]))))
        start += block.shape[1]
    return np.concatenate(rows)


@_twin
def toeplitz(c: Value, r: Value = None) -> Value:
    c, r = as_array(c), as_array(c if r is None else r)
    c, r = np.atleast_1d(c), np.atleast_1d(r)
    stack, height = np.broadcast_shapes(c.shape[:-1], r.shape[:-1]), c.shape[-1]
    entries = np.concatenate([np.broadcast_to(x, stack + x.shape[-1:]) for x in (c, r)], -1)
    return entries[..., linalg.toeplitz(np.arange(height), height + np.arange(r.shape[-1]))]


@_twin
def inv(a: Value, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.inv(_square(a))


@_twin
def det(a: Value, overwrite_a: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.det(_square(a))


@_twin
def norm(a: Value, ord: Value = None, axis: Value = None, keepdims: bool = False, check_finite: bool = True) -> Value:
    return np.linalg.norm(as_real(a), ord, axis, keepdims)


@_twin
def eigh(
    a: Value, b: Value = None, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True
) -> Value:
    """The signs of the vectors are NumPy's."""
    if b is None:
        values, vectors = np.linalg.eigh(_square(a), "L" if lower else "U")
    else:
        whitening = np.linalg.inv(np.linalg.cholesky(_symmetric(_square(b), lower)))
        values, vectors = np.linalg.eigh(whitening @ _symmetric(_square(a), lower) @ whitening.mT)
        vectors = whitening.mT @ vectors
    return values if eigvals_only else (values, vectors)


@_twin
def eigvalsh(a: Value, b: Value = None, *, lower: bool = True, check_finite: bool = True) -> Value:
    return eigh(a, b, lower=lower, eigvals_only=True)
