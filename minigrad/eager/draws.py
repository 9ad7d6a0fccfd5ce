"""Telling whether a function has drawn random numbers, and taking its draws back."""

import gc
import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, LazyImportType, ModuleType, NoneType

import numpy as np

from .generators import random_state, set_random_state
from .handle import Handle
from .sites import is_users

Source = np.random.BitGenerator | np.random.RandomState | random.Random
_MOST_OBJECTS = 100_000
_LIBRARIES = {"minigrad", "numpy", *sys.stdlib_module_names}
_NEW_SOURCES = frozenset({"default_rng", "RandomState", "Random", "SystemRandom", "spawn", "urandom"})
_HOLD_NONE = (NoneType, str, float, int, ModuleType, Handle, np.ndarray, CodeType)


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> frozenset[str]:
    """The globals and the attributes that the user's code mentions."""
    if not is_users(code):
        return frozenset()
    return frozenset(code.co_names).union(*[_names_in(x) for x in code.co_consts if isinstance(x, CodeType)])


def _reached_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
    names = _names_in(function.__code__)
    for name in names:
        value = function.__globals__.get(name, sys.modules.get(name))  # It may import a module for itself.
        if type(value) is LazyImportType:
            with suppress(ImportError):
                value = value.resolve()
        yield from [vars(value).get(other) for other in names] if type(value) is ModuleType else [value]


def _sources(roots: Iterable[object]) -> tuple[list[Source], bool]:
    """The generators that these objects hold or their functions name, and whether there may be others."""
    found: list[Source] = []
    may_be_more = False
    pending = list(roots)
    seen: set[int] = set()
    for item in pending:
        kind = type(item)
        if id(item) in seen or issubclass(kind, _HOLD_NONE) or len(seen) > _MOST_OBJECTS:
            continue
        seen.add(id(item))
        if issubclass(kind, random.SystemRandom):
            may_be_more = True
        elif issubclass(kind, Source):
            found.append(item)  # type: ignore[arg-type]
        elif type(item) is FunctionType:
            pending += _reached_by(item)
            may_be_more |= item.__name__ != "__init__" and not _NEW_SOURCES.isdisjoint(_names_in(item.__code__))
        elif not (issubclass(kind, type) and str(item.__module__).partition(".")[0] in _LIBRARIES):
            pending += gc.get_referents(item)
    return found, may_be_more or len(seen) > _MOST_OBJECTS


def _is_same(state: object, other: object) -> bool:
    """Python's states are tuples. NumPy's are dicts with arrays in them, which `==` cannot compare."""
    return state == other if type(state) is tuple else pickle.dumps(state) == pickle.dumps(other)


class Draws:
    """The state of NumPy's and Python's own generators, and of all that these objects can reach."""

    def __init__(self, *roots: object) -> None:
        shared = [np.random.rand.__self__, random.random.__self__]  # type: ignore[attr-defined]
        sources, self.may_be_hidden = _sources([*shared, *roots])
        self._states = {source: random_state(source) for source in sources}

    def keep_used(self) -> bool:
        """Forget the generators that have not moved, and tell if any has."""
        moved = [source for source, state in self._states.items() if not _is_same(random_state(source), state)]
        self._states = {source: self._states[source] for source in moved}
        return bool(moved)

    def rewind(self) -> None:
        for source, state in self._states.items():
            set_random_state(source, state)
