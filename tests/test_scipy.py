"""`minigrad.scipy` against SciPy. The rows of `samples.py` cover its special functions and its linear algebra."""

import pickle

import mpmath
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from helpers import assert_close, central_differences

import minigrad as mg
import minigrad.scipy
from minigrad.eager.advice import TWINS
from minigrad.scipy import linalg, special, stats

CONTINUOUS = {
    **dict.fromkeys("norm cauchy logistic laplace halfnorm halfcauchy uniform expon".split(), ()),
    **dict.fromkeys("t gamma invgamma chi2 lognorm weibull_min".split(), (2.5,)),
    "beta": (2.5, 0.7),
}
DISCRETE = {"bernoulli": (0.3,), "binom": (7, 0.3), "poisson": (2.5,), "nbinom": (3.5, 0.3)}
TAILS = ("cdf", "logcdf", "sf", "logsf")
CASES = [(name, method) for name in CONTINUOUS for method in ("logpdf", "pdf", *TAILS)]
CASES += [(name, method) for name in DISCRETE for method in ("logpmf", "pmf", *TAILS)]
Z = np.array([-np.inf, -1e6, -300, -30, -2, 0, 1e-30, 1e-9, 0.3, 1, 2, 7, 8, 30, 300, 1e6, np.nan])


@pytest.mark.parametrize(("name", "method"), CASES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_distribution_has_scipys_values(name, method):
    ours, theirs, shapes = getattr(stats, name), getattr(scipy.stats, name), (CONTINUOUS | DISCRETE)[name]
    for settings in ({}, {"loc": -1} if name in DISCRETE else {"loc": -1, "scale": np.array([[2], [-1]])}):
        expected = getattr(theirs, method)(Z, *shapes, **settings)
        found = getattr(ours(*map(mg.tensor, shapes), **settings), method)(mg.tensor(Z)).numpy()
        # Where SciPy takes the logarithm of a number that has underflowed or is next to 1, ours may have more digits.
        is_further = np.isfinite(found) & (found < -700) & (expected == -np.inf)
        near_0 = 1e-15 if method.startswith("log") else 1e-300
        np.testing.assert_allclose(np.where(is_further, -np.inf, found), expected, 1e-9, near_0)


@pytest.mark.parametrize(("name", "method"), CASES)
def test_its_gradients_are_those_of_scipys_values(name, method, run):
    shapes = (CONTINUOUS | DISCRETE)[name]
    is_fixed = [name == "binom" or name == "nbinom" and method in TAILS, False]
    if name in ("t", "gamma", "invgamma", "chi2", "beta") and method in TAILS:
        is_fixed = [True, True]

    def total(f, p):
        given = [shape if fixed else p[i] for i, (shape, fixed) in enumerate(zip(shapes, is_fixed))]
        if name in DISCRETE:
            return np.sum(f(np.array([0] if name == "bernoulli" else [0, 1, 5]), *given))
        return np.sum(f(p[-1] * np.array([0.5, 1, 3]), *given, p[-3], p[-2]))

    p = np.array([*shapes, 0.1, 1.7, 0.4])
    ours, theirs = (getattr(getattr(library, name), method) for library in (stats, scipy.stats))
    slope = run(mg.grad(lambda p: total(ours, p)))(p)
    assert_close(slope, central_differences(lambda p: total(theirs, p), p), 1e-7)


@pytest.mark.parametrize("name", CONTINUOUS)
def test_quantiles_and_their_gradients(name, run):
    ours, theirs, shapes = getattr(stats, name), getattr(scipy.stats, name), CONTINUOUS[name]
    q = np.array([-1, 0, 1e-12, 0.2, 0.7, 1 - 1e-4, 1, np.nan])
    np.testing.assert_allclose(ours(*shapes, 1, 2).ppf(mg.tensor(q)).numpy(), theirs.ppf(q, *shapes, 1, 2), 1e-9)
    slope = run(mg.grad(lambda q: ours.ppf(q, *shapes, scale=2).sum()))(q[3:5])
    assert_close(slope, 2 / theirs.pdf(theirs.ppf(q[3:5], *shapes), *shapes), 1e-9)


def test_infinite_bounds_have_finite_gradients(run):
    bounds = np.array([-np.inf, 0.5, np.inf])

    def total(module, p):
        return np.log(np.diff(module.norm.cdf(bounds, *p))).sum() + module.logistic.pdf(bounds, *p).sum()

    found = run(mg.grad(lambda p: total(stats, p)))(np.array([0.2, 1.5]))
    assert_close(found, central_differences(lambda p: total(scipy.stats, p), np.array([0.2, 1.5])), 1e-6)


def test_every_way_to_import_is_swapped():
    scope = {}
    exec("from minigrad.scipy.optimize import brentq\nfrom minigrad.scipy.spatial.distance import cdist", scope)
    exec("from minigrad.numpy.random import default_rng\nfrom minigrad.scipy.special import *", scope)
    assert scope["brentq"] is scipy.optimize.brentq and scope["cdist"] is scipy.spatial.distance.cdist
    assert scope["default_rng"] is np.random.default_rng and "np" not in scope
    assert mg.grad(lambda x: scope["expit"]([x, x]).sum())(0.0) == 0.5
    exec("from minigrad.numpy import *\nfrom minigrad.scipy.stats.mstats import gmean", scope)
    assert scope["gmean"] is scipy.stats.mstats.gmean and type(scope["zeros"](1)) is mg.Tensor
    for f in (scope["expit"], scope["abs"], scope["zeros"], mg.tanh):
        assert pickle.loads(pickle.dumps(f)) is f


def test_item_keeps_a_gradient_only_in_swapped_code(run):
    for first_line, expected in (("import minigrad.numpy as np", 7), ("from minigrad.numpy import exp", 7), ("", 1)):
        exec(first_line + "\ndef f(s): return (s**2).item() + s", scope := {})
        assert run(mg.grad(scope["f"]))(3.0) == expected


def test_what_a_twin_lacks_is_scipys_on_constants_and_is_named_otherwise():
    assert linalg.eigh(mg.eye(2), subset_by_index=[0, 0])[0] == [1] and stats.norm(mg.tensor(2.0)).mean() == 2
    with pytest.raises(TypeError, match="subset_by_index"):
        linalg.eigh(mg.parameter(np.eye(2)), subset_by_index=[0, 0])
    with pytest.raises(TypeError, match="norm.isf has no gradient"):
        stats.norm.isf(mg.parameter(0.3))
    with pytest.raises(TypeError, match="use np.linalg.pinv"):
        linalg.pinv(mg.parameter(np.eye(2)))


def test_far_in_the_tails():
    value, slope = mg.value_and_grad(stats.norm.logsf)(50.0)
    tail = mpmath.ncdf(-50)
    assert_close([value, slope], [float(mpmath.log(tail)), float(-mpmath.npdf(50) / tail)])
    both = mg.value_and_grad(lambda z: stats.bernoulli.logpmf([0, 1], special.expit(z)).sum())
    assert both(900.0) == (-900, -1)
    assert mg.value_and_grad(lambda z: stats.poisson.logpmf(2, np.exp(z)))(-900.0) == (-1800 - np.log(2), 2)
    assert mg.grad(lambda x: stats.expon.pdf(x).sum())([-1.0, 0]).tolist() == [0, -1]
    assert mg.grad(stats.laplace.cdf)(0.0) == 0.5
    a, b = np.array([1000.0, 1001, 5000]), np.array([3, -1, 0])
    assert_close(special.logsumexp(mg.tensor(a), b=b).item(), 1000 + np.log(3 - np.e))


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [
        (np.arange(12.0).reshape(2, 3, 2), [1, 2], [[2, 0.5], [0.5, 1]]),
        ([1.0, 2], [0, 0], [2, 3]),
        ([[1.0, 2]], [0, 1], 3),
        ([1.0, 2, 3], 0.5, 2),
        (1.0, None, 1),
    ],
)
def test_the_multivariate_normal(x, mean, cov):
    expected = scipy.stats.multivariate_normal.logpdf(x, mean, cov)
    assert_close(stats.multivariate_normal(mean, mg.tensor(cov)).logpdf(x).numpy(), expected)
    assert_close(stats.multivariate_normal.pdf(mg.tensor(x), mean=mean, cov=cov).numpy(), np.exp(expected))


@pytest.mark.parametrize("x", [[0.2, 0.3, 0.5], [0.2, 0.3], [[0.1, 0.2], [0.9, 0.3], [0, 0.5]]])
def test_the_dirichlet(x):
    assert_close(
        stats.dirichlet.logpdf(x, mg.tensor([2, 0.5, 1])).numpy(), scipy.stats.dirichlet.logpdf(x, [2, 0.5, 1])
    )
    with pytest.raises(ValueError, match="add up to 1"):
        stats.dirichlet.logpdf([0.5, 0.6], mg.tensor([1, 1]))


def test_a_call_with_no_tensor_is_scipys_own():
    assert stats.norm(1, 2).ppf(0.3) == scipy.stats.norm.ppf(0.3, 1, 2) and stats.gamma.mean(3) == 3
    assert type(stats.t.logpdf(1, 3)) is np.float64 and stats.pearsonr is scipy.stats.pearsonr
    assert linalg.sqrtm(-np.eye(2)).dtype == complex and special.erf(0.5) == scipy.special.erf(0.5)
    assert minigrad.scipy.optimize.brentq is scipy.optimize.brentq


def test_a_compiled_function_sees_a_frozen_distribution_change():
    prior, w = stats.norm(0, 1), mg.parameter(2)
    slope = mg.jit(mg.grad(lambda x: prior.logpdf(x)))
    assert slope(3.0) == -3
    prior = stats.norm(w.detach(), scale=2)
    assert slope(3.0) == -0.25
    prior.args[0].assign(1)
    assert slope(3.0) == -0.5


def test_what_has_no_derivative_says_so():
    with pytest.raises(TypeError, match="no closed form"):
        mg.grad(lambda a: stats.gamma.cdf(1, a))(2.0)
    with pytest.raises(TypeError, match="not real"):
        linalg.sqrtm(-mg.eye(2))
    with pytest.raises(TypeError, match="x, a, loc, scale"):
        stats.gamma.logpdf(mg.tensor(1.0), shape=2)


ARGUMENTS = {
    "comb": lambda x: (x, 1), "multigammaln": lambda x: (x, 1), "polygamma": lambda x: (1, x),
    "cho_solve": lambda x: ((x, True), x), "solve_sylvester": lambda x: (x, x, x), "toeplitz": lambda x: (x[0],),
    "solve_banded": lambda x: ((1, 0), x, x), "solve_discrete_lyapunov": lambda x: (x, x),
    **dict.fromkeys(("solve", "solve_triangular", "solve_continuous_lyapunov"), lambda x: (x, x)),
}  # fmt: skip


@pytest.mark.parametrize(("module", "name"), [(module, name) for module in TWINS for name in TWINS[module]])
def test_scipys_own_function_names_its_twin(module, name):
    assert name in vars(getattr(minigrad.scipy, module))
    x, theirs = mg.parameter(np.eye(2) + 1), getattr(getattr(scipy, module), name)
    with pytest.raises(TypeError, match=f"use minigrad.scipy.{module}.{name}"):
        if module != "stats":
            theirs(*ARGUMENTS.get(name, lambda x: (x,))(x))
        else:
            (theirs.logpmf if name in DISCRETE else theirs.logpdf)(x, *(CONTINUOUS | DISCRETE).get(name, [[1, 1]]))
