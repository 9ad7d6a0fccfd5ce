"""Which of a function's arguments are checked, and which part of `analytic`'s result goes with each."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import combinations

import numpy as np

from ...core.op import Function, Value
from ...eager.parameters import parameter_of
from ...eager.tensor import Tensor
from ...ops.base import as_array
from ...transforms.trees import DICTS, branches, flatten


def plain(x: Value) -> Value:
    x = as_array(x)
    return x.numpy() if isinstance(x, Tensor) else x


def _is_frozen(p: Tensor) -> bool:
    state = parameter_of(p._node)
    return state is not None and state.is_frozen


def tree_of(arg: Value) -> Value:
    if hasattr(arg, "named_parameters"):
        return {name: p for name, p in arg.named_parameters() if not _is_frozen(p)}
    return arg


def _leaves(arg: Value) -> list[Value]:
    return flatten(tree_of(arg), lists_of_numbers=True)[0]


def _is_container(arg: Value) -> bool:
    return [id(x) for x in _leaves(arg)] != [id(arg)]


def _kinds(arg: Value) -> set[str]:
    try:
        return {as_array(x).dtype.kind for x in _leaves(arg)} or {"other"}
    except TypeError, ValueError:
        return {"other"}


def labels_of(f: Function, count: int) -> list[str]:
    declared = []
    with suppress(TypeError, ValueError):
        declared = [p.name for p in inspect.signature(f).parameters.values() if p.kind < p.VAR_POSITIONAL]
    return [declared[i] if i < len(declared) else f"arg{i}" for i in range(count)]


def default_argnums(args: Sequence[Value]) -> list[int]:
    """The parameters if there are any; else the first argument and those that hold floats, or all the numbers."""
    numeric = [i for i, arg in enumerate(args) if _kinds(arg) <= {"f", "i", "u"}]
    wanted = [i for i in numeric if any(isinstance(x, Tensor) and x.requires_grad for x in _leaves(args[i]))]
    real = [i for i in numeric if "f" in _kinds(args[i])]
    return wanted or (sorted({*numeric[:1], *real}) if real else numeric)


def _entry(given: Mapping[object, Value], key: object) -> Value:
    return given.get(key, given.get(f"d{key}"))


def aligned(arg: Value, given: Value) -> list[Value]:
    """The analytic gradient for each array of an argument. In a dict, the key "dW" serves for "W"."""
    arg = tree_of(arg)
    if isinstance(arg, DICTS):
        if missing := [key for key in arg if not isinstance(given, DICTS) or _entry(given, key) is None]:
            raise ValueError(f"analytic must be a dict with a gradient for each key; it has none for {missing}")
        return [x for key, value in arg.items() for x in aligned(value, _entry(given, key))]
    if _is_container(arg):
        if not hasattr(given, "__len__") or len(given) != len(arg):
            raise ValueError(f"analytic must give {len(arg)} gradients for an argument that holds {len(arg)} arrays")
        return [x for value, part in zip(arg, given) for x in aligned(value, part)]
    if isinstance(given, DICTS):
        raise ValueError(f"analytic gave a dict with keys {list(given)}, which match no argument; set argnums")
    return [plain(given)]


def _fits(arg: Value, given: Value) -> bool:
    with suppress(ValueError, TypeError):
        return [np.shape(x) for x in _leaves(arg)] == [g.shape for g in aligned(arg, given)]
    return False


def per_argument(f: Function, args: Sequence[Value], given: Value, argnums: list[int] | None) -> dict[int, Value]:
    """Pair an analytic gradient, or several, with their arguments: by `argnums`, by name, by shape or in order."""
    chosen, labels = argnums or default_argnums(args), labels_of(f, len(args))
    if isinstance(given, DICTS) and not any(isinstance(tree_of(args[i]), DICTS) for i in chosen):
        if stubs := [labels[i] for i in chosen if given.get(f"d{labels[i]}", given.get(labels[i], 0)) is None]:
            raise ValueError(
                f"analytic gave None as the gradient for {', '.join(stubs)}; leave out one that is not wanted"
            )
        by_name = {i: part for i in argnums or range(len(args)) if (part := _entry(given, labels[i])) is not None}
        return by_name or {chosen[0]: given}
    first = args[chosen[0]]
    if _is_container(first):
        several = len(_leaves(given)) > len(_leaves(first))
    else:
        several = isinstance(given, tuple) or _is_container(given) or np.ndim(first) == 0
    parts = list(given) if several and isinstance(given, list | tuple) else [given]
    chosen = chosen if argnums or len(parts) <= len(chosen) else list(range(len(args)))
    if not parts or len(parts) > len(chosen) or argnums and len(parts) != len(chosen):
        raise ValueError(f"analytic gave {len(parts)} gradients for {len(chosen)} arguments; set argnums to match")

    def score(positions: tuple[int, ...]) -> int:
        return sum(_fits(args[i], part) for i, part in zip(positions, parts))

    # One gradient of the wrong shape is more likely a mistake than meant for a later argument.
    may_move = len(chosen) <= 12 and (len(parts) > 1 or isinstance(parts[0], DICTS))
    chosen = list(max(combinations(chosen, len(parts)), key=score)) if may_move else chosen
    return {i: part for i, part in zip(chosen, parts) if part is not None}


def with_named(f: Function, args: Sequence[Value], result: Value, paired: dict[int, Value]) -> dict[int, Value]:
    """Beside the keys of a dict argument, a dict of gradients may have one for another argument, such as "dX"."""
    if not isinstance(result, DICTS):
        return paired
    named = {i: _entry(result, label) for i, label in enumerate(labels_of(f, len(args))) if _kinds(args[i]) == {"f"}}
    return paired | {i: part for i, part in named.items() if part is not None and i not in paired}


def left_over(result: Value, args: Sequence[Value], paired: dict[int, Value]) -> dict[str, Value]:
    """The parts of `analytic`'s result that went with no argument, by their keys."""
    used = {id(x) for i, part in paired.items() for x in _parts_for(tree_of(args[i]), part)}
    found: dict[str, Value] = {}

    def visit(part: Value, key: str) -> None:
        if part is None:
            return
        inner = branches(part, lists_of_numbers=True)
        if id(part) not in used and (inner is None or not any(id(x) in used for x in _leaves(part))) and key:
            found[key] = part
        elif id(part) not in used:
            for name, item in (inner or {}).items():
                visit(item, name if isinstance(name, str) else f"analytic[{name}]")

    visit(result, "")
    return found


def _parts_for(arg: Value, given: Value) -> list[Value]:
    if isinstance(arg, DICTS):
        return [x for key, value in arg.items() for x in _parts_for(tree_of(value), _entry(given, key))]
    return [given, *_leaves(given)] if not isinstance(given, DICTS) else [given]
