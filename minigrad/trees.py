"""Nested lists, tuples and dicts of arrays."""

from collections.abc import Callable, Iterable, Iterator
from numbers import Number
from typing import Any

import numpy as np


def _is_number(x: Any) -> bool:
    note = getattr(getattr(x, "_node", None), "note", None)
    return isinstance(x, Number | np.bool_) or note is not None and note.is_number


def _is_numbers(item: Any) -> bool:
    """A list of plain numbers, or of such lists, is one array as people type it."""
    return type(item) is list and len(item) > 0 and all(_is_number(x) or _is_numbers(x) for x in item)


def flatten(tree: Any, lists_of_numbers: bool = False) -> tuple[list[Any], Callable[[Iterable[Any]], Any]]:
    """The leaves of a tree, and a function that builds the same tree around other leaves."""
    leaves = []

    def take_apart(item: Any) -> Callable[[Iterator[Any]], Any]:
        if isinstance(item, dict):
            named = {key: take_apart(value) for key, value in item.items()}
            return lambda new: {key: build(new) for key, build in named.items()}
        if isinstance(item, list | tuple) and not (lists_of_numbers and _is_numbers(item)):
            parts, make = [take_apart(value) for value in item], getattr(type(item), "_make", type(item))
            return lambda new: make([build(new) for build in parts])
        leaves.append(item)
        return next

    build = take_apart(tree)
    return leaves, lambda new: build(iter(new))


def paths(tree: Any, prefix: str, lists_of_numbers: bool = False) -> list[str]:
    """A name for each leaf, in the order of `flatten`."""
    if isinstance(tree, dict):
        parts = [(f"{prefix}[{key!r}]", value) for key, value in tree.items()]
    elif isinstance(tree, list | tuple) and not (lists_of_numbers and _is_numbers(tree)):
        parts = [(f"{prefix}[{i}]", value) for i, value in enumerate(tree)]
    else:
        return [prefix]
    return [path for name, value in parts for path in paths(value, name, lists_of_numbers)]
