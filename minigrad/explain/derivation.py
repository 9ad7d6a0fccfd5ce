"""The backward pass on symbols: each op's own rule, traced and then read as algebra."""

from collections.abc import Callable

import numpy as np

from ..core.node import LEAF, Node, leaf
from ..core.op import Op, Value
from ..eager.ancestry import ancestors
from ..eager.routes import computed
from ..graph.tracing import trace_rule
from ..ops.arithmetic import divide, multiply
from ..ops.base import shape_of
from ..ops.copies import detach
from ..ops.discrete import greater, less
from ..ops.indexing import gather
from ..ops.products import matmul
from ..ops.reductions import averaged, count
from ..ops.selection import fmax, fmin, maximum, minimum
from .algebra import Algebra, Expr
from .naming import ACTIVATIONS, Naming
from .notation import Name

_LONG = 9  # An unnamed value whose expression costs more than this gets a name.
_ORDER = {maximum: greater, fmax: greater, minimum: less, fmin: less}


class Derivation:
    def __init__(self, naming: Naming, view: Callable[[Node], Node], invents_names: bool = True) -> None:
        self.invents_names = invents_names
        self.naming, self.view, self.algebra = naming, view, Algebra(naming)
        self.values: dict[Node, Expr] = {}
        self.definitions: dict[Name, Expr] = {}  # Of the names that we chose.
        self._rules: dict[tuple[Node, int], tuple[Node, list[Node]]] = {}

    def value(self, node: Node) -> Expr:
        """The expression for a node of the forward graph, in terms of names."""
        if node not in self.values:
            for earlier in ancestors([node], lambda n: () if n in self.values else self.view(n).parents):
                if earlier not in self.values:
                    self.values[earlier] = self._value(earlier)
        return self.values[node]

    def _value(self, node: Node) -> Expr:
        algebra, step, name = self.algebra, self.view(node), self.naming.known(node)
        is_input = not step.args or node.requires_grad and not any(p and p.requires_grad for p in step.parents)
        if is_input and not node.requires_grad:
            return algebra.from_data(name, node.value.shape) if name else self._data(node.value)
        if is_input:
            return algebra.symbol(self.naming.of(node), node.value.shape)
        meaning = self._applied(step, self.values)
        is_short = algebra.cost(meaning) <= (2 if step.op.name in ACTIVATIONS else _LONG)
        if name is None and (is_short or not self.invents_names):
            return meaning
        name = self.naming.of(node)
        symbol = algebra.symbol(name, node.value.shape)
        algebra.define(symbol, meaning)
        if node not in self.naming.given:
            self.definitions[name] = meaning
        if not node.requires_grad:
            algebra.constants[symbol] = node.value
        return symbol

    def _data(self, value: Value, op: Op | None = None) -> Expr:
        return self.algebra.from_data(self.naming.data(value, op), shape_of(getattr(value, "matrix", value)))

    def _applied(self, step: Node, known: dict[Node, Expr], mean_of: int | None = None) -> Expr:
        algebra, op = self.algebra, step.op
        is_data = op.kind == "elementwise" or op.name == "overwrite"
        args = []
        for arg, parent in zip(step.args, step.parents):
            if parent is not None:
                args.append(known[parent])
            elif type(arg) is int and arg == mean_of and op is divide:
                args.append(algebra.count(arg))
            elif isinstance(arg, np.ndarray | np.generic) or is_data or op.name == "sparse_matmul":
                args.append(self._data(arg, op))
            else:
                args.append(arg)
        shapes = [shape_of(getattr(arg, "matrix", arg)) for arg in step.args]
        return algebra.apply(matmul if op.name == "sparse_matmul" else op, args, shapes, shape_of(step.value))

    def pull(self, node: Node, i: int, g: Expr) -> Expr:
        """What `node` sends back to its argument `i`, given that its own gradient is `g`."""
        step = self.view(node)
        if (node, i) not in self._rules:
            stand_in = leaf(np.ones_like(node.value)[()], requires_grad=True)
            with np.errstate(all="ignore"):
                result = trace_rule(node, step, i, stand_in)
            traced = ancestors([result], lambda n: computed(n).parents if n.serial > stand_in.serial else ())
            self._rules[node, i] = stand_in, [n for n in traced if n.serial <= result.serial]
        stand_in, traced = self._rules[node, i]
        known = {stand_in: g}
        mean_of = count(step.args[0].shape, step.args[1]) if step.op is averaged else None
        for n in traced:
            if n is not stand_in:
                known[n] = self._in_rule(computed(n), known, mean_of) if n.serial > stand_in.serial else self.value(n)
        return known[traced[-1]]

    def _in_rule(self, node: Node, known: dict[Node, Expr], mean_of: int | None) -> Expr:
        algebra = self.algebra
        if node.op is LEAF:
            return self._data(node.value)
        if node.op.name == "equal":
            # Rules test for ties and zeros. Where the data has none, the formula is the textbook's, without them.
            mine, best = (p.parents[0] if p and p.op is detach else p for p in node.parents)
            if mine and best and _is_clear_choice(mine, best):
                other = best.operands[1 - best.parents.index(mine)]
                rival = self.value(other) if isinstance(other, Node) else self._data(other)
                return algebra.entrywise(_ORDER[best.op], self.value(mine), rival)
        if node.op.name in ("equal", "bitwise_and") and not _involves_a_choice(node) and not np.any(node.value):
            return algebra.number(0)
        if node.op is multiply and (vectors := _outer_factors(node)):
            column, row = (known[v] if isinstance(v, Node) else self._data(v) for v in vectors)
            return algebra.outer(column, row, node.value.shape)
        e = self._applied(node, known, mean_of)
        return self._with_activation_named(e, node) if self.invents_names else e

    def _with_activation_named(self, e: Expr, node: Node) -> Expr:
        """A rule may bring in a sigmoid or a softmax that the forward pass never computed."""
        shift, rest = e.as_coeff_Add()
        scale, symbol = rest.as_coeff_Mul()
        atom = self.algebra.atoms.get(symbol)
        if not (
            atom
            and atom.op
            and atom.op.name in ACTIVATIONS
            and atom.shape == node.value.shape
            and self.algebra.cost(symbol) > 2
        ):
            return e
        name = self.naming.invent(ACTIVATIONS[atom.op.name], (node.value - float(shift)) / float(scale))
        self.definitions[name] = symbol
        self.algebra.define(self.algebra.symbol(name, atom.shape), symbol)
        return shift + scale * self.algebra.named[symbol]


def _is_clear_choice(mine: Node, best: Node) -> bool:
    """Whether `best` is the greater or the lesser of `mine` and another value, with no ties."""
    return best.op in _ORDER and mine in best.parents and not np.any(best.args[0] == best.args[1])


def _involves_a_choice(node: Node) -> bool:
    """Whether a test compares a value with the maximum or minimum that it took part in."""
    return any(n.op in _ORDER for n in ancestors([node], lambda n: n.parents if n is node or n.op is detach else ()))


def _outer_factors(node: Node) -> list[Value] | None:
    """The two vectors, if a product is a column times a row."""
    if (
        node.value.ndim != 2
        or shape_of(node.args[0]) != (len(node.value), 1)
        or np.size(node.args[1]) != node.value.shape[1]
    ):
        return None
    vectors: list[Value] = []
    for x in node.operands:
        if isinstance(x, Node) and x.op is gather and x.args[0].ndim == 1 and x.args[0].size == x.value.size:
            vectors.append(x.parents[0])
        elif type(x) is np.ndarray or isinstance(x, Node) and x.value.ndim == 1:
            vectors.append(x.ravel() if isinstance(x, np.ndarray) else x)
    return vectors if len(vectors) == 2 and node.value.shape[1] > 1 else None
