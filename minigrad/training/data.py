"""Cutting data into batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..core.op import Value
from ..nn.seeds import Seed, generator
from ..ops.base import as_array


def tables(arrays: Sequence[Value]) -> tuple[list[Value], int]:
    """The arrays in a form whose rows can be picked, and their common number of rows."""
    found = [a.tocsr() if hasattr(a, "tocsr") else a if hasattr(a, "shape") else as_array(a) for a in arrays]
    lengths = [a.shape[0] if a.shape else 0 for a in found]
    if len(set(lengths)) != 1 or not lengths[0]:
        raise ValueError(f"the arrays must all have the same number of rows, and some; they have {lengths}")
    return found, lengths[0]


def _rows(table: Value, which: Value) -> Value:
    part = table.iloc[which] if hasattr(table, "iloc") else table[which]
    return part if hasattr(part, "tocsr") else as_array(part)


def batches(*arrays: Value, batch_size: int | None = None, shuffle: bool = True, seed: Seed = None) -> Iterator[Any]:
    """One epoch: a tuple of matching rows at a time, or just the rows if there is one array.

    The last batch may be short. Without `batch_size` there is one batch, in order. Pass a `numpy.random.Generator`
    as `seed` for a new, repeatable order each epoch.
    """
    if batch_size is not None and (not isinstance(batch_size, int | np.integer) or batch_size < 1):
        raise ValueError(f"batch_size must be a whole number of at least 1, not {batch_size!r}")
    if arrays and isinstance(arrays[-1], int):
        raise TypeError(f"give the size by keyword: batches(X, y, batch_size={arrays[-1]})")
    found, count = tables(arrays)
    size = batch_size or count
    order = generator(seed).permutation(count) if shuffle and size < count else None
    picks = (slice(i, i + size) if order is None else order[i : i + size] for i in range(0, count, size))
    return (tuple([_rows(a, which) for a in found]) if len(found) > 1 else _rows(found[0], which) for which in picks)
