import pickle

import numpy as np
import pytest
from helpers import assert_close, central_differences
from scipy import optimize

import minigrad as mg
from minigrad.core.backward import walk
from minigrad.eager import backward

A = np.arange(12.0).reshape(4, 3) / 10
X = np.array([0.3, -0.2, 0.8])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def test_derivatives_equal_scipys_rosenbrock(run):
    assert_close(run(mg.grad(rosenbrock))(X), optimize.rosen_der(X))
    assert_close(run(mg.hessian(rosenbrock))(X), optimize.rosen_hess(X))
    assert_close(run(lambda x, v: mg.hvp(rosenbrock, x, v))(X, A[1]), optimize.rosen_hess_prod(X, A[1]))


@pytest.mark.parametrize("second", [{"hess": mg.hessian(rosenbrock)}, {"hessp": lambda x, v: mg.hvp(rosenbrock, x, v)}])
def test_results_go_straight_into_scipy(second):
    found = optimize.minimize(rosenbrock, X, jac=mg.grad(rosenbrock), method="trust-ncg", tol=1e-9, **second)
    assert_close(found.x, np.ones(3), 1e-6)


@pytest.mark.parametrize("rows", [2, 4])
def test_jacobian_jvp_and_vjp(rows):
    def f(x):
        return np.sin(A[:rows] @ x)

    J = np.cos(A[:rows] @ X)[:, None] * A[:rows]
    assert_close(mg.jacobian(f)(X), J)
    assert_close(mg.jvp(f, X, [1, 2, 3])[1], J @ [1, 2, 3])
    assert_close(mg.vjp(f, X)[1](np.arange(rows)), np.arange(rows) @ J)


@pytest.mark.parametrize("shape", [(200, 2), (2, 200)])
def test_jacobian_sweeps_along_the_shorter_side(shape, monkeypatch):
    sweeps = []
    monkeypatch.setattr(backward, "walk", lambda *args: sweeps.append(1) or walk(*args))
    assert_close(mg.jacobian(lambda x: np.ones(shape) @ x)(np.ones(shape[1])), np.ones(shape))
    assert 0 < len(sweeps) <= 3


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_jacobian_leaves_out_unselected_entries_and_keeps_real_faults():
    x = np.array([0.0, 1, 4, -9, 16])
    assert_close(mg.jacobian(lambda x: np.where(x > 0, np.sqrt(x), 0))(x), np.diag([0, 1 / 2, 1 / 4, 0, 1 / 8]))
    with_a_kink = mg.jacobian(lambda x: np.sqrt(abs(x)))(x)
    np.testing.assert_allclose(with_a_kink, np.diag([np.nan, 1 / 2, 1 / 4, -1 / 6, 1 / 8]))


def test_trees_keep_their_structure():
    def f(p):
        return np.sum(p["w"] ** 2) * p["pair"][0] + p["pair"][1][0]

    p = {"w": [1, 2], "pair": (3, [np.array(4.0), np.ones(2)])}
    g = mg.grad(f)(p)
    assert (g["w"].tolist(), g["pair"][0], g["pair"][1][0], g["pair"][1][1].tolist()) == ([6, 12], 5, 1, [0, 0])
    assert mg.hessian(f)(p)["w"]["pair"][0].tolist() == [2, 4]
    assert mg.jvp(f, p, {"pair": (1, [np.array(0.0), np.ones(2)]), "w": [1, 0]})[1] == 11


def test_transforms_nest():
    def tangent(f):
        return lambda x: mg.jvp(f, x, 1.0)[1]

    assert tangent(mg.grad(tangent(mg.jacobian(np.sin))))(0.5) == pytest.approx(np.sin(0.5))
    assert_close(mg.jacobian(mg.hessian(lambda x: np.sum(x**3)))(X[:2]), [[[6, 0], [0, 0]], [[0, 0], [0, 6]]])
    assert mg.grad(lambda v: mg.jvp(np.sin, 0.5, v)[1])(2.0) == pytest.approx(np.cos(0.5))
    assert mg.grad(lambda v: mg.vjp(np.sin, 0.5)[1](v))(2.0) == pytest.approx(np.cos(0.5))
    assert mg.grad(lambda x: mg.value_and_grad(lambda y: x * x)(1.0)[0])(3.0) == 6


def test_a_derivative_stays_connected_to_the_parameters_it_closes_over():
    w = mg.parameter(3.0)
    slope = mg.grad(lambda x: w * x**2)(2.0)
    (slope**2).backward()
    assert w.grad == 96
    assert float(mg.grad(lambda x: w * x**2)(2.0)) == 12
    with mg.no_grad():
        assert type(mg.grad(lambda x: w * x**2)(2.0)) is np.ndarray


def test_gradients_touch_no_grad_and_end_in_zero():
    x = mg.parameter(2.0)
    y, values = x**2, []
    for _ in range(4):
        y = mg.gradients(y, x, create_graph=True)
        values.append(y.item())
    assert values == [4, 2, 0, 0] and x.grad is None


def test_a_derivative_pickles():
    assert_close(pickle.loads(pickle.dumps(mg.grad(rosenbrock)))(X), optimize.rosen_der(X))


def test_misuse_is_named():
    with pytest.raises(ValueError, match="jacobian"):
        mg.grad(np.sin)(X)
    with pytest.raises(TypeError, match="argnums"):
        mg.grad(np.sin, 1)(1.0)
    with pytest.raises(ValueError, match="shapes"):
        mg.jvp(np.sin, X, np.ones(2))
    with pytest.raises(TypeError, match="returned None"):
        mg.grad(lambda x: None)(1.0)


def test_plain_data_in_gives_plain_arrays_out():
    assert type(mg.softmax([1, 2])) is np.ndarray
    assert_close(
        mg.grad(lambda x: mg.sum([x[0], mg.arctan(x[1])]))(X),
        central_differences(lambda x: x[0] + np.arctan(x[1]), X),
        1e-9,
    )
