"""The statements of the user's code, their runs, and the variables that they read and write."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...core.op import Array, Value
from ...eager.handle import Handle
from ...eager.interpreter import node_of
from ..names.source import Source, target_of, word_in

_PURE = ("str", "len", "range", "np.arange")


@dataclass(eq=False)
class Statement:
    """An assignment, or else an expression that is returned, put in a container or looped over."""

    node: ast.Assign | ast.AugAssign | ast.expr
    source: Source
    filename: str

    @property
    def target(self) -> ast.expr | None:
        if isinstance(self.node, ast.expr):
            return None
        return self.node.targets[0] if isinstance(self.node, ast.Assign) else self.node.target

    @property
    def value(self) -> ast.expr:
        return self.node if isinstance(self.node, ast.expr) else self.node.value

    @property
    def text(self) -> str:
        is_one_line = self.node.lineno == self.node.end_lineno
        return is_one_line and ast.get_source_segment(self.source.text, self.node) or ast.unparse(self.node)

    @property
    def is_a_header(self) -> bool:
        """Whether it is what a `for` runs over."""
        return isinstance(self.source.parents[self.node], ast.For) and isinstance(self.node, ast.expr)

    @property
    def is_a_copy(self) -> bool:
        """Whether it only hands a value on."""
        return not isinstance(self.node, ast.AugAssign) and is_a_read(self.value)


@dataclass(eq=False)
class Event:
    """One run of a statement. An input that no statement made is there as its value."""

    statement: Statement
    scope: dict[str, Value]
    inputs: list[Event | Array] = field(default_factory=list)
    reads: dict[str, Event | Array] = field(default_factory=dict)  # Those inputs that it names.
    value: Value = None  # An array, if it is a number or has numbers.
    before: Value = None  # What its target held.
    name: str | None = None
    caller: Event | None = None


def is_a_read(node: ast.AST) -> bool:
    """A variable, or a part of one, which can be evaluated again with no effect."""
    if isinstance(node, ast.Subscript):
        calls = [part for part in ast.walk(node.slice) if isinstance(part, ast.Call)]
        return is_a_read(node.value) and all(ast.unparse(call.func) in _PURE for call in calls)
    return is_a_read(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def as_numbers(x: object) -> Array | None:
    """A copy of an array or of a number, and None for anything else."""
    x = node_of(x).value if isinstance(x, Handle) else x
    is_array = type(x) is np.ndarray and x.dtype.kind in "fiub"
    return (
        np.array(x, float) if is_array or isinstance(x, np.floating | np.integer) or type(x) in (int, float) else None
    )


def evaluated(node: ast.expr, scope: dict[str, Value]) -> Value:
    """The value of a read, or None if it has none."""
    if isinstance(node, ast.Name):
        return scope.get(node.id)
    try:
        return eval(ast.unparse(node), scope) if is_a_read(node) else None
    except LookupError, AttributeError, NameError, TypeError, ValueError:
        return None


def whole_target(target: ast.expr, scope: dict[str, Value]) -> ast.expr:
    """A write to some entries of an array makes a new value of the whole."""
    while isinstance(target, ast.Subscript) and type(evaluated(target.value, scope)) is np.ndarray:
        target = target.value
    return target


def reads_in(node: ast.AST, scope: dict[str, Value]) -> Iterator[ast.expr]:
    """The variables that a statement reads, with the entries of dicts and lists, and the attributes of objects."""
    if isinstance(node, ast.Assign) and whole_target(node.targets[0], scope) is node.targets[0]:
        node = node.value
    if isinstance(node, ast.expr) and is_a_read(node):
        owner = getattr(node, "value", None)
        if owner is None or as_numbers(evaluated(owner, scope)) is None:
            yield node
            return
        if getattr(node, "attr", None) in ("shape", "size", "ndim", "dtype"):
            return
    for child in ast.iter_child_nodes(node):
        yield from reads_in(child, scope)


def name_of(statement: Statement, target: ast.expr | None, scope: dict[str, Value]) -> str | None:
    parent = statement.source.parents[statement.node]
    if isinstance(parent, ast.Dict):
        key = parent.keys[parent.values.index(statement.value)]
        return str(key.value) if isinstance(key, ast.Constant) else None
    target = target or target_of(statement.source, statement.node)
    if isinstance(target, ast.Subscript) and is_a_read(target):
        key = eval(ast.unparse(target.slice), scope) if word_in(target.slice) else evaluated(target.slice, scope)
        if isinstance(key, str):
            return key if key.startswith("d") else f"{ast.unparse(target.value)}[{key!r}]"
        return ast.unparse(target.value)
    return None if target is None or isinstance(target, ast.Tuple) else ast.unparse(target)
