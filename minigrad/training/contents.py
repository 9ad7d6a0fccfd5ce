"""All that a model holds besides its tensors, as JSON with the arrays set apart."""

from enum import Enum
from inspect import signature
from os import PathLike
from types import ModuleType
from typing import Any

import numpy as np

from ..core.op import Array
from ..eager.generators import GENERATORS
from ..eager.names import Model
from ..eager.tensor import Tensor
from ..nn.state import all_parts, entries, is_ours

_ATOMS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, type] = {kind.__name__: kind for kind in (list, tuple, set, frozenset, dict)}
# Like a function, these are the program's to make again.
_CODE = (ModuleType, np.dtype, Enum, PathLike, range, slice, sentinel)


def _is_data(item: Any, depth: int = 32) -> bool:
    if isinstance(item, np.ndarray | np.generic):
        return not item.dtype.hasobject and not np.ma.isMaskedArray(item)
    if type(item) in _COLLECTIONS.values():
        return depth > 0 and all(_is_data(x, depth - 1) for x in (item.items() if type(item) is dict else item))
    return type(item) in _ATOMS


def _is_a_setting(module: Model, attribute: str) -> bool:
    """The mode, and what one of our own layers was made with, are the program's to choose."""
    return attribute == "training" or is_ours(module) and attribute in signature(type(module)).parameters


def data_in(model: object, passed: list[object]) -> dict[str, Any]:
    """Its numbers, text, arrays and collections of those. It raises for whatever else would be lost."""
    found, unknown = {}, []

    def is_whole(item: object) -> bool:
        return item is not model and _is_data(item)

    for name, holder, item in entries(model, lambda item: None if is_whole(item) else all_parts(item)):
        if is_whole(item):
            if not (isinstance(holder, Model) and _is_a_setting(holder, name.rpartition(".")[2])):
                found[name] = item
            continue
        is_known = isinstance(item, (Tensor, *GENERATORS, *_CODE)) or callable(item) or all_parts(item) is not None
        if not is_known and not any(item is x for x in passed):
            unknown.append(f"{name} (of type {type(item).__name__})")
    if unknown:
        raise TypeError(
            f"save cannot keep {', '.join(unknown)}. Hold it as arrays and numbers, or outside the model; an optimizer "
            "or a schedule is an argument of its own"
        )
    return found


def encoded(item: Any, arrays: dict[int, tuple[int, Array]]) -> object:
    """JSON in which a collection is {kind: items}. An array goes into `arrays` by its id, and leaves its number."""
    if isinstance(item, np.generic) and item.dtype.char in "?bBhHiIlLqQefd":
        return {"scalar": [item.dtype.str, item.item()]}
    if isinstance(item, np.ndarray | np.generic):
        number, _ = arrays.setdefault(id(item), (len(arrays), np.asarray(item)))
        return {"array" if isinstance(item, np.ndarray) else "entry": number}
    if type(item) in _ATOMS:
        return item
    return {type(item).__name__: [encoded(x, arrays) for x in (item.items() if type(item) is dict else item)]}


def decoded(code: Any, arrays: dict[str, Array]) -> Any:
    if type(code) is not dict:
        return code
    ((kind, content),) = code.items()
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](decoded(x, arrays) for x in content)
    if kind == "scalar":
        return np.array(content[1], content[0])[()]
    return arrays[str(content)] if kind == "array" else arrays[str(content)][()]
