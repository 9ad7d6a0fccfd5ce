"""Plain arithmetic in the user's source, such as `lambd / (2 * m)`: run forward to check it, and backward to solve it.

None of the user's code is run. Whatever is not one of the few operations here is an *atom*, known by its text.
"""

import ast
from collections.abc import Callable

import numpy as np

from ...core.node import Node, leaf, record
from ...core.op import Op, Value
from ...ops import discrete
from ...ops.arithmetic import add, divide, multiply, negative, power, subtract
from ...ops.elementary import cos, exp, log, sin, sqrt, tan, tanh
from ...ops.linalg import inv
from ...ops.products import matmul
from ...ops.shapes import permuted
from .source import text_of

type Atoms = dict[str, Node]  # By their text.
_OPERATORS: dict[type, Op] = {
    ast.Add: add,
    ast.Sub: subtract,
    ast.Mult: multiply,
    ast.Div: divide,
    ast.Pow: power,
    ast.MatMult: matmul,
    ast.USub: negative,
    ast.Invert: discrete.logical_not,
    ast.BitAnd: discrete.logical_and,
    ast.Lt: discrete.less,
    ast.LtE: discrete.less_equal,
    ast.Gt: discrete.greater,
    ast.GtE: discrete.greater_equal,
    ast.Eq: discrete.equal,
    ast.NotEq: discrete.not_equal,
}
_FUNCTIONS = {
    module + op.name: op for op in (sqrt, exp, log, sin, cos, tan, tanh) for module in ("", "np.", "numpy.", "math.")
}
_FUNCTIONS |= {module + "inv": inv for module in ("", "linalg.", "np.linalg.", "numpy.linalg.")}

# Each operand of an op, from its result and the other operand.
_INVERSES: dict[Op, tuple[Callable[..., Value], ...]] = {
    add: (lambda out, y: out - y, lambda out, x: out - x),
    subtract: (lambda out, y: out + y, lambda out, x: x - out),
    multiply: (lambda out, y: _quotient(out, y), lambda out, x: _quotient(out, x)),
    divide: (lambda out, y: out * y, lambda out, x: _quotient(x, out)),
    power: (lambda out, y: out ** (1 / y),),
    negative: (np.negative,),
    discrete.logical_not: (np.logical_not,),
    sqrt: (np.square,),
    exp: (np.log,),
    log: (np.exp,),
    inv: (np.linalg.inv,),
    permuted: (np.transpose,),
}


def _quotient(top: Value, bottom: Value) -> Value:
    """One number, if that is all that two arrays differ by."""
    if np.ndim(bottom) and np.shape(top) == np.shape(bottom) and np.any(bottom):
        at = np.argmax(abs(bottom))
        if is_close(bottom * (ratio := top.flat[at] / bottom.flat[at]), top):
            return ratio
    return top / bottom


def is_close(x: Value, y: Value) -> bool:
    """Equal, but for the rounding of a few operations."""
    x, y = np.asarray(x), np.asarray(y)
    if x.shape != y.shape:
        return False
    rounding = 1e-6 if np.float32 in (x.dtype, y.dtype) else 1e-13
    return bool(np.array_equal(x, y) or np.allclose(x, y, rounding, 0, equal_nan=True))


def operation(expression: ast.expr) -> tuple[Op, list[ast.expr]] | None:
    op, operands = None, []
    if isinstance(expression, ast.BinOp):
        op, operands = _OPERATORS.get(type(expression.op)), [expression.left, expression.right]
    elif isinstance(expression, ast.UnaryOp):
        op, operands = _OPERATORS.get(type(expression.op)), [expression.operand]
    elif isinstance(expression, ast.Compare) and len(expression.ops) == 1:
        op, operands = _OPERATORS.get(type(expression.ops[0])), [expression.left, *expression.comparators]
    elif isinstance(expression, ast.Attribute) and expression.attr == "T":
        op, operands = permuted, [expression.value]
    elif isinstance(expression, ast.Call) and len(expression.args) == 1 and not expression.keywords:
        op, operands = _FUNCTIONS.get(text_of(expression.func)), expression.args
    return None if op is None else (op, operands)


def _is_literal(expression: ast.expr) -> bool:
    return isinstance(expression, ast.Constant) and type(expression.value) in (int, float)


def is_a_plain_number(expression: ast.expr) -> bool:
    """Such as `-1` or `1 / 2`."""
    return not any(isinstance(part, ast.Name) for part in ast.walk(expression))


def atoms_in(expression: ast.expr) -> list[ast.expr]:
    if found := operation(expression):
        return [atom for operand in found[1] for atom in atoms_in(operand)]
    return [] if _is_literal(expression) else [expression]


def built(expression: ast.expr, atoms: Atoms) -> Node:
    """The graph of an expression, given that of each atom."""
    if isinstance(expression, ast.Constant) and _is_literal(expression):
        return leaf(np.asarray(expression.value)[()])
    found = operation(expression)
    if found is None:
        return atoms[text_of(expression)]
    op, operands = found[0], [built(operand, atoms) for operand in found[1]]
    settings = [tuple(range(len(operands[0].shape)))[::-1]] if op is permuted else []
    return record(op, [*operands, *settings])


def solved(expression: ast.expr, value: Value, unknown: ast.expr, atoms: Atoms) -> Value:
    """What one atom must be for an expression to have this value. It raises if that cannot be told."""
    while found := operation(expression):
        op, operands = found
        side = next(i for i, operand in enumerate(operands) if unknown in atoms_in(operand))
        others = [built(operand, atoms).value for operand in operands if operand is not operands[side]]
        value, expression = _INVERSES[op][side](value, *others), operands[side]
    whole = np.rint(value) if np.asarray(value).dtype.kind == "f" else value
    if not is_close(whole, value):
        return value
    return whole if np.ndim(whole) or abs(whole) > 1e15 else np.int64(whole)
