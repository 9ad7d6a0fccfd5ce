"""Building an expression graph, and simplifying it as it is built."""

import math
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ..core.op import Op, Shape, Value
from ..ops.arithmetic import add, divide, multiply, negative, power, square, subtract
from ..ops.copies import argument, astype, detach, identity, stored, stored_like
from ..ops.discrete import equal, less
from ..ops.elementary import sqrt
from ..ops.indexing import ARRAY, Key, gather, last_writes, scatter
from ..ops.products import matmul
from ..ops.reductions import averaged, count, summed
from ..ops.selection import absolute, choose, gate
from ..ops.shapes import broadcast, permuted, reshaped
from .axes import infer
from .expression import COPY, FINITE_PROBE, SCATTER_ALL, Step, key_of, needed, stand_in

_WORTH_TURNING = 1 << 14  # Entries.


def _is_number(x: Value) -> bool:
    return type(x) in (int, float)


def _scaled(x: Value) -> tuple[Value, float]:
    """(y, c) such that x = y * c. Only a moderate c is moved about, so that nothing overflows or underflows for it."""
    if (
        type(x) is Step
        and x.op is multiply
        and not x.exact
        and _is_number(c := x.args[1])
        and 1e-9 < abs(c) < 1e9
        and x.args[0].dtype == x.dtype
    ):
        return x.args[0], c
    return x, 1


class Builder:
    """Makes steps. It folds constants, reuses a step that exists, and applies the algebra below."""

    def __init__(self) -> None:
        self._made: dict[object, Step] = {}

    def constant(self, value: Value) -> Step:
        value = np.asarray(value)
        if value.size > 1 and (
            not any(value.strides) or value.flat[0] == value.flat[-1] and np.all(value == value.flat[0])
        ):
            return self(broadcast, self.constant(value.flat[0]), value.shape)
        key = value.dtype, value.shape, value.tobytes() if value.size <= 4096 else id(value)
        if key not in self._made:
            self._made[key] = Step.constant(value[()])
        return self._made[key]

    def __call__(self, op: Op, *args: Value, like: Value = None, exact: bool = False) -> Step:
        """The step for `op(*args)`. `like` has its shape and dtype, if they are known."""
        if like is None:
            found = infer(op, args)
            like = (
                stand_in(*found)
                if found
                else op.forward(*[stand_in(a.shape, a.dtype) if type(a) is Step else a for a in args])
            )
        shape, dtype = like.shape, like.dtype
        operands = [arg for arg in args if type(arg) is Step]
        is_pure = op.is_builtin or not op.rules
        if is_pure and op not in (broadcast, COPY) and all(x.value is not None for x in operands):
            return self.constant(op.forward(*[arg.value if type(arg) is Step else arg for arg in args]))
        if op.kind == "elementwise" and op is not COPY and 0 not in shape:
            if any(x.op is broadcast for x in operands):
                narrow = self(
                    op,
                    *[arg.args[0] if type(arg) is Step and arg.op is broadcast else arg for arg in args],
                    exact=exact,
                )
                return self(broadcast, narrow, shape, like=like)
            if len(operands) > 1 and dtype.kind == "f" and any(x.value is None and x.dtype == dtype for x in operands):
                args = tuple(
                    float(a.value)
                    if type(a) is Step and a.value is not None and not a.shape and a.dtype == dtype
                    else a
                    for a in args
                )
        if operands and operands[0].size + math.prod(shape) >= _WORTH_TURNING and op is not COPY:
            turned = self._before_the_transpose(op, args, operands, shape, exact)
            if turned is not None:
                return turned
        if exact and op is averaged and dtype.char in "fd":
            total = self(summed, self(astype, args[0], dtype), *args[1:], exact=True)
            return self(divide, total, count(args[0].shape, args[1]), exact=True)
        applies = (
            dtype.char in "fd"
            or op.kind not in ("elementwise", "reduction")
            or op in (identity, argument, detach, astype)
        )
        rule = _RULES.get(op) if applies and not (exact and op in _REORDERING) else None
        simpler = rule and rule(self, like, *args)
        if type(simpler) is Step and simpler.dtype == dtype and simpler.shape == shape:
            return simpler
        key = op, key_of(args), None if is_pure and op is not COPY else object()
        if key not in self._made:
            self._made[key] = Step(op, args, shape, dtype)
        self._made[key].exact |= exact
        return self._made[key]

    def _before_the_transpose(
        self, op: Op, args: tuple[Value, ...], operands: list[Step], shape: Shape, exact: bool
    ) -> Step | None:
        """An op on transposed arrays as the transpose of an op, whose loops then run along their memory."""
        if op.kind == "reduction" and op.joint is None:
            shape = args[0].shape
        elif op.kind != "elementwise":
            return None
        whole = [x for x in operands if x.shape == shape]
        if len(shape) < 4 or not whole or any(x.op is not permuted or x.args[1] != whole[0].args[1] for x in whole):
            return None
        order: Shape = whole[0].args[1]
        if op.kind == "reduction":
            inner = self(op, whole[0].args[0], tuple(sorted(order[axis] for axis in args[1])), True, exact=exact)
            kept = tuple(n for axis, n in enumerate(shape) if axis not in args[1])
            return self(permuted, inner, order) if args[2] else self(reshaped, self(permuted, inner, order), kept)

        def turned_back(x: Step) -> Step:
            padded = self(reshaped, x, (1,) * (len(shape) - len(x.shape)) + x.shape)
            return self(permuted, padded, tuple(np.argsort(order).tolist()))

        inner = self(op, *[turned_back(x) if type(x) is Step and x.shape else x for x in args], exact=exact)
        return self(permuted, inner, order)

    def _same(self, like: Value, x: Step, *_: Value) -> Step:
        return x

    def _multiply(self, like: Value, x: Value, y: Value) -> Value:
        if _is_number(x):
            return self(multiply, y, x, like=like)
        (x, a), (y, b) = _scaled(x), _scaled(y)
        if _is_number(y):
            return x if y * a == 1 else self(multiply, x, y * a, like=like) if a != 1 else None
        return None if a == b == 1 else self(multiply, self(multiply, x, y, like=like), a * b, like=like)

    def _divide(self, like: Value, x: Value, y: Value) -> Value:
        if _is_number(y):
            return self(multiply, x, 1 / y, like=like) if 1e-30 < abs(y) < 1e30 and x.dtype == like.dtype else None
        if y.size * 8 <= like.size and y.dtype == like.dtype:  # A few divisions, and many quicker multiplications.
            return self(multiply, x, self(divide, 1.0, y), like=like)
        x, a = _scaled(x)
        return None if a == 1 else self(multiply, self(divide, x, y, like=like), a, like=like)

    def _add(self, like: Value, x: Value, y: Value) -> Value:
        if _is_number(x) or _is_number(y):
            return y if x == 0 else x if y == 0 else None
        if x.op is SCATTER_ALL and y.op is SCATTER_ALL and x.shape == y.shape and x.dtype == y.dtype:
            return self(SCATTER_ALL, x.shape, x.args[1] + y.args[1], *x.args[2:], *y.args[2:], like=like)
        if (
            y.op is SCATTER_ALL
            and x.op is add
            and (inner := [a for a in x.operands if a.op is SCATTER_ALL and a.shape == y.shape])
        ):
            return self(add, x.args[x.args[0] is inner[0]], self(add, inner[0], y))
        return self._combine(like, x, y, 1)

    def _combine(self, like: Value, x: Value, y: Value, sign: int) -> Value:
        """x + sign * y, with a common factor taken out."""
        (x, a), (y, b) = _scaled(x), _scaled(y)
        if a == b == 1 or abs(a) != abs(b) or _is_number(x) or _is_number(y):
            return None
        if a < 0 < b * sign:
            return self(multiply, self(subtract, y, x, like=like), -a, like=like)
        return self(multiply, self(add if a == b * sign else subtract, x, y, like=like), a, like=like)

    def _power(self, like: Value, x: Value, y: Value) -> Value:
        if not _is_number(y) or x.dtype != like.dtype:
            return None
        if y in range(-16, 0):
            return self(divide, 1.0, self(power, x, -y, like=like), like=like)
        if y in range(2, 17):
            half = self(power, x, y // 2, like=like)
            return self(multiply, self(multiply, half, half), x) if y % 2 else self(multiply, half, half)
        return x if y == 1 else self(sqrt, x) if y == 0.5 else None

    def _sum(self, like: Value, x: Step, axis: Shape, keepdims: bool) -> Value:
        inner, a = _scaled(x)
        if a != 1:
            return self(multiply, self(summed, inner, axis, keepdims, like=like), a, like=like)
        if x.op is summed and not like.shape and x.dtype == x.args[0].dtype:
            return self(summed, x.args[0], tuple(range(len(x.args[0].shape))), False, like=like)
        return None if axis else x

    def _mean(self, like: Value, x: Step, axis: Shape, keepdims: bool) -> Value:
        return self(divide, self(summed, self(astype, x, like.dtype), axis, keepdims), count(x.shape, axis))

    def _matmul(self, like: Value, x: Step, y: Step) -> Value:
        (u, a), (v, b) = (_scaled(side) if side.size >= like.size else (side, 1) for side in (x, y))
        return None if a == b == 1 else self(multiply, self(matmul, u, v, like=like), a * b, like=like)

    def _reshape(self, like: Value, x: Step, shape: Shape) -> Value:
        if x.op is broadcast and not x.args[0].shape:
            return self(broadcast, x.args[0], like.shape, like=like)
        return x if x.shape == like.shape else self(reshaped, x, like.shape, like=like) if shape != like.shape else None

    def _transpose(self, like: Value, x: Step, order: Shape) -> Value:
        if x.op is permuted:
            return self(permuted, x.args[0], tuple(x.args[1][i] for i in order), like=like)
        return x if order == tuple(range(len(order))) else None

    def _one_in_each_row(self, shape: Shape, key: Key, arrays: tuple[Step, ...]) -> Step | None:
        """The mask for x[arange(n), labels]. As a comparison it fuses with its neighbours, where an index cannot."""
        if (
            key != (ARRAY, ARRAY)
            or len(shape) != 2
            or shape[1] > 64
            or arrays[1].shape != shape[:1]
            or arrays[1].dtype.kind != "i"
        ):
            return None
        if not np.array_equal(arrays[0].value, np.arange(shape[0])):
            return None
        columns = self.constant(np.arange(shape[1]))
        labels = self(astype, arrays[1], columns.dtype)
        labels = self(choose, self(less, labels, 0), self(add, labels, shape[1]), labels)
        return self(equal, self(reshaped, labels, (shape[0], 1)), columns)

    def _gather(self, like: Value, x: Step, key: Key, *arrays: Step) -> Value:
        mask = self._one_in_each_row(x.shape, key, arrays)
        return mask and self(summed, self(gate, x, mask), (1,), False)

    def _scatter(self, like: Value, g: Step, shape: Shape, key: Key, *arrays: Step) -> Value:
        if mask := self._one_in_each_row(shape, key, arrays):
            return self(gate, self(reshaped, g, (shape[0], 1)), mask)
        if arrays or bool in map(type, key):
            return None
        if all(part in (None, ..., slice(None)) for part in key):
            return self(reshaped, g, shape)
        return self(SCATTER_ALL, shape, (key,), g, like=like)

    def _last_writes(self, like: Value, shape: Shape, key: Key, *arrays: Step) -> Value:
        """One position is named only once."""
        is_single = all(not array.shape and array.dtype.kind != "b" for array in arrays)
        return self.constant(np.ones(like.shape, bool)) if is_single else None

    def _probe(self, like: Value, x: Step) -> Value:
        """The parts of an array are at hand sooner than the whole."""
        if x.op is not SCATTER_ALL:
            return None
        return reduce(partial(self, add), [self(FINITE_PROBE, part, like=like) for part in x.operands])

    def fresh(self, results: list[Step]) -> list[Step]:
        """The results, each in memory of its own."""
        owned: list[Step] = []
        for step in results:
            shares = step.is_leaf or step.op.views or step in owned
            owned.append(self(COPY, step, like=step) if shares and step.shape else step)
        return owned


_REORDERING = (multiply, divide, add, subtract, summed, matmul)
_RULES: dict[Op, Callable[..., Value]] = {
    **dict.fromkeys((identity, argument, detach, stored, stored_like, astype, broadcast), Builder._same),
    multiply: Builder._multiply,
    divide: Builder._divide,
    add: Builder._add,
    subtract: lambda build, like, x, y: x if y == 0 else build._combine(like, x, y, -1),
    negative: lambda build, like, x: build(multiply, x, -1, like=like),
    absolute: lambda build, like, x: build(absolute, _scaled(x)[0], like=like) if _scaled(x)[1] == -1 else None,
    square: lambda build, like, x: build(multiply, x, x, like=like),
    power: Builder._power,
    summed: Builder._sum,
    averaged: Builder._mean,
    matmul: Builder._matmul,
    reshaped: Builder._reshape,
    permuted: Builder._transpose,
    gather: Builder._gather,
    scatter: Builder._scatter,
    last_writes: Builder._last_writes,
    FINITE_PROBE: Builder._probe,
}


def simplified(results: list[Step]) -> list[Step]:
    build, new = Builder(), {}
    for step in needed(results):
        if step.is_leaf:
            new[step] = step if step.value is None else build.constant(step.value)
        else:
            args = [new[x] if type(x) is Step else x for x in step.args]
            new[step] = build(step.op, *args, like=step, exact=step.exact)
    return build.fresh([new[result] for result in results])
