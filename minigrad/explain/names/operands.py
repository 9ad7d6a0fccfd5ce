"""Which piece of source stands for each operand of a node. One instruction, such as `np.var(x)`, may make several."""

import ast
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...eager.sites import Site
from ...ops.arithmetic import negative
from ...ops.copies import astype, identity
from ...ops.indexing import ARRAY, gather, overwrite
from ...ops.joining import joined, stacked
from ...ops.shapes import permuted, reshaped
from .source import Typed, typed_at

_ALIASES = {"dot": "matmul", "abs": "absolute", "outer": "multiply", "slogdet": "logabsdet", "expit": "sigmoid"}
_OPERATORS: dict[type, tuple[str, ...]] = {
    ast.Add: ("add",),
    ast.Sub: ("subtract",),
    ast.Mult: ("multiply",),
    ast.Div: ("divide",),
    ast.Pow: ("power",),
    ast.Mod: ("remainder",),
    ast.MatMult: ("matmul", "sparse_matmul"),
}


class Use(NamedTuple):
    """`node.args[position]` was typed as `expression`."""

    node: Node
    position: int
    expression: ast.expr
    typed: Typed
    is_padded: bool = False  # The function that it went through may have given it axes of length 1.


def only_adds_axes(node: Node) -> bool:
    return node.op in (gather, reshaped, astype) and bool(node.args) and node.args[0].size == np.prod(node.shape)


class Instructions:
    """The nodes of a graph by the instruction that made them."""

    def __init__(self, ops: list[Node]) -> None:
        self._typed: dict[Site | None, Typed | None] = {None: None}
        self.runs: list[list[Node]] = []
        for _, nodes in groupby(ops, attrgetter("site")):
            run = list(nodes)
            # A loop of one op makes a run of its own at each round.
            self.runs += [[node] for node in run] if self._is_one_op(run) else [run]

    def _is_one_op(self, run: list[Node]) -> bool:
        typed = self.typed(run[0])
        return typed is None or all(node.op is run[0].op and _is_direct(node, typed) for node in run)

    def typed(self, node: Node) -> Typed | None:
        if node.site not in self._typed:
            assert node.site is not None
            self._typed[node.site] = typed_at(node.site)
        return self._typed[node.site]

    def uses(self) -> Iterator[Use]:
        for run in self.runs:
            if typed := self.typed(run[0]):
                yield from _uses_in(run, typed)


def _callee(call: ast.Call) -> str:
    name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
    return _ALIASES.get(name, name)


def _is_direct(node: Node, typed: Typed) -> bool:
    """Whether the node's op is the very one that was typed, so that their operands are in the same order."""
    expression = typed.node
    if isinstance(expression, ast.BinOp | ast.AugAssign):
        return node.op.name in _OPERATORS.get(type(expression.op), ())
    if isinstance(expression, ast.Call):
        return _callee(expression) == node.op.name.removeprefix("sparse_")
    if isinstance(expression, ast.Subscript):
        return node.op in (gather, overwrite)
    return node.op in (negative, identity, permuted)


def _expressions(node: Node, typed: Typed) -> dict[int, ast.expr]:
    """The expression for each argument of a node that `_is_direct`."""
    expression, given = typed.node, typed.arguments()
    if isinstance(expression, ast.Subscript):
        return dict(enumerate(given)) | _indexes(node, expression.slice)
    if node.op in (joined, stacked):
        parts = given[0].elts if given and isinstance(given[0], ast.List | ast.Tuple) else []
        return dict(enumerate(parts, 1)) if len(parts) == len(node.args) - 1 else {}
    if any(isinstance(x, ast.Starred) for x in given):
        return {}
    return dict(enumerate(given[: len(node.args)] if node.op.kind == "elementwise" else given[: len(node.op.rules)]))


def _indexes(node: Node, key: ast.expr) -> dict[int, ast.expr]:
    """The index arrays, which are arguments, and at position -1 - k the number that is the k-th part of the key."""
    at = 1 if node.op is gather else 2
    parts = key.elts if isinstance(key, ast.Tuple) else [key]
    if len(parts) != len(node.args[at]):
        return {}
    arrays = [typed for typed, part in zip(parts, node.args[at]) if part == ARRAY]
    numbers = {-1 - k: typed for k, typed in enumerate(parts) if isinstance(node.args[at][k], int | np.integer)}
    return dict(enumerate(arrays, at + 1)) | numbers


def _uses_in(run: list[Node], typed: Typed) -> Iterator[Use]:
    inside = set(run)
    main = [node for node in run if not only_adds_axes(node)] or run
    if len(main) == 1 and _is_direct(main[0], typed):
        for position, expression in _expressions(main[0], typed).items():
            node = main[0]
            while position >= 0 and (parent := node.parents[position]) in inside:
                assert parent is not None
                node, position = parent, 0
            yield Use(node, position, expression, typed, is_padded=len(run) > 1)
        return
    # Of any other function, only a lone operand is known.
    given = typed.arguments()
    outside = [(node, i) for node in run for i, parent in enumerate(node.parents) if parent and parent not in inside]
    has_arrays = any(type(x) is np.ndarray for node in run for x in node.operands)
    is_numpys = isinstance(typed.node, ast.Call) and any(hasattr(m, _callee(typed.node)) for m in (np, np.linalg))
    is_lone = len({node.parents[i] for node, i in outside}) == 1 and (is_numpys or not has_arrays)
    if is_lone and given and not any(isinstance(part, ast.Name) for x in given[1:] for part in ast.walk(x)):
        yield Use(*outside[0], given[0], typed)
