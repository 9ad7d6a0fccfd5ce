"""The NumPy functions that write into their argument, given a tensor to write into."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..core.op import NUMPY, Function, Value
from ..ops import selection
from ..ops.base import as_array
from ..ops.indexing import ARRAY, getitem, scatter
from .handle import Handle
from .interpreter import base_of, current
from .writes import check_cast, write


def write_result(out: Handle, result: Value, where: Value = True) -> Handle:
    """`out=`, and a ufunc's `where=`."""
    check_cast(result, out)
    if where is True:
        write(out, ..., result)
    elif isinstance(where, Handle):
        write(out, ..., selection.where(where, result, out))
    else:
        chosen = np.broadcast_to(where, out.shape)
        write(out, chosen, np.broadcast_to(result, out.shape)[chosen])
    return out


def add_at(ufunc: np.ufunc, target: Handle, key: Value, values: Value = None) -> None:
    """`np.add.at`, which counts a position as often as the key names it."""
    if ufunc not in (np.add, np.subtract):
        raise TypeError(f"np.{ufunc.__name__}.at cannot write into a tensor; only np.add.at and np.subtract.at can")
    named = np.asarray(getitem(np.arange(target.size).reshape(target.shape), key))
    positions, turns = np.unique(named, return_inverse=True)
    values = np.broadcast_to(as_array(values), named.shape).reshape(-1)
    sums = scatter(values, positions.shape, (ARRAY,), turns.reshape(-1))
    where = np.unravel_index(positions, target.shape) if target.shape else np.True_
    before = getitem(current.get().constant(target) if base_of(target)._node.parameter else target, where)
    result = ufunc(before, sums)
    check_cast(result, target)
    write(target, where, result)


def nan_to_num(x: Handle, copy: bool = True, *args: Value, **keywords: Value) -> Value:
    result = selection.nan_to_num(x, True, *args, **keywords)
    return result if copy else write_result(x, result, ~np.isfinite(current.get().constant(x)))


NUMPY[np.nan_to_num] = nan_to_num


class Flat:
    """`t.flat`: the entries of a tensor, counted row by row."""

    def __init__(self, tensor: Value) -> None:
        self.tensor = tensor

    def __len__(self) -> int:
        return int(self.tensor.size)

    def __iter__(self) -> Iterator[Value]:
        yield from self.tensor.flatten()

    def __getitem__(self, key: Value) -> Value:
        return self.tensor.reshape(-1)[key].copy()

    def __setitem__(self, key: Value, values: Value) -> None:
        np.put(self.tensor, np.arange(len(self))[key], values)


def _write_like(function: Function, position: int, name: str, target: Handle, *args: Value, **keywords: Value) -> None:
    """Have NumPy write the numbers of the values into an array of the target's shape, and then follow them.

    The values are the argument at `position` after the target, or else the keyword `name`.
    """
    values = as_array(keywords[name] if name in keywords else args[position])
    numbers = np.arange(values.size).reshape(values.shape)
    if name in keywords:
        keywords[name] = numbers
    else:
        args = (*args[:position], numbers, *args[position + 1 :])
    sources = np.full(target.shape, -1)
    function(sources, *args, **keywords)
    is_written = sources >= 0
    write(target, np.nonzero(is_written) if target.shape else is_written, values.reshape(-1)[sources[is_written]])


WRITERS: dict[Function, Function] = {
    np.copyto: partial(_write_like, np.copyto, 0, "src"),
    np.fill_diagonal: partial(_write_like, np.fill_diagonal, 0, "val"),
    np.place: partial(_write_like, np.place, 1, "vals"),
    np.put: partial(_write_like, np.put, 1, "v"),
    np.putmask: partial(_write_like, np.putmask, 1, "values"),
    np.put_along_axis: partial(_write_like, np.put_along_axis, 1, "values"),
}
