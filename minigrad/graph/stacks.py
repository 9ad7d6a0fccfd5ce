"""An op on a stack of examples, which lie along a new first axis. It is the same ops, on other axes.

The operands are arrays, or handles that record. So only ops are called on them here, and no methods.
"""

import inspect
import math
from collections.abc import Callable, Sequence

import numpy as np

from ..core.op import Handle, Op, Shape, Value
from ..ops.arithmetic import multiply
from ..ops.base import shape_of
from ..ops.copies import stored, stored_like
from ..ops.discrete import OfValues, of_values
from ..ops.indexing import ARRAY, Key, gather, last_writes, overwrite, scatter
from ..ops.joining import joined, stack, stacked
from ..ops.linalg import unused
from ..ops.parallel import LARGE, MEDIUM, in_blocks
from ..ops.products import matmul, sparse_matmul
from ..ops.quantiles import positions_of_quantiles
from ..ops.reductions import summed
from ..ops.selection import choose
from ..ops.shapes import broadcast, permuted, reshaped
from ..ops.signals import convolution, overlap_added, overlaps, windows

_ALL = slice(None)


class Ragged(Exception):
    """The examples' results have different shapes."""


class Operands:
    """The arguments of one op. `shapes` are those that one example sees."""

    def __init__(self, args: Sequence[Value], are_stacks: Sequence[bool]) -> None:
        self.args, self.are_stacks = args, are_stacks
        self.shapes = [arg.shape[1:] if is_stack else shape_of(arg) for arg, is_stack in zip(args, are_stacks)]
        self.count: int = args[are_stacks.index(True)].shape[0]

    def widened(self, i: int, ndim: int) -> Value:
        """An argument that broadcasts against a stack of examples with this many axes."""
        shape = self.shapes[i]
        if not self.are_stacks[i] or len(shape) == ndim:
            return self.args[i]
        return reshaped(self.args[i], (self.count, *[1] * (ndim - len(shape)), *shape))

    def lined_up(self) -> list[Value]:
        ndim = max(map(len, self.shapes))
        return [self.widened(i, ndim) for i in range(len(self.args))]

    def stack(self, i: int) -> Value:
        """An argument as a stack, even if all the examples share it."""
        return self.args[i] if self.are_stacks[i] else broadcast(self.args[i], (self.count, *self.shapes[i]))


type Rule = Callable[[Op, Operands], Value]  # It may give None, and leave the op to a loop.


def moved(x: Value, source: int, destination: int, count: int = 1) -> Value:
    """`np.moveaxis`, for so many neighbouring axes."""
    if source == destination or not count:
        return x
    order = [axis for axis in range(len(x.shape)) if not source <= axis < source + count]
    order[destination:destination] = range(source, source + count)
    return permuted(x, tuple(order))


def _shifted(axes: Shape) -> Shape:
    return tuple([axis + 1 for axis in axes])


def _elementwise(op: Op, args: Sequence[Value], are_stacks: Sequence[bool]) -> Value:
    shapes = {getattr(arg, "shape", ()) for arg in args} - {()}
    if len(shapes) > 1 or any(getattr(arg, "shape", ()) for arg, is_stack in zip(args, are_stacks) if not is_stack):
        args = Operands(args, are_stacks).lined_up()
    if math.prod(map(math.prod, shapes)) < MEDIUM or any(isinstance(arg, Handle) for arg in args):
        return op(*args)
    is_worth_threads = np.broadcast(*args).size >= (MEDIUM if op.scalar is None and op.rules else LARGE)
    return in_blocks(op.ufunc or op.forward, *args) if is_worth_threads else op.forward(*args)


def _matmul(op: Op, given: Operands) -> Value:
    (x, y), (left, right) = given.args, given.shapes
    if not given.are_stacks[1] and len(right) <= 2:
        return matmul(x, y)
    if not given.are_stacks[0] and len(right) == 1 and len(left) <= 2:
        return matmul(y, moved(x, 0, len(left) - 1))
    if len(left) == len(right) == 1:
        return summed(multiply(x, y), (1,), False)
    if len(left) == 1:
        x = reshaped(x, (*x.shape[:-1], 1, *left))
    if len(right) == 1:
        y = reshaped(y, (*y.shape, 1))
    out = matmul(*Operands([x, y], given.are_stacks).lined_up())
    return gather(out, (..., 0 if len(left) == 1 else _ALL, 0 if len(right) == 1 else _ALL))


def _sparse_matmul(op: Op, given: Operands) -> Value:
    matrix, w = given.args
    rows, *columns = given.shapes[1]
    out = sparse_matmul(matrix, reshaped(moved(w, 0, 1), (rows, given.count * math.prod(columns))))
    return moved(reshaped(out, (out.shape[0], given.count, *columns)), 1, 0)


def _convolution(op: Op, given: Operands) -> Value:
    """Each window of the longer argument, times the other."""
    (a, v), (length,), (size,) = given.args, *given.shapes
    if op is convolution:
        a = scatter(a, (*a.shape[:-1], length + 2 * size - 2), (..., slice(size - 1, size - 1 + length)))
        v = gather(v, (..., slice(None, None, -1)))
    elif length < size:
        return None
    return _matmul(matmul, Operands([windows(a, size, len(a.shape) - 1), v], given.are_stacks))


class _Where:
    """A key and its index arrays, for a stack of arrays of one `shape`. They are the operands from `first` on.

    NumPy puts the axes that index arrays make where those stand if they are neighbours, and else in front.
    """

    def __init__(self, given: Operands, first: int, shape: Shape, is_of_a_stack: bool = True) -> None:
        key: Key = given.args[first]
        places = range(first + 1, len(given.args))
        masks = [i for i in places if given.args[i].dtype == np.bool_]
        if any(given.are_stacks[i] for i in masks):
            raise Ragged
        ranks = [1 if i in masks else len(given.shapes[i]) for i in places] + [1 for part in key if type(part) is bool]
        ndim = max(ranks, default=0)
        advanced = [k for k, part in enumerate(key) if not (part is None or part is ... or type(part) is slice)]
        are_neighbours = not ranks or advanced[-1] - advanced[0] == len(advanced) - 1
        position = 0
        if ranks and are_neighbours:
            used = sum(part is not None and part is not ... and type(part) is not bool for part in key)
            used += sum(len(given.shapes[i]) - 1 for i in masks)
            position = sum(len(shape) - used if part is ... else 1 for part in key[: advanced[0]])

        arrays = [given.widened(i, ndim) for i in places]
        self.operands: list[Value]
        if not any(given.are_stacks[first:]):
            self.operands, self.move = [(_ALL, *key), *arrays], (0 if are_neighbours else ndim, 0, 1)
        elif is_of_a_stack:
            examples = np.arange(given.count).reshape(-1, *[1] * ndim)
            self.operands, self.move = [(ARRAY, *key), examples, *arrays], (1, 1 + position, ndim)
        else:
            self.operands, self.move = [key, *arrays], (position, 0, 1)

    def as_a_stack(self, entries: Value) -> Value:
        return moved(entries, *self.move)

    def as_numpy_has_them(self, entries: Value) -> Value:
        source, destination, count = self.move
        return moved(entries, destination, source, count)


def _gather(op: Op, given: Operands) -> Value:
    where = _Where(given, 1, given.shapes[0], is_of_a_stack=given.are_stacks[0])
    return where.as_a_stack(gather(given.args[0], *where.operands))


def _scatter(op: Op, given: Operands) -> Value:
    where = _Where(given, 2, given.args[1])
    return scatter(where.as_numpy_has_them(given.stack(0)), (given.count, *given.args[1]), *where.operands)


def _last_writes(op: Op, given: Operands) -> Value:
    where = _Where(given, 1, given.args[0])
    return where.as_a_stack(last_writes((given.count, *given.args[0]), *where.operands))


def _overwrite(op: Op, given: Operands) -> Value:
    (x, value, key, *arrays), shape = given.args, given.shapes[0]
    if key == (ARRAY,) and given.are_stacks[3] and arrays[0].dtype == np.bool_ and not given.shapes[1]:
        mask = reshaped(arrays[0], arrays[0].shape + (1,) * (len(shape) - len(given.shapes[3])))
        is_of_its_type = np.result_type(x.dtype, getattr(value, "dtype", value)) == x.dtype
        return choose(mask, given.widened(1, len(shape)), x) if is_of_its_type else None
    if any(is_stack and array.dtype == np.bool_ for array, is_stack in zip(arrays, given.are_stacks[3:])):
        return None
    where = _Where(given, 2, shape)
    if shape_of(value):
        plain = [np.zeros(a.shape, int) if a.dtype != np.bool_ else a for a in where.operands[1:]]
        named = where.as_a_stack(gather(np.broadcast_to(0, (given.count, *shape)), where.operands[0], *plain)).shape
        own = ((1,) * len(named) + given.shapes[1])[len(given.shapes[1]) + 1 :]
        value = reshaped(value, (given.count if given.are_stacks[1] else 1, *own))
        value = where.as_numpy_has_them(value)
    return overwrite(given.stack(0), value, *where.operands)


# Of the functions with no gradient: those that go along an `axis`, and the arguments that others take entry by entry.
_ALONG_AN_AXIS = (
    np.argmax,
    np.argmin,
    np.nanargmax,
    np.nanargmin,
    np.all,
    np.any,
    np.count_nonzero,
    np.argsort,
    np.argpartition,
)
_BY_ENTRIES: dict[object, tuple[int, ...]] = {
    **dict.fromkeys((np.isneginf, np.isposinf, np.isreal, np.iscomplex, np.fix, np.round, np.reciprocal), (0,)),
    **dict.fromkeys((np.digitize, np.isin, np.choose, positions_of_quantiles), (0,)),
    np.searchsorted: (1,),
    np.isclose: (0, 1),
}


def _of_values(op: OfValues, given: Operands) -> Value:
    stacks = {i for i, is_stack in enumerate(given.are_stacks) if is_stack}
    if stacks <= set(_BY_ENTRIES.get(op.function, ())) and max(stacks) < len(given.args) - len(op.names):
        return op(*given.lined_up()) if op.function is np.isclose else op(*given.args)
    if op.function not in _ALONG_AN_AXIS or stacks != {0} or not given.shapes[0]:
        return None
    args, keywords = op.arguments(given.args)
    call = inspect.signature(op.function).bind(*args, **keywords)
    axis = call.arguments.pop("axis", call.signature.parameters["axis"].default)
    x, shape = call.arguments.pop("a"), given.shapes[0]
    function = of_values(op.function)
    if axis is not None:
        axis = _shifted(tuple([a % len(shape) for a in axis])) if type(axis) is tuple else axis % len(shape) + 1
        return function(x, axis=axis, **call.arguments)
    out = function(reshaped(x, (given.count, math.prod(shape))), axis=1, **call.arguments)
    return reshaped(out, (given.count, *[1] * len(shape))) if call.arguments.get("keepdims") else out


def _join(op: Op, given: Operands) -> Value:
    return op(given.args[0] + 1, *map(given.stack, range(1, len(given.args))))


_RULES: dict[Op, Rule] = {
    reshaped: lambda op, given: op(given.args[0], (given.count, *given.args[1])),
    permuted: lambda op, given: op(given.args[0], (0, *_shifted(given.args[1]))),
    broadcast: lambda op, given: op(given.widened(0, len(given.args[1])), (given.count, *given.args[1])),
    stored: lambda op, given: given.args[0],
    stored_like: lambda op, given: given.stack(0),
    windows: lambda op, given: op(given.args[0], given.args[1], given.args[2] + 1),
    overlap_added: lambda op, given: op(given.args[0], given.args[1] + 1),
    unused: lambda op, given: broadcast(op(*given.args), (given.count,)),
    joined: _join,
    stacked: _join,
    matmul: _matmul,
    sparse_matmul: _sparse_matmul,
    convolution: _convolution,
    overlaps: _convolution,
    gather: _gather,
    scatter: _scatter,
    overwrite: _overwrite,
    last_writes: _last_writes,
}


def one_by_one(op: Op, given: Operands) -> Value:
    pairs = list(zip(given.args, given.are_stacks))
    results = [op(*[gather(x, (i,)) if is_stack else x for x, is_stack in pairs]) for i in range(given.count)]
    if len({shape_of(result) for result in results}) > 1:
        raise Ragged
    return stack(results)


def on_stacks(op: Op, args: Sequence[Value], are_stacks: Sequence[bool]) -> Value:
    """The stack of `op`'s results for each example. Some of its arguments are stacks, and the others are shared."""
    if op.kind == "elementwise":
        return _elementwise(op, args, are_stacks)
    given = Operands(args, are_stacks)
    if op.takes_stacks:
        return op(*given.lined_up())
    if op.kind in ("reduction", "along"):
        return op(args[0], _shifted(args[1]), *args[2:])
    result = _of_values(op, given) if isinstance(op, OfValues) else _RULES[op](op, given) if op in _RULES else None
    return one_by_one(op, given) if result is None else result
