"""What a traced function did to Python's state. A compiled call would not do it again, so little is allowed."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import numpy as np

from ..core.op import Value
from ..eager.generators import random_state, set_random_state
from ..transforms.trees import flatten
from .errors import Untraceable
from .guards import Guard, Guards, is_same

CHANGES_STATE = "it changes Python variables or attributes (keep state in tensors, and return what you want to log)"
READS_A_COUNTER = "it reads a Python counter or log that it adds to (pass the count in as an argument)"


def _listed(state: Value) -> list[Value]:
    return [x.tolist() if isinstance(x, np.ndarray) else x for x in flatten(state)[0]]


@contextmanager
def drawing_nothing(generators: list[Value]) -> Iterator[None]:
    """Refuse code that draws from these generators or the global ones, and put them back as they were."""
    before = [(generator, random_state(generator)) for generator in (np.random, random, *generators)]
    try:
        yield
    finally:
        drawn = [
            (generator, state) for generator, state in before if _listed(state) != _listed(random_state(generator))
        ]
        for generator, state in drawn:
            set_random_state(generator, state)
    if drawn:
        raise Untraceable("it draws random numbers (draw them outside and pass them in, or use nn.Dropout)")


def undo(broken: list[Guard]) -> None:
    for guard in reversed(broken):
        guard.write(guard.before)


def _is_count(guard: Guard) -> bool:
    return type(guard.before) is int and type(guard.read()) is int


def _is_log(guard: Guard) -> bool:
    now = guard.read()
    if type(now) is not list or type(guard.before) is not list or now is guard.before:
        return False
    old, added = now[: len(guard.before)], now[len(guard.before) :]
    are_labels = all(isinstance(x, int | str | np.dtype | None) for x in flatten(added)[0])
    return bool(added) and are_labels and all(map(is_same, old, guard.before))


def is_bookkeeping(guard: Guard) -> bool:
    """Whether a change is to a counter or a log. If the function never reads those, they count its tracings."""
    try:
        return guard.is_checked and (_is_count(guard) or _is_log(guard))
    except LookupError, AttributeError:
        return False


class WriteOnly:
    """Stands in for a counter or a log. Anything but adding to it stops the trace."""

    def __init__(self) -> None:
        self.was_added_to = False

    def _refuse(self, *args: object) -> NoReturn:
        raise Untraceable(READS_A_COUNTER)

    def append(self, item: object) -> None:
        self.was_added_to = True

    def __add__(self, other: object) -> WriteOnly:
        self.was_added_to = True
        return self

    __eq__ = __bool__ = __hash__ = __repr__ = __format__ = __len__ = __iter__ = _refuse


@contextmanager
def write_only(guards: Guards, broken: list[Guard]) -> Iterator[None]:
    """Hide the counters and logs behind these guards, and refuse code that does more than add to them."""
    logs = [guard.read() for guard in broken if _is_log(guard)]
    places = [
        guard
        for guard in guards.all
        if guard in broken and _is_count(guard) or any(guard.before is log for log in logs)
    ]
    kept, lengths = [guard.read() for guard in places], [len(log) for log in logs]
    stand_ins = {id(value): WriteOnly() for value in kept}
    for guard, value in zip(places, kept):
        guard.write(stand_ins[id(value)])
    try:
        yield
        is_only_added_to = all(guard.read() is stand_ins[id(value)] for guard, value in zip(places, kept))
        is_only_added_to &= all(x.was_added_to for x in stand_ins.values()) and lengths == [len(log) for log in logs]
    finally:
        for guard, value in zip(places, kept):
            guard.write(value)
        for log, length in zip(logs, lengths):
            del log[length:]
    if not is_only_added_to:
        raise Untraceable(CHANGES_STATE)
