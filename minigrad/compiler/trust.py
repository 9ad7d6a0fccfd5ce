"""The library code that `jit` takes on trust: its results depend on its arguments alone, and it changes only those."""

from types import FunctionType, ModuleType

import numpy as np

# Each includes the modules inside it.
_TRUSTED = {
    *"builtins math cmath operator _operator itertools functools _functools collections _collections".split(),
    *"abc _abc typing types numbers enum dataclasses copy contextlib heapq _heapq bisect _bisect".split(),
    *"statistics fractions numpy scipy.special scipy.linalg scipy.sparse scipy.constants".split(),
    *[f"minigrad.{name}" for name in "core ops eager transforms nn optim compiler".split()],
}
_READS_THE_WORLD = {
    *"open input eval exec compile __import__ globals id breakpoint memoryview".split(),
    *"load save savez savez_compressed loadtxt savetxt genfromtxt fromfile fromregex memmap open_memmap".split(),
    *"seterr geterr seterrcall set_printoptions get_printoptions datetime64 load_npz save_npz".split(),
}
NEW_RANDOM_NUMBERS = (
    "it makes or seeds a random generator (draw the numbers outside and pass them in, or use nn.Dropout)"
)

# With one of these, code can get at an attribute without naming it.
REFLECTION = frozenset(
    "getattr setattr delattr hasattr vars dir attrgetter methodcaller asdict astuple replace fields deepcopy".split()
)
# Trusted code calls these on whatever it is given.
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
    owner = getattr(thing, "__objclass__", thing)
    return str(getattr(owner, "__module__", None))


def is_trusted(thing: object) -> bool:
    """Whether a function, class or module is in a trusted library."""
    parts = home_of(thing).split(".")
    return parts[0] in _TRUSTED or ".".join(parts[:2]) in _TRUSTED


def objection_to(thing: object) -> str | None:
    """Why a trusted library's function or class is an exception, if it is one."""
    name = getattr(thing, "__name__", "")
    if home_of(thing).startswith("numpy.random") or thing in (np.random.seed, np.random.set_state):
        return NEW_RANDOM_NUMBERS
    return f"it uses {name}(), which depends on more than its arguments" if name in _READS_THE_WORLD else None
