"""`scipy.linalg`. The settings that only spare SciPy a copy or a check change nothing here."""

import numpy as np
from scipy import linalg

from ..core.op import Value
from ..ops import matrix_functions
from ..ops.base import as_array, as_real, refuse
from .twins import the_rest_of, twin_in

_twin = twin_in(linalg)
__getattr__ = the_rest_of(linalg)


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
    return np.concatenate([c, r])[linalg.toeplitz(np.arange(len(c)), len(c) + np.arange(len(r)))]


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
def eigh(a: Value, *, lower: bool = True, eigvals_only: bool = False, check_finite: bool = True) -> Value:
    """The signs of the vectors are NumPy's."""
    values, vectors = np.linalg.eigh(_square(a), "L" if lower else "U")
    return values if eigvals_only else (values, vectors)


@_twin
def eigvalsh(a: Value, *, lower: bool = True, check_finite: bool = True) -> Value:
    return eigh(a, lower=lower, eigvals_only=True)
