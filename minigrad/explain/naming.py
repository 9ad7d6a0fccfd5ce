"""A name for everything in a graph: the user's where there is one, and a customary letter otherwise."""

from collections.abc import Iterator
from itertools import count, product
from typing import Any

import numpy as np

from ..core.node import Node
from ..core.op import Op, Value
from ..eager.handle import Handle
from ..eager.interpreter import node_of
from ..eager.names import Names, key_of
from ..eager.routes import computed
from ..ops.arithmetic import add, multiply, subtract
from ..ops.discrete import greater, greater_equal, less, less_equal
from ..ops.indexing import gather
from ..ops.products import Sparse, matmul
from ..ops.selection import absolute
from ..ops.shapes import permuted, reshaped
from .notation import Name, Term

ACTIVATIONS = {"sigmoid": "a", "softmax": "p", "tanh": "h", "relu": "h"}


def _equal(x: Value, y: Value) -> bool:
    if x.shape != y.shape:
        return False
    return bool(np.array_equal(x.flat[:8], y.flat[:8], equal_nan=True) and np.array_equal(x, y, equal_nan=True))


def _is_one_hot(x: Value) -> bool:
    return x.ndim == 2 and x.shape[1] > 1 and bool(np.all(np.count_nonzero(x, axis=1) == 1) and np.all(x.sum(1) == 1))


def _tidy(x: float) -> float | None:
    """The short number that `x` is, give or take rounding."""
    for candidate in (round(x, 3), 1 / round(1 / x) if 0 < abs(x) < 1 else 0):
        if abs(candidate - x) <= 1e-12 * max(abs(x), 1):
            return candidate
    return None


class Naming:
    def __init__(self, variables: dict[str, Any], graph: list[Node]) -> None:
        names = Names(variables)
        self.given: dict[Node, Name] = {}
        self.chosen: dict[Node, Name] = {}
        self.values: dict[Name, Value] = {}
        self.notes: dict[Name, str] = {}  # What a name that we chose for an input stands for.
        self._next: dict[str, Iterator[int]] = {}
        self._arrays: list[tuple[Name, Value]] = []
        self._matched: dict[int, tuple[Value, Value]] = {}
        self._sparse = {name: x for name, x in variables.items() if hasattr(x, "tocsr") and not isinstance(x, type)}
        self._taken: set[str] = set()
        self._thresholds = [0, 1, 0.5, *[x for x in variables.values() if type(x) is float][:10]]
        owners: dict[str, object] = {}
        for node in reversed(graph):
            if text := names.of(node):
                repeated = owners.setdefault(text, key_of(node)) is not key_of(node) or text in self._taken
                self.given[node] = Name(self.fresh(text + "_", numbered=True) if repeated else text, node.value.ndim)
                self.values[self.given[node]] = node.value
                self._taken.add(text)
        for text, x in variables.items():
            if isinstance(x, Handle):
                node = node_of(x)
                if not node.requires_grad and node.value.ndim:
                    self._arrays.append(
                        (self.given.get(node) or Name(names.of(node) or text, node.value.ndim), node.value)
                    )
            elif text not in self._taken and not isinstance(x, type) and hasattr(x, "__array__") and np.ndim(x):
                array = np.asarray(x)
                if array.dtype.kind in "fiub":
                    self._arrays.append((Name(text, array.ndim), array))
        self._taken |= {name.text for name, _ in self._arrays}
        self._taken |= {text for text, x in variables.items() if isinstance(x, Handle)}

    def fresh(self, *letters: str, numbered: bool = False) -> str:
        """The first of these that is free, or else the first with a number."""
        text = next((letter for letter in letters if letter not in self._taken and not numbered), None)
        while text is None or text in self._taken:
            text = f"{letters[0]}{next(self._next.setdefault(letters[0].lower(), count(1)))}"
        self._taken.add(text)
        return text

    def invent(self, letters: str, value: Value, numbered: bool = False) -> Name:
        """A new name for a value. Matrices get capitals."""
        ndim = np.ndim(value)
        letters = letters.upper() if ndim > 1 else letters
        # The user may have computed the same thing by hand, under the same letter.
        twins = [
            n
            for n, x in self._arrays
            if n.text == letters[0]
            and n not in self.values
            and x.shape == np.shape(value)
            and np.allclose(x, value, 1e-9, 0)
        ]
        name = twins[0] if twins else Name(self.fresh(*letters, numbered=numbered), ndim)
        self.values[name] = value
        return name

    def known(self, node: Node) -> Name | None:
        return self.given.get(node) or self.chosen.get(node)

    def of(self, node: Node, letters: str | None = None, numbered: bool = False) -> Name:
        if not self.known(node):
            usual = (
                ACTIVATIONS.get(computed(node).op.name, "uvstqr") if node.parents else "w" if node.value.ndim else "bcx"
            )
            self.chosen[node] = self.invent(letters or usual, node.value, numbered)
            if not node.parents:
                self.notes[self.chosen[node]] = f"the parameter of shape {node.value.shape}"
        return self.known(node)  # type: ignore[return-value]

    def gradient(self, name: Name) -> Name:
        return Name("d" + name.text, name.ndim, name.text)

    def data(self, value: Value, op: Op | None = None) -> Value:
        """A term for plain data. NumPy has already computed `1 - y` or `X.T`, so arrays are recognised by value."""
        if type(value) is Sparse:
            return self._sparse_term(value.matrix)
        if not isinstance(value, np.ndarray | np.generic):
            return value
        if not value.ndim:
            return value.item()
        if id(value) not in self._matched:
            self._matched[id(value)] = value, self._mask(value) or self._match(value) or self._new_data(value, op)
        return self._matched[id(value)][1]

    def _mask(self, value: Value) -> Value:
        """A comparison gives a plain array too. This finds the named value and the threshold that it came from."""
        if value.dtype != np.bool_ or any(x.dtype == np.bool_ and _equal(x, value) for _, x in self._arrays[:200]):
            return None
        named = [(name, node.value) for node, name in self.given.items() if node.value.shape == value.shape][::-1]
        for threshold, (name, x) in product(self._thresholds, named[:20]):
            for term, v in ((name, x), (Term(absolute, (name,), name.ndim), abs(x))):
                for op in (greater, less, greater_equal, less_equal) if value.any() and not value.all() else ():
                    if np.array_equal(op.forward(v, threshold), value):
                        return Term(op, (term, threshold), value.ndim)
        return None

    def _match(self, value: Value) -> Value:
        candidates = [(name, array) for name, array in self._arrays[:200] if array.size == value.size]
        candidates.sort(key=lambda pair: (pair[0] not in self.values, pair[1].shape != value.shape))
        for form in (self._itself, self._rearranged, self._affine):
            for name, array in candidates:
                if term := form(name, array, value):
                    self.values[name] = array
                    return term
        for name, array in self._arrays[:20]:
            if array.shape[1:] == value.shape and value.size > 1 and len(array) <= 10_000:
                for i in np.flatnonzero(array[(slice(None), *[0] * value.ndim)] == value.flat[0])[:20]:
                    if self._itself(name, array[i], value):
                        self.values[name] = array
                        return Term(gather, (name, (int(i),)), value.ndim)
        return None

    def _itself(self, name: Name, array: Value, value: Value) -> Value:
        same_kind = value.dtype.kind in ("f", array.dtype.kind) or _is_one_hot(value)
        return name if same_kind and _equal(array, value) else None

    def _rearranged(self, name: Name, array: Value, value: Value) -> Value:
        forms: list[tuple[Value, Value]] = [(name, array)]
        forms += [(Term(permuted, (name, (1, 0)), 2), array.T)] * (array.ndim == 2)
        forms += [(Term(reshaped, (name, value.shape), value.ndim), array.reshape(value.shape))]
        for term, moved in forms:
            if self._itself(term, moved, value):
                return term
            if (
                moved.shape == value.shape
                and value.dtype.kind in ("f", array.dtype.kind)
                and value.dtype != np.bool_
                and value.size
                and 1 - moved.flat[0] == value.flat[0]
                and _equal(1 - moved, value)
            ):
                return Term(subtract, (1, term), value.ndim)
        return None

    def _affine(self, name: Name, array: Value, value: Value) -> Value:
        if (
            array.shape != value.shape
            or value.size < 3
            or value.dtype == np.bool_
            or value.dtype.kind not in ("f", array.dtype.kind)
            or not np.isfinite(array + value).all()
        ):
            return None
        low, high = array.argmin(), array.argmax()
        x0, x1, y0, y1 = (float(a.flat[i]) for a in (array, value) for i in (low, high))
        scale = _tidy((y1 - y0) / (x1 - x0)) if x1 > x0 else None
        shift = _tidy(y0 - scale * x0) if scale else None
        if scale is None or shift is None or not np.allclose(scale * array + shift, value, 1e-13, 0):
            return None
        scaled = name if scale == 1 else Term(multiply, (scale, name), name.ndim)
        return Term(add if shift > 0 else subtract, (scaled, abs(shift)), name.ndim) if shift else scaled

    def _new_data(self, value: Value, op: Op | None) -> Name:
        letters = "ijk" if op and op.name in ("index", "scatter") else "xc" if op is matmul else "yc"
        labels = [n.text for n, x in self._arrays if _is_one_hot(value) and _equal(x, value.argmax(1))]
        is_mask = value.dtype == np.bool_ and not labels
        name = self.invent("mk" if is_mask and value.ndim > 1 else "kc" if is_mask else letters, value)
        self.notes[name] = f"the {'mask' if is_mask else 'constant'} of shape {value.shape}"
        if labels:
            self.notes[name] = f"the one-hot form of {labels[0]}"
        self._arrays.append((name, value))
        return name

    def _sparse_term(self, matrix: Any) -> Value:
        for text, other in self._sparse.items():
            name = Name(text, 2)
            for term, form in ((name, other), (Term(permuted, (name, (1, 0)), 2), other.T)):
                if form.shape == matrix.shape and not (form != matrix).nnz:
                    self.values[name] = other
                    return term
        name = Name(self.fresh("X", "S"), 2)
        self._sparse[name.text], self.values[name], self.notes[name] = matrix, matrix, "the sparse matrix"
        return name

    def term(self, step: Node, operand: Any) -> Term:
        """One op as a term. `operand` gives the term for each parent."""
        args = tuple(self.data(a, step.op) if p is None else operand(p) for a, p in zip(step.args, step.parents))
        return Term(matmul if step.op.name == "sparse_matmul" else step.op, args, np.ndim(step.value))
