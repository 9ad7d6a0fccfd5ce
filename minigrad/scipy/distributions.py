"""What all distributions share: `loc` and `scale`, the support, and frozen forms. `stats.py` has their formulas."""

import math
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ..core.op import Function, Value
from ..eager.dispatch import without_gradient
from ..eager.tensor import Tensor
from ..ops.base import as_real, scalar_if_0d
from .twins import has_tensor

JUST_ABOVE_0 = math.ulp(0)  # Where a support begins that leaves 0 out.


class _Standard(NamedTuple):
    z: Value
    shapes: list[Value]
    scale: Value
    is_valid: Value
    low: Value
    high: Value
    is_finite: Value


def _where(condition: Value, x: Value, otherwise: Value) -> Value:
    """`np.where`, which costs nothing where the condition is known to hold everywhere."""
    if (
        not isinstance(condition, Tensor)
        and np.all(condition)
        and np.broadcast_shapes(np.shape(condition), np.shape(x)) == np.shape(x)
    ):
        return x
    return scalar_if_0d(np.where(condition, x, otherwise))


def are_positive(*shapes: Value) -> Value:
    return reduce(np.logical_and, [shape > 0 for shape in shapes]) if shapes else True


def or_scipys(method: Function) -> Function:
    def call(self: Distribution, *args: Value, **keywords: Value) -> Value:
        if has_tensor(args, keywords):
            return method(self, *args, **keywords)
        return getattr(getattr(stats, self.name), method.__name__)(*args, **keywords)

    return call


def _on_values(method: Function, name: str, /, *args: Value, **keywords: Value) -> Value:
    return without_gradient(method, args, keywords, f"stats.{name} has no gradient here. Write out its formula")


class Distribution:
    """Any method that it lacks, such as `rvs`, is that of SciPy's distribution of the same name."""

    name: str

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute == "name":
            raise AttributeError(attribute)
        found = getattr(getattr(stats, self.name), attribute)
        return partial(_on_values, found, f"{self.name}.{attribute}") if callable(found) else found

    def __call__(self, *args: Value, **keywords: Value) -> Frozen:
        return Frozen(self, args, keywords)


class Frozen:
    """A distribution with its parameters."""

    def __init__(self, distribution: Distribution, args: tuple[Value, ...], kwds: dict[str, Value]) -> None:
        self.distribution, self.args, self.kwds = distribution, args, kwds

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") or attribute == "distribution":
            raise AttributeError(attribute)
        if not hasattr(type(self.distribution), attribute):
            name = self.distribution.name
            return getattr(_on_values(getattr(stats, name), f"{name}.{attribute}", *self.args, **self.kwds), attribute)
        method = getattr(self.distribution, attribute)
        if attribute == "ppf":
            return lambda q: method(q, *self.args, **self.kwds)
        if attribute in ("pmf", "logpmf"):
            return lambda k: method(k, *self.args, **self.kwds)
        return lambda x: method(x, *self.args, **self.kwds)


class Univariate(Distribution):
    """Its formulas are functions of the standardised value and the `shapes`, and need only hold within the `support`.

    Without `sf` it is symmetric. `logcdf` and `logsf` are given where the tails go further than `cdf` and `sf` do.
    """

    _variable = "x"
    _settings: tuple[str, ...] = ("loc", "scale")
    _inside = 0.5  # A point in every support.

    def __init__(
        self,
        name: str,
        shapes: str,
        log_density: Function,
        support: tuple[float, float] | Function = (-math.inf, math.inf),
        are_valid: Function = are_positive,
        ppf: Function | None = None,
        **tails: Function,
    ) -> None:
        self.name, self.shape_names, self.log_density = name, shapes.split(), log_density
        self.limits, self.are_valid, self.tails, self.quantile = support, are_valid, tails, ppf
        if "sf" not in tails:
            tails |= {name.replace("cdf", "sf"): partial(_mirrored, tail) for name, tail in tails.items()}

    def _arguments(self, variable: str, args: tuple[Value, ...], keywords: dict[str, Value]) -> dict[str, Value]:
        names = [variable, *self.shape_names, *self._settings]
        given = dict(zip(names, args)) | keywords
        if len(given) < len(args) + len(keywords) or not {*names[: -len(self._settings)]} <= given.keys() <= {*names}:
            raise TypeError(f"the methods of {self.name} take {', '.join(names)}, each once")
        return {name: scalar_if_0d(as_real(x)) for name, x in given.items()}

    def _standardised(self, args: tuple[Value, ...], keywords: dict[str, Value], is_flat_far_out: bool) -> _Standard:
        """Where the result is flat at infinity, an infinite value is kept away from `loc` and `scale`."""
        values = self._arguments(self._variable, args, keywords)
        x, scale, shapes = values[self._variable], values.get("scale"), [values[name] for name in self.shape_names]
        is_valid, is_finite = self.are_valid(*shapes), ~np.isinf(x) if is_flat_far_out else True
        z = _where(is_finite, x, 0.0)
        if "loc" in values:
            z = z - values["loc"]
            if is_flat_far_out:
                is_valid = np.logical_and(is_valid, ~np.isnan(values["loc"]))
        if scale is not None:
            z, is_valid = z / scale, np.logical_and(is_valid, scale > 0)
        low, high = self.limits(*shapes) if callable(self.limits) else self.limits
        return _Standard(_where(is_finite, z, x), shapes, scale, is_valid, low, high, is_finite)

    def _log_density(self, args: tuple[Value, ...], keywords: dict[str, Value], is_flat_far_out: bool = False) -> Value:
        z, shapes, scale, is_valid, low, high, is_finite = self._standardised(args, keywords, is_flat_far_out)
        is_inside = self._is_in_support(z, low, high) & is_finite
        out = self.log_density(_where(is_inside, z, self._inside), *shapes)
        if scale is not None:
            out = out - np.log(scale)
        return _where(is_valid, _where(is_inside, out, -math.inf), math.nan)

    def _is_in_support(self, z: Value, low: Value, high: Value) -> Value:
        """A NaN counts as inside, and so stays one."""
        is_unbounded = type(low) is float and low == -math.inf
        return True if is_unbounded else ~((z < low) | (z > high))

    def _tail(self, name: str, args: tuple[Value, ...], keywords: dict[str, Value]) -> Value:
        z, shapes, _, is_valid, low, high, _ = self._standardised(args, keywords, is_flat_far_out=True)
        z, is_below, is_above = self._ends(z, low, high)
        z = _where(~(is_below | is_above), z, self._inside)
        if name in self.tails:
            out = self.tails[name](z, *shapes)
        else:  # Near 1, the other tail has more digits.
            own, other = (
                self.tails[tail](z, *shapes) for tail in (("cdf", "sf") if name == "logcdf" else ("sf", "cdf"))
            )
            is_small = own < 0.5
            out = np.where(is_small, np.log(np.where(is_small, own, 1)), np.log1p(-np.where(is_small, 0, other)))[()]
        ends = (-math.inf, 0.0) if name.startswith("log") else (0.0, 1.0)
        below, above = ends if name.endswith("cdf") else ends[::-1]
        return _where(is_valid, _where(~is_above, _where(~is_below, out, below), above), math.nan)

    def _ends(self, z: Value, low: Value, high: Value) -> tuple[Value, Value, Value]:
        """The value, where none of the distribution is up to it, and where all of it is."""
        return z, z <= low, z >= high

    @or_scipys
    def cdf(self, *args: Value, **keywords: Value) -> Value:
        return self._tail("cdf", args, keywords)

    @or_scipys
    def logcdf(self, *args: Value, **keywords: Value) -> Value:
        return self._tail("logcdf", args, keywords)

    @or_scipys
    def sf(self, *args: Value, **keywords: Value) -> Value:
        return self._tail("sf", args, keywords)

    @or_scipys
    def logsf(self, *args: Value, **keywords: Value) -> Value:
        return self._tail("logsf", args, keywords)


def _mirrored(tail: Function, z: Value, *shapes: Value) -> Value:
    return tail(-z, *shapes)


class Continuous(Univariate):
    @or_scipys
    def logpdf(self, *args: Value, **keywords: Value) -> Value:
        return self._log_density(args, keywords)

    @or_scipys
    def pdf(self, *args: Value, **keywords: Value) -> Value:
        return np.exp(self._log_density(args, keywords, is_flat_far_out=True))

    @or_scipys
    def ppf(self, *args: Value, **keywords: Value) -> Value:
        assert self.quantile is not None
        values = self._arguments("q", args, keywords)
        q, shapes, scale = values["q"], [values[name] for name in self.shape_names], values.get("scale", 1)
        low, high = self.limits(*shapes) if callable(self.limits) else self.limits
        z = self.quantile(_where((q > 0) & (q < 1), q, 0.5), *shapes)
        z = _where(q != 0, _where(q != 1, z, high), 0.0 if low == JUST_ABOVE_0 else low)
        is_valid = (q >= 0) & (q <= 1) & (scale > 0) & self.are_valid(*shapes)
        return _where(is_valid, z * scale + values.get("loc", 0), math.nan)


class Discrete(Univariate):
    _variable, _settings, _inside = "k", ("loc",), 0.0

    def _is_in_support(self, z: Value, low: Value, high: Value) -> Value:
        return ~((z < low) | (z > high) | (z > np.floor(z)))

    def _ends(self, z: Value, low: Value, high: Value) -> tuple[Value, Value, Value]:
        return np.floor(z), z < low, z >= high

    @or_scipys
    def logpmf(self, *args: Value, **keywords: Value) -> Value:
        return self._log_density(args, keywords)

    @or_scipys
    def pmf(self, *args: Value, **keywords: Value) -> Value:
        return np.exp(self._log_density(args, keywords, is_flat_far_out=True))


class Multivariate(Distribution):
    def __init__(self, name: str, log_density: Function) -> None:
        self.name, self.log_density = name, log_density

    @or_scipys
    def logpdf(self, *args: Value, **keywords: Value) -> Value:
        return self.log_density(*args, **keywords)

    @or_scipys
    def pdf(self, *args: Value, **keywords: Value) -> Value:
        return np.exp(self.log_density(*args, **keywords))
