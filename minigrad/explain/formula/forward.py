"""The forward pass and the ops' own rules, in symbols."""

import ast

import numpy as np

from ...core.node import LEAF, Node, leaf
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...graph.tracing import trace_rule
from ...ops import activations, discrete, elementary, indexing, reductions, selection
from ...ops.arithmetic import add, divide, power, subtract
from ...ops.copies import astype, detach
from ..names.arrays import description_of, is_obvious
from ..names.name import COUNTER, Member, Name
from .arrays import TooTangled, hashable
from .bases import ARANGE, Array, Call, Whole, axes_of, has_round
from .keys import Mask, Number
from .lowering import Lowering
from .polynomial import Base, Entry, Factor, Pick, Polynomial, Round, of_factor, outline
from .program import Program
from .simplify import Simplifier

ACTIVATIONS = {activations.sigmoid: "a", activations.softmax: "p", elementary.tanh: "h", selection.relu: "h"}
_LONG = 9  # An unnamed value that costs more than this gets a name.
_ORDER = {
    selection.maximum: discrete.greater,
    selection.fmax: discrete.greater,
    selection.minimum: discrete.less,
    selection.fmin: discrete.less,
}
_TESTS = (discrete.equal, discrete.not_equal, indexing.last_writes)
_PASS_ON_TESTS = (astype, reductions.summed, discrete.bitwise_and, discrete.bitwise_or, detach)
_KEYED = (indexing.gather, indexing.scatter, indexing.overwrite)


class Forward:
    """`values[node]` is in terms of the node's own round, if it is in a loop."""

    def __init__(self, program: Program, lowering: Lowering, simplifier: Simplifier, invents_names: bool) -> None:
        self.program, self.lowering, self.algebra, self.simplifier = program, lowering, lowering.algebra, simplifier
        self.invents_names = invents_names
        self.values: dict[Node, Array] = {}
        self.definitions: dict[Name, Polynomial] = {}  # Of the names that we chose.
        self.wanted: dict[Node, str] = {}  # The nodes that need a name, with the letter for it.
        self._named: dict[Array, Array] = {}
        self._calls: dict[Base, tuple[Entry, Polynomial]] = {}  # Those that have a name, under any indexes.
        self._applied: dict[object, Array] = {}
        self._shifted: dict[tuple[Polynomial, int, bool], Polynomial] = {}
        self._families: dict[object, Name] = {}
        self._changing: set[Name] = set()
        self._rules: dict[object, tuple[Node, list[Node], dict[Node, Array], Node]] = {}
        self._pulled: dict[tuple[object, Polynomial], Polynomial] = {}

    def run(self) -> None:
        graph = ancestors([self.program.root, self.program.target, *self.program.keys.values()])
        for node in graph:
            if node.op in (divide, power):
                self._note_counts(node)
        for node in graph:
            self.values[node] = self._value(node)

    def _note_counts(self, node: Node) -> None:
        """A whole number of the user's that is divided by is the symbol for any count that it equals."""
        divisor = node.parents[1] if node.op is divide else None
        for part in (
            ancestors([divisor], lambda n: () if n.requires_grad else n.parents)
            if divisor and not divisor.shape
            else ()
        ):
            name = self.program.names.get(part)
            if name and name.is_constant and not part.shape and part.value.dtype.kind == "i" and part.value > 1:
                self.algebra.counts.setdefault(int(part.value), self.algebra.named(name))

    def shifted(self, p: Polynomial, by: int, is_fixed: bool = False) -> Polynomial:
        if (p, by, is_fixed) not in self._shifted:
            self._shifted[p, by, is_fixed] = self.algebra.shifted(p, by, is_fixed)
        return self._shifted[p, by, is_fixed]

    def _member(self, member: Member, now: int | None) -> Polynomial:
        if member.family is COUNTER and now is None:
            return self.lowering.number(member.round)
        position = Round(member.round, True) if now is None else Round(member.round - now)
        if member.family is COUNTER:
            return self.algebra.entry(ARANGE, (Pick(position),))
        return self.algebra.named(member.family, position)

    def seen_from(self, user: Node, node: Node) -> Array:
        now, then = self.program.rounds.get(user), self.program.rounds.get(node)
        if node in self.program.members and then is None:
            return Array(self._member(self.program.members[node], now), node.shape)
        if then is None or then == now:
            return self.values[node]
        return Array(self.shifted(self.values[node].entry, then - (now or 0), now is None), node.shape)

    def operands(self, node: Node) -> list[Value]:
        args = []
        for i, (arg, parent) in enumerate(zip(node.args, node.parents)):
            if (node, i) in self.program.aliases:
                arg = Array(self._member(self.program.aliases[node, i], self.program.rounds[node]), np.shape(arg))
            elif parent is not None:
                arg = self.seen_from(node, parent)
            elif type(arg) is tuple and node.op in _KEYED:
                named = [self.program.keys.get((node, k)) for k in range(len(arg))]
                arg = tuple(Number(self.seen_from(node, key).entry) if key else part for key, part in zip(named, arg))
            elif type(arg) is np.ndarray:
                arg = self.lowering.array(arg)
            elif node.op is divide and i == 1 and arg in self.algebra.counts and self._is_inside_a_call(node):
                arg = Array(self.algebra.counts[arg], ())
            args.append(arg)
        return args

    def _is_inside_a_call(self, node: Node) -> bool:
        """Such as `np.var`, which divides by a count that the user did not type."""
        typed = self.program.naming.instructions.typed(node)
        return typed is not None and isinstance(typed.node, ast.Call)

    def _apply(self, node: Node, args: list[Value]) -> Array:
        if node.op in _KEYED:
            args = [
                Mask(self.lowering.array(x), int(np.sum(value)))
                if i > 1 and getattr(value, "dtype", None) == np.bool_
                else x
                for i, (x, value) in enumerate(zip(args, node.args))
            ]
        key = node.op, hashable(args), node.shape
        if key not in self._applied:
            self._applied[key] = self.lowering.apply(node.op, args, node.shape)
        found = self._applied[key]
        if self._calls.keys().isdisjoint(entry.base for entry in found.entry.entries()):
            return found
        return Array(self.algebra.replaced(found.entry, self._by_name), found.shape)

    def _by_name(self, entry: Entry) -> Factor:
        if entry.base not in self._calls:
            return entry
        call, named = self._calls[entry.base]
        return self.algebra.substituted(named, dict(zip(call.positions, entry.positions)))

    def _value(self, node: Node) -> Array:
        program = self.program
        name = program.members[node].family if node in program.members else program.names.get(node)
        if not node.args:
            if node in program.members:
                return Array(self._member(program.members[node], None), node.shape)
            if name is None and (node.requires_grad or not is_obvious(node.value)):
                name = self.name_of(node)
            return Array(self.algebra.named(name), node.shape) if name else self.lowering.array(node.value)
        if node.serial > program.last_typed and (plain := self._without_ties(node, self.values)) is not None:
            return plain
        meaning = self._apply(node, self.operands(node))
        if node.op in (add, subtract):
            self.lowering.typed.add(outline(meaning.entry))
        if name is None and node not in self.wanted:
            if meaning in self._named and not has_round(meaning.entry):
                return self._named[meaning]
            is_long = self.simplifier.cost(meaning.entry) > (2.5 if node.op in ACTIVATIONS else _LONG)
            if not (is_long and self.invents_names) or node is program.root:
                return meaning
        return self._define(name or self.name_of(node), meaning, node)

    def name_of(self, node: Node) -> Name:
        """The user's name for a node, or else one that is chosen now. In a loop, it is that of its family."""
        program = self.program
        if node in program.names or node in program.members:
            return program.names.get(node) or program.members[node].family
        turn, now = program.turns.get(node), program.rounds.get(node)
        key = (turn.loop, turn.place) if turn else node
        if key not in self._families:
            usual = ACTIVATIONS.get(node.op, "uvsqr") if node.args else "wx" if node.shape else "bcx"
            letters = self.wanted.get(node, usual)
            name = self.algebra.letters.invent(
                letters, node.shape, node.value, numbered=node in self.wanted and not turn
            )
            if now is not None:
                name.is_family, name.value = True, {}
            if not node.args:
                name.note = f"the parameter of shape {node.shape}" if node.requires_grad else description_of(node.value)
            self._families[key] = name
        if now is not None:
            self._families[key].value[now] = node.value
        return self._families[key]

    def _define(self, name: Name, meaning: Array, node: Node | None = None) -> Array:
        symbol = self.algebra.symbol(name)
        named = Array(self.algebra.named(name), meaning.shape)
        if name not in self._changing and symbol.meaning is None:
            symbol.meaning = meaning.entry
            if meaning.entry.indexes or self.simplifier.cost(meaning.entry) > 1:
                self._named.setdefault(meaning, named)
            call = meaning.entry.entry
            if (
                call
                and isinstance(call.base, Call | Whole)
                and set(call.positions) == set(axes_of(meaning.shape))
                and not name.is_family
            ):
                self._calls.setdefault(call.base, (call, named.entry))
            if node is None or node not in self.program.names and node not in self.program.members or name.note:
                self.definitions[name] = meaning.entry
        elif symbol.meaning != meaning.entry:  # It is computed in another way in another round.
            self._changing.add(name)
            self._named = {old: new for old, new in self._named.items() if new != named}
            self.definitions[name], symbol.meaning = meaning.entry, None
        return named

    # The rules

    def pull(self, node: Node, i: int, g: Polynomial) -> Polynomial:
        """What `node` sends back to its argument `i`, given that its own gradient is `g`."""
        args = self.operands(node)
        key = node.op, i, hashable(args), self.values[node]
        if key not in self._rules:
            stand_in = leaf(np.ones_like(node.value)[()], requires_grad=True)
            self.algebra.check_time()
            try:
                result = trace_rule(node, node, i, stand_in)
            except ValueError as error:  # The rule holds for the gradient that really comes, and not for any.
                raise TooTangled from error
            traced = ancestors([result], lambda n: n.parents if n.serial > stand_in.serial else ())
            known = {parent: arg for parent, arg in zip(node.parents, args) if parent} | {node: self.values[node]}
            self._rules[key] = stand_in, traced, known, node
        if (key, g) not in self._pulled:
            stand_in, traced, given, first = self._rules[key]
            known, varying = given | {stand_in: Array(g, node.shape)}, {stand_in}
            for step in traced:
                if not varying.isdisjoint(step.parents):
                    varying.add(step)
                if step not in known:
                    known[step] = self._in_rule(step, known, step in varying, first, args)
            self._pulled[key, g] = known[traced[-1]].entry
        return self._pulled[key, g]

    def _in_rule(self, node: Node, known: dict[Node, Array], varies: bool, owner: Node, operands: list[Value]) -> Array:
        if node.op is LEAF:
            return self.lowering.array(node.value)
        if not varies and (plain := self._without_ties(node, known)) is not None:
            return plain
        # A key or a number that the rule passes on keeps its names.
        passed = {id(arg): operand for arg, operand in zip(owner.args, operands)}
        args = [known[parent] if parent else passed.get(id(arg), arg) for arg, parent in zip(node.args, node.parents)]
        if owner.op is reductions.averaged and node.op is divide:
            args[1] = Array(self.lowering.count(node.args[1]), ())
        found = self._apply(node, args)
        return found if varies else self._named.get(found) or self._abbreviated(found, node)

    def _without_ties(self, node: Node, known: dict[Node, Array]) -> Array | None:
        """Rules test for ties and zeros. Where the data has none, the formula is the textbook's, without them."""
        if node.op is discrete.equal and all(node.parents):
            mine, best = (p.parents[0] if p and p.op is detach else p for p in node.parents)
            if best and best.op in _ORDER and mine in best.parents and not np.any(best.args[0] == best.args[1]):
                other = best.operands[1 - best.parents.index(mine)]
                rival = known[other] if isinstance(other, Node) else other
                found = self.lowering.apply(_ORDER[best.op], [known[node.parents[0] or best], rival], node.shape)
                return self._abbreviated(found, node)
        tested = ancestors(
            [node], lambda n: () if n in known and n is not node and n.op not in _PASS_ON_TESTS else n.parents
        )
        is_test = node.op in _TESTS or node.op in _PASS_ON_TESTS and any(n.op in _TESTS for n in tested)
        is_uniform = is_test and node.value.size and np.all(node.value == node.value.flat[0])
        return self.lowering.array(node.value) if is_uniform else None

    def _abbreviated(self, found: Array, node: Node) -> Array:
        """A rule may bring in an activation or a comparison that the forward pass never computed."""
        may_invent = self.invents_names and not has_round(found.entry)
        for entry in found.entry.entries():
            base, part = entry.base, of_factor(entry)
            letters = ACTIVATIONS.get(base.op) if isinstance(base, Call | Whole) else None
            letters = "mk" if isinstance(base, Call) and base.is_indicator else letters
            for coefficient, shift in ((1, 0), (-1, 1), (-1, 0), (1, -1)) if letters else ():
                if found.entry == part.scaled(coefficient) + self.lowering.number(shift):
                    named = self._named.get(Array(part, found.shape))
                    if named is None and may_invent and self.simplifier.cost(part) > (3 if base.is_indicator else 2):
                        value = node.value if (coefficient, shift) == (1, 0) else (node.value - shift) / coefficient
                        name = self.algebra.letters.invent(letters or "", found.shape, value)
                        named = self._define(name, Array(part, found.shape))
                    if named is not None:
                        return Array(named.entry.scaled(coefficient) + self.lowering.number(shift), found.shape)
        return found
