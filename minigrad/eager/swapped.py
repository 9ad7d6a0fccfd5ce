"""What code needs that has swapped its imports for `minigrad.numpy` and `minigrad.scipy`."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import FrameType, FunctionType, ModuleType

_PACKAGES = ("minigrad.numpy", "minigrad.scipy")
_CREATION = "minigrad.eager.creation"
_OUR_FILES = {"numpy.linalg", *[f"scipy.{name}" for name in "distributions linalg special stats twins".split()]}


def is_swapped(frame: FrameType) -> bool:
    """Whether a frame's code sees a name for one of those packages, or for something of theirs."""
    for value in [*frame.f_globals.values(), *frame.f_locals.values()]:
        if type(value) is ModuleType:
            home = value.__name__
        else:
            home = value.__module__ if type(value) is FunctionType else type(value).__module__
        if str(home).startswith((*_PACKAGES, _CREATION)):
            return True
    return False


class _Originals:
    """An import hook by which a module that has no twin, such as `minigrad.scipy.optimize`, is the original."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        is_inside = name.startswith(tuple(f"{package}." for package in _PACKAGES))
        if not is_inside or name.removeprefix("minigrad.") in _OUR_FILES:
            return None
        exists = find_spec(name.removeprefix("minigrad.")) is not None
        return ModuleSpec(name, self) if exists else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(module.__name__.removeprefix("minigrad."))


def forward_other_modules() -> None:
    if not any(type(finder) is _Originals for finder in sys.meta_path):
        sys.meta_path.insert(0, _Originals())
