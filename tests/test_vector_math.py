import mpmath
import numba
import numpy as np
import pytest

from minigrad.compiler import vector_math

rng = np.random.default_rng(0)
SIGNED = np.concatenate(
    [
        rng.uniform(-2, 2, 3000),
        rng.uniform(-745, 709.7, 1500),
        rng.uniform(-45, 45, 1500),
        rng.normal(size=500) * 10 ** rng.uniform(-320, 0, 500),
    ]
)
POSITIVE = np.concatenate(
    [rng.uniform(0, 3, 3000), 10 ** rng.uniform(-323, 308, 3000), 1 + rng.normal(size=500) * 1e-8]
)
SPECIAL = np.array([0, -0.0, -1, -2, np.inf, -np.inf, np.nan, 710, -746, 1e308, -1e308])


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("exp", SIGNED),
        ("expm1", SIGNED),
        ("tanh", SIGNED),
        ("log", POSITIVE),
        ("log1p", np.append(POSITIVE, SIGNED[SIGNED > -1])),
    ],
)
def test_within_two_ulp(name, points):
    scalar = getattr(vector_math, name)
    f = numba.njit(lambda xs: [scalar(x) for x in xs])
    with mpmath.workdps(40):
        exact = [getattr(mpmath, name)(x) for x in points.tolist()]
        assert max(abs(a - e) / np.spacing(abs(float(e))) for a, e in zip(f(points), exact)) <= 2
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(f(SPECIAL), getattr(np, name)(SPECIAL), rtol=5e-16)
