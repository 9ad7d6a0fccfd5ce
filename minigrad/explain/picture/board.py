"""Expressions as on a blackboard, in plain Unicode: 3(a + bc)."""

import math
import re

from ...core.op import Op, Shape, Value
from ...graph.expression import Step
from ...ops import discrete
from ...ops.arithmetic import divide, multiply, negative, power
from ...ops.products import matmul
from ..notation import ATOM, COMPARISONS, POWER, PRODUCT, SIGN, SYMBOL, Text, Written, is_a, is_number, ndim_of
from .figures import number

_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹"
_SUPERSCRIPTS = str.maketrans("0123456789-", _DIGITS + "⁻")


class Board(Text):
    minus = "−"
    comparisons = COMPARISONS | {
        discrete.less_equal: "≤",
        discrete.greater_equal: "≥",
        discrete.equal: "=",
        discrete.not_equal: "≠",
    }
    shows_keepdims = False

    def number(self, x: float) -> str:
        return "π" if x == math.pi else number(float(x))

    def function(self, op: Op) -> str:
        return op.symbol or op.name

    def multiply(self, x: Value, y: Value) -> Written:
        left = self(x, SIGN if is_a(x, divide) or is_a(x, matmul) and ndim_of(y) else PRODUCT)
        right = self(y, PRODUCT if is_a(y, matmul) and not ndim_of(x) else POWER)
        is_plain_number = is_number(x) and left[-1].isdigit() and "e" not in left
        side_by_side = (is_plain_number or self._is_compact(x)) and self._is_compact(y) and left != right
        # Matrices side by side would read as a matrix product, and a dot between vectors as a dot product.
        if min(ndim_of(x), ndim_of(y)) > 0 and (max(ndim_of(x), ndim_of(y)) > 1 or not side_by_side):
            return f"{left} ⊙ {right}", PRODUCT
        return left + ("" if side_by_side else " · ") + right, PRODUCT

    def _is_compact(self, x: Value) -> bool:
        """Whether a factor can stand right beside another: a letter, a bracket, or a power or product of these."""
        if type(x) is not Step:
            return False
        if x.op is SYMBOL and not x.args[0].is_compound:
            return len(self(x)) == 1 and self(x).isalpha()
        if x.op is multiply:
            return not re.search("[·⊙]", self(x))
        is_raised = x.op is power and self(x)[-1] in _DIGITS or x.op is negative
        return self._is_compact(x.args[0]) if is_raised else self.write(x)[1] < PRODUCT

    def power(self, x: Value, y: Value) -> Written:
        is_whole = is_number(y) and abs(y) < 100 and y == int(y)
        return self(x, ATOM) + (str(int(y)).translate(_SUPERSCRIPTS) if is_whole else "^" + self(y, ATOM)), POWER

    def transpose(self, x: Value, order: Shape) -> Written | None:
        return (self(x, ATOM) + "ᵀ", POWER) if order == (1, 0) else super().transpose(x, order)
