"""Central differences that choose their own step and know their own error."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...core.op import Value

MAX_ENTRIES = 500  # A larger array is probed along a few random directions, not entry by entry.
DIRECTIONS = 6
_REPEATS = 12
_STEPS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11, 1e-1, 1e1)


class Slopes(NamedTuple):
    """Measured slopes along each entry, or along `directions`. `kinks` marks those that jump at this point."""

    values: Value
    errors: Value
    kinks: Value
    directions: Value

    def project(self, gradient: Value) -> Value:
        return np.ravel(gradient) if self.directions is None else self.directions @ np.ravel(gradient)


def _slope(along: Callable[[float], float], centre: float, step: float, epsilon: float) -> tuple[float, float, float]:
    """The slope at 0, a bound on its error, and how far the slopes on the two sides differ."""
    far_left, left, right, far_right = (along(k * step) for k in (-1, -0.5, 0.5, 1))
    wide, narrow = (far_right - far_left) / (2 * step), (right - left) / step
    # For a smooth function the second difference shrinks with the step; at a kink it does not.
    jump = abs(4 * (right - 2 * centre + left) - (far_right - 2 * centre + far_left)) / step
    noise = 8 * epsilon * max(abs(centre), abs(left), abs(right)) / step
    return (4 * narrow - wide) / 3, abs(wide - narrow) + jump / 2 + noise, jump if jump > 100 * noise else 0.0


class Unsteady(Exception):
    """The function gave two values at one point."""


def _require_steady(along: Callable[[float], float], at: float, times: int, epsilon: float) -> None:
    values = [along(at) for _ in range(times)]
    if np.ptp(values) > 1000 * epsilon * abs(values[0]):
        raise Unsteady


def _best_slope(
    along: Callable[[float], float], centre: float, scale: float, epsilon: float
) -> tuple[float, float, bool]:
    tried: list[tuple[float, float, float]] = []
    for step in _STEPS:
        if step > _STEPS[0] and any(jump for _, _, jump in tried[:1]):
            break  # Longer steps only help against rounding.
        tried.append(_slope(along, centre, step * scale, epsilon))
        if tried[-1][1] <= 1e-6 * abs(tried[-1][0]) or tried[-1][1] == 0:
            break
        if len(tried) == 1:  # Noise would look just like this, and must not pass for an error of the method.
            _require_steady(along, step * scale, 3, epsilon)
    finite = [t for t in tried if np.isfinite(t[0] + t[1])]
    if not finite:
        return np.nan, np.inf, False
    clear = [t for t in finite if t[1] < 0.01 * abs(t[0])]
    slope, error, jump = min(clear, key=lambda t: t[1] / abs(t[0])) if clear else min(finite[:3], key=lambda t: t[1])
    return slope, error, jump > 0 and len(finite) > 1 and 0.5 < finite[1][2] / (finite[0][2] or np.inf) < 2


def measure(f: Callable[[Value], float], x: Value, epsilon: float) -> Slopes:
    """Differentiate `f` numerically at the float64 array `x`. `epsilon` is the precision that `f` computes in."""
    centre, typical = f(x), float(np.sqrt(np.mean(x**2))) if x.size else 0.0
    scales = np.where(x != 0, np.maximum(abs(x), 0.01 * typical), typical or 1.0).ravel()
    _require_steady(lambda t: f(x), 0, _REPEATS, epsilon)
    found = []
    if x.size > MAX_ENTRIES:
        directions = np.random.default_rng(0).standard_normal((DIRECTIONS, x.size)) * scales / np.sqrt(x.size)
        for direction in directions:
            found.append(_best_slope(lambda t, v=direction: f(x + t * v.reshape(x.shape)), centre, 1.0, epsilon))  # type: ignore[misc]
    else:
        directions = None
        for i in range(x.size):
            unit = np.eye(1, x.size, i).reshape(x.shape)
            found.append(_best_slope(lambda t, v=unit: f(x + t * v), centre, scales[i], epsilon))  # type: ignore[misc]
    values, errors, kinks = np.reshape(found, (-1, 3)).T
    return Slopes(values, errors, kinks > 0, directions)
