import mpmath
import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.program import program_for
from minigrad.core.op import OPS
from minigrad.graph.expression import Step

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
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_within_two_ulp(name, points, dtype):
    f = mg.jit(getattr(np, name), "numba")
    with np.errstate(all="ignore"):
        points = points.astype(dtype)
        points = points[np.isfinite(getattr(np, name)(points))]
    with mpmath.workdps(40):
        exact = [getattr(mpmath, name)(x) for x in points.tolist()]
        assert max(abs(float(a) - e) / float(np.spacing(abs(dtype(e)))) for a, e in zip(f(points), exact)) <= 2
    assert "native" in f.source


@pytest.mark.parametrize("name", ["exp", "expm1", "tanh", "log", "log1p"])
def test_special_values(name):
    x = Step.input(SPECIAL.shape, SPECIAL.dtype)
    compute = program_for([x], [Step(OPS[name], (x,), x.shape, x.dtype)], native=True).compute
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(compute(SPECIAL)[0], getattr(np, name)(SPECIAL), rtol=5e-16)
