"""Trying to mend one statement: by an edit, or else by giving it the value of a true gradient."""

import ast
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.node import Node
from ...core.op import Array, Value
from .edits import Edit, Editor, Size
from .events import Event, Statement, whole_target
from .standing import Standings
from .watching import FORCED, Replacement, Watch, replacement_for

SECONDS = 20.0
_MOST_GUESSES = 60  # At which gradient a statement was meant to be.

Outputs = dict[str, tuple[Array, bool]]  # By its name, each gradient that was returned, and whether it is right.


@dataclass(frozen=True, eq=False)
class Repair:
    statement: Statement
    size: Size
    edit: Edit | None = None
    meant: Node | None = None  # The value whose gradient was put in its place.
    mended: tuple[str, ...] = ()
    score: int = 0
    first_value: Value = None  # What the statement gives in its first run.


Trial = tuple[Repair, Callable[[], Replacement]]


class Repairs:
    """`outputs` are those of the run as it stands, which has none if it raised."""

    def __init__(self, watch: Watch, judge: Callable[[Value], Outputs], outputs: Outputs, standings: Standings) -> None:
        self.watch, self.judge, self.outputs, self.standings = watch, judge, outputs, standings
        self.deadline = time.monotonic() + SECONDS

    def mends_all(self, mended: tuple[str, ...]) -> bool:
        return bool(mended) and all(is_right or name in mended for name, (_, is_right) in self.outputs.items())

    def _mended_by(self, statement: Statement, replacement: Replacement) -> tuple[str, ...]:
        """The gradients that a change makes right, if it spoils none."""
        outputs = self.judge(self.watch.run(changed=statement, by=replacement))
        had_to_be = {name for name, (_, is_right) in self.outputs.items() if is_right} if self.outputs else set(outputs)
        right = [name for name, (_, is_right) in outputs.items() if is_right]
        if not had_to_be <= set(right):
            return ()
        return tuple(name for name in right if not self.outputs or name not in had_to_be)

    def best(self, runs: list[Event], first_wrong: Event, largest: Size) -> Repair | None:
        """The smallest change to the statement of these runs that mends the most."""
        statement = first_wrong.statement
        best: Trial | None = None
        for repair, make in [*self._edits(first_wrong), *self._true_values(runs, first_wrong)]:
            if repair.size > largest or time.monotonic() > self.deadline or best and self.mends_all(best[0].mended):
                break
            mended = self._mended_by(statement, make())
            if len(mended) > (len(best[0].mended) if best else 0):
                best = replace(repair, mended=mended), make
        if best is None:
            return None
        self.watch.run(record=True, changed=statement, by=best[1]())
        first = next((event.value for event in self.watch.events if event.statement is statement), None)
        return replace(best[0], score=self.standings.score(self.watch.events), first_value=first)

    def _edits(self, event: Event) -> Iterator[Trial]:
        for edit in Editor(event, self.standings.lengths).edits():
            yield Repair(event.statement, edit.size, edit), partial(replacement_for, event.statement, edit.runnable())

    def _true_values(self, runs: list[Event], first_wrong: Event) -> Iterator[Trial]:
        """In a loop, the later runs get the gradients of the earlier values that the same line made."""
        if first_wrong.value is None:
            return
        statement, truth, at = first_wrong.statement, self.standings.truth, runs.index(first_wrong)
        shapes = [np.shape(run.value) for run in runs[at:]]
        gradients = sorted(truth.gradients.items(), key=lambda pair: -pair[0].serial)
        fitting = [node for node, g in gradients if g.squeeze().shape == first_wrong.value.squeeze().shape]
        for node in fitting[:_MOST_GUESSES]:
            later = [
                g
                for other, g in gradients
                if (other.site, other.op) == (node.site, node.op) and other.serial <= node.serial
            ]
            for scale in dict.fromkeys([*truth.scales, self.standings.own_scale]):
                values = [
                    scale * g.reshape(shape) if g.size == np.prod(shape) else None for g, shape in zip(later, shapes)
                ]
                make = partial(replacement_for, statement, _forcing(first_wrong), [*[None] * at, *values])
                yield Repair(statement, Size.UNKNOWN, meant=node), make


def _forcing(event: Event) -> str:
    """A statement, with its value replaced by the next that is forced."""
    statement = event.statement
    if statement.target is None:
        return f"{FORCED}({statement.text})"
    whole = whole_target(statement.target, event.scope)
    target = ast.unparse(whole)
    return f"{statement.text}\n{target}{'' if whole is statement.target else '[...]'} = {FORCED}({target})"
