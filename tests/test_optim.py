import json
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close
from scipy import optimize, stats

import minigrad as mg
from minigrad import optim

# Written by benchmarks/record_trajectories.py, from PyTorch.
TRAJECTORIES = json.loads((Path(__file__).parent / "fixtures" / "pytorch_trajectories.json").read_text())


@pytest.mark.parametrize("case", TRAJECTORIES, ids=lambda case: f"{case['optimizer']} {case['schedule']}")
def test_pytorchs_trajectory(case, run):
    w = mg.parameter([1.0, -2.0, 0.5])
    name, settings, *in_group = case["optimizer"]
    optimizer = getattr(optim, name)([dict(*in_group, params=[w])], **settings)
    schedule = getattr(optim, case["schedule"][0])(optimizer, **case["schedule"][1])

    @run
    def step():
        ((w**4).sum() / 4 + w[0] * w[1] - w[2]).backward()
        optimizer.step()
        schedule.step()

    path = []
    for _ in range(100):
        step()
        path.append(w.numpy())
    np.testing.assert_allclose(path[9::30], case["path"], rtol=0, atol=1e-10)


def test_a_gradient_is_applied_once():
    w, unused = mg.parameter(np.float32(1)), mg.parameter(1.0)
    optimizer = optim.SGD([{"params": [w], "lr": 0.25}, {"params": [unused]}], lr=1)
    (w * w + unused).backward()
    optimizer.step()
    optimizer.step()
    (w * w).backward()
    optimizer.step()
    assert (w.item(), w.dtype, unused.item()) == (0.25, np.float32, 0)


def test_a_non_finite_gradient_changes_nothing():
    a, b = mg.parameter(1.0), mg.parameter(1.0, name="b")
    optimizer = optim.Adam([a, b])
    a.grad, b.grad = 1, np.inf
    with pytest.raises(FloatingPointError, match="parameter b"):
        optimizer.step()
    assert a.item() == 1 and not any(value.any() for value in optimizer.state_dict()["state"][0].values())


def test_clipping():
    a, b = mg.parameter(0), mg.parameter([0])
    a.grad, b.grad = 3, [4]
    assert optim.clip_grad_norm_([a, b], 1) == 5
    assert_close([a.grad, b.grad[0]], [0.6, 0.8])


def test_minimize_gives_the_normal_distributions_standard_errors():
    x = np.random.default_rng(0).normal(1000, 0.01, 200)
    result = optim.minimize(
        lambda p: np.sum(np.log(p["sd"]) + (x - p["mean"]) ** 2 / (2 * p["sd"] ** 2)), {"mean": 999, "sd": 1}
    )
    assert_close([result.x["mean"], result.x["sd"]], stats.norm.fit(x), 1e-9)
    assert_close([result.stderr["mean"], result.stderr["sd"]], x.std() / np.sqrt([200, 400]), 1e-6)


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "Newton-CG", "Nelder-Mead"])
def test_minimize_with_other_solvers(method):
    assert_close(optim.minimize(lambda x: np.sum((x - [1, 2]) ** 2), [0.5, 0.5], method=method).x, [1, 2], 1e-3)


@pytest.mark.parametrize(
    ("loss", "options", "message"),
    [
        (lambda x: (x[0] + x[1] - 1) ** 2, {}, "singular"),
        (lambda x: mg.softplus(-x).sum(), {}, "not converged"),
        (lambda x: np.sum(np.cosh(x - 9)), {"options": {"maxiter": 1}}, "not converged"),
    ],
)
def test_minimize_says_when_it_has_no_answer(loss, options, message):
    with pytest.warns(RuntimeWarning, match=message):
        optim.minimize(loss, np.zeros(2), **options)


def test_minimize_within_bounds():
    t = 1000 * np.random.default_rng(0).weibull(1.5, 300)
    shape, _, scale = stats.weibull_min.fit(t, floc=0)

    def loss(p, t):
        return -np.sum(np.log(p["k"] / p["l"]) + (p["k"] - 1) * np.log(t / p["l"]) - (t / p["l"]) ** p["k"])

    result = optim.minimize(loss, {"k": 1, "l": 1}, t, bounds={"k": (0, None), "l": (0, None)})
    np.testing.assert_allclose(list(result.x.values()), [shape, scale], 1e-4)
    result = optim.minimize(loss, {"k": 1, "l": 1}, t, bounds={"k": (0, 1), "l": (0, None)})
    assert np.isnan(result.stderr["k"]) and result.stderr["l"] == pytest.approx(t.mean() / np.sqrt(300))


def test_a_setting_is_never_ignored():
    w = mg.parameter(1)
    with pytest.raises(ValueError, match="amsgrad=True"):
        optim.SGD([{"params": [w], "amsgrad": True}])
    optimizer = optim.Adam([{"params": [w], "name": "all"}])
    optimizer.param_groups[0]["amsgrad"], w.grad = True, 1
    with pytest.raises(ValueError, match="amsgrad cannot be switched on"):
        optimizer.step()


def test_cosine_annealing_goes_on_from_a_rate_that_was_changed():
    optimizer = optim.SGD([mg.parameter(1)], lr=1)
    schedules, rates = [optim.CosineAnnealingLR(optimizer, 10), optim.ExponentialLR(optimizer, 0.9)], []
    for t in range(9):
        optimizer.lr *= 0.1 if t == 4 else 1
        for schedule in schedules:
            schedule.step()
        rates.append(optimizer.lr)
    t = np.arange(1, 10)
    np.testing.assert_allclose(rates, (1 + np.cos(np.pi * t / 10)) / 2 * 0.9**t * np.where(t > 4, 0.1, 1))


@pytest.mark.parametrize("slope", [3, 0])
def test_clipping_at_infinity_only_measures(slope, run):
    w = mg.parameter([1, 1])

    @run
    def measure():
        np.sum(w * slope).backward()
        return optim.clip_grad_norm_([w], np.inf)

    assert measure() == pytest.approx(slope * 2**0.5) and w.grad.tolist() == [slope, slope]


def bowl(p):
    return (p["a"] + 1) ** 2 + (p["b"] - 2) ** 2 / 2


@pytest.mark.parametrize("method", [None, "SLSQP", "Powell", "trust-constr", "TNC", "Nelder-Mead"])
def test_minimize_ends_on_a_bound(method, recwarn):
    result = optim.minimize(bowl, {"a": 1.3, "b": 0.1}, method=method, bounds={"a": (0, 5)})
    assert result.success and not recwarn and np.isnan(result.stderr["a"]) and result.stderr["b"] == pytest.approx(1)


def test_minimize_with_names_in_bounds_and_constraints():
    with pytest.raises(ValueError, match="'A'"):
        optim.minimize(bowl, {"a": 1, "b": 1}, bounds={"A": (0, 5)})
    for constraint in (
        {"type": "eq", "fun": lambda p, total: p["a"] + p["b"] - total, "args": (4,)},
        optimize.NonlinearConstraint(lambda p: p["a"] + p["b"], 4, 4),
    ):
        assert optim.minimize(bowl, {"a": 1, "b": 1}, constraints=constraint).x == pytest.approx(
            {"a": 0, "b": 4}, abs=1e-5
        )


def test_a_callback_stops_minimize():
    seen = []

    def stop(intermediate_result):
        seen.append(intermediate_result.x.copy())
        raise StopIteration

    result = optim.minimize(lambda x: np.sum(np.cosh(x - 9)), np.zeros(2), callback=stop)
    assert not result.success and np.array_equal([result.x], seen)
