"""The function that `gradcheck` is given, seen as one number that depends on a flat list of float64 arrays."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import combinations
from typing import Any

import numpy as np

from ..core.node import leaf
from ..core.op import Function, Value
from ..eager.ancestry import ancestors
from ..eager.interpreter import node_of, recording
from ..eager.parameters import Parameter, parameter_of
from ..eager.running import taking_gradients
from ..eager.snapshots import own
from ..eager.tensor import Tensor, parameter, wrap
from ..ops.base import as_array
from ..transforms import gradients
from ..transforms.trees import flatten, paths
from .differences import Slopes, measure
from .formula import derive


def _plain(x: Value) -> Value:
    x = as_array(x)
    return x.numpy() if isinstance(x, Tensor) else x


def _is_parameter(x: Value) -> bool:
    return isinstance(x, Tensor) and x.is_parameter


def _is_frozen(p: Tensor) -> bool:
    state = parameter_of(p._node)
    return state is not None and state.is_frozen


def _writable(x: Value) -> Value:
    if isinstance(x, Tensor):
        return wrap(node_of(x))
    return x.copy("K") if type(x) is np.ndarray else x


def _tree(arg: Value) -> Value:
    if hasattr(arg, "named_parameters"):
        return {name: p for name, p in arg.named_parameters() if not _is_frozen(p)}
    return arg


def _leaves(arg: Value) -> list[Value]:
    return flatten(_tree(arg), lists_of_numbers=True)[0]


def _is_container(arg: Value) -> bool:
    return [id(x) for x in _leaves(arg)] != [id(arg)]


def _kinds(arg: Value) -> set[str]:
    try:
        return {as_array(x).dtype.kind for x in _leaves(arg)} or {"other"}
    except (TypeError, ValueError):
        return {"other"}


def _labels(f: Function, count: int) -> list[str]:
    declared = []
    with suppress(TypeError, ValueError):
        declared = [p.name for p in inspect.signature(f).parameters.values() if p.kind < p.VAR_POSITIONAL]
    return [declared[i] if i < len(declared) else f"arg{i}" for i in range(count)]


def default_argnums(args: Sequence[Value]) -> list[int]:
    """The parameters if there are any; else the first argument and those that hold floats, or all the numbers."""
    numeric = [i for i, arg in enumerate(args) if _kinds(arg) <= {"f", "i", "u"}]
    wanted = [i for i in numeric if any(isinstance(x, Tensor) and x.requires_grad for x in _leaves(args[i]))]
    real = [i for i in numeric if "f" in _kinds(args[i])]
    return wanted or (sorted({*numeric[:1], *real}) if real else numeric)


def _entry(given: dict[Any, Value], key: object) -> Value:
    return given.get(key, given.get(f"d{key}"))


def aligned(arg: Value, given: Value) -> list[Value]:
    """The analytic gradient for each array of an argument. In a dict, the key "dW" serves for "W"."""
    arg = _tree(arg)
    if isinstance(arg, dict):
        if missing := [key for key in arg if not isinstance(given, dict) or _entry(given, key) is None]:
            raise ValueError(f"analytic must be a dict with a gradient for each key; it has none for {missing}")
        return [x for key, value in arg.items() for x in aligned(value, _entry(given, key))]
    if _is_container(arg):
        if not hasattr(given, "__len__") or len(given) != len(arg):
            raise ValueError(f"analytic must give {len(arg)} gradients for an argument that holds {len(arg)} arrays")
        return [x for value, part in zip(arg, given) for x in aligned(value, part)]
    if isinstance(given, dict):
        raise ValueError(f"analytic gave a dict with keys {list(given)}, which match no argument; set argnums")
    return [_plain(given)]


def _fits(arg: Value, given: Value) -> bool:
    with suppress(ValueError, TypeError):
        return [np.shape(x) for x in _leaves(arg)] == [g.shape for g in aligned(arg, given)]
    return False


def per_argument(f: Function, args: Sequence[Value], given: Value, argnums: list[int] | None) -> dict[int, Value]:
    """Pair an analytic gradient, or several, with their arguments: by `argnums`, by name, by shape or in order."""
    chosen, labels = argnums or default_argnums(args), _labels(f, len(args))
    if isinstance(given, dict) and not any(isinstance(_tree(args[i]), dict) for i in chosen):
        by_name = {i: part for i in argnums or range(len(args)) if (part := _entry(given, labels[i])) is not None}
        return by_name or {chosen[0]: given}
    first = args[chosen[0]]
    if _is_container(first):
        several = len(_leaves(given)) > len(_leaves(first))
    else:
        several = isinstance(given, tuple) or _is_container(given) or np.ndim(first) == 0
    parts = list(given) if several and isinstance(given, list | tuple) else [given]
    chosen = chosen if argnums or len(parts) <= len(chosen) else list(range(len(args)))
    if len(parts) > len(chosen) or argnums and len(parts) != len(chosen):
        raise ValueError(f"analytic gave {len(parts)} gradients for {len(chosen)} arguments; set argnums to match")

    def score(positions: tuple[int, ...]) -> int:
        return sum(_fits(args[i], part) for i, part in zip(positions, parts))

    # One gradient of the wrong shape is more likely a mistake than meant for a later argument.
    may_move = len(chosen) <= 12 and (len(parts) > 1 or isinstance(parts[0], dict))
    chosen = list(max(combinations(chosen, len(parts)), key=score)) if may_move else chosen
    return {i: part for i, part in zip(chosen, parts) if part is not None}


class Problem:
    def __init__(self, f: Function, args: Sequence[Value], argnums: list[int], summed: bool) -> None:
        self.f, self.argnums, self.summed = f, argnums, summed
        is_real = [isinstance(arg, Tensor | np.ndarray | np.floating) and arg.dtype.kind == "f" for arg in args]
        self.args = [np.array(_plain(arg), float)[()] if real else arg for arg, real in zip(args, is_real)]
        self.given, self.rebuild = flatten(tuple(_tree(args[i]) for i in argnums), lists_of_numbers=True)
        self.arrays = [np.array(_plain(x), float) for x in self.given]
        self.labels = _labels(f, len(args))
        self.names = [path for i in argnums for path in paths(_tree(args[i]), self.labels[i], lists_of_numbers=True)]
        self.traced, self.remark = True, ""
        self.precision: np.dtype[Any] = np.dtype(float)

    @contextmanager
    def _at(self, leaves: list[Value]) -> Iterator[list[Value]]:
        """The arguments at a point, as copies that the function may write to.

        Parameters move there too, for a function that reaches them by a model.
        """
        moved = [(t, t._node, x) for t, x in zip(self.given, leaves) if _is_parameter(t)]
        chosen = dict(zip(self.argnums, self.rebuild(map(_writable, leaves))))
        try:
            for t, _, x in moved:
                t._node = x._node if _is_parameter(x) else leaf(own(_plain(x)), parameter=Parameter(t.name))
            yield [
                arg if _tree(arg) is not arg else chosen[i] if i in chosen else _writable(arg)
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
        if isinstance(out, tuple | dict):
            raise ValueError("the function must return the loss alone; pass `lambda *args: f(*args)[0]`")
        out = as_array(out)
        if out.dtype == np.float32:
            self.precision = out.dtype
        if out.size == 1 or self.summed:
            return out.sum() if out.ndim else out
        return (out * np.random.default_rng(0).uniform(0.5, 1.5, out.shape)).sum()

    def differentiate(self) -> list[Value]:
        self.inputs = [
            parameter(x) if _is_parameter(given) else wrap(leaf(own(x), requires_grad=True))
            for x, given in zip(self.arrays, self.given)
        ]
        self.input_nodes = [node_of(x) for x in self.inputs]
        try:
            with recording(True), taking_gradients(self.input_nodes):
                self.root = self.loss(self.inputs)
            if not isinstance(self.root, Tensor):
                raise TypeError("it returned a plain number")
        except (TypeError, ValueError, AttributeError, RuntimeError) as error:
            self.loss([x.copy()[()] for x in self.arrays])  # If it fails on arrays too, that is the error to see.
            self.traced = False
            self.remark = f"The function cannot be traced ({str(error).split('. ')[0]}), so there is no autograd."
            return [None] * len(self.arrays)
        self.graph = ancestors([node_of(self.root)])
        if any(node.requires_grad and node.value.dtype == np.float32 for node in self.graph):
            self.precision = np.dtype(np.float32)
        if not self.root.requires_grad:
            return [np.zeros_like(x) for x in self.arrays]
        return list(gradients(self.root, self.inputs))

    @property
    def is_unreached(self) -> bool:
        """Whether the traced function never touched the arguments that it is to be checked for."""
        return self.traced and set(self.input_nodes).isdisjoint(self.graph)

    def slopes(self, k: int) -> Slopes:
        # Tensors get the stable forms, which plain arrays would not.
        prepare = Tensor if self.traced else lambda x: np.array(x)[()]
        frozen = [Tensor(x).data for x in self.arrays]

        def along(x: Value) -> float:
            return float(self.loss([*map(prepare, [*frozen[:k], x, *frozen[k + 1 :]])]).item())

        with recording(False), np.errstate(all="ignore"):
            return measure(along, self.arrays[k], float(np.finfo(self.precision).eps))

    def lengths(self) -> set[int]:
        values = [x for x in flatten(self.args)[0] if hasattr(x, "shape")]
        values += [node.value for node in self.graph] if self.traced else []
        return {n for x in values for n in (*x.shape, np.prod(x.shape)) if n > 1}

    def formula(self, k: int, variables: dict[str, Any]) -> str:
        scope = dict(zip(self.labels, self.args)) | dict(zip(self.names, self.inputs))
        scope |= {name: x for name, x in variables.items() if name not in scope and not isinstance(x, Tensor)}
        with suppress(TypeError, RuntimeError):
            found = str(derive(node_of(self.root), self.input_nodes[k], scope))
            return found if found.count("\n") < 12 else ""
        return ""
