"""The backward pass on symbols: the engine's own walk, with polynomials for gradients."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from ...core.backward import apply_rule, walk
from ...core.node import Node
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...eager.sites import location
from ...ops.arithmetic import add, multiply, negative, subtract
from ...ops.products import matmul
from ..names.name import Letters, Name
from .algebra import Algebra
from .arrays import TooTangled
from .bases import NOW, axes_of
from .forward import ACTIVATIONS
from .lowering import Lowering, NotEntrywise
from .polynomial import ONE, ZERO, Index, Pick, Polynomial, Position, Round, product, total
from .program import Program
from .rules import SymbolicRules
from .simplify import Simplifier

_FIRST_ROW = 100  # The number of the first index of a Jacobian's rows.
_LARGEST_JACOBIAN = 10**7


@dataclass(slots=True)
class Gradient:
    """It is carried in two forms: in terms of the last named step, and with the steps multiplied out."""

    chained: Polynomial = ZERO
    closed: Polynomial = ZERO
    by_round: list[tuple[int, Polynomial, Polynomial]] = field(default_factory=list)  # What a loop has sent.

    def __add__(self, other: Gradient) -> Gradient:
        self.by_round += other.by_round
        return Gradient(self.chained + other.chained, self.closed + other.closed, self.by_round)


@dataclass(frozen=True)
class Line:
    """One named gradient. Later lines refer to it by name if it `is_cut`, and otherwise it is only one of the steps."""

    name: Name
    chained: Polynomial
    closed: Polynomial
    is_cut: bool


class Derivation:
    """`lines` has the named gradients in the order of the walk, each with its round if it is in a loop."""

    def __init__(
        self,
        program: Program,
        denied: frozenset[str],
        seconds: float,
        longest: float = math.inf,
        invents_names: bool = True,
    ) -> None:
        self.program, self.longest = program, longest
        self.algebra = Algebra(Letters(program.naming.letters.taken), denied, seconds)
        self.lowering = Lowering(self.algebra)
        self.simplifier = Simplifier(self.algebra, self.lowering.inverted_one_by_one)
        self.forward = SymbolicRules(program, self.lowering, self.simplifier, invents_names)
        typed = [loop.counter for loop in program.naming.loops[:1] if loop.counter]
        self.algebra.letters.taken -= set(typed) - {name.text for name in program.names.values()}
        self.counter = Name(self.algebra.letters.fresh(*typed, "t", "k") if program.rounds else "t")
        self.lines: list[tuple[Line, int | None]] = []
        self.rows: tuple[Index, ...] = ()
        self._cuts: set[Node] = set()
        self._latest: tuple[Node | None, Gradient] = None, Gradient()
        self._gradients: dict[Name, Name] = {}
        self._jacobians: dict[tuple[Node, int], Name] = {}
        self._settled: dict[object, tuple[Gradient, Line | None]] = {}

    def run(self, seed: Name | None, is_jacobian: bool) -> None:
        root, target = self.program.root, self.program.target
        if self.forward.invents_names:
            path = [node for node in ancestors([root]) if node.requires_grad]
            activated = {node.parents[0] for node in path if node.op in ACTIVATIONS}
            layers = [node for node in _layers(path) if node not in self.program.rounds or node in activated]
            layers = [] if is_jacobian else [node for node in layers if node is not root]
            self.forward.wanted = {
                node: "z" for node in layers if node not in self.program.names and node not in self.program.members
            }
            self._cuts = {*layers, *_carried(path, self.program)}
        self.forward.run()
        first = self.algebra.named(seed) if seed else ONE
        if is_jacobian:
            self.rows = tuple(Index(_FIRST_ROW + i, index.length) for i, index in enumerate(axes_of(root.shape)))
            first = product((self.algebra.delta(*pair), 1) for pair in zip(axes_of(root.shape), self.rows))
        found = walk(root, Gradient(first, first), self._apply_rule) if root.requires_grad else {}
        for node in (*self.program.others, target):
            self._settle(node, found.get(node, Gradient()))

    def _apply_rule(self, node: Node, i: int, g: Gradient) -> Gradient | None:
        parent = node.parents[i]
        if node.op.rules[i] is None or parent is None:
            return None
        if self._latest[0] is not node:
            self._latest = node, self._settle(node, g)
        g = self._latest[1]
        chained = self._pull(node, i, g.chained)
        closed = chained if g.closed is g.chained else self._pull(node, i, g.closed)
        now, then = self.program.rounds.get(node), self.program.rounds.get(parent)
        if now is not None and then is None:
            return Gradient(by_round=[(now, chained, closed)])
        if then is None:
            return Gradient(chained, closed)
        if now is None:
            return Gradient(self._in_round(chained, then), self._in_round(closed, then))
        return Gradient(self.forward.shifted(chained, now - then), self.forward.shifted(closed, now - then))

    def _pull(self, node: Node, i: int, g: Polynomial) -> Polynomial:
        try:
            return self.forward.pull(node, i, g)
        except NotEntrywise:
            return self._by_jacobian(node, i, g)

    def _by_jacobian(self, node: Node, i: int, g: Polynomial) -> Polynomial:
        """An op that has no index notation takes part in a Jacobian through its own, as a symbol."""
        shape = np.shape(node.args[i])
        if not 0 < node.value.size * math.prod(shape) < _LARGEST_JACOBIAN or node in self.program.rounds:
            raise TooTangled
        units = np.eye(node.value.size).reshape(-1, *node.shape)
        value = np.reshape([apply_rule(node, i, unit) for unit in units], node.shape + shape).squeeze()
        if (node, i) not in self._jacobians:
            name = self._jacobians[node, i] = self.algebra.letters.invent("J", value.shape, value)
            name.note = f"the Jacobian of one step{f' ({location(node.site)})' if node.site else ''}"
        jacobian = self.algebra.symbol(self._jacobians[node, i], is_plain=True)
        summed = [Index(_FIRST_ROW - 10 + k, index.length) for k, index in enumerate(axes_of(node.shape))]
        incoming = self.algebra.substituted(g, dict(zip(axes_of(node.shape), summed)))
        return self.algebra.contract(incoming * self.algebra.entry(jacobian, (*summed, *axes_of(shape))), summed)

    def _in_round(self, p: Polynomial, now: int) -> Polynomial:
        """In round 4, what was h[4] is h[t]."""
        mapping: dict[Position, Position] = {Pick(now): Pick(NOW), Pick(Round(now, True)): Pick(NOW)}
        return self.algebra.substituted(p, mapping)

    def _over_rounds(self, parts: list[tuple[int, Polynomial]]) -> Polynomial:
        by_round: dict[int, list[Polynomial]] = defaultdict(list)
        for now, part in parts:
            by_round[now].append(part)
        sums = []
        for same, rounds in runs_of({now: tuple(found) for now, found in by_round.items()}):
            sums.append(self.algebra.loop_sum(self.simplifier.best(total(same)), rounds))
        return total(sums)

    def _settle(self, node: Node, g: Gradient) -> Gradient:
        """Simplify a node's whole gradient, and give it a line if it is to have one."""
        chained, closed = g.chained, g.closed
        if g.by_round:
            chained += self._over_rounds([(now, part) for now, part, _ in g.by_round])
            closed += self._over_rounds([(now, part) for now, _, part in g.by_round])
        turn = self.program.turns.get(node)
        key = (turn.loop, turn.place) if turn else node, chained, closed, node in self._cuts
        if key not in self._settled:
            self._settled[key] = self._simplified(node, chained, closed)
        g, line = self._settled[key]
        if line is not None:
            self.lines.append((line, self.program.rounds.get(node)))
        return g

    def _simplified(self, node: Node, chained: Polynomial, closed: Polynomial) -> tuple[Gradient, Line | None]:
        program, simplifier = self.program, self.simplifier
        is_named = (node in program.names or node in program.members) and node is not program.root
        is_first, is_cut = chained == closed, node is program.target or node in self._cuts
        closed = simplifier.best(closed) if is_cut or is_named else simplifier.shortest(closed)
        is_cut = is_cut or simplifier.cost(closed) > self.longest and (is_named or self.forward.invents_names)
        if not is_cut and not is_named:
            return Gradient(chained, closed), None
        if is_first and is_cut:
            chained = closed
        else:
            chained = simplifier.collected(chained) if is_first else simplifier.shortest(chained)
        owner = self.forward.name_of(node)
        if owner not in self._gradients:
            rows = tuple(index.length for index in self.rows)
            self._gradients[owner] = owner.gradient(rows)
        name = self._gradients[owner]
        symbol = self.algebra.named(name, rows=self.rows)
        return Gradient(symbol, symbol if is_cut else closed), Line(name, chained, closed, is_cut)


def runs_of(by_round: dict[int, Value]) -> list[tuple[Value, range]]:
    """Each stretch of rounds that have the same thing, the latest first."""
    runs = []
    numbered = enumerate(sorted(by_round, reverse=True))
    for (thing, _), group in groupby(numbered, lambda pair: (by_round[pair[1]], sum(pair))):
        rounds = [now for _, now in group]
        runs.append((thing, range(rounds[-1], rounds[0] + 1)))
    return runs


def _layers(path: list[Node]) -> list[Node]:
    """The sums that matrix products feed, if a gradient passes through several with an activation in between."""
    depth: dict[Node | None, int] = defaultdict(int)
    is_activated: dict[Node | None, bool] = defaultdict(bool)
    last: dict[Node, None] = {}
    for node in path:
        parents = [parent for parent in node.parents if parent and parent.requires_grad]
        sources = [p for p in node.parents if p and not p.requires_grad] if node.op is add else [node]
        is_product = node.value.size > 1 and any(source.op is matmul for source in sources)
        depth[node] = max([depth[p] + (is_product and (is_activated[p] or not depth[p])) for p in parents], default=0)
        is_nonlinear = node.op.kind in ("elementwise", "along") and node.op not in (add, subtract, multiply, negative)
        is_activated[node] = not is_product and (is_nonlinear or any(is_activated[p] for p in parents))
        if is_product or node.op is add and any(parent in last for parent in parents):
            for parent in parents:
                if not (is_product and is_activated[parent]):
                    last.pop(parent, None)
            last[node] = None
    return list(last) if path and depth[path[-1]] > 1 else []


def _carried(path: list[Node], program: Program) -> list[Node]:
    """The values that a loop hands from round to round, but for a total that is only added to."""
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in path:
        for parent in filter(None, node.parents):
            users[parent].append(node)
    places = set()
    for node, turn in program.turns.items():
        later = [user for user in users[node] if user in program.turns and program.turns[user].loop is turn.loop]
        if any(program.rounds[user] != turn.round for user in later) and (turn.loop, turn.place) not in places:
            follower = node
            while follower is node or program.turns.get(follower, turn).place != turn.place:
                if len(users[follower]) != 1 or users[follower][0].op not in (add, subtract):
                    places.add((turn.loop, turn.place))
                    break
                follower = users[follower][0]
    return [node for node, turn in program.turns.items() if (turn.loop, turn.place) in places]
