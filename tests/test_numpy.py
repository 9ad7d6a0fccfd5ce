"""`minigrad.numpy`, and programs that were written for NumPy and SciPy, with their imports swapped."""

import inspect
import re

import numpy
import plain_programs
import pytest
from helpers import assert_close, central_differences

import minigrad as mg
import minigrad.numpy as np

SOURCE = inspect.getsource(plain_programs).replace("import numpy", "import minigrad.numpy")
exec(SOURCE.replace("from scipy", "from minigrad.scipy"), SWAPPED := {"__name__": "swapped"})


# These have a plain array that NumPy's own functions made, and that minigrad never sees.
STOPPED = {"robust_regression": r"mg.matmul\(X, t\)", "heat_equation": "make that array a tensor first"}


@pytest.mark.parametrize("name", STOPPED)
def test_a_program_that_cannot_run_says_what_to_change(name):
    with pytest.raises((TypeError, ValueError)) as caught:
        mg.grad(SWAPPED[name])(list(plain_programs.START[name]))
    assert re.search(STOPPED[name], str(caught.value.__cause__ or caught.value))


def test_a_mask_of_data_compiles_and_follows_the_data(run):
    y = np.array([0.5, -1, 2])
    slope = run(mg.grad(lambda w: np.sum(w[y > 0] * y[y > 0])))
    assert slope(numpy.ones(3)).tolist() == [0.5, 0, 2]
    y[:2] = -3, 4
    assert slope(numpy.ones(3)).tolist() == [0, 4, 2]


@pytest.mark.parametrize("name", [name for name in plain_programs.START if name not in STOPPED])
def test_a_plain_program_has_its_value_and_its_gradient(name, run):
    plain, p = getattr(plain_programs, name), numpy.array(plain_programs.START[name], float)
    both = run(mg.value_and_grad(SWAPPED[name]))
    for point in (p, p * 1.03):
        value, slope = both(point)
        assert_close(value, plain(point), 1e-10)
        assert_close(slope, central_differences(plain, point), 1e-6)


@pytest.mark.parametrize(
    "text",
    """np.array([[a, 2], [b, a]])
    np.array([v, v], np.float32, ndmin=3)
    np.array(v, int)
    np.array(a)
    np.asarray((a, 1))
    np.array([1, 2])
    np.array(["a"])
    np.zeros((2, 1), order="F")
    np.ones(2, bool)
    np.empty(2) * 0 > 1
    np.eye(2, 3, k=1, dtype="f")
    np.full((2, 2), a)
    np.full((2, 2), v)
    np.full(2, 7)
    np.full_like(v, a)
    np.full_like([1, 2], 0.5)
    np.zeros_like(v, shape=3)
    np.ones_like([0.5])
    np.r_[a, 0:3, v, 1.5]
    np.r_["0,2", v, v]
    np.r_[0:1:3j]
    np.c_[v, [a, b], 0:2]
    np.exp([a, b])
    np.maximum([a, 0], [1, b])
    np.add.outer(v, v)
    np.sum([a, b, 1])
    np.mean([v, v], axis=0)
    np.dot([a, b], [b, 1])
    np.diag([a, b])
    np.hstack([a, v])
    np.where([True, False], [a, b], 0)
    np.linalg.norm([a, b])
    np.linalg.solve([[a, 0], [1, b]], [1, a])
    np.arange(3.0)
    np.linspace(0, a, 3)""".splitlines(),
)
def test_it_is_numpy(text):
    values = {"a": numpy.float64(1.5), "b": numpy.float64(-2), "v": numpy.array([0.5, 3])}
    expected = eval(text.strip(), {"np": numpy, **values})
    found = eval(text.strip(), {"np": np, **{name: mg.parameter(x) for name, x in values.items()}})
    assert isinstance(found, mg.Tensor) or expected.dtype.kind != "f" or "arange" in text
    numpy.testing.assert_array_equal(found.numpy() if isinstance(found, mg.Tensor) else found, expected, strict=True)


def test_what_it_makes_can_be_filled():
    x = mg.parameter([1, 2])
    A, copy = np.zeros((2, 2)), np.array(x)
    A[0], A[1, 1], copy[0] = x, x[0] * x[1], 5
    assert mg.gradients(np.sum(A) + np.sum(copy), x).tolist() == [3, 3] and x.data.tolist() == [1, 2]
    assert np.asarray(x) is x and mg.zeros is np.zeros and mg.array is np.array
    assert np.pi == numpy.pi and np.random is numpy.random and np.linalg.LinAlgError is numpy.linalg.LinAlgError
