"""`vmap`: a function of one example as a function of a stack of them."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import update_wrapper
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.node import Node
from ..core.op import Function, Value
from ..eager.interpreter import current, node_of
from ..eager.settled import SETTLED
from ..eager.tensor import Tensor, wrap
from ..graph.examples import Examples, NeedsEachExample
from ..graph.stacks import moved
from ..ops.base import as_array
from .trees import DICTS, Tree, branches, flatten
lazy from ..eager.draws import Draws

_SMALLEST_PART = 16
_NOT_SHARED = "out_axes is None for a result that depends on the mapped arguments"


def _axis_for_each_leaf(axes: Tree, tree: Tree, what: str, lists_of_numbers: bool) -> list[int | None]:
    """One axis, or None, may stand for all the leaves of a branch."""
    given = branches(axes)
    if given is None:
        if axes is not None and not isinstance(axes, int | np.integer):
            raise TypeError(f"{what} takes whole numbers and None, not {axes!r}")
        count = 1 if branches(tree, lists_of_numbers) is None else len(flatten(tree, lists_of_numbers)[0])
        return [axes if axes is None else operator.index(axes)] * count
    parts = branches(tree, lists_of_numbers)
    if parts is None or parts.keys() != given.keys():
        found = "one array" if parts is None else list(parts) if isinstance(tree, DICTS) else f"{len(parts)} items"
        hint = ". It is a tuple with an entry for each argument" if what == "in_axes" else ""
        raise ValueError(f"{what} has {axes}, which does not fit {found}{hint}")
    return [
        axis for key, part in parts.items() for axis in _axis_for_each_leaf(given[key], part, what, lists_of_numbers)
    ]


def _as_stack(x: Value, axis: int) -> Value:
    x = as_array(x)
    if not -x.ndim <= axis < x.ndim:
        raise ValueError(
            f"vmap cannot map axis {axis} of an argument of shape {x.shape}; pass it by position, with None in in_axes"
        )
    return moved(x, axis % x.ndim, 0)


def _as_tensor(x: Value) -> Tensor:
    return x if isinstance(x, Tensor) else Tensor(x)


def _read_only(x: Value) -> Value:
    """A recording would write to a plain array once, and not once for each example."""
    if type(x) is not np.ndarray:
        return x
    view = x.view()
    view.flags.writeable = False
    return view


class _Results(NamedTuple):
    stacks: list[Value]  # For each leaf of the result. One that `out_axes` does not map has a single layer.
    axes: list[int | None]
    rebuild: Callable[[Iterable[Value]], Tree]


class _Call:
    """`stacks` has the mapped leaves of the arguments, by their places among all the leaves."""

    def __init__(self, mapped: Mapped, args: tuple[Value, ...], keywords: dict[str, Value]) -> None:
        self.mapped = mapped
        self.leaves, self.like_arguments = flatten((args, keywords), lists_of_numbers=True)
        axes = _axis_for_each_leaf((mapped.in_axes, 0), (args, keywords), "in_axes", lists_of_numbers=True)
        pairs = enumerate(zip(self.leaves, axes))
        self.stacks = {i: _as_stack(x, axis) for i, (x, axis) in pairs if axis is not None and x is not None}
        lengths = [len(x) for x in self.stacks.values()]
        if len(set(lengths)) != 1:
            raise ValueError(f"vmap needs one or more mapped axes, all of one length, but their lengths are {lengths}")
        self.count = lengths[0]
        self._held: set[int] = set()  # The arrays that have been delivered.

    def _run(self, examples: dict[int, Value]) -> _Results:
        args, keywords = self.like_arguments(examples.get(i, x) for i, x in enumerate(self.leaves))
        result = self.mapped.function(*args, **keywords)
        leaves, rebuild = flatten(result)
        return _Results(leaves, _axis_for_each_leaf(self.mapped.out_axes, result, "out_axes", False), rebuild)

    def at_once(self, stacks: dict[int, Value], count: int) -> _Results | None:
        """None if the function does what one graph cannot do for all these examples."""
        inputs = {i: node_of(x) if isinstance(x, Tensor) else x for i, x in stacks.items()}
        examples, draws = Examples(current.get()), Draws(self.mapped.function, self.leaves)
        if draws.may_be_hidden:
            return None
        try:
            with current.using(examples):
                shared = dict(enumerate(map(_read_only, self.leaves)))
                leaves, axes, rebuild = self._run(shared | {i: examples.input(x) for i, x in inputs.items()})
                nodes = [None if x is None else node_of(_as_tensor(x)) for x in leaves]
            found = [node and _stack_of(examples, node, count, axis is None) for node, axis in zip(nodes, axes)]
        except NeedsEachExample as need:
            if need.start != examples.start:
                raise
        except Exception:
            pass  # The loop raises it again, unless only the recording was in the way.
        else:
            if not draws.keep_used():
                return _Results(found, axes, rebuild)
        draws.rewind()
        return None

    def one_by_one(self, stacks: dict[int, Value], count: int) -> _Results:
        parts = []
        for k in range(count):
            leaves, axes, rebuild = self._run({i: _as_tensor(x[k].copy()) for i, x in stacks.items()})
            parts.append(_Results([None if x is None else as_array(x)[None].copy() for x in leaves], axes, rebuild))
        return _joined(parts)

    def in_parts(self) -> _Results:
        """Often only a few examples are in the way, such as those that overflow. The other parts still run at once."""
        size, parts = max(math.isqrt(self.count), _SMALLEST_PART), []
        for start in range(0, self.count, size):
            stacks, count = {i: x[start : start + size] for i, x in self.stacks.items()}, min(size, self.count - start)
            found = self.at_once(stacks, count) if count < self.count else None
            parts.append(found or self.one_by_one(stacks, count))
        return _joined(parts)

    def result(self) -> Tree:
        if self.count:
            found = self.at_once(self.stacks, self.count) or self.in_parts()
        else:  # One made-up example gives the shapes of the results.
            found = self.one_by_one({i: np.ones((1, *x.shape[1:]), x.dtype) for i, x in self.stacks.items()}, 1)
        return found.rebuild(None if x is None else self._delivered(x, axis) for x, axis in zip(*found[:2]))

    def _delivered(self, stack: Value, axis: int | None) -> Value:
        """An array of its own, unless a gradient passes through it."""
        if axis is None:
            x = stack[0, ...]
        else:
            x = moved(stack if self.count else stack[:0], 0, normalize_axis_index(axis, stack.ndim, "out_axes"))
        if not isinstance(x, Tensor):
            is_new = x.base is None and not any(x is other for other in self.leaves) and id(x) not in self._held
            self._held.add(id(x))
            return x if is_new else np.array(x)
        if not (x.requires_grad and current.get().records):
            return current.get().exported(x, keeps_array=True)
        result = x.copy("K")
        if SETTLED.of(node_of(stack)):
            SETTLED.put(node_of(result), True)
        return result


def _stack_of(examples: Examples, node: Node, count: int, is_shared: bool) -> Value:
    x = examples.counterpart(node)
    if isinstance(x, Node) and SETTLED.of(node):
        SETTLED.put(x, True)
    x = wrap(x) if isinstance(x, Node) else as_array(x)
    if not examples.is_stack(node):
        return np.broadcast_to(x, (1 if is_shared else count, *x.shape))
    if is_shared:
        raise ValueError(_NOT_SHARED)
    return x


def _joined(parts: list[_Results]) -> _Results:
    stacks = []
    for axis, first, *others in zip(parts[0].axes, *[part.stacks for part in parts], strict=True):
        if odd := [x.shape[1:] for x in others if x is not None and x.shape[1:] != first.shape[1:]]:
            raise ValueError(f"the examples' results have different shapes, such as {first.shape[1:]} and {odd[0]}")
        if axis is None and not all(np.array_equal(x, first) for x in others):
            raise ValueError(_NOT_SHARED)
        stacks.append(first if first is None or axis is None else np.concatenate([first, *others]))
    return parts[0]._replace(stacks=stacks)


class Mapped:
    """What `vmap` returns. It pickles whenever the function does."""

    def __init__(self, f: Function, in_axes: Tree, out_axes: Tree) -> None:
        update_wrapper(self, f, updated=())
        self.function, self.in_axes, self.out_axes = f, in_axes, out_axes

    def __call__(self, *args: Value, **keywords: Value) -> Tree:
        return _Call(self, args, keywords).result()


def vmap(f: Function, in_axes: Tree = 0, out_axes: Tree = 0) -> Function:
    """A function that gives the stack of `f`'s results for each slice of its arguments, as a loop would.

    `in_axes` has the axis to map for each argument, or None for one that all share. `out_axes` says where it goes.
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function, not {type(f).__name__}")
    return Mapped(f, in_axes, out_axes)
