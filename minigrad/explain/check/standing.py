"""How each value that `analytic` computed stands against the forward pass's true gradients."""

from enum import Enum

import numpy as np

from ...core.op import Array
from .events import Event
from .intermediates import Intermediates, Kind, Match, is_near


class Standing(Enum):
    GRADIENT = "a gradient, or a whole term of one"
    VALUE = "a value of the forward pass, or a local derivative"
    PLAUSIBLE = "a gradient that is half done, or is in the derivation's own scale"
    UNKNOWN = "none of those"


_POINTS = {Standing.GRADIENT: 2, Standing.VALUE: 1, Standing.PLAUSIBLE: 1, Standing.UNKNOWN: 0}


class Standings:
    def __init__(self, truth: Intermediates, lengths: set[int], events: list[Event]) -> None:
        self.truth, self.lengths = truth, lengths
        self._matches: dict[tuple[object, ...], list[Match]] = {}
        # A derivation may begin from y - a, or leave out a 2, and make up for that at its end.
        arrays = [event.value for event in events if event.value is not None and event.value.size > 1]
        found = (self.matches(x) for x in arrays if not self._is_value(x))
        self.own_scale = next((m.scale for matches in found for m in matches if m.known.kind is Kind.GRADIENT), 1.0)

    def matches(self, value: Array) -> list[Match]:
        key = value.shape, value.tobytes()
        if key not in self._matches:
            self._matches[key] = self.truth.matches(value)
        return self._matches[key]

    def _is_value(self, value: Array) -> bool:
        return any(known.kind is Kind.VALUE and is_near(scale, 1) for known, scale in self.matches(value))

    def of_value(self, value: Array | None, name: str | None = None) -> Standing:
        """A name such as dZ2 says which gradient a value is meant to be, if the forward pass has a Z2."""
        if value is None:
            return Standing.PLAUSIBLE
        meant = self.truth.named(name[1:]) if name and name.startswith("d") else []
        if not value.any() or not value.ndim and value.item() in self.lengths and not meant:
            return Standing.PLAUSIBLE
        if not value.ndim and not value % 1:
            return Standing.UNKNOWN  # A whole number is some gradient by chance.
        found = Standing.UNKNOWN
        for (kind, node, _), scale in self.matches(value):
            if kind is Kind.VALUE or meant and node not in meant:
                continue
            if kind is not Kind.HALF_WAY and any(is_near(scale, count) for count in self.truth.scales):
                return Standing.GRADIENT
            usual = [base * c for base in (*self.truth.scales, self.own_scale) for c in self.truth.factors]
            if any(is_near(scale, c) for c in usual):
                found = Standing.PLAUSIBLE
        return Standing.VALUE if not meant and self._is_value(value) else found

    def of(self, event: Event) -> Standing:
        """A gradient under a new name is only plausible, and so is a running total of gradients."""
        own, before = self.of_value(event.value, event.name), event.before
        sources = [source for source in event.reads.values() if isinstance(source, Event)]
        if own is Standing.GRADIENT and event.statement.target is not None:
            return Standing.PLAUSIBLE if any(np.array_equal(source.value, event.value) for source in sources) else own
        if own is Standing.UNKNOWN and before is not None and event.value is not None:
            is_read = any(np.array_equal(x.value if isinstance(x, Event) else x, before) for x in event.inputs)
            if is_read and before.shape == event.value.shape and not np.array_equal(event.value, before):
                is_known = self.of_value(event.value - before) is Standing.GRADIENT
                return Standing.PLAUSIBLE if is_known else Standing.UNKNOWN
        return own

    def score(self, events: list[Event]) -> int:
        """How much of a run is known to be right. An argument that is worked out in a call counts too."""
        arguments = [x for event in events if event.caller for x in event.inputs if not isinstance(x, Event) and x.ndim]
        unknown = sum(self.of_value(x) is Standing.UNKNOWN for x in arguments)
        return sum(_POINTS[self.of(event)] for event in events) - unknown
