"""The function that `gradcheck` is given, seen as one number that depends on a flat list of float64 arrays."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np

from ...core.backward import apply_rule
from ...core.node import Node, leaf
from ...core.op import Function, Value
from ...eager.ancestry import ancestors
from ...eager.draws import Draws
from ...eager.interpreter import node_of, recording
from ...eager.parameters import Parameter
from ...eager.running import taking_gradients
from ...eager.snapshots import own
from ...eager.tensor import Tensor, parameter, wrap
from ...ops.base import as_array
from ...transforms import gradients
from ...transforms.trees import DICTS, flatten, paths
from ..formula import Formula, derive
from ..names.naming import Naming
from ..names.scope import Scope
from .arguments import labels_of, plain, tree_of
from .differences import Slopes, measure
from .rewriting import Traceable, rewritten


def _is_parameter(x: Value) -> bool:
    return isinstance(x, Tensor) and x.is_parameter


def _writable(x: Value) -> Value:
    if isinstance(x, Tensor):
        return wrap(node_of(x))
    return x.copy("K") if type(x) is np.ndarray else x


class Problem:
    def __init__(self, f: Function, args: Sequence[Value], argnums: list[int], summed: bool, draws: Draws) -> None:
        self.f, self.argnums, self.summed, self.draws = f, argnums, summed, draws
        is_real = [isinstance(arg, Tensor | np.ndarray | np.floating) and arg.dtype.kind == "f" for arg in args]
        self.args = [np.array(plain(arg), float)[()] if real else arg for arg, real in zip(args, is_real)]
        self.given, self.rebuild = flatten(tuple(tree_of(args[i]) for i in argnums), lists_of_numbers=True)
        self.sizes = [len(flatten(tree_of(args[i]), lists_of_numbers=True)[0]) for i in argnums]
        self.arrays = [np.array(plain(x), float) for x in self.given]
        self.labels = labels_of(f, len(args))
        self.names = [path for i in argnums for path in paths(tree_of(args[i]), self.labels[i], lists_of_numbers=True)]
        self.traced, self.takes_tensors, self._cause = True, True, ""
        self.graph: list[Node] = []
        self.precision: np.dtype[np.floating] = np.dtype(np.float64)

    def forget_trace(self) -> None:
        self.traced, self.graph = False, []

    @contextmanager
    def _at(self, leaves: list[Value]) -> Iterator[list[Value]]:
        """The arguments at a point, as copies that the function may write to.

        Parameters move there too, for a function that reaches them by a model.
        """
        moved = [(t, t._node, x) for t, x in zip(self.given, leaves) if _is_parameter(t)]
        chosen = dict(zip(self.argnums, self.rebuild(map(_writable, leaves))))
        self.draws.rewind()
        try:
            for t, _, x in moved:
                t._node = x._node if _is_parameter(x) else leaf(own(plain(x)), parameter=Parameter(t.name))
            yield [
                arg if tree_of(arg) is not arg else chosen[i] if i in chosen else _writable(arg)
                for i, arg in enumerate(self.args)
            ]
        finally:
            for t, node, _ in reversed(moved):
                t._node = node

    def plain_call(self, function: Function) -> Value:
        with self._at([x.copy()[()] for x in self.arrays]) as args:
            return function(*args)

    def loss(self, leaves: list[Value]) -> Value:
        with self._at(leaves) as args:
            out = self.f(*args)
        if isinstance(out, (tuple, *DICTS)):
            raise ValueError("the function must return the loss alone; pass `lambda *args: f(*args)[0]`")
        out = as_array(out)
        if out.dtype == np.float32:
            self.precision = np.dtype(np.float32)
        if out.size == 1 or self.summed:
            return out.sum() if out.ndim else out
        return (out * np.random.default_rng(0).uniform(0.5, 1.5, out.shape)).sum()

    def _trace(self) -> Exception | None:
        try:
            with recording(True), taking_gradients(self.input_nodes):
                self.root = self.loss(self.inputs)
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            return error
        return None if isinstance(self.root, Tensor) else TypeError("it returned a plain number")

    def differentiate(self) -> list[Value]:
        self.inputs = [
            parameter(x) if _is_parameter(given) else wrap(leaf(own(x), requires_grad=True))
            for x, given in zip(self.arrays, self.given)
        ]
        self.input_nodes = [node_of(x) for x in self.inputs]
        if (error := self._trace()) is not None:
            self.takes_tensors = False
            # If it fails on arrays too, that is the error to see.
            with rewritten(lambda: self.loss([x.copy()[()] for x in self.arrays]), Traceable):
                self.traced = self.summed and self._trace() is None
            self._cause = str(error).split(". ")[0].removesuffix(" t")
            if not self.traced:
                return [None] * len(self.arrays)
        self.graph = ancestors([node_of(self.root)])
        if any(node.requires_grad and node.value.dtype == np.float32 for node in self.graph):
            self.precision = np.dtype(np.float32)
        if not self.root.requires_grad:
            return [np.zeros_like(x) for x in self.arrays]
        return list(gradients(self.root, self.inputs))

    @property
    def remark(self) -> str:
        return "" if self.traced else f"The function cannot be traced ({self._cause}), so there is no autograd."

    def dead_step(self) -> Node | None:
        """An entrywise function, such as a ReLU, that lets no gradient through at any entry."""
        for node in self.graph:
            is_entrywise = node.op.kind == "elementwise" and node.requires_grad and node.value.size > 1
            if is_entrywise and not node.value.any():
                paths = [i for i, parent in enumerate(node.parents) if parent and parent.requires_grad]
                with np.errstate(all="ignore"):
                    if not any(
                        np.any(apply_rule(node, i, np.ones_like(node.value))) for i in paths if node.op.rules[i]
                    ):
                        return node
        return None

    @property
    def is_unreached(self) -> bool:
        """Whether the traced function never touched the arguments that it is to be checked for."""
        return self.traced and set(self.input_nodes).isdisjoint(self.graph)

    def slopes(self, k: int) -> Slopes:
        # Tensors get the stable forms, which plain arrays would not.
        prepare = Tensor if self.takes_tensors else lambda x: np.array(x)[()]
        frozen = [Tensor(x).data for x in self.arrays]

        def along(x: Value) -> float:
            return float(self.loss([*map(prepare, [*frozen[:k], x, *frozen[k + 1 :]])]).item())

        with recording(False), np.errstate(all="ignore"):
            return measure(along, self.arrays[k], float(np.finfo(self.precision).eps))

    def lengths(self) -> set[int]:
        values = [x for x in flatten(self.args)[0] if hasattr(x, "shape")]
        values += [node.value for node in self.graph] if self.traced else []
        return {n for x in values for n in (*x.shape, np.prod(x.shape)) if n > 1}

    @cached_property
    def scope(self) -> Scope:
        """The function's own arguments, and no variable of whoever called `gradcheck`."""
        return Scope(
            dict(zip(self.labels, self.args))
            | dict(zip([self.labels[i] for i in self.argnums], self.rebuild(self.inputs)))
        )

    @cached_property
    def naming(self) -> Naming:
        return Naming(self.graph, self.scope)

    def formula(self, node: Node) -> Formula | None:
        with suppress(TypeError, RuntimeError):
            return derive(node_of(self.root), node, self.scope)
        return None
