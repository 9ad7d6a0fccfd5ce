"""What a model holds, under dotted names, and putting saved values back in their places."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..core.node import LEAF
from ..core.op import Array, Value
from ..eager.conversions import refuse_to_cut
from ..eager.interpreter import base_of, node_of
from ..eager.names import Model
from ..eager.tensor import Tensor
from ..eager.writes import restore
from ..ops.base import as_array
from ..ops.copies import identity
from ..transforms.trees import branches

type Parts = Callable[[Any], Mapping[Any, Any] | None]  # What is inside something, or None for a leaf.


class Entry(NamedTuple):
    name: str
    holder: object
    item: Any


def parts_of_a_model(item: object) -> Mapping[Any, Any] | None:
    return item._parts() if isinstance(item, Model) else branches(item)


def all_parts(item: object) -> Mapping[Any, Any] | None:
    """It also looks into an instance whose attributes are all that there is to it."""
    parts = parts_of_a_model(item)
    if parts is not None:
        return parts
    kind = type(item)
    has_other_state = any(
        not vars(base).keys().isdisjoint(("__new__", "__reduce__", "__reduce_ex__", "__getstate__"))
        or vars(base).get("__slots__")
        for base in kind.__mro__[:-1]
    )
    is_plain = kind.__dictoffset__ and not has_other_state and not is_ours(item)
    return vars(item) if is_plain or kind is SimpleNamespace else None


def is_ours(item: object) -> bool:
    return type(item).__module__.startswith("minigrad.")


def entries(root: object, parts_of: Parts) -> Iterator[Entry]:
    """The root and all that is inside it. What is shared is looked into once."""
    seen, pending = set(), [Entry("", None, root)]
    while pending:
        yield (entry := pending.pop())
        if id(entry.item) not in seen:
            seen.add(id(entry.item))
            prefix = entry.name + "." if entry.name else ""
            parts = parts_of(entry.item) or {}
            pending += [Entry(f"{prefix}{key}", entry.item, part) for key, part in parts.items()][::-1]


def members(root: object, kind: Any, parts_of: Parts = parts_of_a_model) -> dict[str, Any]:
    """Each object of a kind inside a module, list, tuple or dict, under its dotted name. A shared one comes once."""
    found: dict[int, Entry] = {}
    for entry in entries(root, parts_of):
        if isinstance(entry.item, kind):
            found.setdefault(id(entry.item), entry)
    return {name: item for name, _, item in found.values()}


def is_given(t: Tensor) -> bool:
    return node_of(t).op is LEAF


def tensors_of(root: object) -> dict[str, Tensor]:
    """A view of another of them follows that one, and is left out."""
    tensors = members(root, Tensor)
    known = set(tensors.values())
    tensors |= {name: t for name, t in members(root, Tensor, all_parts).items() if t not in known}
    known.update(tensors.values())
    return {name: t for name, t in tensors.items() if base_of(t) is t or base_of(t) not in known}


def state_of(root: object) -> dict[str, Array]:
    arrays = {name: x for name, _, x in entries(root, all_parts) if isinstance(x, np.ndarray)}
    state = {name: t.numpy() for name, t in tensors_of(root).items()}
    return state | {name: np.array(x) for name, x in arrays.items() if x.dtype.kind in "fiub"}


class Restoration:
    """Saved values, each with its place in a model. Making one raises unless they all fit, and changes nothing.

    A parameter or a constant tensor must get a value of its shape. Other things take whatever they get. Only the
    `loose` values may go where the model has nothing yet.
    """

    def __init__(self, root: object, state: Mapping[str, Value], loose: Mapping[str, object] | None = None) -> None:
        self._places = {name: item for name, _, item in entries(root, all_parts)}
        self.pairs: dict[str, tuple[Tensor, Value]] = {}
        self._changes: list[Callable[[], object]] = []
        self._lengths: dict[int, int] = {}  # Of the lists that will grow.
        tensors, values = tensors_of(root), {**state, **(loose or {})}
        required = [name for name in members(root, Tensor) if name in tensors and is_given(tensors[name])]
        missing = [name for name in required if name not in values]
        extra = [name for name in state if not self._is_for_an_array(name)]
        if missing or extra:
            faults = [f"has no value for {missing}"] if missing else []
            faults += [f"has values for {extra}, which do not exist here"] if extra else []
            raise ValueError(f"the saved state {' and '.join(faults)}")
        for name, value in values.items():
            there = self._places.get(name)
            if name in tensors and is_given(tensors[name]):
                self._pair(name, tensors[name], value)
            elif name in tensors:
                self._set(name, kept_result(value))
            elif not isinstance(there, Tensor):
                self._set(name, np.array(value) if name in state else value)

    def _is_for_an_array(self, name: str) -> bool:
        """One of our own layers has None only where it was made without something, such as a bias."""
        if self._places.get(name, "") is None:
            return not is_ours(self._places.get(name.rpartition(".")[0]))
        return isinstance(self._places.get(name), Tensor | np.ndarray | float | int)

    def _pair(self, name: str, t: Tensor, value: Value) -> None:
        value = as_array(value)
        if isinstance(value, Tensor):
            refuse_to_cut(node_of(value), "loading a state", "take mg.gradients(loss, model.parameters())")
        if value.shape != t.shape:
            raise ValueError(f"{name} has shape {t.shape}, but the saved value has shape {value.shape}")
        self.pairs[name] = t, value.detach() if isinstance(value, Tensor) else value

    def _set(self, name: str, value: Value) -> None:
        parent = name.rpartition(".")[0]
        while parent not in self._places:  # A key may have a dot in it.
            parent = parent.rpartition(".")[0]
        holder, key, there = self._places[parent], name.removeprefix(parent + "."), self._places.get(name)
        is_known = name in self._places or "." not in key
        if isinstance(holder, dict) and is_known:
            key_as_given = next((k for k in holder if str(k) == key), int(key) if key.isdigit() else key)
            self._changes.append(partial(holder.__setitem__, key_as_given, value))
        elif isinstance(holder, list) and name in self._places:
            self._changes.append(partial(holder.__setitem__, int(key), value))
        elif isinstance(holder, list) and key == str(length := self._lengths.get(id(holder), len(holder))):
            self._lengths[id(holder)] = length + 1
            self._changes.append(partial(holder.append, value))
        elif not isinstance(holder, list | tuple | dict | frozendict) and all_parts(holder) is not None and is_known:
            self._changes.append(partial(vars(holder).__setitem__, key, value))
        elif isinstance(there, np.ndarray) and there.flags.writeable and there.shape == np.shape(value):
            self._changes.append(partial(np.copyto, there, value))
        elif name not in self._places:
            raise ValueError(f"it holds {name}, which has no place in this model")
        elif repr(there) != repr(value):
            raise ValueError(
                f"{name} is in a {type(holder).__name__}, and cannot take its saved value; use a list or a dict"
            )

    def carry_out(self) -> None:
        for t, value in self.pairs.values():
            restore(t, value)
        for change in self._changes:
            change()


def kept_result(value: Value) -> Tensor:
    """A constant that a later load may replace with one of any shape."""
    result: Tensor = identity(Tensor(value).detach())
    return result
