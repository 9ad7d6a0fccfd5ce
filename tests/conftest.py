import os

import pytest

import minigrad as mg

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(params=["eager", "numpy", "numba"])
def run(request):
    """Wraps a function so that it runs eagerly, or under one of the compiler's back ends."""
    return (lambda f: f) if request.param == "eager" else lambda f: mg.jit(f, request.param)
