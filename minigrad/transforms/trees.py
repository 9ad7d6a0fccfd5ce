"""Nested lists, tuples and dicts of arrays. Whatever walks one does it by `branches` and `rebuilt`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from numbers import Number
from typing import Any

import numpy as np

from ..eager.handle import Handle
from ..eager.interpreter import current

type Tree = Any
DICTS = (dict, frozendict)


def _is_number(x: object) -> bool:
    return isinstance(x, Number | np.bool_) or isinstance(x, Handle) and current.get().is_number(x)


def _is_numbers(item: object) -> bool:
    """A list of plain numbers, or of such lists, is one array as people type it."""
    return type(item) is list and len(item) > 0 and all(_is_number(x) or _is_numbers(x) for x in item)


def branches(tree: Tree, lists_of_numbers: bool = False) -> Mapping[Any, Tree] | None:
    """The parts of a tree by their key or position, or None for a leaf."""
    if isinstance(tree, DICTS):
        return tree
    if isinstance(tree, list | tuple) and not (lists_of_numbers and _is_numbers(tree)):
        return dict(enumerate(tree))
    return None


def rebuilt(kind: type, parts: dict[Any, Tree]) -> Tree:
    """The container of this kind that has these `branches`."""
    if issubclass(kind, DICTS):
        return parts if issubclass(kind, dict) else frozendict(parts)
    make: Callable[[Iterable[Tree]], Tree] = getattr(kind, "_make", kind)
    return make(parts.values())


def flatten(tree: Tree, lists_of_numbers: bool = False) -> tuple[list[Any], Callable[[Iterable[Any]], Tree]]:
    """The leaves of a tree, and a function that builds the same tree around other leaves."""
    leaves = []

    def take_apart(item: Tree) -> Callable[[Iterator[Any]], Tree]:
        parts = branches(item, lists_of_numbers)
        if parts is None:
            leaves.append(item)
            return next
        kind, builders = type(item), {key: take_apart(part) for key, part in parts.items()}
        return lambda new: rebuilt(kind, {key: build(new) for key, build in builders.items()})

    build = take_apart(tree)
    return leaves, lambda new: build(iter(new))


def paths(tree: Tree, prefix: str, lists_of_numbers: bool = False) -> list[str]:
    """A name for each leaf, in the order of `flatten`."""
    parts = branches(tree, lists_of_numbers)
    if parts is None:
        return [prefix]
    return [path for key, part in parts.items() for path in paths(part, f"{prefix}[{key!r}]", lists_of_numbers)]


def in_order_of(template: Tree, tree: Tree) -> Tree:
    """`tree` with the keys of its dicts in the order of the template's."""
    wanted, given = branches(template), branches(tree)
    if wanted is None or given is None:
        return tree
    if wanted.keys() == given.keys():
        return rebuilt(type(tree), {key: in_order_of(part, given[key]) for key, part in wanted.items()})
    if isinstance(template, DICTS) and isinstance(tree, DICTS):
        raise ValueError(f"the vector has keys {list(tree)}, but needs {list(template)}")
    return tree
