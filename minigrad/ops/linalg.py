"""Linear algebra, on one matrix or a stack of them."""

import math
import weakref
from collections import namedtuple
from contextlib import suppress
from functools import partial, reduce

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.op import NUMPY, Function, Joint, Op, Value, define
from .base import as_array, as_real, implements, scalar_if_0d
from .copies import detach
from .indexing import ARRAY, gather, scatter
from .reductions import axes_of, euclidean_norm
from .selection import gate
from .short_axes import kept_shape
from .small_matrices import cholesky_expansion, inverse_expansion, log_size_expansion, sign_expansion, solve_expansion
from .triangles import invert_quickly, solve_quickly, triangle_times

EighResult = namedtuple("EighResult", "eigenvalues eigenvectors")
SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")
SVDResult = namedtuple("SVDResult", "U S Vh")

_BY_MINORS = 6  # Up to this size cofactors are differentiated by minors, which works on a singular matrix too.


_on_matrices = partial(define, takes_stacks=True)


def _eye(a: Value) -> Value:
    return np.eye(a.shape[-1], dtype=a.dtype)


def _scale(g: Value) -> Value:
    return g[..., None, None]


inv = NUMPY[np.linalg.inv] = _on_matrices(
    "inv", invert_quickly, lambda g, out, a: -out.mT @ g @ out.mT, expansion=inverse_expansion
)
_solutions: dict[int, tuple[Value, Value]] = {}  # By the id of a gradient that is alive.


def _pulled_back(g: Value, a: Value) -> Value:
    """solve(a.mT, g). Both rules need it, so it is kept for as long as `g` lives."""
    if type(g) is not np.ndarray:
        return solved(a.mT, g)
    known_a, result = _solutions.pop(id(g), (None, None))
    if known_a is not a:
        result = solved(a.mT, g)
        _solutions[id(g)] = a, result
        weakref.finalize(g, _solutions.pop, id(g), None)
    return result


solved: Op = _on_matrices(
    "solve",
    solve_quickly,
    lambda g, out, a, b: -_pulled_back(g, a) @ out.mT,
    lambda g, out, a, b: _pulled_back(g, a),
    expansion=solve_expansion,
)


@implements(np.linalg.solve)
def solve(a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    return solved(a, b[:, None])[..., 0] if b.ndim == 1 else solved(a, b)


def _cofactors(a: Value) -> Value:
    if not np.isfinite(a).all():
        return np.full_like(a, np.nan)
    with suppress(np.linalg.LinAlgError):
        inverse = np.linalg.inv(a)
        if np.all(np.abs(inverse).max(initial=0) * np.abs(a).max(initial=0) < np.finfo(inverse.dtype).eps ** -0.5):
            return _scale(np.linalg.det(a)) * inverse.mT
    u, s, vh = np.linalg.svd(a)  # Slower, but right for a singular matrix too.
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    return _scale(np.sign(np.linalg.det(u @ vh))) * (u * others[..., None, :]) @ vh


def _cofactor_rule(g: Value, out: Value, a: Value) -> Value:
    n = a.shape[-1]
    if n > _BY_MINORS:
        return ((g * out).sum((-2, -1), keepdims=True) * _eye(a) - out @ g.mT) @ inv(a).mT
    others = np.nonzero(~np.eye(n, dtype=bool))[1].reshape(n, max(n - 1, 0))
    minors = (..., ARRAY, ARRAY), others[:, None, :, None], others[None, :, None, :]
    signs = ((-1) ** np.add.outer(range(n), range(n))).astype(a.dtype)
    return scatter(_scale(g * signs) * cofactors(gather(a, *minors)), a.shape, *minors)


cofactors: Op = _on_matrices("cofactors", _cofactors, _cofactor_rule)
det = NUMPY[np.linalg.det] = _on_matrices("det", np.linalg.det, lambda g, out, a: _scale(g) * cofactors(a))
logabsdet = _on_matrices(
    "logabsdet",
    lambda a: np.linalg.slogdet(a)[1],
    lambda g, out, a: _scale(g) * inv(a).mT,
    expansion=log_size_expansion,
)
det_sign = _on_matrices("det_sign", lambda a: np.linalg.slogdet(a)[0], expansion=sign_expansion)
size_and_sign = Joint(lambda a: np.linalg.slogdet(a)[::-1], logabsdet, det_sign)


@implements(np.linalg.slogdet)
def slogdet(a: Value) -> SlogdetResult:
    size, sign = size_and_sign(a)
    return SlogdetResult(np.sign(sign), size)


def _tall_pinv_rule(g: Value, out: Value, a: Value, cutoff: Value) -> Value:
    """The rule for a matrix with no fewer rows than columns, grouped so that no product is rows by rows."""
    left, right = out.mT @ (out @ g.mT), g.mT @ (out @ out.mT)
    return -out.mT @ (g @ out.mT) + (left - left @ (out @ a)) + (right - a @ (out @ right))


pseudoinverse = _on_matrices("pinv", lambda a, cutoff: np.linalg.pinv(a, cutoff), _tall_pinv_rule)


def _kept(a: Value, cutoff: Value) -> tuple[Value, Value, Value]:
    """The singular values, which of them count, and the right singular vectors."""
    _, s, vh = thin_svd(a)
    return s, s > as_array(cutoff)[..., None] * s[..., :1], vh


def _truncated(a: Value, cutoff: Value) -> Value:
    _, is_kept, vh = _kept(a, cutoff)
    return a - a @ (vh.mT * ~is_kept[..., None, :]) @ vh


def _truncation_rule(g: Value, out: Value, a: Value, cutoff: Value) -> Value:
    s, is_kept, vh = _kept(a, cutoff)
    is_across = is_kept[..., :, None] & ~is_kept[..., None, :]
    inner = vh @ (a.mT @ g + g.mT @ a) @ vh.mT
    turn = gate(inner / np.where(is_across, s[..., :, None] ** 2 - s[..., None, :] ** 2, 1), is_across)
    return g - g @ gate(vh.mT, ~is_kept[..., None, :]) @ vh + a @ vh.mT @ (turn + turn.mT) @ vh


# A tall matrix without its smallest singular values. The rule of `pinv` takes those that it cuts to be 0.
truncated = _on_matrices("truncated", _truncated, _truncation_rule)


@implements(np.linalg.pinv)
def pinv(a: Value, rcond: Value = None, *, rtol: Value = None) -> Value:
    a, cutoff = as_real(a), rtol if rcond is None else rcond
    if a.shape[-2] < a.shape[-1]:
        return pinv(a.mT, cutoff).mT.copy()
    cuts_more_than_rounding = cutoff is not None and np.any(cutoff > np.finfo(a.dtype).eps * max(*a.shape, 5))
    return pseudoinverse(truncated(a, cutoff) if cuts_more_than_rounding and a.size else a, cutoff)


@implements(np.linalg.lstsq)
def lstsq(a: Value, b: Value, rcond: float | None = None) -> tuple[Value, ...]:
    dtype = np.result_type(as_real(a).dtype, as_real(b).dtype)
    a, b = (as_array(x).astype(np.float64, copy=False) for x in (a, b))  # As NumPy does, whatever it is given.
    eps = float(np.finfo(np.float64).eps)
    if rcond is None:
        rcond = eps * max(a.shape)
    cutoff = rcond if 0 <= rcond < 1 else eps / 2  # As LAPACK reads it.
    x, s = pinv(a, cutoff) @ b, singular_values(a)
    rank = np.sum(s > cutoff * s[:1], dtype=np.int32)
    residuals = np.atleast_1d(((a @ x - b) ** 2).sum(0))
    if a.shape[0] <= a.shape[1] or rank != a.shape[1]:
        residuals = residuals[:0]
    return x.astype(dtype, copy=False), residuals.astype(dtype, copy=False), rank, s.astype(dtype, copy=False)


def _from_lower_triangle(g: Value) -> Value:
    """NumPy reads the lower triangle of a symmetric matrix, so each entry below the diagonal counts twice."""
    return (g + g.mT) * _lower_weights(g.shape[-1], g.dtype)


def _lower_weights(n: int, dtype: np.dtype[np.generic]) -> Value:
    """1 below the diagonal, 1/2 on it and 0 above."""
    weights = np.tri(n, dtype=dtype)
    np.fill_diagonal(weights, 0.5)
    return weights


def _cholesky_rule(g: Value, out: Value, a: Value) -> Value:
    inverse = inv(out)
    inner = triangle_times(out.mT, g, is_lower=False, lower_only=True) * _lower_weights(out.shape[-1], out.dtype)
    right = triangle_times(inner, inverse, is_lower=True, lower_only=True)
    return _from_lower_triangle(triangle_times(inverse.mT, right, is_lower=False))


def _rounding(values: Value) -> Value:
    """How far apart rounding alone may put two eigenvalues or singular values."""
    size = np.max(abs(detach(values)), -1, keepdims=True, initial=0)
    return 8 * values.shape[-1] * np.finfo(values.dtype).eps * size


def _over_gaps(inner: Value, values: Value, used: Value, power: int = 1) -> Value:
    """inner[i, j] / (values[j]**power - values[i]**power) off the diagonal.

    Equal values matter only if their vectors are used. Those are then arbitrary, and the result is not finite.
    """
    gaps = values[..., None, :] - values[..., :, None]
    is_real = abs(detach(gaps)) > _rounding(values)[..., None]
    if power == 2:
        gaps = gaps * (values[..., None, :] + values[..., :, None])
    counts = ~np.eye(values.shape[-1], dtype=bool) & (is_real | used[..., None, :])
    return gate(inner / np.where(counts, gate(gaps, is_real), 1), counts)


def _eigenvalue_rule(g: Value, results: Value, a: Value) -> Value:
    _, vectors = results
    return _from_lower_triangle((vectors * g[..., None, :]) @ vectors.mT)


def _eigenvector_rule(g: Value, results: Value, a: Value) -> Value:
    values, vectors = results
    return _from_lower_triangle(vectors @ _over_gaps(vectors.mT @ g, values, np.any(g != 0, axis=-2)) @ vectors.mT)


lower_root = _on_matrices("cholesky", np.linalg.cholesky, _cholesky_rule, expansion=cholesky_expansion)
eigensystem = Joint(
    np.linalg.eigh,
    _on_matrices("eigenvalues", lambda a: np.linalg.eigh(a)[0], _eigenvalue_rule),
    _on_matrices("eigenvectors", lambda a: np.linalg.eigh(a)[1], _eigenvector_rule),
)
NUMPY[np.linalg.cholesky] = lambda a, upper=False: lower_root(a.mT).mT if upper else lower_root(a)


def _upper(rule: Function) -> Function:
    return lambda g, results, a: rule(g, results, a).mT


# Not `eigensystem` of the transpose, whose vectors may have other signs.
upper_eigensystem = Joint(
    lambda a: np.linalg.eigh(a, "U"),
    _on_matrices("upper_eigenvalues", lambda a: np.linalg.eigh(a, "U")[0], _upper(_eigenvalue_rule)),
    _on_matrices("upper_eigenvectors", lambda a: np.linalg.eigh(a, "U")[1], _upper(_eigenvector_rule)),
)


def _is_upper(UPLO: str) -> bool:
    if UPLO.upper() not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    return UPLO.upper() == "U"


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Value, UPLO: str = "L") -> Value:
    return eigensystem(a.mT if _is_upper(UPLO) else a)[0]


@implements(np.linalg.eigh)
def eigh(a: Value, UPLO: str = "L") -> Value:
    return EighResult(*(upper_eigensystem(a) if _is_upper(UPLO) else eigensystem(a)))


def _thin_svd(a: Value) -> Value:
    return np.linalg.svd(a, full_matrices=False)


def _singular_value_rule(g: Value, results: Value, a: Value) -> Value:
    u, _, vh = results
    return (u * g[..., None, :]) @ vh


def _left_vector_rule(g: Value, results: Value, a: Value) -> Value:
    u, s, vh = results
    used = np.any(g != 0, axis=-2)
    turn = _over_gaps(u.mT @ g, s, used, power=2)
    total = u @ ((turn + turn.mT) * s[..., None, :])
    if a.shape[-2] > a.shape[-1]:
        is_real = detach(s) > _rounding(s)
        total = total + (g - u @ (u.mT @ g)) / np.where(used | is_real, gate(s, is_real), 1)[..., None, :]
    return total @ vh


def _right_vector_rule(g: Value, results: Value, a: Value) -> Value:
    """The right vectors of a matrix are the left vectors of its transpose."""
    u, s, vh = results
    return _left_vector_rule(g.mT, (vh.mT, s, u.mT), a.mT).mT


def _require_zero(g: Value) -> Value:
    if np.any(g):
        raise ValueError(
            "the extra singular vectors of a non-square matrix have no derivative; pass full_matrices=False"
        )
    return g.dtype.type(0)


def _completed(basis: Value) -> Value:
    return np.linalg.qr(basis, "complete")[0][..., basis.shape[-1] :]


thin_svd = Joint(
    _thin_svd,
    _on_matrices("left_singular_vectors", lambda a: _thin_svd(a).U, _left_vector_rule),
    _on_matrices("singular_values", lambda a: _thin_svd(a).S, _singular_value_rule),
    _on_matrices("right_singular_vectors", lambda a: _thin_svd(a).Vh, _right_vector_rule),
)
singular_values = _on_matrices("svdvals", np.linalg.svdvals, lambda g, out, a: _singular_value_rule(g, thin_svd(a), a))
# The columns that complete an orthonormal basis. They have no derivative, so using them in a loss raises.
completion = _on_matrices("completion", _completed, lambda g, out, basis: basis * unused(g))
unused: Op = define("unused", _require_zero, lambda g, out, x: np.zeros_like(x) * g)
NUMPY[np.linalg.svdvals] = singular_values


@implements(np.linalg.svd)
def svd(a: Value, full_matrices: bool = True, compute_uv: bool = True) -> Value:
    if not compute_uv:
        return singular_values(a)
    u, s, vh = thin_svd(a)
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = np.concatenate([u, completion(u)], -1)
    if full_matrices and a.shape[-2] < a.shape[-1]:
        vh = np.concatenate([vh, completion(vh.mT).mT], -2)
    return SVDResult(u, s, vh)


def _vector_norm(x: Value, ord: Value, axis: Value) -> Value:
    if ord in (math.inf, -math.inf):
        return abs(x).max(axis) if ord > 0 else abs(x).min(axis)
    if ord in (0, 1):
        return abs(x).sum(axis) if ord else np.sum(x != 0, axis, x.dtype)
    total = (abs(x) ** ord).sum(axis)
    return gate(np.where(total == 0, 1, total) ** (1 / ord), total != 0)


def _matrix_norm(x: Value, ord: Value) -> Value:
    if ord == "nuc":
        return singular_values(x).sum(-1)
    if ord not in (1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f"a matrix has no norm of order {ord!r}")
    sizes = singular_values(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
    return sizes.max(-1) if ord > 0 else sizes.min(-1)


@implements(np.linalg.norm)
def norm(x: Value, ord: Value = None, axis: Value = None, keepdims: bool = False) -> Value:
    x = as_real(x)
    axes = axes_of(axis, x.ndim)
    if ord is None or (ord, len(axes)) in (("fro", 2), (2, 1)):
        return euclidean_norm(x, axes, keepdims)
    if len(axes) == 2:
        out = _matrix_norm(np.moveaxis(x, axes if axis is None else normalize_axis_tuple(axis, x.ndim), (-2, -1)), ord)
    elif len(axes) == 1 and not isinstance(ord, str):
        out = _vector_norm(x, ord, axes)
    else:
        raise ValueError(f"a norm of order {ord!r} is not defined over {len(axes)} axes")
    return out.reshape(kept_shape(x.shape, axes)) if keepdims else scalar_if_0d(out)


NUMPY[np.linalg.matrix_norm] = lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Value, *, axis: Value = None, keepdims: bool = False, ord: Value = 2) -> Value:
    x, axes = as_real(x), axes_of(axis, x.ndim)
    out = euclidean_norm(x, axes, False) if ord == 2 else _vector_norm(x, ord, axes)
    return out.reshape(kept_shape(x.shape, axes)) if keepdims else scalar_if_0d(out)


@implements(np.linalg.matrix_power)
def matrix_power(a: Value, n: int) -> Value:
    if n <= 0:
        return matrix_power(inv(a), -n) if n else np.broadcast_to(_eye(a), a.shape).copy()
    squares = [a]
    while 2 ** len(squares) <= n:
        squares.append(squares[-1] @ squares[-1])
    return reduce(np.matmul, [square for bit, square in enumerate(squares) if n >> bit & 1])
