"""Functions of sampled signals: differences, interpolation, integration and convolution."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..core.op import NUMPY, Op, Value, define
from .base import as_array, as_real, implements, refuse
from .copies import detach
from .indexing import along, gather, scatter, take

_MOST_SHIFTS = 16


@implements(np.diff)
def diff(a: Value, n: int = 1, axis: int = -1, prepend: Value = None, append: Value = None) -> Value:
    a = as_array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative, but n={n}")
    if n and (prepend is not None or append is not None):
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = [p if np.ndim(p) else np.broadcast_to(p, edge) for p in (prepend, a, append) if p is not None]
        a = np.concatenate(parts, axis)
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == np.bool_ else later - earlier
    return a


def _slope(f: Value, spacing: Value, edge_order: int) -> Value:
    """The derivative along the last axis, from the parabola through each three neighbours."""
    if f.shape[-1] <= edge_order:
        raise ValueError(f"gradient needs at least {edge_order + 1} points along the axis, not {f.shape[-1]}")
    steps = diff(as_real(spacing)) if np.ndim(spacing) else np.ones(f.shape[-1] - 1, f.dtype) * spacing
    chords = diff(f) / steps
    bends = diff(chords) / (steps[1:] + steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if edge_order == 2:
        first, last = first - bends[..., :1] * steps[0], last + bends[..., -1:] * steps[-1]
    return np.concatenate([first, chords[..., :-1] + bends * steps[:-1], last], -1)


@implements(np.gradient)
def gradient(f: Value, *varargs: Value, axis: Value = None, edge_order: int = 1) -> Value:
    f = as_real(f)
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    slopes = [_slope(f.swapaxes(i, -1), h, edge_order).swapaxes(i, -1) for i, h in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.trapezoid)
def trapezoid(y: Value, x: Value = None, dx: Value = 1.0, axis: int = -1) -> Value:
    y = np.moveaxis(as_array(y), axis, -1)
    if x is not None:
        dx = diff(x if np.ndim(x) == 1 else np.moveaxis(as_array(x), axis, -1))
    return (dx * (y[..., 1:] + y[..., :-1]) / 2).sum(-1)


@implements(np.linspace)
def linspace(
    start: Value, stop: Value, num: int = 50, endpoint: bool = True, retstep: bool = False, *, axis: int = 0
) -> Value:
    start, stop = (x if isinstance(x, int | float) else as_real(x) for x in (start, stop))
    span = np.subtract(stop, start)
    along_span = np.linspace(0, 1, num, endpoint, dtype=np.result_type(span.dtype, 1.0)).reshape(-1, *[1] * span.ndim)
    points = np.moveaxis(np.where(along_span == 1, stop, along_span * span + start), 0, axis)
    return (points, span / (num - endpoint)) if retstep else points


@implements(np.logspace)
def logspace(start: Value, stop: Value, num: int = 50, endpoint: bool = True, base: float = 10.0) -> Value:
    if not isinstance(base, int | float):
        raise refuse("base", base)
    return float(base) ** linspace(start, stop, num, endpoint)


@implements(np.interp)
def interp(x: Value, xp: Value, fp: Value, left: Value = None, right: Value = None, period: Value = None) -> Value:
    x, xp, fp = (as_array(a).astype(np.float64, copy=False) for a in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError(f"xp and fp must be vectors of one length, not shapes {xp.shape} and {fp.shape}")
    if period is not None:
        x, xp, order = x % abs(period), xp % abs(period), np.argsort(xp % abs(period))
        xp, fp = take(xp, order), take(fp, order)
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    low = np.clip(np.searchsorted(detach(xp), detach(x), "right") - 1, 0, max(len(xp) - 2, 0))
    high = np.minimum(low + 1, len(xp) - 1)
    width = take(xp, high) - take(xp, low)
    share = np.where(width == 0, 1, (x - take(xp, low)) / (width + (width == 0)))
    inside = take(fp, low) + share * (take(fp, high) - take(fp, low))
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)


@implements(np.polyval)
def polyval(p: Value, x: Value) -> Value:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(np.vander)
def vander(x: Value, N: int | None = None, increasing: bool = False) -> Value:
    if x.ndim != 1:
        raise ValueError(f"vander takes a vector, not shape {x.shape}")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


def _overlap_added(g: Value, axis: int) -> Value:
    """Windows, which lie along `axis` and run along the last one, each added back where it was taken from."""
    count, size = g.shape[axis], g.shape[-1]
    total = np.zeros((*g.shape[:axis], count + size - 1, *g.shape[axis + 1 : -1]), g.dtype)
    if count < size:
        g, count, size = g.swapaxes(axis, -1), size, count
    for shift in range(size):
        total[along(axis, slice(shift, shift + count))] += g[..., shift]
    return total


def _overlap_expansion(g: Value, axis: int) -> Value:
    count, size = g.shape[axis], g.shape[-1]
    if size > _MOST_SHIFTS:
        return None
    shape = (*g.shape[:axis], count + size - 1, *g.shape[axis + 1 : -1])
    first, *others = [scatter(gather(g, (..., i)), shape, along(axis, slice(i, i + count))) for i in range(size)]
    return sum(others, first)


windows: Op = define(
    "sliding_window_view", sliding_window_view, lambda g, out, x, size, axis: overlap_added(g, axis), views=True
)
overlap_added: Op = define(
    "overlap_add", _overlap_added, lambda g, out, x, axis: windows(g, x.shape[-1], axis), expansion=_overlap_expansion
)


@implements(sliding_window_view)
def sliding_windows(x: Value, window_shape: Value, axis: Value = None) -> Value:
    sliding_window_view(np.broadcast_to(0, x.shape), window_shape, axis)  # It refuses what does not fit.
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for size, along_axis in zip(np.atleast_1d(window_shape).tolist(), axes):
        x = windows(x, size, along_axis)
    return x


convolution: Op = define(
    "convolve",
    np.convolve,
    lambda g, out, a, v: overlaps(g, v),
    lambda g, out, a, v: overlaps(g, a),
)
# The dot product of the shorter `v` with each stretch of `a`.
overlaps: Op = define(
    "correlate", np.correlate, lambda g, out, a, v: convolution(g, v), lambda g, out, a, v: overlaps(a, g)
)


@implements(np.convolve)
def convolve(a: Value, v: Value, mode: str = "full") -> Value:
    a, v = np.atleast_1d(as_array(a)), np.atleast_1d(as_array(v))
    short, long = sorted((len(a), len(v)))
    kept = {
        "full": slice(None),
        "same": slice((short - 1) // 2, (short - 1) // 2 + long),
        "valid": slice(short - 1, long),
    }
    if mode not in kept:
        raise refuse("mode", mode)
    return convolution(a, v)[kept[mode]]


NUMPY[np.correlate] = lambda a, v, mode="valid": (
    convolve(a, np.flip(v), mode) if len(a) >= len(v) else convolve(v, np.flip(a), mode)[::-1].copy()
)
