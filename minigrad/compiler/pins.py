"""Everything that a traced function can reach in Python, pinned: its compiled code is used only while all stays so."""

import copy
import dis
import io
import random
import sys
from collections import UserDict, deque
from collections.abc import Callable, Iterator
from functools import partial
from operator import getitem, setitem
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ..eager.snapshots import SMALL_BYTES, checksum, is_frozen
from ..eager.tensor import Tensor
from .source import Source
from .trace import Untraceable

_MAX_PINS = 20_000
_ATOMS = (int, float, str, bytes, type(None), np.generic, range, slice, np.dtype, MethodType)
_STREAMS = (np.random.Generator, np.random.RandomState, random.Random)
_READ_BY_US = ("training", "param_groups", "layers", "p", "eps", "axis")  # On a user's subclass of one of ours.


class Pin(NamedTuple):
    """One place as it was before tracing: code that checks it, and how to read it and write it."""

    check: str
    before: Any
    read: Callable[[], Any]
    write: Callable[[Any], Any]


def instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from instructions(constant)


def is_filled(cell: CellType) -> bool:
    return cell != CellType()


def _package(thing: Any) -> str:
    return str(getattr(thing, "__module__", None) or getattr(thing, "__name__", "")).partition(".")[0]


def _content(data: Any) -> Any:
    if hasattr(data, "tocsr"):
        return _content(data @ np.sqrt(np.arange(1, data.shape[1] + 1)))
    labels, array = list(getattr(data, "columns", ())), np.asarray(data)
    is_small = array.nbytes <= SMALL_BYTES or array.dtype.hasobject
    return (
        labels,
        array.shape,
        (array.tolist() if array.dtype.hasobject else array.tobytes()) if is_small else checksum(array),
    )


def _refill(holder: Any, before: Any) -> None:
    holder.clear()
    (holder.extend if hasattr(holder, "extend") else holder.update)(before)


def _holds_state(value: Any) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_state, list(value.values() if isinstance(value, dict) else value)[:8]))
    return type(value) is Tensor and value.is_parameter or hasattr(value, "named_parameters")


class Pins:
    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.all: list[Pin] = []
        self.generators: list[Any] = []
        self.tensors: set[Tensor] = set()
        self.words = {"__call__", "forward", "training"}  # The names that the reachable code mentions.
        self.own_packages = {"__main__"}  # These are the user's even if they are installed.
        self.seen: dict[int, Any] = {}
        self._objects: list[tuple[Any, set[str]]] = []

    def is_library(self, thing: Any) -> bool:
        package = _package(thing)
        if package in sys.stdlib_module_names or package in ("minigrad", "numpy", "scipy"):
            return True
        return package not in self.own_packages and "-packages" in str(
            getattr(sys.modules.get(package), "__file__", "")
        )

    def adopt(self, thing: Any) -> None:
        self.own_packages.add(_package(thing))

    def same(self, expression: str, value: Any) -> str:
        """The condition that an expression still gives this value."""
        if isinstance(value, _ATOMS) and type(value) not in (bool, type(None)) and value == value:
            kind, name = self.name(type(value), "type"), self.name(value)
            return f"type(x := {expression}) is {kind} and x == {name}"
        return f"{expression} is {self.name([value]) + '[0]' if isinstance(value, tuple | float) else self.name(value)}"

    def globals_of(self, f: FunctionType) -> list[str]:
        code = list(instructions(f.__code__))
        self.words.update(i.argval for i in code if isinstance(i.argval, str))
        return list(dict.fromkeys(i.argval for i in code if i.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "LOAD_NAME")))

    def _place(
        self, expression: str, read: Callable[[], Any], write: Callable[[Any], Any], follow: bool = True
    ) -> None:
        self.all.append(Pin(self.same(expression, read()), read(), read, write))
        if len(self.all) > _MAX_PINS:
            raise Untraceable(f"it can reach over {_MAX_PINS:,} Python objects, which each call would have to check")
        if follow:
            self.reach(read())

    def item(self, holder: Any, key: Any, follow: bool = True) -> None:
        if not isinstance(holder, dict) or key in holder:
            place = f"{self.name(holder)}[{self.name(key)}]"
            self._place(place, partial(getitem, holder, key), partial(setitem, holder, key), follow)
        elif key not in vars(sys.modules["builtins"]):
            check = f"{self.name(key)} not in {self.name(holder)}"
            self.all.append(Pin(check, None, partial(holder.get, key), partial(holder.pop, key)))

    def cell(self, cell: CellType, follow: bool = True) -> None:
        if is_filled(cell):
            read, write = partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents")
            self._place(f"{self.name(cell)}.cell_contents", read, write, follow)

    def _container(self, holder: Any, check: str) -> None:
        self.all.append(Pin(check, copy.copy(holder), lambda: holder, partial(_refill, holder)))

    def _data(self, data: Any) -> None:
        can_restore = isinstance(data, np.ndarray) and data.nbytes <= SMALL_BYTES and data.flags.writeable
        check = f"{self.name(_content, 'content')}({self.name(data)}) == {self.name(_content(data))}"
        write = partial(np.copyto, data) if can_restore else lambda before: None
        self.all.append(Pin(check, data.copy() if can_restore else None, lambda: data, write))

    def reach(self, value: Any) -> None:
        """Pin what can be reached through a value."""
        if isinstance(value, MethodType):
            value = value.__func__, value.__self__
        if isinstance(value, (*_ATOMS, io.IOBase)) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if type(value) is Tensor:
            self.tensors.add(value)
        elif (
            isinstance(value, np.ndarray)
            or not isinstance(value, type | ModuleType)
            and (hasattr(value, "iloc") or hasattr(value, "tocsr"))
        ):
            if not (isinstance(value, np.ndarray) and is_frozen(value)):
                self._data(value)
        elif isinstance(value, _STREAMS):
            self.generators.append(value)
        elif isinstance(value, Iterator):
            raise Untraceable("it reads from an iterator (pass each item in as an argument)")
        elif isinstance(value, tuple):
            for part in value:
                self.reach(part)
        elif isinstance(value, set):
            self._container(value, f"{self.name(value)} == {self.name(set(value))}")
        elif isinstance(value, list | dict | deque | UserDict):
            self._container(value, f"len({self.name(value)}) == {len(value)}")
            for key in value if hasattr(value, "keys") else range(len(value)):
                if key not in getattr(value, "_varying", ()):
                    self.item(value, key)
        elif isinstance(value, partial):
            self.reach((value.func, value.args, value.keywords))
        elif isinstance(value, property | staticmethod | classmethod):
            self.reach(value.fget if isinstance(value, property) else value.__func__)
        elif isinstance(value, FunctionType):
            self._function(value)
        elif isinstance(value, ModuleType | type):
            self._objects += [(value, set())] * (not self.is_library(value))
        else:
            self._instance(value)

    def _function(self, f: FunctionType) -> None:
        for key in () if self.is_library(f) else self.globals_of(f):
            self.item(f.__globals__, key)
        if not self.is_library(f) or _package(f) == "minigrad":
            for cell in f.__closure__ or ():
                self.cell(cell)
        self.extras_of(f)

    def extras_of(self, f: FunctionType) -> None:
        self.reach((f.__defaults__, f.__kwdefaults__, getattr(f, "__wrapped__", None)))
        if not self.is_library(f) and (vars(f) or "getattr" in self.words):
            self._objects.append((f, set()))
            self._container(vars(f), f"len({self.name(vars(f))}) == {len(vars(f))}")

    def _instance(self, value: Any) -> None:
        classes = type(value).__mro__
        is_ours = any(
            c.__module__.startswith(("minigrad.nn", "minigrad.optim", "minigrad.transforms")) for c in classes
        )
        if is_ours:
            self.adopt(type(value))
        if is_ours or not self.is_library(type(value)) or type(value).__name__ in ("SimpleNamespace", "Namespace"):
            self._objects.append((value, set()))
            self.reach(classes)
            if hasattr(value, "__dict__"):
                self._container(vars(value), f"len({self.name(vars(value))}) == {len(vars(value))}")
        self.reach((getattr(value, "_uncompiled", None), getattr(value, "random_state", None)))

    def _matters(self, holder: Any, key: str) -> bool:
        if key in getattr(holder, "_varying", ()) or not hasattr(holder, key):
            return False
        if key in self.words or isinstance(holder, ModuleType | type | FunctionType):
            return key in self.words
        if type(holder).__module__.startswith("minigrad"):  # Our own code is not searched for names.
            return not key.startswith("__") and key not in ("state", "params")
        reads_all = not self.words.isdisjoint(("vars", "getattr", "__dict__"))
        return (
            reads_all
            or key in _READ_BY_US
            or hasattr(holder, "named_parameters")
            and _holds_state(getattr(holder, key))
        )

    def finish(self) -> None:
        """Pin the attributes that the code mentions. That reaches more code, so it repeats until nothing is new."""
        while pending := [
            (holder, done, key)
            for holder, done in self._objects
            for key in [*getattr(holder, "__dict__", ()), *getattr(type(holder), "__slots__", ())]
            if key not in done and self._matters(holder, key)
        ]:
            for holder, done, key in pending:
                done.add(key)
                if isinstance(holder, type) and hasattr(vars(holder)[key], "__get__"):
                    self.reach(vars(holder)[key])
                elif key in getattr(holder, "__dict__", ()) and not isinstance(holder, type):
                    self.item(vars(holder), key)
                else:
                    place = f"getattr({self.name(holder)}, {self.name(key)})"
                    self._place(place, partial(getattr, holder, key), partial(setattr, holder, key))
