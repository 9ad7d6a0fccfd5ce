"""Kept gradients while tracing. Their ledgers run for real and are then put back; each call repeats the entries."""

import copy
from collections.abc import Callable
from enum import Enum, auto
from typing import cast

from ..core.op import Value
from ..eager.ledger import Ledger, latest
from ..eager.parameters import Parameter

type Entry = tuple[Callable[..., None], tuple[object, ...]]  # A ledger's method, and its arguments.


class Reliance(Enum):
    """How much a traced function depends on the gradient that a parameter had when it was called."""

    NONE = auto()
    FRESH_START = auto()  # Only that its backward pass starts a new gradient.
    ALL = auto()


def state_of(parameter: Parameter) -> tuple[object, ...]:
    """All that decides what becomes of a kept gradient, apart from its value."""
    ledger = parameter.ledger
    flags = parameter.grad is None, ledger.spent_at > 0, ledger.is_mixed, ledger.is_zeroed, ledger.applied_by
    companies = tuple(map(hash, ledger.passes)), hash(ledger.stepped_with)
    lateness = 0 < ledger.spent_at < latest.reached_at, ledger.was_read_too_late()
    return *flags, *companies, *lateness, ledger.is_dropped(), ledger.is_overtaken()


class _Journal:
    """Makes entries in a ledger, and keeps a list of them."""

    def __init__(self, shadow: Shadow, entries: list[Entry]) -> None:
        self.shadow, self.entries = shadow, entries

    def __getattr__(self, name: str) -> Callable[..., None]:
        method = getattr(self.shadow.ledger, name)

        def enter(*args: object) -> None:
            self.shadow.see(method)
            self.entries.append((method, args))
            method(*args)

        return enter


class Shadow(Parameter):
    """Stands in for a parameter while tracing. It has the real one's ledger, and a traced gradient."""

    def __init__(self, real: Parameter, grad: Value, first_state: tuple[object, ...], entries: list[Entry]) -> None:
        super().__init__(real.name)
        self.real, self.ledger, self.is_frozen = real, real.ledger, real.is_frozen
        self.journal = cast(Ledger, _Journal(self, entries))
        self.grad = self.first_grad = grad
        self.real_grad = real.grad
        self.first_node = None if grad is None else grad._node
        self.first_state = first_state
        self.starts_fresh = real.grad is None or real.ledger.spent_at > 0
        self.starts_zeroed = real.ledger.is_zeroed and not real.ledger.spent_at
        self.reliance: Reliance | None = None
        self._saved = {name: copy.copy(getattr(real.ledger, name)) for name in Ledger.__slots__}

    def kept_gradient(self) -> Value:
        self.reliance = self.reliance or Reliance.ALL
        return super().kept_gradient()

    def usable_gradient(self) -> Value:
        self.reliance = self.reliance or Reliance.ALL
        if self.ledger.spent_at:
            self.journal.note_read()
        return super().usable_gradient()

    def see(self, entry: Callable[..., object]) -> None:
        """The first thing that happens to the gradient decides what the function relies on."""
        if self.reliance is not None or entry == self.ledger.note_update:
            return
        if entry == self.ledger.begin:
            self.reliance = Reliance.NONE
        elif entry == self.ledger.note_pass and self.starts_fresh:
            self.reliance = Reliance.FRESH_START
        else:
            self.reliance = Reliance.ALL

    def restore(self) -> None:
        for name, value in self._saved.items():
            setattr(self.ledger, name, value)
