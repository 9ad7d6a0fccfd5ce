import os

import pytest

os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(params=["eager"])
def run(request):
    """Wraps a function so that it runs eagerly, or under one of the compiler's back ends."""
    return lambda f: f
