"""Walking all that a function can reach. What is understood gets a guard, and anything else is refused.

Only Python code that is walked, and trusted libraries, can then run. So an attribute is out of reach only if none of
that code names it, or could get at it without naming it.
"""

import random
import sys
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from enum import Enum
from fractions import Fraction
from functools import cached_property, partial
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    UnionType,
    WrapperDescriptorType,
)

import numpy as np

from ..core.op import Op, Value
from ..eager.data import Data
from ..eager.labels import is_labelled
from ..eager.primitive import Primitive
from ..eager.snapshots import is_frozen
from ..eager.tensor import Tensor
from ..transforms import Transformed
from . import trust
from .bytecode import BY_NAME, Mentions, mentions_of
from .effects import WriteOnly
from .errors import Untraceable
from .guards import Guards, content_of

_ATOMS = {type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes, range, slice, Fraction}
_INERT = (np.dtype, np.finfo, np.iinfo, GenericAlias, UnionType, GetSetDescriptorType, MemberDescriptorType)
_STREAMS = (np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = (list, deque, dict, OrderedDict, defaultdict, Counter, set, frozenset, tuple)
_WRAPPERS = (ChainMap, UserDict, UserList)  # Their own code reads all their attributes.
_OUR_FRAMEWORKS = ("minigrad.nn", "minigrad.optim")
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_NEVER_RUN = frozenset(
    "__module__ __doc__ __annotations__ __annotate_func__ __annotations_cache__ __weakref__ __dict__ __slots__ "
    "__init_subclass__ __class_getitem__ __dataclass_fields__ __dataclass_params__ __match_args__ __orig_bases__ "
    "__parameters__ __abstractmethods__ __static_attributes__ __firstlineno__ __classcell__ __replace__ __slotnames__ "
    "__getnewargs__ __repr__ __del__".split()
)
INSPECTING = frozenset({"isinstance", "type", "hasattr"})  # `lifting` shadows these while it traces.
_FEW = 8  # Items up to which each has a guard of its own.


def is_atom(value: Value) -> bool:
    return type(value) in _ATOMS or isinstance(value, np.generic) and type(value) is not np.void


def is_compiled(value: Value) -> bool:
    return type(value).__module__ == "minigrad.compiler.function"


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(_OUR_FRAMEWORKS)


def _is_written_in_c(kind: type) -> bool:
    return any(
        isinstance(x, BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType) for x in vars(kind).values()
    )


def _holds_a_model(value: Value) -> bool:
    """Whether `Module.parameters` would find anything in it."""
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_a_model, value.values() if isinstance(value, dict) else value))
    return type(value) is Tensor and value.is_parameter or hasattr(type(value), "named_parameters")


def _described(thing: Value) -> str:
    if isinstance(thing, ModuleType):
        return f"the module {thing.__name__}"
    if isinstance(thing, type | FunctionType | BuiltinFunctionType):
        return f"{trust.home_of(thing)}.{thing.__name__}"
    return f"an object of type {type(thing).__name__}"


def _refusal(thing: Value) -> Untraceable:
    return Untraceable(
        f"it can reach {_described(thing)}, whose state jit cannot check (use that outside the function)"
    )


class Reach:
    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.tensors: set[Tensor] = set()
        self.generators: list[Value] = []
        self.seen: dict[int, Value] = {}
        self.words: set[str] = set()  # All that the user's code mentions.
        self.stored: set[str] = set()  # The globals and the variables of closures that it assigns to.
        self.inspecting_scopes: list[dict[str, Value]] = []
        self._reflects = False  # Whether that code can get at an attribute without naming it.
        self._our_words: set[str] = set()
        self._holders: dict[int, tuple[Value, set[str]]] = {}  # What has attributes, and those that were visited.
        self._constructed: set[type] = set()
        self._varying: list[tuple[Value, str]] = []

    # Values

    def visit(self, value: Value) -> None:
        kind = type(value)
        if is_atom(value) or isinstance(value, (*_INERT, WriteOnly)) or id(value) in self.seen:
            return
        self.seen[id(value)] = value
        if kind is Tensor:
            self.tensors.add(value)
        elif kind in (np.ndarray, np.memmap, Data):
            self._array(value)
        elif kind in _STREAMS:
            self.generators.append(value)  # Whether it is drawn from shows in its state.
        elif kind in _CONTAINERS:
            self._container(value)
        elif isinstance(value, ModuleType):
            self._holders[id(value)] = value, set()
        elif isinstance(value, type):
            self._constructed.update(value.__mro__)
            self._class(value)
        elif (parts := self._parts_of(value)) is not None:
            self.visit_all(parts)
        elif kind is FunctionType:
            self._function(value)
        elif callable(value) and trust.home_of(value).startswith("numpy.random"):
            raise Untraceable(trust.NEW_RANDOM_NUMBERS)
        elif isinstance(value, Iterator):
            raise Untraceable("it reads from an iterator (pass each item in as an argument)")
        elif is_labelled(value) or trust.home_of(kind).startswith("scipy.sparse"):
            self._table(value)
        elif trust.is_trusted(kind) and kind not in (*_WRAPPERS, SimpleNamespace, object) and not _is_ours(kind):
            self._library_object(value)
        else:
            self._instance(value)

    def visit_all(self, values: Iterable[Value]) -> None:
        for value in values:
            self.visit(value)

    def _parts_of(self, value: Value) -> Iterable[Value] | None:
        """All that there is to a wrapper that cannot be changed."""
        if isinstance(value, MethodType) and type(value.__self__) not in _STREAMS:
            return value.__func__, value.__self__
        if isinstance(value, MethodType | BuiltinFunctionType) and not isinstance(value.__self__, ModuleType | None):
            return self._owner_of(value)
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
        if type(value) is Transformed:
            return [value.function]
        return [value.uncompiled] if is_compiled(value) else None

    def _owner_of(self, method: MethodType | BuiltinFunctionType) -> list[Value]:
        if type(method.__self__) in _STREAMS and method.__name__ in ("seed", "set_state", "setstate"):
            raise Untraceable(trust.NEW_RANDOM_NUMBERS)
        return [method.__self__]

    def _library_object(self, value: Value) -> None:
        is_function = isinstance(value, BuiltinFunctionType | MethodDescriptorType | WrapperDescriptorType)
        if is_function or type(value).__name__ == "_ArrayFunctionDispatcher":
            self._library_function(value)
            return
        home = type(value).__module__
        is_constant = home in ("typing", "operator", "_abc") or home.startswith("numpy.lib._index_tricks")
        is_field = type(value).__name__ == "_tuplegetter"
        if not (
            isinstance(value, np.ufunc)
            and "vectorized" not in value.__name__
            or is_constant
            or is_field
            or type(value) is Op
        ):
            raise _refusal(value)

    def _library_function(self, f: Value) -> None:
        if not trust.is_trusted(f):
            raise _refusal(f)
        if objection := trust.objection_to(f):
            raise Untraceable(objection)
        if f.__name__ in trust.REFLECTION:
            self._reflects = True

    def _array(self, array: Value) -> None:
        if array.dtype.hasobject:
            raise Untraceable("it can reach an array of Python objects")
        if not is_frozen(array):
            self.guards.content(array)

    def _table(self, table: Value) -> None:
        """A pandas object or a sparse matrix."""
        name = self.guards.name
        self.guards.condition(f"{name(table_content)}({name(table)}) == {name(table_content(table))}")

    def _container(self, holder: Value) -> None:
        guards, is_dict = self.guards, isinstance(holder, dict)
        if isinstance(holder, defaultdict):
            self.visit(holder.default_factory)
        if isinstance(holder, dict | set):
            guards.keys(holder)
        if isinstance(holder, list | deque | dict) and len(holder) > _FEW and not hasattr(holder, "_varying"):
            guards.items(holder)
        elif isinstance(holder, list | deque | dict):
            if not is_dict:
                guards.length(holder)
            for key in holder if is_dict else range(len(holder)):
                self._item(holder, holder, key)
        self.visit_all(holder)
        if is_dict:
            self.visit_all(holder.values())

    def _item(self, owner: Value, holder: Value, key: Value) -> None:
        """Our own classes name the settings that a compiled step reads anew, or that it only writes."""
        if key in getattr(owner, "_varying", ()):
            self._varying.append((holder, key))
        else:
            self.guards.item(holder, key)

    # Functions

    def read_code(self, f: FunctionType) -> Mentions:
        """Guard all of a function but the globals and the closure that it names."""
        mentions = mentions_of(f.__code__)
        is_of_a_dataclass = f.__code__.co_qualname.startswith("__create_fn__")  # It only compares classes.
        self.words |= mentions.words - {"__class__"} if is_of_a_dataclass else mentions.words
        self._reflects |= not mentions.words.isdisjoint(("__dict__", "__getattribute__"))
        self.stored |= mentions.stored_globals | mentions.stored_cells
        self.guards.attribute(f, "__code__")
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(f, name) is not None:
                self.guards.attribute(f, name)
                self.visit(getattr(f, name))
        if vars(f):
            self._holders[id(f)] = f, set()
        if mentions.matches_classes:
            raise Untraceable("it has a `match` on classes, to which a traced array would look like a tensor")
        for module in mentions.imports:
            if module not in sys.modules:
                raise Untraceable(f"it imports {module or 'a module'} (import it outside the function)")
            self.visit_all([sys.modules[module], sys.modules[module.partition(".")[0]]])
        return mentions

    def _function(self, f: FunctionType) -> None:
        if not trust.is_trusted(f):
            mentions = self.read_code(f)
            if "isscalar" in mentions.words:
                raise Untraceable("it calls np.isscalar in a method, to which a traced number would look like a tensor")
            for name, chains in mentions.globals.items():
                self.global_name(f, name, chains)
            self.note_scope(f.__globals__, mentions)
            for name, cell in zip(f.__code__.co_freevars, f.__closure__ or ()):
                self.cell(name, cell)
        elif "<locals>" not in f.__code__.co_qualname or trust.home_of(f).startswith(("minigrad", "numpy", "scipy")):
            self._library_function(f)
            self.visit(getattr(f, "__wrapped__", None))
        elif trust.home_of(f) in ("collections", "contextlib", "dataclasses", "functools") and not hasattr(
            f, "registry"
        ):
            self.visit(getattr(f, "__wrapped__", None))
        else:
            raise _refusal(f)

    def note_scope(self, scope: dict[str, Value], mentions: Mentions) -> None:
        if not INSPECTING.isdisjoint(mentions.globals):
            self.inspecting_scopes.append(scope)

    def cell(self, name: str, cell: CellType) -> None:
        if cell == CellType():
            self.guards.condition(f"{self.guards.name(cell)} == {self.guards.name(CellType())}")
        elif name == "__class__":  # It is for super(), and makes no instance.
            self._class(cell.cell_contents)
        else:
            self.guards.cell(cell)
            self.visit(cell.cell_contents)

    def global_name(self, f: FunctionType, name: str, chains: Iterable[tuple[str, ...]]) -> None:
        scope = f.__globals__
        if name not in scope:
            if name not in INSPECTING:
                self.guards.missing(scope, frozenset([name]), scope.pop)
            if name not in BY_NAME or name in mentions_of(f.__code__).by_computed_name:
                self.visit(f.__builtins__.get(name))  # type: ignore[attr-defined]
            return
        self.guards.item(scope, name)
        for chain in chains:
            value, taken = scope[name], iter(chain)
            while isinstance(value, ModuleType) and (attribute := next(taken, None)) is not None:
                value = self._of_module(value, attribute)
            self.visit(value)

    def _of_module(self, module: ModuleType, name: str) -> Value:
        if trust.is_trusted(module) or module.__name__ in ("minigrad", "scipy", "random"):
            return getattr(module, name, None)
        if name not in vars(module):
            if "__getattr__" in vars(module):
                raise _refusal(module)
            self.guards.missing(vars(module), frozenset([name]), vars(module).pop)
            return None
        self.guards.item(vars(module), name)
        return vars(module)[name]

    # Classes and their instances

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if _is_ours(base):
                self._read_our_class(base)
            elif trust.is_trusted(base):
                self._library_function(base)
            elif _is_written_in_c(base) and not issubclass(base, tuple | Enum):
                raise _refusal(base)
            elif id(base) not in self._holders:
                self._holders[id(base)] = base, set()
        if type(kind) is not type and not trust.is_trusted(type(kind)):
            self._class(type(kind))

    def _read_our_class(self, kind: type) -> None:
        for name, member in vars(kind).items():
            code = getattr(getattr(member, "fget", member), "__code__", None)
            if code is not None and name != "__init__" and "state_dict" not in name:
                self._our_words |= mentions_of(code).words

    def _instance(self, value: Value) -> None:
        self._class(type(value))
        library = next(base for base in type(value).__mro__ if trust.is_trusted(base) and not _is_ours(base))
        if isinstance(value, _CONTAINERS):
            self._container(value)
        elif isinstance(value, (np.ndarray, *_STREAMS)) or library.__module__.startswith(("numpy", "scipy")):
            raise _refusal(value)
        self.guards.condition(f"type({self.guards.name(value)}) is {self.guards.name(type(value))}")
        self._holders[id(value)] = value, set()

    def _is_in_reach(self, holder: Value, name: str) -> bool:
        is_special = name.startswith("__") and name.endswith("__")
        if isinstance(holder, ModuleType):
            is_dynamic = not trust.is_trusted(holder) and not is_special and self._reflects
            return name in self.words or is_dynamic
        if name in _CONSTRUCTORS and isinstance(holder, type):
            return (
                holder in self._constructed
                or not self.words.isdisjoint(("type", "__class__"))
                or self._reflects
                and is_dataclass(holder)
            )
        if name in _NEVER_RUN or name == "__wrapped__":
            return name in self.words and name != "__dict__"
        if is_special or name in self.words or name in self._our_words or name in trust.CALLED_BY_LIBRARIES:
            return True
        if isinstance(holder, _WRAPPERS) or self._reflects:
            return True
        return hasattr(type(holder), "named_parameters") and _holds_a_model(vars(holder).get(name))

    def _attribute(self, holder: Value, name: str) -> None:
        if isinstance(holder, ModuleType):
            self.visit(self._of_module(holder, name))
        elif isinstance(holder, type):
            self.guards.class_attribute(holder, name)
            self.visit(vars(holder)[name])
        elif name in getattr(holder, "__dict__", ()):
            self._item(holder, vars(holder), name)
            self.visit(vars(holder)[name])
        else:
            self.guards.attribute(holder, name)
            self.visit(getattr(holder, name))

    def finish(self) -> None:
        """Visit the attributes that are in reach. That finds more code, so it repeats until nothing is new."""
        while pending := [
            (holder, done, name)
            for holder, done in list(self._holders.values())
            for name in _attribute_names(holder)
            if name not in done and self._is_in_reach(holder, name)
        ]:
            for holder, done, name in pending:
                done.add(name)
                self._attribute(holder, name)
        for holder, _ in self._holders.values():
            self._guard_names(holder)
        reads_settings = self._reflects or not self.words.isdisjoint({"get_last_lr", "state_dict", "param_groups"})
        for holder, key in self._varying:
            self.guards.item(holder, key, is_checked=reads_settings or key in self.words)

    def _guard_names(self, holder: Value) -> None:
        """No attribute that is in reach may appear, and hide another or end an AttributeError."""
        guards = self.guards
        if isinstance(holder, type):
            names = frozenset(vars(holder))
            guards.condition(f"{guards.name(vars(holder))}.keys() <= {guards.name(names | {'__slotnames__'})}")
        elif isinstance(holder, ModuleType):
            if not trust.is_trusted(holder) and holder.__name__ != "minigrad":
                guards.missing(vars(holder), frozenset(self.words.difference(vars(holder))), vars(holder).pop)
        elif hasattr(holder, "__dict__"):
            guards.condition(f"{guards.name(holder)}.__dict__ is {guards.name(vars(holder))}")
            guards.keys(vars(holder))


def _attribute_names(holder: Value) -> list[str]:
    names = [name for name in getattr(holder, "__dict__", ()) if type(name) is str]
    if not isinstance(holder, type | ModuleType | FunctionType):
        slots = [x for kind in type(holder).__mro__ for x in vars(kind).values() if type(x) is MemberDescriptorType]
        names += [x.__name__ for x in slots if not trust.is_trusted(x) and hasattr(holder, x.__name__)]
    return names


def table_content(table: Value) -> object:
    if is_labelled(table):
        hashes = sys.modules["pandas"].util.hash_pandas_object(table).to_numpy()
        return hashes.tobytes(), repr(table.dtypes), list(table.axes[-1]) if table.ndim > 1 else table.name
    entries = table.tocoo()
    return table.shape, table.dtype, [content_of(np.ascontiguousarray(x)) for x in (entries.data, *entries.coords)]
