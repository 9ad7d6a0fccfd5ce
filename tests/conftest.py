import os

import pytest
from hypothesis import Phase, settings

import minigrad as mg
from minigrad.compiler import Compiled

os.environ["MPLBACKEND"] = "Agg"
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, phases=[Phase.generate], report_multiple_bugs=False
)
settings.load_profile("seeded")


def fail_if_eager_mode_succeeds(self, args, keywords, refusal):
    self.uncompiled(*args, **keywords)
    pytest.fail("the compiled code gave up")


@pytest.fixture(params=["eager", "numpy", "numba"])
def run(request, monkeypatch):
    """Wraps a function so that it runs eagerly, or under one of the compiler's back ends.

    Compiled code that fails is redone eagerly, which would hide its faults. So that is an error here, unless the
    test is marked `non_finite`: those cases are meant to take that way.
    """
    if not request.node.get_closest_marker("non_finite"):
        monkeypatch.setattr(Compiled, "_after_fault", fail_if_eager_mode_succeeds)
    return (lambda f: f) if request.param == "eager" else lambda f: mg.jit(f, request.param)
