"""Getting numbers into and out of tensors, and what is said when that would cut a gradient."""

import math
import re
import traceback

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.special
from helpers import assert_close
from numpy.lib.stride_tricks import sliding_window_view
from scipy import sparse, stats

import minigrad as mg
from minigrad.eager import settled

X = np.eye(2)
SCOPE = {
    "np": np,
    "mg": mg,
    "math": math,
    "scipy": scipy,
    "stats": stats,
    "X": X,
    "S": sparse.csr_array(X),
    "exp": math.exp,
}


@pytest.mark.parametrize(
    "convert", [np.array, float, np.float64, math.exp, lambda t: t.tolist(), lambda t: np.unique(t)[0]]
)
@pytest.mark.parametrize("transform", [mg.grad, mg.jacobian, lambda f: lambda x: mg.jvp(f, x, 1.0)])
def test_nothing_converts_while_a_transform_needs_its_gradient(convert, transform):
    slope = mg.grad(lambda y: y**3)
    for f in (lambda x: convert(slope(x)), lambda x: convert(x) * x, lambda x: convert(2 * slope(x) + 1)):
        with pytest.raises(TypeError, match="numpy()"):
            transform(f)(2.0)


def test_the_user_may_say_that_no_gradient_is_meant():
    for value in (lambda x: x.item(), lambda x: x.numpy(), lambda x: x.data, lambda x: float(x.detach())):
        assert mg.grad(lambda x, value=value: value(x) * x)(3.0) == 3
    assert mg.grad(lambda x: float(mg.grad(np.sin)(0.0)) * x)(3.0) == 1


def test_gradients_inside_a_transform_stay_connected():
    def slope(x):
        w = mg.parameter(2.0)
        return mg.gradients(w * x**2, w)

    def kept(x):
        w = mg.parameter(2.0)
        (w * x**2).backward()
        return w.grad * x

    assert mg.grad(slope)(3.0) == 6
    with pytest.raises(TypeError, match="mg.gradients"):
        mg.grad(kept)(3.0)
    for cut in (mg.parameter, lambda x: mg.optim.minimize(lambda w: (w - x) ** 2, 0.0).x):
        with pytest.raises(TypeError, match="detach"):
            mg.grad(cut)(3.0)


@pytest.mark.parametrize(
    ("attempt", "named", "advised", "mended"),
    [
        ("float(t[0])", "float(t)", "leave that call out", "t[0]"),
        ("math.exp(t[0])", "math.exp(t)", "np.exp(t)", "np.exp(t[0])"),
        ("1 + exp(t[0] * abs(-2))", "exp(t)", "np.exp(t)", "np.exp(t[0])"),
        ("math.atan2(t[0], 1)", "math.atan2", "np.atan2", "np.atan2(t[0], 1)"),
        ("math.lgamma(t[0])", "math.lgamma", "scipy.special.gammaln", "scipy.special.gammaln(t[0])"),
        ("np.array([[t[0], 1], [0, t[1]]])", "np.array", "mg.tensor(...)", "mg.tensor([[t[0], 1], [0, t[1]]])"),
        ("np.array([t[0]], dtype=float)", "np.array", "mg.tensor(...)", "mg.tensor([t[0]], dtype=float)"),
        (
            "np.add.at(np.zeros(2), [0, 0], t)",
            "np.add.at",
            "mg.tensor(...)",
            "A = mg.tensor(np.zeros(2)); np.add.at(A, [0, 0], t); A",
        ),
        ("np.asarray(t)", "np.asarray", "mg.tensor(...)", "mg.tensor(t)"),
        (
            "np.linalg.det([[t[0], 1], [0, t[1]]])",
            "np.linalg.det",
            "mg.tensor(...)",
            "np.linalg.det(mg.tensor([[t[0], 1], [0, t[1]]]))",
        ),
        ("np.sum([t[0], t[1]])", "np.sum", "mg.tensor(...)", "np.sum(mg.tensor([t[0], t[1]]))"),
        ("np.full(2, t[0])", "np.full", "t * np.ones", "t[0] * np.ones(2)"),
        ("X.dot(t)", "product", "mg.matmul(X, t)", "mg.matmul(X, t)"),
        ("S @ t", "product", "mg.matmul(X, t)", "mg.matmul(S, t)"),
        (
            "A = np.zeros(2); A[0] = t[0]",
            "writing into a plain array",
            "mg.tensor(np.zeros(n))",
            "A = mg.tensor(np.zeros(2)); A[0] = t[0]; A",
        ),
        (
            "A = np.zeros(2); A[:] = t",
            "writing into a plain array",
            "mg.tensor(np.zeros(n))",
            "A = mg.tensor(np.zeros(2)); A[:] = t; A",
        ),
        ("A = np.zeros(2); A += t", "np.add", "a = a + t", "np.zeros(2) + t"),
        ("stats.norm.logpdf(t)", "scipy.stats.norm", "minigrad.scipy.stats.norm", "-t**2 / 2"),
        ("scipy.special.expi(t)", "scipy.special.expi has no", "mg.primitive", "np.exp(t)"),
    ],
)
def test_the_error_names_the_attempt_and_a_way_out_that_works(attempt, named, advised, mended):
    scope = SCOPE | {"t": mg.parameter([1.0, 2])}
    with pytest.raises((TypeError, ValueError)) as caught:
        exec(attempt, scope)
    message = str(caught.value.__cause__ or caught.value)  # NumPy wraps an error from `A[0] = t` in one of its own.
    assert named in message and advised in message and message in "".join(traceback.format_exception(caught.value))
    assert not re.search(r"np\.gamma\b|np\.stack", message)
    statements, _, result = mended.rpartition("; ")
    exec(statements, scope)
    assert mg.gradients(eval(result, scope).sum(), scope["t"]).any()


def test_a_running_average_converts_in_constant_time(monkeypatch):
    w, average, looked_at = mg.parameter(1.0), 0, []
    for step in range(200):
        loss = w * w
        loss.backward()
        average = 0.9 * average + 0.1 * loss
        if step == 199:
            monkeypatch.setattr(settled.SETTLED, "put", lambda node, value: looked_at.append(node))
        shown = float(average * 2)
    assert shown == pytest.approx(2 * (1 - 0.9**200)) and 0 < len(looked_at) < 8


def test_series_in_different_orders_are_refused():
    x, y, k = pd.Series([3, 1, 2]), pd.Series([1, 2, 4]), mg.parameter(1.0)
    frame, w = pd.DataFrame({"a": x, "b": y}).sort_values("a"), mg.parameter([1.0, 0])
    for loss in (
        lambda: y - k * x.sort_values(),
        lambda: np.subtract(np.exp(k * x.sort_values()), y),
        lambda: np.where(y > 1, k * x.sort_values(), 0),
        lambda: np.dot(k * x.sort_values(), y),
        lambda: mg.matmul(frame, w) - y,
        lambda: (frame * w).sum(1) - y,
        lambda: frame * w + frame[["b", "a"]],
        lambda: (k * x)[(x > 1).sort_values()],
        lambda: mg.softmax(k * x.sort_values()) - y,
        lambda: mg.matmul(frame, pd.Series([1, 0], ["b", "a"])),
        lambda: mg.nn.mse(mg.matmul(frame, w), y),
        lambda: mg.nn.cross_entropy(mg.nn.Linear(2, 5)(frame), y),
    ):
        with pytest.raises(ValueError, match="index"):
            loss()


def test_frames_that_are_shuffled_alike_work():
    frame, k = pd.DataFrame({"x": [3, 1, 2], "y": [1, 2, 4]}).sort_values("x"), mg.parameter(1.0)
    for y in (frame.y, frame.y.to_numpy(), frame.sort_index().y.reindex(frame.index)):
        assert mg.gradients(np.sum((y - k * frame.x) ** 2), k) == 2
    assert mg.gradients(np.sum(k * frame.x) * np.sum(k * frame.y.sort_index()), k) == 2 * 6 * 7


def test_memory_of_any_owner_is_read_and_not_trusted():
    a = np.arange(5.0)
    windows = mg.tensor(sliding_window_view(a, 3))
    a[:] = 0
    assert windows.tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    values = np.arange(50_000.0)
    for column in (pd.Series(values, dtype="float64[pyarrow]"), pl.Series(values), pl.DataFrame({"a": values})):
        w = mg.parameter(1.0)
        assert_close(mg.tensor(column).numpy().ravel(), values)
        assert mg.gradients(np.sum(w * column), w) == values.sum()


@pytest.mark.parametrize(
    "dates",
    [
        pd.Series(pd.to_datetime(["2020-01-01", None])),
        pd.Series(pd.to_datetime(["2020-01-01", None], utc=True)),
        pd.Series(pd.to_timedelta([1, None], "D")),
        pd.DataFrame({"x": [1.0], "day": pd.to_datetime(["2020-01-01"])}),
        pl.Series(["2020-01-01", None]).str.to_date(),
        pl.DataFrame({"x": [1.0], "day": pl.Series(["2020-01-01"]).str.to_date()}),
        np.array(["NaT"], "datetime64[ns]"),
        [1.0, np.timedelta64(1, "s")],
    ],
)
def test_dates_are_refused(dates):
    for use in (mg.tensor, lambda data: mg.parameter(1.0) * data):
        with pytest.raises(TypeError, match="date or duration"):
            use(dates)
