"""The ops' own rules, in symbols."""

import numpy as np

from ...core.node import LEAF, Node, leaf
from ...core.op import Value
from ...eager.ancestry import ancestors
from ...graph.tracing import trace_rule
from ...ops import discrete, indexing, reductions, selection
from ...ops.arithmetic import divide
from ...ops.copies import astype, detach
from .arrays import TooTangled, hashable
from .bases import Array, Call, Whole, has_round
from .forward import ACTIVATIONS, Forward
from .lowering import Lowering
from .polynomial import Polynomial, of_factor
from .program import Program
from .simplify import Simplifier

_ORDER = {
    selection.maximum: discrete.greater,
    selection.fmax: discrete.greater,
    selection.minimum: discrete.less,
    selection.fmin: discrete.less,
}
_TESTS = (discrete.equal, discrete.not_equal, indexing.last_writes)
_PASS_ON_TESTS = (astype, reductions.summed, discrete.bitwise_and, discrete.bitwise_or, detach)


class SymbolicRules(Forward):
    def __init__(self, program: Program, lowering: Lowering, simplifier: Simplifier, invents_names: bool) -> None:
        super().__init__(program, lowering, simplifier, invents_names)
        self._rules: dict[object, tuple[Node, list[Node], dict[Node, Array], Node]] = {}
        self._pulled: dict[tuple[object, Polynomial], Polynomial] = {}

    def _value(self, node: Node) -> Array:
        """In a Hessian, the first derivative's rules are part of the forward pass."""
        is_a_rules = node.serial > self.program.last_typed and bool(node.args)
        plain = self._without_ties(node, self.values) if is_a_rules else None
        return super()._value(node) if plain is None else plain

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
