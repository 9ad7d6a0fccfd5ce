"""Steps as a flat tape of instructions on single numbers. It comes from the scalar code that native loops run."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from ..core.op import Array, Op, Value
from ..ops.arithmetic import add, multiply
from ..ops.copies import astype
from ..ops.indexing import diagonal_of, filled, gather, overwrite, scatter
from ..ops.joining import joined, stacked
from ..ops.products import matmul
from ..ops.reductions import largest, product, running_product, running_sum, smallest, summed
from ..ops.selection import maximum, minimum
from ..ops.shapes import broadcast, permuted, reshaped
from ..ops.signals import windows
from .expansion import expand
from .expression import SCATTER_ALL, Step, needed

_MOVES = (gather, overwrite, reshaped, permuted, broadcast, joined, stacked, diagonal_of, windows)  # Of entries.
_REDUCTIONS = {summed: add, product: multiply, largest: maximum, smallest: minimum}
_RUNNING = {running_sum: add, running_product: multiply}


class NoScalarCode(Exception):
    """It names the op."""


def _binary(name: str) -> Callable[[Register, Value], Register]:
    return lambda x, y: x.function(name, y)


class Register:
    """One number on a tape. It has the methods that the ops' scalar code calls."""

    def __init__(self, tape: Tape, place: int) -> None:
        self.tape, self.place = tape, place

    def function(self, name: str, *others: Value) -> Register:
        return self.tape.add(name, self.place, *[self.tape.register(other).place for other in others])

    intrinsic = function
    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "subtract", "multiply", "divide"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__, __and__, __or__ = map(_binary, ("equal", "not_equal", "and", "or"))  # type: ignore[assignment]

    def __invert__(self) -> Register:
        return self.function("equal", 0)

    def __abs__(self) -> Register:
        return self.function("abs")

    def select(self, x: Value, y: Value) -> Register:
        return self.function("select", x, y)

    def astype(self, dtype: Value) -> Register:
        kind = np.dtype(dtype).kind
        return self if kind == "f" else self.function("not_equal", 0) if kind == "b" else self.function("trunc")


class Tape:
    """Each instruction fills the next place. It is a name and the places of its operands, or ("number", x).

    `inputs` and `results` have the places of the entries of those steps. An input's places hold the number 0.
    """

    def __init__(self, inputs: list[Step], results: list[Step]) -> None:
        self.instructions: list[tuple[str, *tuple[float, ...]]] = []
        self._made: dict[str, Register] = {}
        self._entries = {step: _each(lambda _: self._append(("number", 0)), np.zeros(step.shape)) for step in inputs}
        results = expand(results)
        for step in needed(results):
            if step not in self._entries:
                self._entries[step] = np.asarray(self._computed(step), object).reshape(step.shape)
        self.inputs, self.results = ([self._places(step) for step in steps] for steps in (inputs, results))

    def _append(self, instruction: tuple[str, *tuple[float, ...]]) -> Register:
        self.instructions.append(instruction)
        return Register(self, len(self.instructions) - 1)

    def add(self, name: str, *operands: float) -> Register:
        key = repr((name, operands))  # Unlike the numbers themselves, it tells 0 from -0, and NaN equals NaN.
        if key not in self._made:
            self._made[key] = self._append((name, *operands))
        return self._made[key]

    def register(self, x: Value) -> Register:
        return x if isinstance(x, Register) else self.add("number", float(x))

    def _places(self, step: Step) -> list[int]:
        return [self.register(x).place for x in self._entries[step].flat]

    def _scalar(self, op: Op) -> Value:
        """The op as a ufunc on registers."""
        assert op.scalar is not None
        scalar = op.scalar
        return np.frompyfunc(lambda *args: scalar(*map(self.register, args)), 2, 1)

    def _computed(self, step: Step) -> Value:
        op = step.op
        if step.is_leaf:
            return _each(self.register, step.value)
        args = [self._entries[x] if type(x) is Step else x for x in step.args]
        if op is astype:
            return _each(lambda x: x.astype(step.dtype), args[0])
        if (scalar := op.scalar) is not None:
            return _each(lambda *entries: scalar(*map(self.register, entries)), *args)
        if op in _REDUCTIONS:
            x, axes, _ = args
            if not x.size:
                return _each(self.register, op.forward(np.empty(x.shape), axes, False))
            rows = np.moveaxis(x, axes, range(len(axes))).reshape(-1, step.size)
            return reduce(self._scalar(_REDUCTIONS[op]), rows)
        if op in _RUNNING:
            return self._scalar(_RUNNING[op]).accumulate(args[0], -1)
        if op is matmul:
            return np.matmul(*args)
        if op is scatter:
            return self._scattered(step, [filled(step.args[2], _constants(step, 3))], args[:1])
        if op is SCATTER_ALL:
            return self._scattered(step, step.args[1], args[2:])
        if op in _MOVES:
            return self._moved(step)
        raise NoScalarCode(op.name)

    def _scattered(self, step: Step, keys: Value, parts: list[Value]) -> Array:
        total = np.full(step.size, self.register(0))
        for key, part in zip(keys, parts):
            positions = np.arange(step.size).reshape(step.shape)[key]
            for position, entry in zip(np.ravel(positions), np.broadcast_to(part, np.shape(positions)).flat):
                total[position] += entry
        return total

    def _moved(self, step: Step) -> Array:
        """The op itself moves the places of the entries."""
        first_index = {gather: 2, overwrite: 3}.get(step.op, len(step.args))
        args = list(step.args[:first_index])
        for i, arg in enumerate(args):
            if type(arg) is Step:
                args[i] = np.reshape(self._places(arg), arg.shape).astype(float)
            elif step.op is overwrite and i == 1:
                args[i] = self.register(arg).place
        return _each(lambda place: Register(self, int(place)), step.op.forward(*args, *_constants(step, first_index)))


def _constants(step: Step, start: int) -> tuple[Value, ...]:
    """The arrays that a step indexes with."""
    if any(type(x) is Step and x.value is None for x in step.args[start:]):
        raise NoScalarCode("an index that is computed")
    return tuple(x.value if type(x) is Step else x for x in step.args[start:])


def _each(function: Callable[..., Register], *arrays: Value) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)
