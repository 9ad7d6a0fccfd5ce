"""Finding the first wrong step of `analytic`.

A statement is blamed only if changing it, and nothing else, mends the gradients. Where several would, the true
gradients of the forward pass's intermediates say which is the first that is not right. Where they do not, none is.
"""

import ast
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from ...core.op import Value
from ..names.source import target_of
from .edits import Size
from .events import Event, Statement
from .intermediates import Intermediates
from .repairs import Outputs, Repair, Repairs
from .standing import Standing, Standings
from .watching import Watch

_SECONDS_FOR_RIVALS = 5.0  # How long other statements are tried, after one that mends everything.


@dataclass
class Blame:
    """`event` is None if no one statement can be blamed. The fault is then likely in one of the `suspects`."""

    event: Event | None = None
    repair: Repair | None = None
    right: list[str] = field(default_factory=list)  # The gradients that go into it, and are right.
    is_a_gradient: bool = False  # It is one too, but not the one that is needed.
    suspects: list[Event] = field(default_factory=list)


class Search:
    def __init__(
        self,
        watch: Watch,
        judge: Callable[[Value], Outputs],
        truth: Intermediates,
        lengths: set[int],
        shared: set[Statement],
    ) -> None:
        """The `shared` statements are run by the loss too."""
        result = watch.run(record=True)
        self.outputs = judge(result)
        self.crashed = watch.open[::-1] if isinstance(result, Exception) else []
        self.events = watch.events + self.crashed
        self.order = {event: i for i, event in enumerate(self.events)}
        self.runs: dict[Statement, list[Event]] = {}
        for event in self.events:
            self.runs.setdefault(event.statement, []).append(event)
        standings = Standings(truth, lengths, self.events)
        self.standing = {event: standings.of(event) for event in self.events}
        self.repairs = Repairs(watch, judge, self.outputs, standings)
        # One function may compute both the loss and its gradients, so it is the values that tell the forward pass.
        is_forward = (Standing.VALUE, Standing.PLAUSIBLE) if truth.known else tuple(Standing)
        self.forward = {s for s in shared if all(self.standing[run] in is_forward for run in self.runs.get(s, ()))}

        makers = {name: watch.maker_of(value) for name, (value, is_right) in self.outputs.items() if not is_right}
        self.ends = [*filter(None, makers.values()), *self.crashed]
        self.wrong = sorted(makers, key=lambda name: self.order[maker] if (maker := makers[name]) else 0)
        for end in self.ends:
            maker: Event | None = end
            while maker is not None:
                self.standing[maker], maker = Standing.UNKNOWN, _passed_on(maker)
        self.cone = set(self._upstream(self.ends, stops_at_gradients=False))

    # Which statements to try

    def _upstream(self, ends: list[Event], stops_at_gradients: bool) -> list[Event]:
        """The events that lead to these, in the order of the run."""
        found, pending = set(ends), list(ends)
        for event in pending:
            if not stops_at_gradients or event in ends or not self._is_vouched_for(event) or _passed_on(event):
                for source in [*event.inputs, event.caller]:
                    if isinstance(source, Event) and source not in found and source in self.order:
                        found.add(source)
                        pending.append(source)
        return sorted((event for event in found if event.statement not in self.forward), key=self.order.__getitem__)

    def _is_vouched_for(self, event: Event) -> bool:
        return self.standing[event] is Standing.GRADIENT

    def _first_wrong(self, statement: Statement) -> Event:
        runs = [run for run in self.runs[statement] if run in self.cone] or self.runs[statement]
        doubtful = [run for run in runs if self.standing[run] in (Standing.UNKNOWN, Standing.PLAUSIBLE)]
        return next((run for run in doubtful if run.value is None or run.value.any()), runs[0])

    def _suspects(self) -> list[Statement]:
        """Those with doubtful values in their order, with what feeds the first of them; then the rest, last first."""
        near = self._upstream(self.ends, stops_at_gradients=True)
        doubtful = [event for event in near if self.standing[event] is Standing.UNKNOWN]
        feeding = self._upstream(doubtful[:1], stops_at_gradients=True)
        first = sorted({*doubtful, *feeding}, key=self.order.__getitem__)
        # A loop, an unpacking or a call that gives several values makes no number of its own, and so leads to none.
        routing = [event for event in self.events if _only_routes(event) and self._follows_a_gradient(event)]
        far = self._upstream(self.ends, stops_at_gradients=False)
        events = [*self.crashed[:1], *routing, *first, *near[::-1], *far[::-1]]
        return list(dict.fromkeys(event.statement for event in events))

    def _follows_a_gradient(self, event: Event) -> bool:
        """Whether it may be part of the backward pass, though the loss runs it too."""
        return event.statement not in self.forward or any(
            isinstance(source, Event) and self.standing.get(source) is Standing.GRADIENT for source in event.inputs
        )

    def _found(self) -> Iterator[Repair]:
        is_mended = False
        for statement in self._suspects():
            largest = Size.REPLACEMENT if is_mended and self._is_far(statement) else Size.UNKNOWN
            repair = self.repairs.best(self.runs[statement], self._first_wrong(statement), largest)
            if repair is not None:
                yield repair
            if repair is not None and repair.edit and self.repairs.mends_all(repair.mended) and not is_mended:
                is_mended, self.repairs.deadline = True, time.monotonic() + _SECONDS_FOR_RIVALS

    def _is_far(self, statement: Statement) -> bool:
        return not self._is_idle(statement) and all(map(self._is_vouched_for, self.runs[statement]))

    def _is_idle(self, statement: Statement) -> bool:
        return all(map(_does_nothing, self.runs[statement]))

    # Which one to blame

    def _doubts_before(self, event: Event) -> list[Event]:
        """The values that go into an event and are not known to be right, but for its own statement's."""
        before = [other for other in self._upstream([event], True) if self.order[other] < self.order[event]]
        before = [other for other in before if other.statement is not event.statement and not _passed_on(other)]
        return [other for other in before if self.standing[other] is Standing.UNKNOWN]

    def _position(self, repair: Repair) -> int:
        return self.order[self._first_wrong(repair.statement)]

    def _candidates(self, repairs: list[Repair]) -> list[Repair]:
        """Those that mend the most, less each kind that is known to be the worse explanation."""
        most = max(len(repair.mended) for repair in repairs)
        found = sorted((repair for repair in repairs if len(repair.mended) == most), key=self._position)
        # A true value mends any statement between the fault and the result, so only the first of those says anything.
        found = [repair for repair in found if repair.edit or not self._is_far(repair.statement)] or found
        found = [repair for repair in found if repair.edit or repair is found[0]]
        best_edit = max((repair.score for repair in found if repair.size <= Size.REPLACEMENT), default=0)
        found = [repair for repair in found if repair.edit or repair.score >= best_edit]
        for is_preferred in (lambda repair: self._is_idle(repair.statement), self._keeps_gradients):
            found = list(filter(is_preferred, found)) or found
        # What returns a wrong value is not the place for more arithmetic, if it can be mended where it is made.
        is_wrong = self.standing[self._first_wrong(found[0].statement)] is Standing.UNKNOWN
        additions = [r for r in found[1:] if r.size >= Size.INSERTION and _passed_on(self._first_wrong(r.statement))]
        if is_wrong and found[0].edit and not self._is_a_value(found[0].statement):
            return [repair for repair in found if repair not in additions]
        return found

    def _is_a_value(self, statement: Statement) -> bool:
        """Whether it starts with a value of the forward pass, or a local derivative, and so may be right as it is."""
        return self.standing[self.runs[statement][0]] is Standing.VALUE

    def _keeps_gradients(self, repair: Repair) -> bool:
        """Whether it leaves its statement's first value as it is, or as a term, if that was a true gradient."""
        first = self.runs[repair.statement][0]
        is_true = self._is_vouched_for(first) and not _passed_on(first)
        if not is_true or np.array_equal(repair.first_value, first.value):
            return True
        return first.before is not None and np.array_equal(repair.first_value, first.before + first.value)

    def _is_ever_right(self, statement: Statement) -> bool:
        """A statement that gives a true gradient in one run may only have been handed the wrong one in another."""
        return any(map(self._is_vouched_for, self.runs[statement]))

    def _choice(self, candidates: list[Repair], repairs: list[Repair]) -> Repair | None:
        crashed = [event.statement for event in self.crashed]
        if any(repair.statement in crashed[:1] for repair in candidates):  # A call is not blamed for what raises in it.
            candidates = [repair for repair in candidates if repair.statement not in crashed[1:]]
        best, *rivals = sorted(candidates, key=lambda repair: (-repair.score, repair.size))
        event = self._first_wrong(best.statement)
        doubts = {other.statement for other in self._doubts_before(event)}
        if not self.repairs.mends_all(best.mended):
            # There may be several faults, or one earlier fault that no edit was found for.
            others = [name for repair in repairs if repair.edit for name in repair.mended]
            is_grounded = best.edit or self._right_inputs(event) and self.repairs.mends_all((*best.mended, *others))
            if doubts or not is_grounded:
                return None
        if best.edit is None:
            return None if doubts or self._is_ever_right(best.statement) or _passed_on(event) else best
        for rival in rivals:
            # An earlier value that nothing can vouch for may be the fault as well. Only a removal is decisive then.
            if rival.statement in doubts and (best.size is not Size.REMOVAL or rival.size is Size.REMOVAL):
                return rival if rival.size is Size.REMOVAL and best.size is not Size.REMOVAL else None
            if self._is_as_likely(rival, best):
                return None
        return best

    def _is_as_likely(self, rival: Repair, best: Repair) -> bool:
        if rival.size != best.size:
            # More arithmetic can make up for almost any earlier slip.
            is_earlier = self._position(rival) < self._position(best)
            return is_earlier and rival.size < best.size and best.size is Size.INSERTION
        is_returned = _passed_on(self._first_wrong(rival.statement)) is self._first_wrong(best.statement)
        return rival.score == best.score or is_returned and self._is_a_value(best.statement)

    def blame(self) -> Blame | None:
        repairs = list(self._found())
        if not repairs:
            return None if self.crashed or not self.ends else self._by_elimination()
        candidates = self._candidates(repairs)
        chosen = self._choice(candidates, repairs)
        if chosen is None:
            events = [self._first_wrong(repair.statement) for repair in candidates]
            return Blame(suspects=sorted({*events, *self._doubts_before(events[0])}, key=self.order.__getitem__))
        event = self._first_wrong(chosen.statement)
        return Blame(event, chosen, self._right_inputs(event), self._is_vouched_for(event))

    def _by_elimination(self) -> Blame:
        """With no change that helps, it is the statement that alone lies between right values and a wrong one."""
        near = [event for event in self._upstream(self.ends, stops_at_gradients=True) if not _passed_on(event)]
        doubtful = [event for event in near if self.standing[event] is Standing.UNKNOWN]
        is_alone = len({event.statement for event in doubtful}) == 1 and not self._is_ever_right(doubtful[0].statement)
        if is_alone and (right := self._right_inputs(doubtful[0])):
            return Blame(doubtful[0], None, right)
        return Blame(suspects=doubtful)

    def _right_inputs(self, event: Event) -> list[str]:
        sources = {text: source for text, source in event.reads.items() if isinstance(source, Event)}
        return [text for text, x in sources.items() if self.standing.get(x) is Standing.GRADIENT and text != event.name]


def _passed_on(event: Event) -> Event | None:
    """The event whose value this one only hands on, by returning it or by taking it from a helper."""
    is_returned = event.statement.target is None and event.statement.is_a_copy
    sources = [
        source for source in event.inputs if isinstance(source, Event) and (is_returned or source.caller is event)
    ]
    return next((source for source in sources if np.array_equal(source.value, event.value)), None)


def _only_routes(event: Event) -> bool:
    statement = event.statement
    is_unpacked = isinstance(statement.target or target_of(statement.source, statement.node), ast.Tuple)
    return statement.is_a_header or is_unpacked and event.value is None


def _does_nothing(event: Event) -> bool:
    """Such as `dA *= 1`, or a helper that returns its argument: it was surely meant to change a gradient."""
    statement = event.statement
    if event.value is None or not event.value.any():
        return False
    if isinstance(statement.source.parents[statement.node], ast.Return):
        given = event.caller.reads.values() if event.caller else ()
        return statement.is_a_copy and any(source is x for source in event.reads.values() for x in given)
    if event.before is None or statement.target is None:
        return False
    names = {part.id for part in ast.walk(statement.value) if isinstance(part, ast.Name)}
    is_own = names <= {event.name} and not any(isinstance(part, ast.Call) for part in ast.walk(statement.value))
    return is_own and np.array_equal(event.before, event.value)
