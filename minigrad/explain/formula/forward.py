"""The forward pass in symbols."""

import ast

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...ops import activations, elementary, indexing, selection
from ...ops.arithmetic import add, divide, subtract
from ..names.arrays import description_of, is_obvious
from ..names.name import COUNTER, Member, Name
from .arrays import hashable
from .bases import ARANGE, Array, Call, Whole, axes_of, has_round
from .keys import Mask, Number
from .lowering import Lowering
from .polynomial import Base, Entry, Factor, Pick, Polynomial, Round, outline
from .program import Program
from .simplify import Simplifier

ACTIVATIONS = {activations.sigmoid: "a", activations.softmax: "p", elementary.tanh: "h", selection.relu: "h"}
_LONG = 9  # An unnamed value that costs more than this gets a name.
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
        self._normalising: set[Node] = set()  # Each length or spread that is divided by, and the quotient.
        self._changing: set[Name] = set()

    def run(self) -> None:
        graph = ancestors([self.program.root, self.program.target, *self.program.keys.values()])
        for node in graph:
            if node.op is divide:
                self._note_counts(divisor := node.parents[1])
                if divisor and divisor.op is elementary.sqrt and divisor.requires_grad and divisor.value.size > 1:
                    self._normalising |= {divisor, node}
        for node in graph:
            self.values[node] = self._value(node)

    def _note_counts(self, divisor: Node | None) -> None:
        """A whole number of the user's that is divided by is the symbol for any count that it equals."""
        if divisor is None or divisor.shape:
            return
        for part in ancestors([divisor], lambda n: () if n.requires_grad else n.parents):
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
        for i, value in enumerate(node.args) if node.op in _KEYED else ():
            if i > 1 and getattr(value, "dtype", None) == np.bool_:
                args = [*args[:i], Mask(self.lowering.array(args[i]), int(np.sum(value))), *args[i + 1 :]]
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
        meaning = self._apply(node, self.operands(node))
        if node.op in (add, subtract):
            self.lowering.typed.add(outline(meaning.entry))
        if name is None and node not in self.wanted:
            if meaning in self._named and not has_round(meaning.entry):
                return self._named[meaning]
            is_notable = node.op in ACTIVATIONS or node in self._normalising
            is_long = self.simplifier.cost(meaning.entry) > (2.5 if is_notable else _LONG)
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
            is_whole = call is not None and set(call.positions) == set(axes_of(meaning.shape))
            if call and isinstance(call.base, Call | Whole) and is_whole and not name.is_family:
                self._calls.setdefault(call.base, (call, named.entry))
            if node is None or node not in self.program.names and node not in self.program.members or name.note:
                self.definitions[name] = meaning.entry
        elif symbol.meaning != meaning.entry:  # It is computed in another way in another round.
            self._changing.add(name)
            self._named = {old: new for old, new in self._named.items() if new != named}
            self.definitions[name], symbol.meaning = meaning.entry, None
        return named
