import warnings
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import numpy as np

from minigrad.compiler import function


def central_differences(f, x, step=1e-4):
    """The gradient of a scalar function, by the five-point stencil."""
    x = np.array(x, float)
    slopes = np.zeros_like(x)
    for i in np.ndindex(x.shape):
        unit = np.zeros_like(x)
        unit[i] = step
        slopes[i] = (8 * (f(x + unit) - f(x - unit)) - f(x + 2 * unit) + f(x - 2 * unit)) / (12 * step)
    return slopes


def assert_close(actual, expected, rtol=1e-12):
    """Equal in shape, and close relative to the largest entry, so that zeros do not pass for small numbers."""
    actual, expected = np.asarray(actual), np.asarray(expected, float)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=rtol * np.abs(expected).max(initial=0))


def bce(a, y):
    return -(y * np.log(a) + (1 - y) * np.log(1 - a))


@contextmanager
def compiled_calls():
    """Counts the cases that jit makes. A call that runs eagerly after all is an error."""
    counts = SimpleNamespace(traces=0)
    make = function.Case

    def counted(*args):
        counts.traces += 1
        return make(*args)

    with mock.patch.object(function, "Case", counted), warnings.catch_warnings():
        warnings.filterwarnings("error", "jit ")
        yield counts
