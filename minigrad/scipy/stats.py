"""`scipy.stats`: the formulas of each distribution, for a standardised value z."""

import math

import numpy as np
import scipy.stats

from ..core.op import Value
from ..eager.interpreter import current
from ..eager.tensor import Tensor
from ..ops import gamma as _gamma
from ..ops.activations import log1m_sigmoid, log_sigmoid, sigmoid
from ..ops.base import as_real, scalar_if_0d
from ..ops.gamma import betainc, betaincc, gammainc, gammaincc, gammaln
from ..ops.special import erf, erfinv, log_ndtr, logit, ndtr, ndtri, xlog1py, xlogy
from .distributions import JUST_ABOVE_0, Continuous, Discrete, Multivariate
from .twins import the_rest_of

__getattr__, __all__ = the_rest_of(scipy.stats), scipy.stats.__all__
__path__: list[str] = []  # With this, Python lets the import hook find SciPy's modules inside it.

_LOG_2, _LOG_PI, _LOG_ROOT_2_PI = math.log(2), math.log(math.pi), math.log(2 * math.pi) / 2
_FROM_0, _ABOVE_0, _UNIT = (0.0, math.inf), (JUST_ABOVE_0, math.inf), (0.0, 1.0)


def _is_a_weight(count: Value, p: Value) -> bool:
    """A constant times a logarithm has the stable forms, which `xlogy` would hide: log(sigmoid(z)) stays finite."""
    return isinstance(p, Tensor) and not getattr(count, "requires_grad", False)


def _times_log(count: Value, p: Value) -> Value:
    return count * np.log(p) if _is_a_weight(count, p) else xlogy(count, p)


def _trials(successes: Value, failures: Value, p: Value) -> Value:
    of_failures = failures * np.log1p(-p) if _is_a_weight(failures, p) else xlog1py(failures, -p)
    return _times_log(successes, p) + of_failures


def _is_probability(p: Value) -> Value:
    return (p >= 0) & (p <= 1)


def _laplace_logcdf(z: Value) -> Value:
    return np.where(z > 0, np.log1p(-np.exp(-abs(z)) / 2), z - _LOG_2)[()]


norm = Continuous("norm", "", lambda z: -(z**2) / 2 - _LOG_ROOT_2_PI, cdf=ndtr, logcdf=log_ndtr, ppf=ndtri)
t = Continuous(
    "t",
    "df",
    lambda z, df: _gamma.student_log_density(df, z),
    cdf=lambda z, df: _gamma.stdtr(df, z),
    ppf=lambda q, df: _gamma.stdtrit(df, q),
)
cauchy = Continuous(
    "cauchy",
    "",
    lambda z: -np.log(1 + z**2) - _LOG_PI,
    cdf=lambda z: np.arctan2(1, -z) / math.pi,
    ppf=lambda q: -np.cos(math.pi * q) / np.sin(math.pi * q),
)
logistic = Continuous(
    "logistic", "", lambda z: log_sigmoid(z) + log1m_sigmoid(z), cdf=sigmoid, logcdf=log_sigmoid, ppf=logit
)
laplace = Continuous(
    "laplace",
    "",
    lambda z: -abs(z) - _LOG_2,
    cdf=lambda z: np.exp(_laplace_logcdf(z)),
    logcdf=_laplace_logcdf,
    ppf=lambda q: np.where(q > 0.5, -np.log(2 - 2 * q), np.log(2 * q))[()],
)
halfnorm = Continuous(
    "halfnorm",
    "",
    lambda z: norm.log_density(z) + _LOG_2,
    _FROM_0,
    cdf=lambda z: erf(z / math.sqrt(2)),
    sf=lambda z: 2 * ndtr(-z),
    logsf=lambda z: log_ndtr(-z) + _LOG_2,
    ppf=lambda q: math.sqrt(2) * erfinv(q),
)
halfcauchy = Continuous(
    "halfcauchy",
    "",
    lambda z: cauchy.log_density(z) + _LOG_2,
    _FROM_0,
    cdf=lambda z: np.arctan(z) * (2 / math.pi),
    sf=lambda z: np.arctan2(1, z) * (2 / math.pi),
    ppf=lambda q: np.tan(math.pi / 2 * q),
)
uniform = Continuous("uniform", "", lambda z: 0 * z, _UNIT, cdf=lambda z: z, sf=lambda z: 1 - z, ppf=lambda q: q)
expon = Continuous(
    "expon",
    "",
    lambda z: -z,
    _FROM_0,
    cdf=lambda z: -np.expm1(-z),
    sf=lambda z: np.exp(-z),
    logsf=lambda z: -z,
    ppf=lambda q: -np.log1p(-q),
)
gamma = Continuous(
    "gamma",
    "a",
    lambda z, a: _gamma.gamma_log_density(a, z),
    _FROM_0,
    cdf=lambda z, a: gammainc(a, z),
    sf=lambda z, a: gammaincc(a, z),
    ppf=lambda q, a: _gamma.gammaincinv(a, q),
)
invgamma = Continuous(
    "invgamma",
    "a",
    lambda z, a: -(a + 1) * np.log(z) - 1 / z - gammaln(a),
    _ABOVE_0,
    cdf=lambda z, a: gammaincc(a, 1 / z),
    sf=lambda z, a: gammainc(a, 1 / z),
    ppf=lambda q, a: 1 / _gamma.gammainccinv(a, q),
)
chi2 = Continuous(
    "chi2",
    "df",
    lambda z, df: gamma.log_density(z / 2, df / 2) - _LOG_2,
    _FROM_0,
    cdf=lambda z, df: gammainc(df / 2, z / 2),
    sf=lambda z, df: gammaincc(df / 2, z / 2),
    ppf=lambda q, df: 2 * _gamma.gammaincinv(df / 2, q),
)
beta = Continuous(
    "beta",
    "a b",
    lambda z, a, b: _gamma.beta_log_density(a, b, z),
    _UNIT,
    cdf=lambda z, a, b: betainc(a, b, z),
    sf=lambda z, a, b: betaincc(a, b, z),
    ppf=lambda q, a, b: _gamma.betaincinv(a, b, q),
)
lognorm = Continuous(
    "lognorm",
    "s",
    lambda z, s: norm.log_density(np.log(z) / s) - np.log(s * z),
    _ABOVE_0,
    cdf=lambda z, s: ndtr(np.log(z) / s),
    sf=lambda z, s: ndtr(-np.log(z) / s),
    logcdf=lambda z, s: log_ndtr(np.log(z) / s),
    logsf=lambda z, s: log_ndtr(-np.log(z) / s),
    ppf=lambda q, s: np.exp(s * ndtri(q)),
)
weibull_min = Continuous(
    "weibull_min",
    "c",
    lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c,
    _FROM_0,
    cdf=lambda z, c: -np.expm1(-(z**c)),
    sf=lambda z, c: np.exp(-(z**c)),
    logsf=lambda z, c: -(z**c),
    ppf=lambda q, c: (-np.log1p(-q)) ** (1 / c),
)

bernoulli = Discrete(
    "bernoulli",
    "p",
    lambda k, p: _trials(k, 1 - k, p),
    _UNIT,
    _is_probability,
    cdf=lambda k, p: 1 - p + 0 * k,
    sf=lambda k, p: p + 0 * k,
)
binom = Discrete(
    "binom",
    "n p",
    lambda k, n, p: gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + _trials(k, n - k, p),
    lambda n, p: (0, n),
    lambda n, p: (n >= 0) & (n == np.floor(n)) & _is_probability(p),
    cdf=lambda k, n, p: betaincc(k + 1, n - k, p),
    sf=lambda k, n, p: betainc(k + 1, n - k, p),
)
poisson = Discrete(
    "poisson",
    "mu",
    lambda k, mu: _times_log(k, mu) - mu - gammaln(k + 1),
    _FROM_0,
    lambda mu: mu >= 0,
    cdf=lambda k, mu: gammaincc(k + 1, mu),
    sf=lambda k, mu: gammainc(k + 1, mu),
)
nbinom = Discrete(
    "nbinom",
    "n p",
    lambda k, n, p: -_gamma.betaln(n, k + 1) - np.log(n + k) + _trials(n, k, p),
    _FROM_0,
    lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    cdf=lambda k, n, p: betainc(n, k + 1, p),
    sf=lambda k, n, p: betaincc(n, k + 1, p),
)


def _multivariate_normal(x: Value, mean: Value = None, cov: Value = 1, allow_singular: bool = False) -> Value:
    """The points lie along the last axis. The covariance may be a number or a diagonal, and must have full rank."""
    x, cov = as_real(x), as_real(cov)
    if mean is not None and as_real(mean).ndim > 1:
        raise ValueError(f"the mean must be a vector, not of shape {as_real(mean).shape}")
    size = as_real(mean).size if mean is not None else len(cov) if cov.ndim else 1
    if cov.ndim < 2:
        cov = np.eye(size) * cov
    if size == 1 and x.ndim < 2:
        x = x.reshape(-1, 1)
    if cov.shape != (size, size) or x.shape[-1:] != (size,):
        raise ValueError(f"points of shape {x.shape} and a covariance of shape {cov.shape} do not fit {size} variables")
    root = np.linalg.cholesky(cov)
    deviations = (x if mean is None else x - as_real(mean)).reshape(-1, size)
    squares = np.sum(np.linalg.solve(root, deviations.T) ** 2, 0).reshape(x.shape[:-1])
    return scalar_if_0d(np.squeeze(-squares / 2 - np.sum(np.log(np.diagonal(root))) - size * _LOG_ROOT_2_PI))


def _dirichlet(x: Value, alpha: Value) -> Value:
    """The shares lie along the first axis, and the last of them may be left out."""
    x, alpha = as_real(x), as_real(alpha)
    if len(x) == len(alpha) - 1:
        x = np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    holds = current.get().holds
    if alpha.shape != x.shape[:1] or not (holds(alpha > 0) and holds(x >= 0) and holds(abs(x.sum(0) - 1) <= 1e-9)):
        raise ValueError("dirichlet takes shares that add up to 1, and a positive alpha for each")
    return scalar_if_0d(np.squeeze(_times_log(alpha - 1, x.T).T.sum(0) + gammaln(alpha.sum()) - gammaln(alpha).sum()))


multivariate_normal = Multivariate("multivariate_normal", _multivariate_normal)
dirichlet = Multivariate("dirichlet", _dirichlet)
