"""The attributes of the classes, instances, modules and functions that a traced function can reach.

Only Python code that was walked, and trusted libraries, can run. So an attribute is out of reach only if none of that
code names it, or could get at it without naming it. All the others are guarded and visited.
"""

from collections import ChainMap, UserDict, UserList
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import Enum
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)

from ..core.op import Value
from ..eager.tensor import Tensor
from ..transforms.trees import branches
from . import trust
from .bytecode import mentions_of
from .guards import Guards, import_now

WRAPPERS = (ChainMap, UserDict, UserList)  # Their own code reads all their attributes.
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_RUN_ONLY_IF_NAMED = frozenset(
    "__module__ __doc__ __annotations__ __annotate_func__ __annotations_cache__ __weakref__ __dict__ __slots__ "
    "__init_subclass__ __class_getitem__ __dataclass_fields__ __dataclass_params__ __match_args__ __orig_bases__ "
    "__parameters__ __abstractmethods__ __static_attributes__ __firstlineno__ __classcell__ __replace__ __slotnames__ "
    "__getnewargs__ __repr__ __del__ __wrapped__".split()
)
_SHOW_SETTINGS = frozenset({"get_last_lr", "state_dict", "param_groups"})


def is_ours(kind: type) -> bool:
    """Whether it is one of minigrad's classes for users to hold and to extend."""
    return kind.__module__.startswith(("minigrad.nn", "minigrad.optim", "minigrad.scipy", "minigrad.eager.creation"))


def _is_written_in_c(kind: type) -> bool:
    has_own_slots = any(
        isinstance(x, MethodDescriptorType | WrapperDescriptorType) and x.__objclass__ is kind
        for x in vars(kind).values()
    )
    return has_own_slots or isinstance(vars(kind).get("__new__"), BuiltinFunctionType)


def _holds_a_model(value: Value) -> bool:
    """Whether `Module.parameters` would find anything in it."""
    if (parts := branches(value)) is not None:
        return any(map(_holds_a_model, parts.values()))
    return type(value) is Tensor and value.is_parameter or hasattr(type(value), "named_parameters")


def _names_in(holder: Value) -> list[str]:
    names = [name for name in getattr(holder, "__dict__", ()) if type(name) is str]
    if not isinstance(holder, type | ModuleType | FunctionType):
        slots = [x for kind in type(holder).__mro__ for x in vars(kind).values() if type(x) is MemberDescriptorType]
        names += [x.__name__ for x in slots if not trust.is_trusted(x) and hasattr(holder, x.__name__)]
    return names


class Attributes:
    def __init__(self, guards: Guards, visit: Callable[[Value], None]) -> None:
        self.guards, self.visit = guards, visit
        self.words: set[str] = set()  # All that the user's code mentions.
        self.has_reflection = False  # Whether that code can get at an attribute without naming it.
        self.constructed: set[type] = set()  # The classes that it may call.
        self.takes_classes = False  # Whether it may call any, as in type(self)(...).
        self._our_words: set[str] = set()
        self._holders: dict[int, tuple[Value, set[str]]] = {}  # Each with the attributes that have been visited.
        self._varying: list[tuple[Value, str]] = []

    def add(self, holder: Value) -> None:
        self._holders.setdefault(id(holder), (holder, set()))

    def add_class(self, kind: type) -> None:
        for base in kind.__mro__:
            if is_ours(base):
                self._read_our_class(base)
            elif trust.is_trusted(base):
                trust.require_pure(base)
            elif _is_written_in_c(base) and not issubclass(base, tuple | Enum):
                raise trust.refusal(base)
            else:
                self.add(base)
        if not trust.is_trusted(type(kind)):
            self.add_class(type(kind))

    def _read_our_class(self, kind: type) -> None:
        for name, member in vars(kind).items():
            code = getattr(getattr(member, "fget", member), "__code__", None)
            if code is not None and name != "__init__" and "state_dict" not in name:
                self._our_words |= mentions_of(code).words

    def guard_item(self, owner: Value, holder: Value, key: Value) -> None:
        """Our own classes name, as `_varying`, the settings that a compiled step reads anew or only writes."""
        if key in getattr(type(owner), "_varying", ()):
            self._varying.append((holder, key))
        else:
            self.guards.item(holder, key)

    def of_module(self, module: ModuleType, name: str) -> Value:
        if trust.is_trusted_module(module):
            return getattr(module, name, None)
        import_now(vars(module), name)
        if name in vars(module):
            self.guards.item(vars(module), name)
        elif "__getattr__" in vars(module):
            raise trust.refusal(module)
        else:
            self.guards.missing(vars(module), frozenset([name]))
        return vars(module).get(name)

    def _may_be_constructed(self, kind: type) -> bool:
        may_be_copied = self.has_reflection and is_dataclass(kind)
        return kind in self.constructed or may_be_copied or self.takes_classes

    def _is_in_reach(self, holder: Value, name: str) -> bool:
        is_special = name.startswith("__") and name.endswith("__")
        if isinstance(holder, ModuleType):
            return name in self.words or self.has_reflection and not is_special and not trust.is_trusted_module(holder)
        if name in _CONSTRUCTORS and isinstance(holder, type):
            return self._may_be_constructed(holder)
        if name in _RUN_ONLY_IF_NAMED:
            return name in self.words and name != "__dict__"
        if is_special or name in self.words or name in self._our_words or name in trust.READ_BY_LIBRARIES:
            return True
        own = getattr(holder, "__dict__", {})
        if name in trust.CALLED_BY_LIBRARIES and (isinstance(holder, type) or name not in own or callable(own[name])):
            return True
        if isinstance(holder, WRAPPERS) or self.has_reflection:
            return True
        return hasattr(type(holder), "named_parameters") and _holds_a_model(vars(holder).get(name))

    def _guarded(self, holder: Value, name: str) -> Value:
        if isinstance(holder, ModuleType):
            return self.of_module(holder, name)
        if isinstance(holder, type):
            self.guards.class_attribute(holder, name)
        elif name in getattr(holder, "__dict__", ()):
            self.guard_item(holder, vars(holder), name)
        else:
            self.guards.attribute(holder, name)
            return getattr(holder, name)
        return vars(holder)[name]

    def finish(self) -> None:
        """Visit the attributes that are in reach. That finds more code, so it repeats until nothing is new."""
        while pending := [
            (holder, done, name)
            for holder, done in list(self._holders.values())
            for name in _names_in(holder)
            if name not in done and self._is_in_reach(holder, name)
        ]:
            for holder, done, name in pending:
                done.add(name)
                self.visit(self._guarded(holder, name))
        for holder, _ in self._holders.values():
            self._guard_against_new_names(holder)
        sees_settings = self.has_reflection or not self.words.isdisjoint(_SHOW_SETTINGS)
        for holder, key in self._varying:
            self.guards.item(holder, key, is_checked=sees_settings or key in self.words)

    def _guard_against_new_names(self, holder: Value) -> None:
        """A new attribute could hide another, or end an AttributeError."""
        guards = self.guards
        if isinstance(holder, type):
            guards.class_names(holder)
        elif isinstance(holder, ModuleType):
            if not trust.is_trusted_module(holder):
                guards.missing(vars(holder), frozenset(self.words.difference(vars(holder))))
        elif hasattr(holder, "__dict__"):
            guards.condition(f"{guards.name(holder)}.__dict__ is {guards.name(vars(holder))}")
            guards.keys(vars(holder))
