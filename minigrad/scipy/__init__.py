"""SciPy's names and arguments, as compositions of ops. A call with no tensor in it is SciPy's own."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from ..eager.swapped import forward_other_modules

if find_spec("scipy") is None:
    raise ImportError("minigrad.scipy needs SciPy: pip install scipy")
forward_other_modules()


def __getattr__(name: str) -> ModuleType:
    """Each part loads on first use. Those that have no twin here, such as `optimize`, are SciPy's."""
    if name in ("linalg", "special", "stats"):
        return import_module(f"{__name__}.{name}")
    module: ModuleType = getattr(import_module("scipy"), name)
    return module
