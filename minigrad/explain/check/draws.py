"""Holding random draws fixed, so that a function with dropout is the same function at every call."""

import gc
import pickle
import random
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType

import numpy as np

from ...eager.generators import random_state, set_random_state
from ...eager.handle import Handle
from .rewriting import is_users

Source = np.random.BitGenerator | np.random.RandomState | random.Random
_MOST_OBJECTS = 100_000


def _names_in(code: CodeType) -> set[str]:
    return set(code.co_names).union(*[_names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)])


def _reached_by(function: FunctionType) -> Iterator[object]:
    yield from (function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function))
    names = _names_in(function.__code__) if is_users(function.__code__) else set()
    for name in names & function.__globals__.keys():
        value = function.__globals__[name]
        yield from [vars(value).get(other) for other in names] if type(value) is ModuleType else [value]


def _generators(roots: Iterable[object]) -> list[Source]:
    """Those that these objects hold, or that their functions name."""
    found: list[Source] = []
    pending = list(roots)
    seen: set[int] = set()
    for item in pending:
        kind = type(item)
        if (
            id(item) in seen
            or issubclass(kind, ModuleType | Handle | np.ndarray | CodeType)
            or len(seen) > _MOST_OBJECTS
        ):
            continue
        seen.add(id(item))
        if issubclass(kind, Source) and not issubclass(kind, random.SystemRandom):
            found.append(item)  # type: ignore[arg-type]
        else:
            pending += _reached_by(item) if type(item) is FunctionType else gc.get_referents(item)
    return found


class Draws:
    """The state of NumPy's and Python's own generators, and of all that these objects can reach."""

    def __init__(self, *roots: object) -> None:
        shared = [np.random.rand.__self__, random.random.__self__]  # type: ignore[attr-defined]
        self._states = {source: random_state(source) for source in _generators([*shared, *roots])}

    def keep_used(self) -> bool:
        """Forget the generators that have not moved, and tell if any has."""
        moved = [
            source
            for source, state in self._states.items()
            if pickle.dumps(random_state(source)) != pickle.dumps(state)
        ]
        self._states = {source: self._states[source] for source in moved}
        return bool(moved)

    def rewind(self) -> None:
        for source, state in self._states.items():
            set_random_state(source, state)
