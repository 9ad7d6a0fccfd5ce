"""What the user calls things, and the two warnings."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import Any

import numpy as np

from .node import Node, Variable, as_written
from .ops.base import Op, Recorder, Value, shape_of

_PACKAGE = os.path.dirname(__file__) + os.sep
_OPS = _PACKAGE + "ops" + os.sep
_NUMPY = os.path.dirname(np.__file__) + os.sep


class BroadcastWarning(UserWarning):
    """Two shapes broadcast in a way that is almost always a slip."""


class NonFiniteWarning(RuntimeWarning):
    """A loss or a gradient came out infinite or NaN."""


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith((_PACKAGE, _NUMPY))


def is_inside_an_op() -> bool:
    return any(frame.f_code.co_filename.startswith(_OPS) for frame in _frames())


def warn(message: str, category: type[Warning]) -> None:
    """Warn at the user's own line."""
    level = next((i for i, frame in enumerate(_frames()) if not _is_ours(frame)), 0)
    warnings.warn(message, category, stacklevel=level + 1)


def caller_variables() -> dict[str, Any]:
    """The variables of the nearest code outside this package: its locals first, then its globals."""
    frame = next((frame for frame in _frames() if not _is_ours(frame)), None)
    scope = {**frame.f_locals, **frame.f_globals, **frame.f_locals} if frame else {}
    return {name: value for name, value in scope.items() if not name.startswith(("_", "@", "."))}


def key_of(node: Node) -> object:
    """What a name belongs to: a parameter keeps its name through its updates."""
    return node.note if type(node.note) is Variable else node


class Names:
    """The names of nodes: the ones given by `name=`, or else those of the variables that hold them."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.variables = variables
        self._names: dict[object, str] = {}
        held = list(variables.items())
        for name, value in variables.items():
            if isinstance(value, Recorder | type):
                continue
            if hasattr(type(value), "named_parameters"):
                # A name that begins with a position, such as 0.weight, reads better as model[0].weight.
                held += [(re.sub(r"^(\d+)", rf"{name}[\1]", path), p) for path, p in value.named_parameters()]
            elif type(value) is dict and len(value) <= 1000:
                held += [(key, item) for key, item in value.items() if isinstance(key, str)]
            elif type(value) in (list, tuple) and len(value) <= 1000:
                held += [(f"{name}[{i}]", item) for i, item in enumerate(value)]
        for name, value in held:
            if isinstance(value, Recorder):
                self._names.setdefault(key_of(value._node), name)  # type: ignore[attr-defined]

    def of(self, node: Node) -> str | None:
        return node.note and node.note.name or self._names.get(key_of(node))


def first_non_finite(value: Value, among: Value = True) -> tuple[int, ...] | None:
    bad = ~np.isfinite(value) & among
    return tuple(map(int, np.unravel_index(np.argmax(bad), bad.shape))) if bad.any() else None


def warn_non_finite(node: Node, index: tuple[int, ...], value: Value, in_gradient: bool) -> None:
    names, node = Names(caller_variables()), as_written(node)
    call = name = names.of(node)
    if node.parents and type(node.note) is not Variable:
        operands = [x for x in node.operands if type(x) is Node or isinstance(x, np.ndarray | float | int)]
        shown = [_brief(x, names) for x in operands if not isinstance(x, bool)]
        call = f"{name + ' = ' if name else ''}{node.op.name}({', '.join(shown)})"
    where = f" at index {index[0] if len(index) == 1 else index}" if index else ""
    if in_gradient:
        cause = f"the gradient is not finite: it first became {value} in the derivative of {call}{where}"
    else:
        cause = f"the loss is not finite: {call or 'an input'} is {value}{where}"
        if any(type(x) is np.ndarray and first_non_finite(x) is not None for x in node.operands):
            cause += ", from data that is not finite itself"
    warn(cause, NonFiniteWarning)


def _brief(operand: Value, names: Names) -> str:
    value = operand.value if type(operand) is Node else operand
    return type(operand) is Node and names.of(operand) or ("..." if shape_of(value) else f"{value:g}")


def _sources(x: Value) -> list[Value]:
    """`x` and what it was computed from entry by entry, a few ops back."""
    found = [x]
    for item in found:
        if type(item) is Node and item.op and len(found) < 24:
            typed = as_written(item)
            if typed.op.kind in ("elementwise", "along") or typed.op.name == "astype":
                found += [p for p in typed.parents if p and p.value.shape == item.value.shape and p not in found]
    return found


def _made_by(x: Value, *kinds: str) -> list[Node]:
    return [s for s in _sources(x) if type(s) is Node and s.op and (s.op.kind in kinds or s.op.name in kinds)]


def _forgotten_keepdims(op: Op, whole: Value, reduced: Value) -> str | None:
    if op.name not in ("subtract", "divide") or type(whole) is not Node:
        return None
    related = _sources(whole)
    for reduction in _made_by(reduced, "reduction"):
        if reduction.parents and reduction.args[1:] == [(whole.value.ndim - 1,), False]:
            rescaled = any(p and p.value.shape[-1:] == (1,) for source in related for p in source.parents)
            if not rescaled and any(source in related for source in _sources(reduction.parents[0])):
                return (
                    f"{reduction.op.name} over the last axis gave one number per row, but shape "
                    f"{reduced.value.shape} lines them up with the columns of {whole.value.shape}; pass keepdims=True"
                )
    return None


def _column_against_vector(op: Op, column: Value, vector: Value) -> str | None:
    if type(column) is not Node:
        # NumPy gives the axis that x[:, None] adds a stride of 0.
        on_purpose = column.strides[1] == 0 and not _made_by(vector, "matmul")
    else:
        unknown = any(not source.parents for source in _made_by(column, "elementwise"))
        reshapes = _made_by(column, "reshape", "transpose")
        on_purpose = bool(
            unknown
            or any(None in s.args[1] for s in _made_by(column, "index") if s.parents)
            or any(not s.parents for s in _made_by(column, "index"))
            or reshapes
            and not (op.name == "subtract" and any(_made_by(s.parents[0], "matmul") for s in reshapes if s.parents))
        )
    if on_purpose or op.name != "subtract" and (_made_by(vector, "reduction") or _made_by(column, "reduction")):
        return None
    n = len(column.value if type(column) is Node else column)
    return (
        f"shapes ({n}, 1) and ({n},) broadcast to ({n}, {n}), pairing every entry with every other; use .ravel() "
        "on the column to pair them one to one, or write x[:, None] if all pairs are meant"
    )


def check_broadcast(op: Op, left: Value, right: Value) -> None:
    """Warn of the two classic slips. Both give a result whose last two axes are equal in length."""
    shapes = [shape_of(x.value if type(x) is Node else x) for x in (left, right)]
    if len(shapes[0]) < len(shapes[1]):
        left, right, shapes = right, left, shapes[::-1]
    wide, narrow = shapes
    if not narrow or narrow[-1] < 2 or len(wide) != len(narrow) + 1:
        return
    if wide == (*narrow, 1) and len(narrow) == 1:
        message = _column_against_vector(op, left, right)
    else:
        message = _forgotten_keepdims(op, left, right) if wide == (*narrow, narrow[-1]) else None
    if message and not is_inside_an_op():
        warn(message, BroadcastWarning)
