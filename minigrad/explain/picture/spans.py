"""The user's own structure in a list of ops: calls of modules and functions, loops, and their rounds."""

import ast
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal

import numpy as np

from ...core.node import Node
from ...eager.names import LAYERS
from ...eager.sites import Site
from ..names.loops import longest_repeat
from ..names.source import typed_at

_MOST_LOOPS = 16
_FEWEST_ROUNDS = 3
_MOST_SHIFTS = 200
type _Place = tuple[ast.AST, frozenset[ast.AST]]  # A function, and the loops in it that an op stands in.


@dataclass(eq=False)
class Span:
    """The ops from `start` up to `stop`. Those with the same `key` are folded together."""

    start: int
    stop: int
    kind: Literal["call", "module", "round", "loop"]
    key: object
    label: str = ""
    rounds: list[Span] = field(default_factory=list)

    def __len__(self) -> int:
        return self.stop - self.start


def spans_in(ops: list[Node]) -> list[Span]:
    loops = list(_loops(ops))
    rounds = [span for loop in loops for span in loop.rounds]
    return [span for span in (*_modules(ops), *_calls(ops), *rounds, *loops) if len(span)]


def _modules(ops: list[Node]) -> Iterator[Span]:
    serials = [node.serial for node in ops]
    for i, node in enumerate(ops):
        for began, name in LAYERS.of(node) or ():
            yield Span(bisect(serials, began), i + 1, "module", name, name)


def _place_of(site: Site) -> _Place | None:
    typed = typed_at(site)
    function = typed and typed.function()
    if typed is None or function is None:
        return None
    # `sum` adds up while the generator that it was given runs.
    generators = [x for x in typed.arguments() if isinstance(x, ast.GeneratorExp)]
    return function, frozenset([*typed.loops(), *generators]).intersection(_parts_of(function))


@lru_cache(256)
def _parts_of(function: ast.AST) -> frozenset[ast.AST]:
    return frozenset(ast.walk(function))


def _calls(ops: list[Node]) -> Iterator[Span]:
    """A function has been called again when one of its instructions runs again, and no loop of its own led there."""
    place_of: Callable[[Site], _Place | None] = cache(_place_of)
    running: dict[ast.AST, tuple[Span, set[Site]]] = {}
    for i, node in enumerate(ops):
        if node.site is None or (place := place_of(node.site)) is None:
            continue
        function, loops = place
        if function in running:
            call, seen = running[function]
            latest = ops[call.stop - 1].site
            before = place_of(latest) if latest else None
            goes_on = latest == node.site and call.stop == i or before is not None and loops & before[1]
            if node.site in seen and not goes_on:
                yield running.pop(function)[0]
        if function not in running:
            running[function] = Span(i, i, "call", function, _name_of(node.site)), set()
        call, seen = running[function]
        call.stop = i + 1
        seen.add(node.site)
    yield from (call for call, _ in running.values())


def _name_of(site: Site) -> str:
    """A model's own method goes by the name of its class."""
    names = [name for name in site[0].co_qualname.split(".") if name not in ("forward", "__call__")]
    while names and names[-1] in ("<locals>", "<genexpr>", "<listcomp>", "<dictcomp>"):
        names.pop()
    return names[-1].strip("<>") if names else site[0].co_name


def _loops(ops: list[Node]) -> Iterator[Span]:
    """Stretches in which the same instructions made the same ops, again and again."""
    kinds: dict[object, int] = {}
    codes = np.array([kinds.setdefault((node.site, node.op), len(kinds)) for node in ops], int)
    likely = _periods_of_parameters(ops)
    for _ in range(_MOST_LOOPS):
        start, period, length = longest_repeat(codes, _FEWEST_ROUNDS, likely)
        if not length:
            return
        end = start + length
        codes[start:end] = -1 - np.arange(start, end)
        # Where the rounds do not come out even, one ends where the fewest values cross into the next.
        ends = range(end, end - min(length % period, _MOST_SHIFTS) - 1, -1)
        end = min(ends, key=lambda end: _crossing(ops[end - period : end]))  # noqa: B023
        start = end - length // period * period
        rounds = [Span(at, at + period, "round", ("round", start)) for at in range(start, end, period)]
        if (first := _first_round(ops, start, period)) < start:
            rounds.insert(0, Span(first, start, "round", rounds[0].key))
            codes[first:start] = -1 - np.arange(first, start)
        yield Span(first, end, "loop", ("loop", start), rounds=rounds)


def _first_round(ops: list[Node], start: int, period: int) -> int:
    """Where the loop began. Its first round makes fewer ops than the others if its state starts as plain numbers."""
    body = {(node.site, node.op) for node in ops[start : start + period]}
    first = start
    while first > max(start - period, 0) and (ops[first - 1].site, ops[first - 1].op) in body:
        first -= 1
    typed = [typed_at(node.site) for node in ops[first:start] if node.site]
    return first if any(each and each.loops() for each in typed) else start


def _periods_of_parameters(ops: list[Node]) -> list[int]:
    """The commonest distances between two uses of one parameter."""
    latest: dict[Node, int] = {}
    distances: Counter[int] = Counter()
    for i, node in enumerate(ops):
        for parent in node.parents:
            if parent is not None and not parent.parents:
                distances[i - latest.get(parent, i)] += 1
                latest[parent] = i
    return [distance for distance, _ in distances.most_common(4) if distance]


def _crossing(body: list[Node]) -> int:
    return len({parent for node in body for parent in node.parents if parent and parent.args} - set(body))
