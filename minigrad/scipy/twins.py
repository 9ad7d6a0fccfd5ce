"""What makes a function here the twin of one of SciPy's."""

from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from ..core.op import Function, Value
from ..eager.dispatch import composed_or_plain
from ..ops.base import holds_tensor


def has_tensor(args: tuple[Value, ...], keywords: dict[str, Value]) -> bool:
    return holds_tensor(args) or holds_tensor(list(keywords.values()))


def twin_in(module: ModuleType) -> Callable[[Function], Callable[..., Any]]:
    """A decorator that leaves a call with no tensor to the module's function of the same name."""

    def decorate(composition: Function) -> Function:
        original = getattr(module, composition.__name__)

        @wraps(composition)
        def twin(*args: Value, **keywords: Value) -> Value:
            if not has_tensor(args, keywords):
                return original(*args, **keywords)
            return composed_or_plain(composition, original, args, keywords)

        return twin

    return decorate


def the_rest_of(module: ModuleType) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the names that have no twin."""

    def attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(module, name)

    return attribute
