"""The gamma and beta families of `scipy.special`."""

import numpy as np
lazy import scipy.special

from ..core.op import Function, Op, Value, define
from .base import in_c
from .special import from_scipy, no_rule, xlog1py, xlogy

gammaln = from_scipy("gammaln", lambda g, out, x: g * digamma(x), scalar=in_c("lgamma"))
digamma: Op = from_scipy("psi", lambda g, out, x: g * polygamma(x, 1))
polygamma: Op = define(
    "polygamma",
    lambda x, n: scipy.special.polygamma(n, x).astype(x.dtype),
    lambda g, out, x, n: g * polygamma(x, n + 1),
    kind="elementwise",
)


loggamma = from_scipy("loggamma", *gammaln.rules)
gammasgn = from_scipy("gammasgn")
gamma = from_scipy("gamma", lambda g, out, x: g * out * digamma(x))


def _reciprocal_rule(g: Value, out: Value, x: Value) -> Value:
    """At the poles of the gamma function this is 0 times infinity. Left of 1/2 the reflection formula is not."""
    is_left = x < 0.5
    right, mirrored = np.where(is_left, 1, x), 1 - np.where(is_left, x, 0)
    angle = np.pi * (1 - mirrored)
    reflected = gamma(mirrored) * (np.cos(angle) - np.sin(angle) / np.pi * digamma(mirrored))
    return g * np.where(is_left, reflected, -out * digamma(right))


rgamma = from_scipy("rgamma", _reciprocal_rule)
betaln = from_scipy(
    "betaln",
    lambda g, out, a, b: g * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * (digamma(b) - digamma(a + b)),
)
beta = from_scipy(
    "beta",
    lambda g, out, a, b: g * out * (digamma(a) - digamma(a + b)),
    lambda g, out, a, b: g * out * (digamma(b) - digamma(a + b)),
)
binom = from_scipy(
    "binom",
    lambda g, out, n, k: g * out * (digamma(n + 1) - digamma(n - k + 1)),
    lambda g, out, n, k: g * out * (digamma(n - k + 1) - digamma(k + 1)),
)


def gamma_log_density(a: Value, x: Value) -> Value:
    return xlogy(a - 1.0, x) - x - gammaln(a)


def beta_log_density(a: Value, b: Value, x: Value) -> Value:
    return xlogy(a - 1.0, x) + xlog1py(b - 1.0, -x) - betaln(a, b)


def _incomplete(name: str, shapes: int, sign: int, is_inverse: bool = False) -> Op:
    """The share of a density that lies below x, or above it if the sign is -1. Or else the x that has some share."""
    log_density: Function = gamma_log_density if shapes == 1 else beta_log_density

    def rule(g: Value, out: Value, *args: Value) -> Value:
        exponent = -log_density(*args[:-1], out) if is_inverse else log_density(*args)
        return sign * g * np.exp(exponent).astype(out.dtype)

    return from_scipy(name, *[no_rule(name, "a shape parameter")] * shapes, rule)


gammainc, gammaincc = _incomplete("gammainc", 1, 1), _incomplete("gammaincc", 1, -1)
betainc, betaincc = _incomplete("betainc", 2, 1), _incomplete("betaincc", 2, -1)
gammaincinv = _incomplete("gammaincinv", 1, 1, is_inverse=True)
gammainccinv = _incomplete("gammainccinv", 1, -1, is_inverse=True)
betaincinv = _incomplete("betaincinv", 2, 1, is_inverse=True)
betainccinv = _incomplete("betainccinv", 2, -1, is_inverse=True)


def student_log_density(df: Value, x: Value) -> Value:
    return -0.5 * np.log(df) - betaln(df / 2, 0.5) - (df + 1) / 2 * np.log1p(x * x / df)


stdtrit = from_scipy(
    "stdtrit",
    no_rule("stdtrit", "the degrees of freedom"),
    lambda g, out, df, p: g * np.exp(-student_log_density(df, out)),
)
stdtr = from_scipy(
    "stdtr", no_rule("stdtr", "the degrees of freedom"), lambda g, out, df, x: g * np.exp(student_log_density(df, x))
)
