"""A call of a NumPy function, as its tensor form takes it."""

import inspect
from functools import cache

import numpy as np

from ..core.op import Function, Value
from ..ops.base import as_array, holds_tensor

# The argument that is a sequence of arrays, and not one array, where a function has one.
_SEQUENCES: dict[Function, tuple[int, str]] = {
    **dict.fromkeys((np.concatenate, np.stack, np.block, np.linalg.multi_dot), (0, "arrays")),
    **dict.fromkeys((np.hstack, np.vstack, np.dstack, np.column_stack), (0, "tup")),
    np.select: (1, "choicelist"),
    np.choose: (1, "choices"),
}
LISTS = frozenset({list, tuple})
_NO_EFFECT = ("subok", "overwrite_input")  # Whatever they are, the result is the same.


def _stacked(x: Value) -> Value:
    return as_array(x) if type(x) in LISTS and holds_tensor(x) else x


def with_lists_stacked(
    function: Function, args: tuple[Value, ...], keywords: dict[str, Value]
) -> tuple[tuple[Value, ...], dict[str, Value]]:
    """A list that holds tensors, where the function takes an array, becomes one tensor."""
    position, name = _SEQUENCES.get(function, (-1, ""))
    if position == 0 and args and not keywords and type(args[0]) in LISTS and LISTS.isdisjoint(map(type, args[0])):
        return args, keywords

    def converted(x: Value, is_sequence: bool) -> Value:
        if is_sequence and type(x) in LISTS:
            return x if function is np.block else [_stacked(item) for item in x]
        return _stacked(x)

    args = tuple([converted(x, i == position) for i, x in enumerate(args)])
    return args, {key: converted(x, key == name) for key, x in keywords.items()}


@cache
def _parameters(function: Function) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(function).parameters)


@cache
def plain_positions(function: Function) -> int:
    """How many arguments mean the same by position on tensors: those before `out`."""
    names = [name for name, p in _parameters(function).items() if p.kind is not p.KEYWORD_ONLY]
    return names.index("out") if "out" in names and function is not np.einsum else 1 << 30


def without_defaults(
    function: Function, args: tuple[Value, ...], keywords: dict[str, Value]
) -> tuple[tuple[Value, ...], dict[str, Value]]:
    """The same call, with names for the arguments from `out` on, and without those that only repeat a default."""
    parameters, plain = _parameters(function), plain_positions(function)
    if len(args) > plain:
        args, keywords = args[:plain], dict(zip(list(parameters)[plain:], args[plain:])) | keywords
    kept = {}
    for name, value in keywords.items():
        default = parameters[name].default if name in parameters else inspect.Parameter.empty
        is_default = value is default or type(value) is str and value == default or name == "out" and value is None
        if not is_default and name not in _NO_EFFECT:
            kept[name] = value
    return args, kept
