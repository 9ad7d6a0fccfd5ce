"""The NumPy functions that write into their argument, given a tensor to write into."""

from functools import partial

import numpy as np

from ..core.op import Function, Value
from ..ops import selection
from ..ops.arithmetic import add, subtract
from ..ops.base import as_array
from ..ops.indexing import gather, scatter, split_key
from .handle import Handle
from .writes import apply_in_place, check_cast, write


def write_result(out: Handle, result: Value, where: Value = True) -> Handle:
    """`out=`, and a ufunc's `where=`."""
    check_cast(result, out)
    write(out, ..., result if where is True else selection.where(where, result, out))
    return out


def add_at(ufunc: np.ufunc, target: Handle, key: Value, values: Value = None) -> None:
    """`np.add.at`, which counts a position as often as the key names it."""
    if ufunc not in (np.add, np.subtract):
        raise TypeError(f"np.{ufunc.__name__}.at cannot write into a tensor; only np.add.at and np.subtract.at can")
    where = split_key(key)
    values = np.broadcast_to(as_array(values), np.shape(gather(np.broadcast_to(0, target.shape), *where)))
    apply_in_place(add if ufunc is np.add else subtract, target, scatter(values, target.shape, *where))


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
    write(target, is_written, values.reshape(-1)[sources[is_written]])


WRITERS: dict[Function, Function] = {
    np.copyto: partial(_write_like, np.copyto, 0, "src"),
    np.fill_diagonal: partial(_write_like, np.fill_diagonal, 0, "val"),
    np.place: partial(_write_like, np.place, 1, "vals"),
    np.put: partial(_write_like, np.put, 1, "v"),
    np.putmask: partial(_write_like, np.putmask, 1, "values"),
    np.put_along_axis: partial(_write_like, np.put_along_axis, 1, "values"),
}
