import numpy as np
import pytest
from helpers import assert_close, central_differences
from programs import program

import minigrad as mg


@pytest.mark.parametrize("seed", range(40))
def test_gradients_equal_finite_differences(seed, run):
    _, f, (x, v) = program(seed)
    value, (dx, dv) = run(mg.value_and_grad(f, (0, 1)))(x, v)
    assert_close(value, f(x, v), 1e-10)
    np.testing.assert_allclose(dx, central_differences(lambda x: f(x, v), x, 1e-5), rtol=1e-5, atol=1e-9)
    np.testing.assert_allclose(dv, central_differences(lambda v: f(x, v), v, 1e-5), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("seed", range(40, 80))
def test_second_derivatives_equal_finite_differences(seed):
    _, f, (x, v) = program(seed)
    expected = central_differences(lambda x: np.sum(mg.grad(f)(x, v) * v), x, 1e-5)
    np.testing.assert_allclose(mg.hvp(f, x, np.tile(v, (4, 1)), v), expected, rtol=1e-5, atol=1e-8)
