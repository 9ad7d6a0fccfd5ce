"""Which piece of source stands for each operand of a node. One instruction, such as `np.var(x)`, may make several."""

import ast
from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ...core.node import Node
from ...core.op import Value
from ...eager.sites import Site
from ...ops.arithmetic import negative
from ...ops.copies import astype, identity
from ...ops.indexing import ARRAY, Key, gather, overwrite
from ...ops.joining import joined, stacked
from ...ops.shapes import permuted, reshaped
from .source import Typed, typed_at

# The op that a function or an operator comes down to, where that has another name.
_FUNCTIONS = {"dot": "matmul", "abs": "absolute", "outer": "multiply", "slogdet": "logabsdet", "expit": "sigmoid"}
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.Mod: "remainder",
    ast.MatMult: "matmul",
}


class Operand(NamedTuple):
    """One argument of a node, or one number in the key that it indexes with."""

    node: Node
    position: int
    is_in_key: bool = False

    @property
    def value(self) -> Value:
        return (key_of(self.node) if self.is_in_key else self.node.args)[self.position]

    @property
    def parent(self) -> Node | None:
        return None if self.is_in_key else self.node.parents[self.position]


class Use(NamedTuple):
    """An operand was typed as this expression."""

    operand: Operand
    expression: ast.expr
    typed: Typed
    is_padded: bool = False  # The function that it went through may have given it axes of length 1.


def key_of(node: Node) -> Key:
    """Empty for a node that does no indexing."""
    key: Key = node.args[1] if node.op is gather else node.args[2] if node.op is overwrite else ()
    return key


def operands_of(node: Node) -> list[Operand]:
    numbers = [Operand(node, k, True) for k, part in enumerate(key_of(node)) if isinstance(part, int | np.integer)]
    return [Operand(node, i) for i in range(len(node.args))] + numbers


class Instructions:
    """The nodes of a graph in `runs`, each made by one instruction."""

    def __init__(self, ops: list[Node]) -> None:
        self._typed: dict[Site, Typed | None] = {}
        self.runs: list[list[Node]] = []
        for _, nodes in groupby(ops, attrgetter("site")):
            run = list(nodes)
            # A loop of one op makes a run of its own in each round.
            self.runs += [[node] for node in run] if self._is_one_op(run) else [run]

    def _is_one_op(self, run: list[Node]) -> bool:
        typed = self.typed(run[0])
        return typed is None or all(node.op is run[0].op and _is_direct(node, typed) for node in run)

    def typed(self, node: Node) -> Typed | None:
        if node.site is None:
            return None
        if node.site not in self._typed:
            self._typed[node.site] = typed_at(node.site)
        return self._typed[node.site]

    def uses(self) -> Iterator[Use]:
        for run in self.runs:
            typed = self.typed(run[0])
            main = [node for node in run if not _only_adds_axes(node)] or run
            if typed and len(main) == 1 and _is_direct(main[0], typed):
                for operand, expression in _expressions(main[0], typed):
                    while operand.parent is not None and operand.parent in run:
                        operand = Operand(operand.parent, 0)
                    yield Use(operand, expression, typed, is_padded=len(run) > 1)
            elif typed:
                yield from _lone_operand(run, typed)


def _only_adds_axes(node: Node) -> bool:
    return node.op in (gather, reshaped, astype) and node.args[0].size == np.prod(node.shape)


def callee_of(call: ast.Call) -> str:
    return call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)


def _is_direct(node: Node, typed: Typed) -> bool:
    """Whether the node's op is the very one that was typed, so that their operands are in the same order."""
    expression, name = typed.node, node.op.name.removeprefix("sparse_")
    if isinstance(expression, ast.BinOp | ast.AugAssign):
        return name == _OPERATORS.get(type(expression.op))
    if isinstance(expression, ast.Call):
        return name == _FUNCTIONS.get(callee_of(expression), callee_of(expression))
    if isinstance(expression, ast.Subscript):
        return node.op in (gather, overwrite)
    return node.op in (negative, identity, permuted)


def _expressions(node: Node, typed: Typed) -> list[tuple[Operand, ast.expr]]:
    given, first = typed.arguments(), 0
    if any(isinstance(x, ast.Starred) for x in given):
        return []
    if node.op in (joined, stacked):
        is_listed = isinstance(given[0], ast.List | ast.Tuple) and len(given[0].elts) == len(node.args) - 1
        given, first = getattr(given[0], "elts", []) if is_listed else [], 1
    count = len(node.args) if node.op.kind == "elementwise" else len(node.op.rules)
    found = [(Operand(node, i), expression) for i, expression in enumerate(given[:count], first)]
    return found + (_indexes(node, typed.node.slice) if isinstance(typed.node, ast.Subscript) else [])


def _indexes(node: Node, typed_key: ast.expr) -> list[tuple[Operand, ast.expr]]:
    """The numbers of a key, and its index arrays, which are the node's last arguments."""
    key, parts = key_of(node), typed_key.elts if isinstance(typed_key, ast.Tuple) else [typed_key]
    if len(parts) != len(key):
        return []
    arrays = [expression for expression, part in zip(parts, key) if part == ARRAY]
    found = [(Operand(node, i), expression) for i, expression in enumerate(arrays, len(node.args) - len(arrays))]
    return found + [(operand, parts[operand.position]) for operand in operands_of(node) if operand.is_in_key]


def _lone_operand(run: list[Node], typed: Typed) -> Iterator[Use]:
    """A function that makes several nodes tells which operand is which only if it has just one."""
    inside, given = set(run), typed.arguments()
    outside = [x for node in run for x in operands_of(node) if x.parent is not None and x.parent not in inside]
    has_arrays = any(type(x) is np.ndarray for node in run for x in node.operands)
    is_numpys = isinstance(typed.node, ast.Call) and any(hasattr(m, callee_of(typed.node)) for m in (np, np.linalg))
    is_lone = len({operand.parent for operand in outside}) == 1 and (is_numpys or not has_arrays)
    if is_lone and given and not any(isinstance(part, ast.Name) for x in given[1:] for part in ast.walk(x)):
        yield Use(outside[0], given[0], typed)
