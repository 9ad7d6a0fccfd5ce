"""Matrix products and their relatives."""

import math
import string
from collections import Counter
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..core.op import NUMPY, Op, Shape, Value, define
from .axes import REDUCED, Flow, lined_up
from .base import as_array, implements, scalar_if_0d, shape_of
from .indexing import writable_diagonal
from .parallel import LARGE, tall_product


def _matmul(x: Value, y: Value) -> Value:
    try:
        # For small matrices `dot` is the quicker call; for larger ones it may copy where `@` does not.
        if x.size < 4096 and y.size < 4096 and x.ndim in (1, 2) and y.ndim in (1, 2):
            return x.dot(y)
        if x.size >= 16 * LARGE and x.ndim == 2 >= y.ndim > 0 and x.shape[1] == len(y):  # noqa: SIM102
            if min(x.shape) * (y.size // len(y)) <= 4096 and max(x.shape) >= 64 * min(x.shape):
                return tall_product(x, y)
        if x.ndim > 2 and y.ndim in (1, 2) and x.flags.c_contiguous and x.size:  # One product, not one a matrix.
            return _matmul(x.reshape(-1, x.shape[-1]), y).reshape(x.shape[:-1] + y.shape[1:])
        return x @ y
    except ValueError, AttributeError:
        raise ValueError(
            f"cannot multiply shapes {shape_of(x)} and {shape_of(y)} as matrices: the last axis of the first must "
            "match the rows of the second (use .T to transpose, or * to multiply entry by entry)"
        ) from None


def _left_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    if y.ndim == 1:
        return g * y if x.ndim == 1 else g[..., None] * y
    if x.ndim == 1:
        return y @ g if y.ndim == 2 else (y @ g[..., None])[..., 0]
    return matmul(g, y.mT)


def _right_rule(g: Value, out: Value, x: Value, y: Value) -> Value:
    if x.ndim == 1:
        return g * x if y.ndim == 1 else x[:, None] * (g if y.ndim == 2 else g[..., None, :])
    if x.ndim > 2 >= y.ndim:  # One product over the whole batch, in place of one for each matrix and a sum.
        rows = math.prod(x.shape[:-1])
        x, g = x.reshape(rows, x.shape[-1]), g.reshape(rows, *y.shape[1:])
    return matmul(x.mT, g)


def _matmul_flow(x: Value, y: Value) -> Flow | None:
    if not x.shape or not y.shape or x.shape[-1] != y.shape[-2:][0]:
        return None
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2]) if len(x.shape) > 2 or len(y.shape) > 2 else ()
    shape = batch + x.shape[-2:-1] + (y.shape[-1:] if len(y.shape) > 1 else ())
    left = lined_up(x.shape[:-2], batch) + ([len(batch), REDUCED] if len(x.shape) > 1 else [REDUCED])
    right = lined_up(y.shape[:-2], batch) + ([REDUCED, len(shape) - 1] if len(y.shape) > 1 else [REDUCED])
    return Flow(shape, [left, right])


matmul = NUMPY[np.matmul] = NUMPY[np.linalg.matmul] = define(
    "matmul", _matmul, _left_rule, _right_rule, axes=_matmul_flow
)


class Sparse:
    """A SciPy sparse matrix, wrapped so that it passes through the engine as a setting and stays sparse."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix


sparse_matmul: Op = define(
    "sparse_matmul", lambda X, w: X.matrix @ w, None, lambda g, out, X, w: sparse_matmul(Sparse(X.matrix.T), g)
)


def any_matmul(x: Value, y: Value) -> Value:
    """`x @ y`, where either may be a sparse matrix."""
    if hasattr(y, "tocsr"):
        return any_matmul(y.T, as_array(x).T).T
    if hasattr(x, "tocsr"):
        return sparse_matmul(Sparse(x if x.format in ("csr", "csc") else x.tocsr()), as_array(y))
    return matmul(as_array(x), as_array(y))


@implements(np.dot)
def dot(a: Value, b: Value) -> Value:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return np.multiply(a, b)
    return any_matmul(a, b) if np.ndim(b) < 3 else tensordot(a, b, (-1, -2))


@implements(np.tensordot)
def tensordot(a: Value, b: Value, axes: Value = 2) -> Value:
    a, b = as_array(a), as_array(b)
    pair: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    over_a, over_b = normalize_axis_tuple(pair[0], a.ndim), normalize_axis_tuple(pair[1], b.ndim)
    if [a.shape[i] for i in over_a] != [b.shape[i] for i in over_b]:
        raise ValueError(f"axes {over_a} of shape {a.shape} do not match axes {over_b} of shape {b.shape}")
    left = list(range(a.ndim))
    right = [over_a[over_b.index(i)] if i in over_b else a.ndim + i for i in range(b.ndim)]
    return einsum(a, left, b, right, [i for i in left + right if i not in over_a])


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Value, x2: Value, axis: int = -1) -> Value:
    x1, x2 = np.moveaxis(x1, axis, -1), np.moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot takes vectors of one length, not {x1.shape[-1]} and {x2.shape[-1]}")
    return (x1 * x2).sum(-1, np.result_type(x1.dtype, x2.dtype))


@implements(np.kron)
def kron(a: Value, b: Value) -> Value:
    a, b = as_array(a), as_array(b)
    left, right = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    blocks = a.reshape([k for n in left for k in (n, 1)]) * b.reshape([k for n in right for k in (1, n)])
    return blocks.reshape([m * n for m, n in zip(left, right)])


@implements(np.cross)
def cross(a: Value, b: Value, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Value:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = np.moveaxis(as_array(a), axisa, -1), np.moveaxis(as_array(b), axisb, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ValueError(f"cross takes vectors of length 3, not {a.shape[-1]} and {b.shape[-1]}; pad with a 0")
    ahead, behind = [1, 2, 0], [2, 0, 1]
    return np.moveaxis(a[..., ahead] * b[..., behind] - a[..., behind] * b[..., ahead], -1, axisc)


NUMPY[np.inner] = lambda a, b: tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b)
NUMPY[np.outer] = lambda a, b: np.ravel(a)[:, None] * np.ravel(b)[None, :]
NUMPY[np.vdot] = lambda a, b: matmul(np.ravel(a), np.ravel(b))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Value) -> Value:
    """In NumPy's order, the cheapest. With integers, the order decides what overflows."""
    arrays = [as_array(a) for a in arrays]
    if len(arrays) <= 2:
        return dot(*arrays)
    first, last = arrays[0], arrays[-1]
    sides = [len(first) if first.ndim > 1 else 1, *map(len, arrays[1:]), last.shape[1] if last.ndim > 1 else 1]
    best = {(i, i + 1): (0, i) for i in range(len(arrays))}  # For a stretch of arrays: its cost, and where it splits.
    for length in range(2, len(arrays) + 1):
        for i in range(len(arrays) - length + 1):
            j = i + length
            costs = [(best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k) for k in range(i + 1, j)]
            best[i, j] = min(costs)

    def product(i: int, j: int) -> Value:
        split = best[i, j][1]
        return arrays[i] if j == i + 1 else dot(product(i, split), product(split, j))

    return product(0, len(arrays))


@implements(np.einsum)
def einsum(*operands: Value, optimize: Value = True) -> Value:
    """Contracts two operands at a time, in the cheapest order, each pair by one matrix product."""
    if not isinstance(operands[0], str):
        spelled = ["".join("..." if i is ... else _LETTERS[i] for i in axes) for axes in operands[1::2]]
        output = "".join("..." if i is ... else _LETTERS[i] for i in operands[-1]) if len(operands) % 2 else None
        subscripts = ",".join(spelled) + ("" if output is None else "->" + output)
        operands = (subscripts, *operands[: 2 * len(spelled) : 2])
    arrays = [as_array(a) for a in operands[1:]]
    dtype = np.result_type(*[a.dtype for a in arrays])
    arrays = [a.astype(dtype, copy=False) for a in arrays]  # Or two small integers might overflow before a float joins.
    inputs, output, path = _plan(operands[0].replace(" ", ""), tuple(a.shape for a in arrays))
    terms = [_without_repeats(a, letters) for a, letters in zip(arrays, inputs)]
    for step in path:
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            chosen.append(_contract(first, second, output + "".join(letters for _, letters in terms + chosen)))
        terms += chosen
    return scalar_if_0d(_arranged(*_summed_except(terms[0], output), output))


_LETTERS = string.ascii_uppercase + string.ascii_lowercase
Term = tuple[Value, str]  # An array, and a letter for each of its axes.


@lru_cache(256)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str, list[Value]]:
    probes = [np.broadcast_to(0.0, shape) for shape in shapes]
    path = np.einsum_path(subscripts, *probes, optimize=("greedy", 2**62))[0][1:]
    given, arrow, output = subscripts.partition("->")
    spare = "".join(letter for letter in _LETTERS if letter not in subscripts)
    inputs, widest = [], 0
    for letters, shape in zip(given.split(","), shapes):
        hidden = len(shape) - len(letters) + 3 if "..." in letters else 0
        inputs.append(letters.replace("...", spare[:hidden][::-1]))
        widest = max(widest, hidden)
    if not arrow:
        output = "..." + "".join(sorted(c for c, n in Counter(given).items() if n == 1 and c.isalpha()))
    return inputs, output.replace("...", spare[:widest][::-1]), path


def _without_repeats(a: Value, letters: str) -> Term:
    for letter in letters:
        while letters.count(letter) > 1:
            i, j = letters.index(letter), letters.rindex(letter)
            a = writable_diagonal(np.moveaxis(a, (i, j), (-2, -1)))
            letters = letters[:i] + letters[i + 1 : j] + letters[j + 1 :] + letter
    return a, letters


def _summed_except(term: Term, needed: str) -> Term:
    a, letters = term
    axis = tuple(i for i, letter in enumerate(letters) if letter not in needed)
    return a.sum(axis, a.dtype) if axis else a, "".join(letter for letter in letters if letter in needed)


def _arranged(a: Value, letters: str, order: str) -> Value:
    return a if letters == order else a.transpose([letters.index(letter) for letter in order])


def _contract(first: Term, second: Term, needed: str) -> Term:
    sizes = [dict(zip(letters, a.shape)) for a, letters in (first, second)]
    # A letter to be summed that has length 1 on one side only is broadcast: each side sums it alone.
    shared = "".join(c for c in first[1] if sizes[0][c] == sizes[1].get(c))
    (a, left), (b, right) = _summed_except(first, needed + shared), _summed_except(second, needed + shared)
    batch = "".join(c for c in left if c in right and c in needed)
    inner = "".join(c for c in left if c in right and c not in needed)
    rows, columns = "".join(c for c in left if c not in right), "".join(c for c in right if c not in left)

    def as_matrices(x: Value, letters: str, size: dict[str, int], *groups: str) -> Value:
        shape = (*[size[c] for c in batch], *[math.prod([size[c] for c in group]) for group in groups])
        x = _arranged(x, letters, batch + "".join(groups))
        return x if x.shape == shape else x.reshape(shape)

    a, b = as_matrices(a, left, sizes[0], rows, inner), as_matrices(b, right, sizes[1], inner, columns)
    out = a @ b if inner else a * b
    shape = (*out.shape[:-2], *[sizes[0][c] for c in rows], *[sizes[1][c] for c in columns])
    return out if out.shape == shape else out.reshape(shape), batch + rows + columns
