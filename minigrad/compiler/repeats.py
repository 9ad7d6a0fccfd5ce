"""Finding what a long program repeats, so that a loop's body is simplified and compiled once.

The steps are cut into pieces at places that depend only on the steps nearby. So wherever the program repeats itself,
whatever the period, the pieces repeat too. Pieces that do the same to other values share one `Pattern`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.op import Shape, Value
from ..graph.expression import Step, base_of, key_of, needed
from ..graph.rewriting import simplified

LONG = 400  # Steps from which a program is searched for repeats.
_TOO_LONG = 2000  # ...and from which it cannot be compiled whole.
_LENGTHS = (48, 12, 3, 1)  # Of the pieces. Shorter ones repeat in any program, but run slower.
_NEARBY = 8
_MANY_OPERANDS = 8

type StridesOf = Callable[[Step], Shape | None]


@dataclass(eq=False)
class Pattern:
    inputs: list[Step] = field(default_factory=list)
    results: list[Step] = field(default_factory=list)


class Turn(NamedTuple):
    """One run of a pattern."""

    pattern: Pattern
    inputs: list[Step]
    outputs: list[Step]
    last_reads: list[Step]  # The computed values that nothing needs afterwards.


class Repeats(NamedTuple):
    inputs: list[Step]
    constants: list[Step]
    patterns: list[Pattern]
    turns: list[Turn]
    results: list[Step]


def _is_number(step: Step, arg: Value) -> bool:
    """Whether an argument is data that may differ from turn to turn, and not a setting."""
    return type(arg) in (float, int) and step.op.kind == "elementwise" and step.operands[-1].dtype.kind == "f"


def signature_of(step: Step) -> tuple[object, ...]:
    """All about a step but which values it is applied to."""
    args = [(x.shape, x.dtype) if type(x) is Step else None if _is_number(step, x) else key_of(x) for x in step.args]
    return step.op, step.dtype, step.exact, *args


def _cuts(kinds: list[int], alone: list[int], length: int) -> Iterator[int]:
    """Where each piece ends: within reach of the last end, at the step whose neighbours have the lowest hash."""
    weights = np.random.default_rng(0).integers(1 << 40, size=max(kinds) + 1 + _NEARBY)
    hashes = np.convolve(weights[_NEARBY:][kinds], weights[:_NEARBY] % 1009)[: len(kinds)] % 1_000_003
    start = 0
    for stop in [*alone, len(kinds)]:
        while stop - start > length * 3 // 2:
            first = start + (length + 1) // 2
            start = first + int(hashes[first : first + length].argmin())
            yield start
        if start < stop:
            yield stop
        start = stop + 1
        if stop < len(kinds):
            yield start


class _Piece:
    """Some steps in a row: what they read from outside, and a `key` that pieces of one pattern share."""

    def __init__(self, steps: list[Step], kinds: list[int], outputs: list[Step], strides_of: StridesOf) -> None:
        self.steps, self.outputs = steps, outputs
        self.inputs: list[Step] = []
        self.numbers: list[float] = []
        self._names: dict[Step, object] = {step: i for i, step in enumerate(steps)}
        self._strides_of = strides_of
        key: list[object] = [*kinds]
        for step in steps:
            for x in step.args:
                if type(x) is Step:
                    key.append(self._names[x] if x in self._names else self._name(x))
                elif _is_number(step, x):
                    self.numbers.append(x)
        self.key = *key, None, *[self._names[step] for step in outputs]

    def _name(self, x: Step) -> object:
        if x not in self._names:
            if x.is_view and type(self._names.get(base_of(x))) is int:
                self._names[x] = x.op, key_of(x.args[1:]), self._name(x.args[0])
            else:
                self._names[x] = len(self.inputs), self._strides_of(x)
                self.inputs.append(x)
        return self._names[x]

    def fill(self, pattern: Pattern, varying: list[int]) -> None:
        """Give a pattern these steps, on new inputs. The numbers at the `varying` positions become inputs too."""
        new = {x: Step.input(x.shape, x.dtype, self._strides_of(x)) for x in self.inputs}
        pattern.inputs, position = list(new.values()), 0

        def copy_of(x: Step) -> Step:
            if x not in new:
                new[x] = Step(x.op, (copy_of(x.args[0]), *x.args[1:]), x.shape, x.dtype)
            return new[x]

        for step in self.steps:
            args = [copy_of(x) if type(x) is Step else x for x in step.args]
            for i, x in enumerate(step.args):
                if _is_number(step, x):
                    if position in varying:
                        args[i] = Step.input((), step.operands[-1].dtype)
                        pattern.inputs.append(args[i])
                    position += 1
            new[step] = Step(step.op, tuple(args), step.shape, step.dtype, exact=step.exact)
        pattern.results = simplified([new[step] for step in self.outputs])


def _pieces(
    steps: list[Step], last_use: dict[Step, int], is_alone: Callable[[Step], bool], strides_of: StridesOf
) -> list[_Piece] | None:
    """The longest pieces that repeat enough."""
    known: dict[object, tuple[int, bool]] = {}
    kinds, alone = [], []
    for i, step in enumerate(steps):
        signature = signature_of(step)
        if signature not in known:
            known[signature] = len(known), len(step.args) > _MANY_OPERANDS or is_alone(step)
        kind, stands_alone = known[signature]
        kinds.append(kind)
        if stands_alone:
            alone.append(i)
    must_repeat = len(steps) > _TOO_LONG
    for length in _LENGTHS if must_repeat else _LENGTHS[:1]:
        pieces, keys, start = [], set(), 0
        room = _TOO_LONG if must_repeat else len(steps) // 2
        for stop in _cuts(kinds, alone, length):
            outputs = [step for step in steps[start:stop] if last_use[step] >= stop]
            pieces.append(_Piece(steps[start:stop], kinds[start:stop], outputs, strides_of))
            if pieces[-1].key not in keys:
                keys.add(pieces[-1].key)
                room -= stop - start + 1
                if room < 0:
                    break
            start = stop
        else:
            return pieces
    return None


def is_too_long(steps: list[Step]) -> bool:
    return len(steps) > _TOO_LONG


def repeats_in(
    inputs: list[Step],
    results: list[Step],
    is_alone: Callable[[Step], bool] = lambda step: False,
    strides_of: StridesOf = lambda step: None,
) -> Repeats | None:
    """The program as turns of a few patterns, or None if it hardly repeats. Views are no steps, but ways to read."""
    graph = needed(results)
    steps = [step for step in graph if not step.is_leaf and not step.is_view]
    last_use = {base_of(x): i for i, step in enumerate(steps) for x in step.operands}
    last_use |= {base_of(result): len(steps) for result in results}
    pieces = _pieces(steps, last_use, is_alone, strides_of)
    if pieces is None:
        return None

    alike: dict[object, list[_Piece]] = {}
    for piece in pieces:
        alike.setdefault(piece.key, []).append(piece)
    patterns, constants = {}, [step for step in graph if step.value is not None]
    for key, group in alike.items():
        patterns[key] = pattern = Pattern()
        columns = zip(*[piece.numbers for piece in group])
        varying = [position for position, column in enumerate(columns) if len(set(map(repr, column))) > 1]
        group[0].fill(pattern, varying)
        for piece in group:
            likes = pattern.inputs[len(piece.inputs) :]
            numbers = [Step.constant(like.dtype.type(piece.numbers[i])) for i, like in zip(varying, likes)]
            piece.inputs += numbers
            constants += numbers

    turns, stop = [], 0
    for piece in pieces:
        stop += len(piece.steps)
        done = [x for x in dict.fromkeys(map(base_of, piece.inputs)) if not x.is_leaf and last_use[x] < stop]
        turns.append(Turn(patterns[piece.key], piece.inputs, piece.outputs, done))
    return Repeats(inputs, constants, list(patterns.values()), turns, results)
