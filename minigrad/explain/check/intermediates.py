"""All that a right backward pass may hold: the forward pass's values, their gradients, and the parts of those."""

from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from ...core.backward import apply_rule, walk
from ...core.node import Node
from ...core.op import Array, Value
from ...ops.arithmetic import divide, multiply
from ...ops.reductions import averaged, summed
from ..names.name import with_number
from ..names.naming import Naming

_LONGEST_CHAIN = 5  # Of the entrywise ops whose slopes are multiplied into one local derivative.
_MOST_ROWS = 64  # Up to this many, the rows and columns of an array count too, for a loop over samples.


class Kind(IntEnum):
    GRADIENT = 0
    TERM = 1  # What one use of a value sends back.
    HALF_WAY = 2  # Such as the gradient between a dropout's mask and its scale, or one row of a gradient.
    VALUE = 3  # Of the forward pass, or a local derivative.


class Known(NamedTuple):
    kind: Kind
    node: Node
    array: Array


class Match(NamedTuple):
    """A value is `scale` times one that is known."""

    known: Known
    scale: float


def is_near(x: float, y: float) -> bool:
    return abs(x - y) <= 1e-4 * abs(y)


class Intermediates:
    """`scales` are the counts that the loss divides by. A derivation may leave that division for later."""

    def __init__(self, graph: list[Node], naming: Naming, tolerance: float) -> None:
        self.naming, self.tolerance = naming, tolerance
        self.known: list[Known] = []
        self.gradients: dict[Node, Array] = {}
        for root in [root for root in graph[-1:] if root.requires_grad]:
            found = walk(root, np.ones_like(root.value)[()], self._apply_rule, set(graph))
            self.gradients = {node: np.broadcast_to(g, node.shape) for node, g in found.items()}
        self.known += [Known(self._kind(node, Kind.GRADIENT), node, g) for node, g in self.gradients.items()]
        self._add_values(graph)
        self.scales = self._counts(graph)
        numbers = {
            float(x) for node in graph if node.op in (multiply, divide) for x in node.operands if type(x) is float
        }
        self.factors = {1.0, *[c for x in numbers if 0.1 < x < 1 for c in (x, 1 / x)]}  # Such as a dropout's scale.
        self._named: dict[str, list[Node]] = {}
        self._by_size: dict[int, tuple[list[Known], Array]] = {}

    def _kind(self, node: Node, usual: Kind) -> Kind:
        is_scaled = node.op in (multiply, divide) and not all(p and p.requires_grad for p in node.parents)
        return Kind.HALF_WAY if is_scaled and node not in self.naming.given else usual

    def _apply_rule(self, node: Node, i: int, g: Value) -> Value:
        part, parent = apply_rule(node, i, g), node.parents[i]
        if part is not None and parent is not None:
            self.known.append(Known(self._kind(parent, Kind.TERM), parent, part))
        return part

    def _add_values(self, graph: list[Node]) -> None:
        slopes: dict[Node, list[Array]] = defaultdict(list)
        for node in graph:
            data = [x for x in node.operands if type(x) is np.ndarray or type(x) is float]
            self.known += [Known(Kind.VALUE, node, np.asarray(x)) for x in (node.value, *data)]
            for i, parent in enumerate(node.parents if node.op.kind == "elementwise" else ()):
                if parent and parent.requires_grad and parent.shape == node.shape and node.op.rules[i]:
                    slope = np.broadcast_to(apply_rule(node, i, np.ones_like(node.value)[()]), node.shape)
                    slopes[node] += [slope, *[slope * earlier for earlier in slopes[parent]]]
            slopes[node] = slopes[node][:_LONGEST_CHAIN]
            self.known += [Known(Kind.VALUE, node, slope) for slope in slopes[node]]

    def _counts(self, graph: list[Node]) -> set[float]:
        """Where all the terms of a sum have the gradient 1 / m or 1 / (2 * m), that m."""
        counts = {1.0}
        for node in graph:
            terms = node.parents[0] if node.op in (summed, averaged) and node.parents else None
            g = self.gradients.get(terms) if terms else None
            if terms and g is not None and g.size and g.flat[0] and np.all(g == g.flat[0]):
                whole = 1 / abs(float(g.flat[0]))
                for times in (1, 2):
                    if found := {float(n) for n in (*terms.shape, terms.value.size) if is_near(whole, times * n)}:
                        counts |= found
                        break
        return counts

    def of_size(self, size: int) -> tuple[list[Known], Array]:
        if size not in self._by_size:
            found = []
            for kind, node, array in self.known:
                is_row = array.size != size and kind is not Kind.VALUE
                found += [Known(Kind.HALF_WAY if is_row else kind, node, x) for x in _arrangements(array, size)]
            found = [known for known in found if np.isfinite(known.array).all() and known.array.any()]
            found.sort(key=lambda known: known.kind)
            self._by_size[size] = found, np.array([known.array.ravel() for known in found], float).reshape(-1, size)
        return self._by_size[size]

    def matches(self, value: Array) -> list[Match]:
        """Those that it is a multiple of, gradients first."""
        if not value.any() or not np.isfinite(value).all():
            return []
        known, rows = self.of_size(value.size)
        flat = value.ravel()
        scales = rows @ flat / np.einsum("ij,ij->i", rows, rows)
        errors = abs(rows * scales[:, None] - flat).max(1, initial=0)
        return [Match(known[i], float(scales[i])) for i in np.flatnonzero(errors <= self.tolerance * abs(flat).max())]

    def named(self, text: str) -> list[Node]:
        """The values that the forward pass gave this name, the last first."""
        if not self._named:
            for node in sorted(self.gradients, key=lambda node: -node.serial):
                for own in self._texts(node):
                    self._named.setdefault(own, []).append(node)
        return self._named.get(text, [])

    def _texts(self, node: Node) -> set[str]:
        """An earlier value of a variable has its name too, and in a loop over layers its number."""
        naming = self.naming
        texts = {naming.given[node].text} if node in naming.given else set()
        own = naming.texts.get(node)
        if own is not None:
            texts |= {own} if node in naming.turns else {own, with_number(own, naming.layers.get(node, "0"))}
        return texts


def _arrangements(x: Array, size: int) -> list[Array]:
    if x.size == size:
        return [x, x.T] if x.ndim == 2 and 1 not in x.shape else [x]
    slices = []
    for axis in range(min(x.ndim, 2)) if x.size > size else ():
        if x.size == size * x.shape[axis] and x.shape[axis] <= _MOST_ROWS:
            slices += list(np.moveaxis(x, axis, 0))
    return slices
