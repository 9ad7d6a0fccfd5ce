"""The loops in a graph: stretches in which the same instructions made the same ops, round after round."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...core.op import Array
from .source import Typed, counter_of, may_skip

_LONGEST_ROUND = 200
_FEWEST_ROUNDS = 3
_MOST_LOOPS = 16
_SURELY_A_LOOP = 50  # Ops in a row that one instruction made, where there is no source to show a loop.


@dataclass(eq=False)
class Loop:
    rounds: list[list[Node]]
    counter: str | None = None  # The user's variable for the round...
    start: int = 0  # ...and its first value.


class Turn(NamedTuple):
    """Where a node stands in a loop."""

    loop: Loop
    round: int
    place: int


def longest_repeat(codes: Array, fewest: int, likely: Sequence[int] = ()) -> tuple[int, int, int]:
    """The start, period and length of the longest stretch that repeats at least so many times.

    It tries all short periods, and the `likely` ones.
    """
    best = (0, 1, 0)
    for period in sorted({*range(1, min(_LONGEST_ROUND, len(codes) // fewest) + 1), *likely}):
        breaks = np.flatnonzero(np.concatenate([[True], codes[period:] != codes[:-period], [True]]))
        longest = np.argmax(np.diff(breaks))
        length = int(breaks[longest + 1] - breaks[longest]) - 1 + period
        if length >= fewest * period and length > best[2] + (period if best[2] else 0):
            best = (int(breaks[longest]), period, length)
    return best


def _first_of_round(body: Sequence[Node]) -> int:
    """A round begins where its code jumps back the farthest."""
    jumps, latest = [0] * len(body), {node.site[0]: node.site[1] for node in body if node.site}
    for place, node in enumerate(body):
        if node.site:
            code, offset = node.site
            jumps[place], latest[code] = latest[code] - offset, offset
    return jumps.index(max(jumps))


def _has_own_parameters(loop: Loop) -> bool:
    """Whether its rounds are the layers of a network, which are numbered like their weights."""
    used = [
        {p for node in nodes for p in node.parents if p and p.requires_grad and not p.parents} for nodes in loop.rounds
    ]
    uses = Counter(leaf for leaves in used for leaf in leaves)
    return any(uses[leaf] == 1 for leaf in used[1])


def _has_own_names(loop: Loop, names: dict[Node, str]) -> bool:
    """Whether its rounds are calls of one function, whose results the user has named one by one."""
    for nodes in zip(*loop.rounds):
        texts = {names[node] for node in nodes if node in names and not names[node].endswith("]")}
        if len(texts) == len(nodes):
            return True
    return False


def _is_typed_as_a_loop(body: list[Node], rounds: int, typed: Typed | None) -> bool:
    """One call can make the same op several times, as `matrix_power` does."""
    if len({node.site for node in body}) > 1:
        return True
    return rounds * len(body) >= _SURELY_A_LOOP or typed is not None and bool(typed.loops())


def _take_counter(loop: Loop, typed: list[Typed | None], earlier: Sequence[Node]) -> None:
    """It is that of the innermost loop around all of the round's own lines, if no round can skip them.

    The first rounds may have made other ops, as when the state starts as a plain array. Those are among the `earlier`.
    """
    inside = [found for found in typed if found and found.loops()]
    shared = [outer for outer in inside[0].loops() if all(outer in x.loops() for x in inside)] if inside else []
    counter = counter_of(shared[0]) if shared and not all(may_skip(shared[0], x) for x in inside) else None
    if counter and counter[0] != "_":
        kinds, body = (Counter((node.site, node.op) for node in nodes) for nodes in (earlier, loop.rounds[0]))
        missed = max(kinds[kind] // times for kind, times in body.items())
        if missed < _FEWEST_ROUNDS:
            loop.counter, loop.start = counter[0], counter[1] + missed


def _form_of_key(node: Node) -> tuple[type, ...]:
    return tuple(type(part) for arg in node.args if type(arg) is tuple for part in arg)


def find_turns(ops: list[Node], typed: Callable[[Node], Typed | None], names: dict[Node, str]) -> dict[Node, Turn]:
    """The turn of each op that is in a loop whose rounds share their parameters."""
    kinds: dict[object, int] = {}
    codes = np.array(
        [kinds.setdefault((node.site, node.op, node.shape, _form_of_key(node)), len(kinds)) for node in ops], int
    )
    loops: dict[int, Loop] = {}  # By where they start.
    for _ in range(_MOST_LOOPS):
        start, period, length = longest_repeat(codes, _FEWEST_ROUNDS)
        if not length:
            break
        end = start + length
        codes[start:end] = -1 - np.arange(start, end)
        if length % period:
            start += _first_of_round(ops[start : start + period])
        loop = Loop([ops[at : at + period] for at in range(start, end - period + 1, period)])
        body = loop.rounds[0]
        is_typed = _is_typed_as_a_loop(body, len(loop.rounds), typed(body[0]))
        if is_typed and not _has_own_parameters(loop) and not _has_own_names(loop, names):
            loops[start] = loop
    turns: dict[Node, Turn] = {}
    ends = [start + sum(map(len, loop.rounds)) for start, loop in loops.items()]
    for start, loop in loops.items():
        earlier = ops[max((end for end in ends if end <= start), default=0) : start]
        _take_counter(loop, [typed(node) for node in loop.rounds[0]], earlier)
        for number, nodes in enumerate(loop.rounds, loop.start):
            turns |= {node: Turn(loop, number, place) for place, node in enumerate(nodes)}
    return turns
