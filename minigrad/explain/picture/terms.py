"""The expressions in a picture's boxes: the ops as they were typed, in the names of other boxes."""

import ast
from collections.abc import Container, Iterator

import numpy as np

from ...core.node import Node
from ...core.op import Array, Op, Value
from ...ops.arithmetic import multiply
from ...ops.copies import detach
from ...ops.indexing import ARRAY, diagonal_of, gather
from ...ops.products import matmul, sparse_matmul
from ...ops.shapes import permuted, reshaped
from ...ops.statistics import centred
from ..formula.literal import Constants, for_people
from ..names.arrays import is_obvious
from ..names.name import COUNTER, Name
from ..names.operands import Operand, callee_of
from ..names.source import text_of
from ..notation import EYE, ONES, RANGE, ZEROS, Text, step, symbol
from .outline import Outline

_MOST_OPERANDS = 7
_MOST_OPS = 40
_PLUMBING = (gather, reshaped, diagonal_of, centred)


class TooLong(Exception):
    """No box could hold the expression."""


class Terms:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.labels, self.naming = outline, outline.labels, outline.labels.naming
        self._constants = Constants(self.labels.letters)
        self._unnamed: dict[int, tuple[Value, Value]] = {}
        runs = [run for run in self.naming.instructions.runs if 1 < len(run) <= _MOST_OPS]
        self._calls = {run[-1]: run for run in runs if any(node.op in _PLUMBING for node in run)}
        self._inside: Container[Node] = ()
        self._now: int | None = None
        self._room = 0

    def of(self, node: Node, inside: Container[Node], now: int | None = None) -> Value:
        """It opens up unnamed constants and the nodes `inside`. Rounds are counted from `now`, as in h[t − 1]."""
        self._inside, self._now, self._room = inside, now, _MOST_OPS
        return self._op(node)

    def name(self, node: Node, now: int | None = None) -> Name:
        name, member = self.labels.of(node), self.naming.members.get(node)
        if member is None or now is None or not name.text.startswith(member.family.text + "["):
            return name
        number = name.text.removeprefix(member.family.text).strip("[]")  # In a list of the user's it may be another.
        return Name(f"{member.family.text}[{self._round(int(number), now)}]", node.shape) if number.isdigit() else name

    def _round(self, number: int, now: int | None) -> str:
        if now is None:
            return str(number)
        return self.labels.counter + ("" if number == now else f" {'−' if number < now else '+'} {abs(number - now)}")

    def _op(self, node: Node) -> Value:
        self._room -= 1
        if self._room < 0:
            raise TooLong
        if (call := self._as_called(node)) is not None:
            return call
        if node.op is permuted and list(node.args[1]) == sorted(node.args[1]):
            return self._argument(node, 0)
        if len(node.args) > _MOST_OPERANDS:
            first, last = self._argument(node, 1), self._argument(node, len(node.args) - 1)
            return step(node.op, node.args[0], first, symbol(Name("…")), last, shape=node.shape)
        args = [self._argument(node, i) for i in range(len(node.args))]
        if node.op is gather:
            numbers = {k: self.naming.data.graphs.get(Operand(node, k, is_in_key=True)) for k in range(len(args[1]))}
            if len(args) == 2 and any(numbers.values()):
                key = tuple(ARRAY if numbers[k] else part for k, part in enumerate(args[1]))
                args = [args[0], key, *[self._data(number) for number in numbers.values() if number]]
        return for_people(matmul if node.op is sparse_matmul else node.op, args, node.shape)

    def _as_called(self, node: Node) -> Value:
        """`solve(K, y)` or `var(x)`, for a function of NumPy's that moved entries about on its way to this node."""
        run, typed = self._calls.get(node, []), self.naming.instructions.typed(node)
        if not run or typed is None or not isinstance(typed.node, ast.Call):
            return None
        callee = callee_of(typed.node)
        if not any(hasattr(m, callee) for m in (np, np.linalg)) or any(x not in self._inside for x in run[:-1]):
            return None
        operands = {Text()(x): x for x in self._from_outside(run)}
        args = []
        for argument in typed.arguments():
            if _is_literal(argument):
                args.append(symbol(Name(text_of(argument))))
            else:  # With several operands, only the same text tells which is which.
                args.append(operands.pop(next(iter(operands)) if len(operands) == 1 else text_of(argument), None))
        if operands or any(x is None for x in args) or not all(_is_literal(x.value) for x in typed.node.keywords):
            return None
        keywords = [symbol(Name(text_of(keyword))) for keyword in typed.node.keywords]
        return step(Op(callee, lambda: None), *args, *keywords, shape=node.shape)

    def _from_outside(self, run: list[Node]) -> Iterator[Value]:
        for node in run:
            for i, parent in enumerate(node.parents):
                if data := self.naming.data.graphs.get(Operand(node, i)):
                    yield self._data(data.operands[0] if data.op is reshaped else data)
                elif parent is not None and parent not in run:
                    yield self._operand(parent)

    def _argument(self, node: Node, i: int) -> Value:
        constant, parent = self.naming.data.graphs.get(Operand(node, i)), node.parents[i]
        if constant is not None:
            return self._data(constant)
        return self._plain(node.args[i]) if parent is None else self._operand(parent)

    def _operand(self, node: Node) -> Value:
        if node in self.outline.sources and node not in self._inside:
            return symbol(self.name(node, self._now))
        return self._op(node) if node.args else self._plain(node.value)

    def _plain(self, value: Value) -> Value:
        if is_obvious(value) and value.ndim and value.size:
            return _obvious(value)
        if id(value) not in self._unnamed:
            self._unnamed[id(value)] = value, self._constants.of(value)
        return self._unnamed[id(value)][1]

    def _data(self, node: Node) -> Value:
        if node.op is detach and (source := node.parents[0]):
            return self._operand(source)
        if node.parents:
            args = [self._data(parent) if parent else arg for arg, parent in zip(node.args, node.parents)]
            return for_people(node.op, args, node.shape)
        name, member = self.labels.name_of_data(node), self.naming.members.get(node)
        if member is None:
            return self._plain(node.value) if name is None else symbol(name)
        text = self._round(member.round, self._now)
        position = symbol(Name(text, is_compound=" " in text)) if self._now is not None else int(member.round)
        if member.family is COUNTER:
            return position
        return step(gather, symbol(member.family), (ARRAY,), position, shape=node.shape)


def _is_literal(expression: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(expression))


def _obvious(value: Array) -> Value:
    first, shape = value.item(0), value.shape
    if not np.all(value == first):
        return step(RANGE, value.size, shape=shape) if value.size in shape else step(EYE, len(value), shape=shape)
    filled = step(ONES if first else ZEROS, shape if value.ndim > 1 else value.size, shape=shape)
    return filled if first in (0, 1) else step(multiply, first, filled)
