"""The library code that `jit` takes on trust: its results depend on its arguments alone, and it changes only those."""

from types import (
    BuiltinFunctionType,
    FunctionType,
    GenericAlias,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    ModuleType,
    UnionType,
    WrapperDescriptorType,
)

import numpy as np

from ..core.op import Op, Value
from .errors import Untraceable

# Each includes the modules inside it.
_TRUSTED = {
    *"builtins math cmath operator _operator itertools functools _functools collections _collections".split(),
    *"abc _abc typing types numbers enum dataclasses copy contextlib heapq _heapq bisect _bisect".split(),
    *"statistics fractions numpy scipy.special scipy.linalg scipy.sparse scipy.constants".split(),
    *[f"minigrad.{name}" for name in "core ops eager transforms nn optim compiler numpy scipy".split()],
}
_READS_THE_WORLD = {
    *"open input eval exec compile __import__ globals id breakpoint memoryview".split(),
    *"load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex memmap open_memmap".split(),
    *"seterr geterr seterrcall set_printoptions get_printoptions datetime64 load_npz save_npz".split(),
}
NEW_RANDOM_NUMBERS = (
    "it makes or seeds a random generator (draw the numbers outside and pass them in, or use nn.Dropout)"
)

_CONSTANTS = (
    sentinel,
    np.dtype,
    np.finfo,
    np.iinfo,
    GenericAlias,
    UnionType,
    GetSetDescriptorType,
    MemberDescriptorType,
)
_MODULES_OF_CONSTANTS = ("typing", "operator", "_abc", "numpy.lib._index_tricks_impl")
_DESCRIPTORS = (MethodDescriptorType, WrapperDescriptorType, MemberDescriptorType)
_WRITTEN_IN_C = (BuiltinFunctionType, MethodDescriptorType, WrapperDescriptorType, np.ufunc, type(np.sum))
# The functions that these make only wrap another, or belong to a named tuple or a dataclass.
_MAKE_PLAIN_CLOSURES = ("minigrad", "numpy", "scipy", "collections", "contextlib", "dataclasses")

# With one of these, code can get at an attribute without naming it.
REFLECTION = frozenset(
    "getattr setattr delattr hasattr vars dir attrgetter methodcaller asdict astuple replace fields deepcopy".split()
)
# Trusted code reads these of whatever it is given, and calls the others, as np.log(x) may call x.log().
READ_BY_LIBRARIES = frozenset({"shape", "ndim", "size", "dtype", "real", "imag", "T"})
CALLED_BY_LIBRARIES = frozenset(
    {
        *dir(np.ndarray),
        *[name for name, x in vars(np).items() if isinstance(x, np.ufunc)],
        *"keys values items get _make _missing_ toarray tocsr".split(),
    }
)


def home_of(thing: object) -> str:
    """The module that a function, class or module belongs to."""
    if isinstance(thing, ModuleType):
        return thing.__name__
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__"))  # `functools.wraps` changes its `__module__`.
    owner = thing.__objclass__ if isinstance(thing, _DESCRIPTORS) else thing
    return str(getattr(owner, "__module__", None))


def is_trusted(thing: object) -> bool:
    """Whether a function, class or module is in a trusted library."""
    parts = home_of(thing).split(".")
    return parts[0] in _TRUSTED or ".".join(parts[:2]) in _TRUSTED


def is_trusted_module(module: ModuleType) -> bool:
    """Whether its attributes are taken to stay as they are. Each is still judged by itself."""
    return is_trusted(module) or module.__name__ in ("minigrad", "scipy", "random")


def is_constant(value: Value) -> bool:
    """Whether it is a library's object that nothing can be stored in."""
    if isinstance(value, _CONSTANTS) or type(value).__name__ == "_tuplegetter":
        return True
    return value.is_builtin if type(value) is Op else type(value).__module__ in _MODULES_OF_CONSTANTS


def is_library_function(value: Value) -> bool:
    is_of_numpys_generators = callable(value) and home_of(value).startswith("numpy.random")
    return is_of_numpys_generators or isinstance(value, (FunctionType, *_WRITTEN_IN_C))


def require_pure(thing: Value) -> None:
    """Refuse a library's function or class, unless it is trusted and no exception."""
    home, name = home_of(thing), thing.__name__
    if home.startswith("numpy.random"):
        raise Untraceable(NEW_RANDOM_NUMBERS)
    if isinstance(thing, np.ufunc):
        is_pure = "vectorized" not in name  # That one was made from a Python function.
    elif isinstance(thing, FunctionType) and "<locals>" in thing.__code__.co_qualname:
        is_pure = home.partition(".")[0] in _MAKE_PLAIN_CLOSURES
    else:
        is_pure = is_trusted(thing)
    if not is_pure:
        raise refusal(thing)
    if name in _READS_THE_WORLD:
        raise Untraceable(f"it uses {name}(), which depends on more than its arguments")


def refusal(thing: Value) -> Untraceable:
    if isinstance(thing, ModuleType):
        described = f"the module {thing.__name__}"
    elif isinstance(thing, FunctionType):
        described = f"{home_of(thing)}.{thing.__code__.co_qualname.partition('.')[0]}"
    elif isinstance(thing, type | BuiltinFunctionType):
        described = f"{home_of(thing)}.{thing.__name__}"
    else:
        described = f"an object of type {type(thing).__name__}"
    return Untraceable(f"it can reach {described}, whose state jit cannot check (use that outside the function)")
