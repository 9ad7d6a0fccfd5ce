"""Walking all that a function can reach. What is understood gets a guard, and anything else is refused."""

import builtins
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cached_property, partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace

import numpy as np

from ..core.op import Value
from ..eager.data import Data
from ..eager.generators import GENERATORS
from ..eager.labels import is_labelled
from ..eager.primitive import Primitive
from ..eager.snapshots import is_frozen
from ..eager.tensor import Tensor
from ..transforms import Mapped, Transformed
from . import trust
from .attributes import WRAPPERS, Attributes, is_ours
from .bytecode import BY_NAME, Mentions, mentions_of
from .effects import WriteOnly
from .errors import Untraceable
from .guards import Guards, import_now

_ATOMS = {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, slice, Fraction}
_CONTAINERS = (list, deque, dict, OrderedDict, defaultdict, Counter, set, frozenset, frozendict, tuple)
_INSPECTING = frozenset({"isinstance", "type", "hasattr"})  # `lifting` shadows these while it traces.
_FEW = 8  # Items up to which each has a guard of its own.


def is_atom(value: Value) -> bool:
    return type(value) in _ATOMS or isinstance(value, np.generic) and type(value) is not np.void


def is_compiled(value: Value) -> bool:
    return type(value).__module__ == "minigrad.compiler.function"


def _parts_of(value: Value) -> Iterable[Value] | None:
    """All that there is to a wrapper, if it is one."""
    if isinstance(value, MethodType | BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
        if type(value.__self__).__module__ == "pybind11_builtins":  # It is a plain function of a library in C++.
            raise trust.refusal(value)
        if type(value.__self__) not in GENERATORS:
            return [value.__self__, getattr(value, "__func__", None)]
        if value.__name__ in ("seed", "set_state", "setstate"):
            raise Untraceable(trust.NEW_RANDOM_NUMBERS)
        return [value.__self__]
    if type(value) is partial:
        return value.func, value.args, value.keywords
    if type(value) is property:
        return value.fget, value.fset, value.fdel
    if type(value) in (staticmethod, classmethod):
        return [value.__func__]
    if type(value) is cached_property:
        return [value.func]
    if type(value) is Primitive:
        return value.forward, value.rules
    if isinstance(value, Transformed | Mapped):
        return [value.function]
    return [value.uncompiled] if is_compiled(value) else None


class Reach:
    def __init__(self, guards: Guards) -> None:
        self.guards, self.attributes = guards, Attributes(guards, self.visit)
        self.tensors: set[Tensor] = set()
        self.generators: list[Value] = []
        self.seen: dict[int, Value] = {}
        self.stored: set[str] = set()  # The globals and the variables of closures that the user's code assigns to.
        self.inspecting_scopes: list[dict[str, Value]] = []

    # Values

    def visit(self, value: Value) -> None:
        kind = type(value)
        if is_atom(value) or trust.is_constant(value) or kind is WriteOnly or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if kind is Tensor:
            self.tensors.add(value)
        elif kind in (np.ndarray, np.memmap, Data):
            self._array(value)
        elif kind in GENERATORS:
            self.generators.append(value)  # Whether it is drawn from shows in its state.
        elif kind in _CONTAINERS:
            self._container(value)
        elif isinstance(value, ModuleType):
            self.attributes.add(value)
        elif isinstance(value, type):
            self.attributes.constructed.update(value.__mro__)
            self.attributes.add_class(value)
        elif (parts := _parts_of(value)) is not None:
            self.visit_all(parts)
        elif kind is FunctionType and not trust.is_trusted(value):
            self._function(value)
        elif trust.is_library_function(value):
            trust.require_pure(value)
            self.attributes.has_reflection |= value.__name__ in trust.REFLECTION
            self.visit(getattr(value, "__wrapped__", None) if kind is FunctionType else None)
        elif isinstance(value, Iterator):
            raise Untraceable("it reads from an iterator (pass each item in as an argument)")
        elif is_labelled(value):
            self.guards.table(value)
        elif trust.home_of(kind).startswith("scipy.sparse"):
            self._sparse(value)
        else:
            self._instance(value)

    def visit_all(self, values: Iterable[Value]) -> None:
        for value in values:
            self.visit(value)

    def _array(self, array: Value) -> None:
        if array.dtype.hasobject:
            raise Untraceable("it can reach an array of Python objects")
        if not is_frozen(array):
            self.guards.content(array)

    def _sparse(self, matrix: Value) -> None:
        if matrix.format not in ("csr", "csc", "coo"):
            raise trust.refusal(matrix)
        for name in ("shape", "data", *(["coords"] if matrix.format == "coo" else ["indices", "indptr"])):
            self.guards.attribute(matrix, name)
            self.visit(getattr(matrix, name))

    def _container(self, holder: Value) -> None:
        guards = self.guards
        if isinstance(holder, dict | set):
            guards.keys(holder)
        if isinstance(holder, list | deque | dict) and len(holder) > _FEW and not is_ours(type(holder)):
            guards.items(holder)
        elif isinstance(holder, dict):
            for key in holder:
                self.attributes.guard_item(holder, holder, key)
        elif isinstance(holder, list | deque):
            guards.length(holder)
            for position in range(len(holder)):
                guards.item(holder, position)
        self.visit_all(holder)
        if isinstance(holder, dict | frozendict):
            self.visit_all([*holder.values(), holder.default_factory if isinstance(holder, defaultdict) else None])

    def _instance(self, value: Value) -> None:
        kind = type(value)
        library = next(base for base in kind.__mro__ if trust.is_trusted(base) and not is_ours(base))
        is_the_librarys = library is kind and kind not in (*WRAPPERS, SimpleNamespace, object)
        if is_the_librarys or isinstance(value, GENERATORS) or library.__module__.startswith(("numpy", "scipy")):
            raise trust.refusal(value)
        self.attributes.add_class(kind)
        if isinstance(value, _CONTAINERS):
            self._container(value)
        self.guards.condition(f"type({self.guards.name(value)}) is {self.guards.name(kind)}")
        self.attributes.add(value)

    # The user's functions

    def read_code(self, f: FunctionType) -> Mentions:
        """Guard all of a function but the globals and the closure that it names."""
        mentions = mentions_of(f.__code__)
        for name in mentions.globals:
            import_now(f.__globals__, name)
        self.attributes.words |= mentions.words
        self.attributes.takes_classes |= mentions.takes_classes
        self.attributes.has_reflection |= not mentions.words.isdisjoint(("__dict__", "__getattribute__"))
        self.stored |= mentions.stored_globals | mentions.stored_cells
        self.guards.attribute(f, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(f, name) is not None:
                self.guards.attribute(f, name)
                self.visit(getattr(f, name))
        if vars(f):
            self.attributes.add(f)
        if mentions.matches_classes:
            raise Untraceable("it has a `match` on classes, to which a traced array would look like a tensor")
        for module in mentions.imports:
            if module not in sys.modules:
                raise Untraceable(f"it imports {module or 'a module'} (import it outside the function)")
            self.visit_all([sys.modules[module], sys.modules[module.partition(".")[0]]])
        return mentions

    def _function(self, f: FunctionType) -> None:
        mentions = self.read_code(f)
        if "isscalar" in mentions.words:
            raise Untraceable("it calls np.isscalar in a method, to which a traced number would look like a tensor")
        for name, chains in mentions.globals.items():
            self.global_name(f, name, chains)
        self.note_scope(f.__globals__, mentions)
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
            self.cell(name, cell)

    def note_scope(self, scope: dict[str, Value], mentions: Mentions) -> None:
        if not _INSPECTING.isdisjoint(mentions.globals):
            self.inspecting_scopes.append(scope)

    def cell(self, name: str, cell: CellType) -> None:
        if cell == CellType():
            self.guards.empty_cell(cell)
        elif name == "__class__":  # It is for super(), and makes no instance.
            self.attributes.add_class(cell.cell_contents)
        else:
            self.guards.attribute(cell, "cell_contents")
            self.visit(cell.cell_contents)

    def global_name(self, f: FunctionType, name: str, chains: Iterable[tuple[str, ...]]) -> None:
        scope = f.__globals__
        if name not in scope:
            if name not in _INSPECTING:
                self.guards.missing(scope, frozenset([name]))
            if name not in BY_NAME or name in mentions_of(f.__code__).by_computed_name:
                self.visit(vars(builtins).get(name))
            return
        self.guards.item(scope, name)
        for chain in chains:
            value, taken = scope[name], iter(chain)
            while isinstance(value, ModuleType) and (attribute := next(taken, None)) is not None:
                value = self.attributes.of_module(value, attribute)
            self.visit(value)
