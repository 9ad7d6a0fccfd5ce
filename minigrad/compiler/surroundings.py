"""What a traced function took from its arguments, closure and globals, and the checks that it still holds.

An array, a float or a constant tensor that the function is given, or names directly, is *lifted*: it becomes an
input that is read at each call. Everything else that the function can reach is *pinned*: the compiled code is used
only while it stays the same.
"""

import copy
import dis
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from operator import getitem, setitem
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..node import SMALL_BYTES, checksum, is_frozen
from ..tensor import Tensor
from ..transforms import Transformed
from .source import Source
from .trace import Trace, Untraceable

_MAX_CHECKS = 20_000
_ATOMS = (int, float, str, bytes, bool, type(None), np.generic, range, slice, np.dtype)
_MISSING = object()


class Pin(NamedTuple):
    """One place that the function can reach, as it was before tracing."""

    check: str
    read: Callable[[], Any]
    restore: Callable[[], Any]
    before: Any


def _is_library(thing: Any) -> bool:
    package = (getattr(thing, "__module__", None) or getattr(thing, "__name__", "")).partition(".")[0]
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return package in sys.stdlib_module_names or package == "minigrad" or "-packages" in path and package != "__main__"


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_data(value: Any) -> bool:
    return (
        isinstance(value, np.ndarray | np.floating)
        and value.dtype.kind in "fiub"
        and not hasattr(value, "mask")
        or type(value) is float
    )


def _content(array: np.ndarray) -> Any:
    return array.shape, array.tobytes() if array.nbytes <= SMALL_BYTES else checksum(array)


class Surroundings:
    def __init__(self, trace: Trace, source: Source, lifts: bool) -> None:
        self.trace, self.source, self.lifts = trace, source, lifts
        self.lines: list[str] = []  # They fetch the lifted values, and return MISS if one is not as it was.
        self.pins: list[Pin] = []
        self.arrays: list[tuple[str, Tensor, Any]] = []  # Each lifted array: its name, its stand-in and its first node.
        self.tensors: dict[Tensor, str] = {}
        self.generators: list[Any] = []
        self.has_lifted = False
        self.words = {"__call__", "forward"}  # The attribute names that the reachable code mentions.
        self._lifted: dict[int, tuple[str, Any]] = {}
        self._pinned: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[str]]] = []
        self._copies: list[tuple[Any, list[Any]]] = []

    def _require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): return MISS")

    def _local(self, expression: str) -> str:
        self.lines.append(f"a{len(self.lines)} = {expression}")
        return f"a{len(self.lines) - 1}"

    def layout(self, expression: str, value: Any) -> str:
        """The condition that a value has this type, shape, dtype and strides."""
        name = self.source.name
        same_type = f"type({expression}) is {name(type(value), 'type')}"
        if not isinstance(value, np.ndarray):
            return same_type
        dtype = f"{expression}.dtype == {name(value.dtype, 'dtype')}"
        return (
            f"{same_type} and {expression}.shape == {value.shape} and {dtype}"
            + f" and {expression}.strides == {value.strides}" * bool(value.ndim)
        )

    def argument(self, expression: str, value: Any) -> Any:
        """What the traced function gets in place of a value that it is given."""
        name, local = self.source.name, self._local(expression)
        result: Any
        if id(value) in self._lifted and isinstance(value, np.ndarray | Tensor):
            self._require(f"{local} is {self._lifted[id(value)][0]}")
            return self._lifted[id(value)][1]
        if type(value) is Tensor:
            self._require(
                f"{local} is {name(value)}" if value.is_parameter else f"type({local}) is {name(Tensor, 'type')}"
            )
            self.tensors[value], result = local, value
        elif _is_data(value):
            self._require(self.layout(local, value))
            plain = (
                local if type(value) is np.ndarray or isinstance(value, float | np.floating) else f"np.asarray({local})"
            )
            result = self.trace.plain(value if plain == local else np.asarray(value), expression=plain)
            if isinstance(value, np.ndarray):
                self.arrays.append((local, result, result._node))
        elif (
            hasattr(value, "iloc")
            or type(value) is list
            and value
            and all(type(x) in (float, int, list) for x in value)
            and _floats(value)
        ):
            self._require(f"type({local}) is {name(type(value), 'type')}")
            return self.argument(f"np.asarray({local})", np.asarray(value))
        elif hasattr(value, "tocsr"):
            raise Untraceable("it is given a sparse matrix")
        elif type(value) in (list, tuple, dict) or isinstance(value, tuple) and hasattr(value, "_make"):
            keys = list(value) if type(value) is dict else range(len(value))
            self._require(
                f"type({local}) is {name(type(value), 'type')} and "
                + (f"list({local}) == {name(keys)}" if type(value) is dict else f"len({local}) == {len(value)}")
            )
            items = [self.argument(f"{local}[{name(key)}]", value[key]) for key in keys]
            result = (
                dict(zip(keys, items)) if type(value) is dict else getattr(type(value), "_make", type(value))(items)
            )
            self._copies.append((result, items))
            return result
        else:
            self._require(self._same(local, value))
            self._reach(value)
            return value
        self._lifted[id(value)] = local, result
        return result

    def _same(self, expression: str, value: Any) -> str:
        name = self.source.name
        if isinstance(value, _ATOMS) and type(value) not in (bool, type(None)) and value == value:
            return f"type({expression}) is {name(type(value), 'type')} and {expression} == {name(value)}"
        return f"{expression} is {name(value) if not isinstance(value, tuple | float) else name([value]) + '[0]'}"

    def function(self, f: Any) -> Any:
        """`f`, or a copy of it that sees stand-ins in place of the arrays and floats that it names."""
        if isinstance(f, Transformed):
            return Transformed(f.transform, self.function(f.function), f.argnums)
        if isinstance(f, partial) and self.lifts:
            name = self.source.name(f)
            args = [self._named(f"{name}.args[{i}]", x, partial(self._follow, x)) for i, x in enumerate(f.args)]
            return partial(
                self.function(f.func), *args, **self.argument(f"{name}.keywords", f.keywords) if f.keywords else {}
            )
        if hasattr(f, "_uncompiled"):
            return self.function(f._uncompiled)
        if type(f) is not FunctionType or id(f) in self._pinned or not self.lifts or _is_library(f):
            self._reach(f)
            return f
        self._pinned[id(f)] = f
        named, stored = self._names_in(f)
        scope, cells = f.__globals__ if self._stores_globals(f) else dict(f.__globals__), list(f.__closure__ or ())
        for key in named:
            if scope is f.__globals__:
                self._pin_item(scope, key)
            elif key in scope:
                scope[key] = self._named(
                    f"{self.source.name(f.__globals__)}[{self.source.name(key)}]",
                    scope[key],
                    partial(self._pin_item, f.__globals__, key),
                )
        for i, (key, cell) in enumerate(zip(f.__code__.co_freevars, cells)):
            if key in stored or _cell_value(cell) is _MISSING:
                self._pin_cell(cell)
            else:
                cells[i] = CellType(
                    self._named(
                        f"{self.source.name(cell)}.cell_contents", cell.cell_contents, partial(self._pin_cell, cell)
                    )
                )
        twin = FunctionType(f.__code__, scope, f.__name__, f.__defaults__, tuple(cells))
        twin.__kwdefaults__ = f.__kwdefaults__
        self._reach([f.__defaults__, f.__kwdefaults__] if f.__defaults__ or f.__kwdefaults__ else None)
        self._lifted[id(f)] = "", twin
        return twin

    @staticmethod
    def _stores_globals(f: FunctionType) -> bool:
        return any(i.opname == "STORE_GLOBAL" for i in _instructions(f.__code__))

    def _names_in(self, f: FunctionType) -> tuple[list[str], set[str]]:
        """The globals that a function mentions, and the closure variables that it assigns."""
        code = list(_instructions(f.__code__))
        self.words.update(i.argval for i in code if isinstance(i.argval, str))
        named = (
            []
            if _is_library(f)
            else [i.argval for i in code if i.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")]
        )
        return list(dict.fromkeys(named)), {i.argval for i in code if i.opname == "STORE_DEREF"}

    def _named(self, expression: str, value: Any, pin: Callable[..., None]) -> Any:
        is_table = (
            type(value) in (list, tuple, dict)
            and len(value) <= 200
            and any(type(x) is np.ndarray for x in (value.values() if type(value) is dict else value))
        )
        if _is_data(value) or type(value) is Tensor or is_table:
            self.has_lifted |= type(value) is not Tensor
            return self.argument(expression, value)
        is_function = isinstance(value, FunctionType | Transformed | partial) or hasattr(type(value), "_uncompiled")
        pin(follow=not is_function)
        if type(value) is FunctionType and id(value) in self._lifted:
            return self._lifted[id(value)][1]
        return self.function(value) if is_function else value

    def _follow(self, value: Any, follow: bool) -> None:
        self._reach(value if follow else None)

    def _pin(self, expression: str, read: Callable[[], Any], write: Callable[[Any], Any], follow: bool = True) -> None:
        value = read()
        self.pins.append(Pin(self._same(expression, value), read, partial(write, value), value))
        if len(self.pins) > _MAX_CHECKS:
            raise Untraceable(
                f"it can reach more than {_MAX_CHECKS:,} Python objects, each of which would be checked at each call"
            )
        if follow:
            self._reach(value)

    def _pin_item(self, holder: Any, key: Any, follow: bool = True) -> None:
        name = self.source.name
        if isinstance(holder, dict) and key not in holder:
            if key not in vars(sys.modules["builtins"]):
                self.pins.append(
                    Pin(
                        f"{name(key)} not in {name(holder)}",
                        partial(holder.get, key),
                        partial(holder.pop, key, None),
                        None,
                    )
                )
        else:
            self._pin(
                f"{name(holder)}[{name(key)}]", partial(getitem, holder, key), partial(setitem, holder, key), follow
            )

    def _pin_cell(self, cell: CellType, follow: bool = True) -> None:
        if _cell_value(cell) is not _MISSING:
            self._pin(
                f"{self.source.name(cell)}.cell_contents",
                partial(_cell_value, cell),
                partial(setattr, cell, "cell_contents"),
                follow,
            )

    def _pin_size(self, holder: Any) -> None:
        before = copy.copy(holder)

        def restore() -> None:
            holder.clear()
            (holder.extend if hasattr(holder, "extend") else holder.update)(before)

        self.pins.append(Pin(f"len({self.source.name(holder)}) == {len(holder)}", lambda: holder, restore, before))

    def _reach(self, value: Any) -> None:
        """Pin what can be reached through a value."""
        if isinstance(value, (*_ATOMS, Tensor)) or id(value) in self._pinned:
            if type(value) is Tensor and value in self.tensors:
                self._require(f"{self.tensors[value]} is {self.source.name(value)}")
            return
        self._pinned[id(value)] = value
        name = self.source.name
        if isinstance(value, np.ndarray):
            if not is_frozen(value):
                before = value.copy() if value.nbytes <= SMALL_BYTES else None
                check = f"{name(_content, 'content')}({name(value)}) == {name([_content(value)])}[0]"
                self.pins.append(
                    Pin(check, lambda: value, partial(np.copyto, value, value if before is None else before), before)
                )
        elif hasattr(value, "iloc") or hasattr(value, "tocsr"):
            fingerprint = partial(
                lambda x: _content(np.asarray(x) if hasattr(x, "iloc") else x @ np.arange(1.0, x.shape[1] + 1) ** 0.5),
                value,
            )
            self.pins.append(
                Pin(f"{name(fingerprint)}() == {name([fingerprint()])}[0]", lambda: value, lambda: None, None)
            )
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self.generators.append(value)
        elif isinstance(value, tuple):
            for item in value:
                self._reach(item)
        elif isinstance(value, list | dict):
            self._pin_size(value)
            for key in value if isinstance(value, dict) else range(len(value)):
                if key not in getattr(value, "_varying", ()):
                    self._pin_item(value, key)
        elif isinstance(value, MethodType | partial):
            self._reach(
                (value.__func__, value.__self__)
                if isinstance(value, MethodType)
                else (value.func, value.args, value.keywords)
            )
        elif isinstance(value, FunctionType):
            for key in self._names_in(value)[0] if not _is_library(value) else ():
                self._pin_item(value.__globals__, key)
            for cell in (
                value.__closure__ or ()
                if not _is_library(value) or value.__module__.startswith(("minigrad", "contextlib"))
                else ()
            ):
                self._pin_cell(cell)
            self._reach((value.__defaults__, getattr(value, "__wrapped__", None)))
        elif isinstance(value, property | staticmethod | classmethod):
            self._reach(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, ModuleType | type):
            self._objects += [(value, set())] * (not _is_library(value))
        elif hasattr(value, "__dict__") or not _is_library(type(value)):
            ours = any(
                c.__module__.startswith(("minigrad.nn", "minigrad.optim", "minigrad.transforms"))
                for c in type(value).__mro__
            )
            if ours or not _is_library(type(value)) or type(value).__name__ in ("SimpleNamespace", "Namespace"):
                self._objects.append((value, set()))
                self._reach(tuple(type(value).__mro__))
            self._reach(getattr(value, "_uncompiled", None))

    def finish(self) -> None:
        """Pin the attributes that the code mentions. Doing so reaches more code, so this repeats until it is done."""
        pending = True
        while pending:
            pending = False
            for holder, done in list(self._objects):
                is_instance = not isinstance(holder, ModuleType | type)
                keys = [*getattr(holder, "__dict__", ()), *(getattr(holder, "__slots__", ()) if is_instance else ())]
                is_module = is_instance and hasattr(holder, "named_parameters")
                for key in keys + ["training"] * is_module:
                    inner = vars(holder).get(key) if hasattr(holder, "__dict__") else None
                    matters = (
                        key in self.words
                        or is_instance
                        and (_is_ours(holder, key) or is_module and _holds_state(inner))
                    )
                    if (
                        matters
                        and key not in done
                        and key not in getattr(holder, "_varying", ())
                        and hasattr(holder, key)
                    ):
                        done.add(key)
                        pending = True
                        if isinstance(holder, type) and (callable(inner) or hasattr(inner, "__get__")):
                            self._reach(inner)
                        else:
                            expression = (
                                f"{self.source.name(holder)}.{key}"
                                if key.isidentifier() and key.isascii() and key in self.words | {"training"}
                                else f"getattr({self.source.name(holder)}, {self.source.name(key)})"
                            )
                            self._pin(expression, partial(getattr, holder, key), partial(setattr, holder, key))

    def changed_arguments(self) -> bool:
        return any(
            len(c) != len(items) or any(a is not b for a, b in zip(c.values() if type(c) is dict else c, items))
            for c, items in self._copies
        )


def _is_ours(holder: Any, key: str) -> bool:
    """Whether the package's own code may read an attribute. That code is not searched for names."""
    if type(holder).__module__.startswith("minigrad"):
        return not key.startswith("__") and key not in ("state", "params")
    return key in ("training", "param_groups", "layers", "p", "eps", "axis")


def _holds_state(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_state, list(value.values() if isinstance(value, dict) else value)[:8]))
    return type(value) is Tensor and value.is_parameter or hasattr(value, "named_parameters")


def _cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _floats(nested: list[Any]) -> bool:
    """Whether nested lists are one array of floats, as people type it."""
    try:
        return bool(np.asarray(nested).dtype.kind == "f")
    except (ValueError, TypeError):
        return False
