"""A long program as native code. Each pattern is compiled once, and a table says which runs next, and on what.

All values lie in one block of memory, the arena. A pattern that native code lacks runs in NumPy, on views of that.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from operator import itemgetter

import numpy as np

from ...core.op import Array, Function, Shape, Value
from ...graph.expansion import expand
from ...graph.expression import Step, base_of, needed
from ..repeats import Pattern, Repeats, Turn
from .binding import body_of, callable_of, pointer
from .code import INT, Code, Lanes, Module
from .functions import is_number
from .kernel import Kernel
from .places import Place, dense
from .support import is_native

_ALIGNED_FROM = 1 << 16  # Entries from which it pays to begin the arena at a line of the cache.


class Layouts:
    """Where each value lies within the array that holds it. In the arena that one is in C's order."""

    def __init__(self) -> None:
        self._places: dict[Step, Place] = {}

    def of(self, step: Step) -> Place:
        if step not in self._places:
            if step.is_view:
                self._places[step] = self.of(step.args[0]).viewed(step)
            else:
                self._places[step] = Place("", 0, dense(step.shape), step.dtype)
        return self._places[step]

    def strides(self, step: Step) -> Shape:
        return self.of(step).strides if step.shape else ()


def needs_numpy(step: Step) -> bool:
    """Whether native code lacks a step, even in simpler ops."""
    args = tuple(Step.input(x.shape, x.dtype) if type(x) is Step else x for x in step.args)
    return not _are_native(expand([Step(step.op, args, step.shape, step.dtype)]))


def _are_native(results: list[Step]) -> bool:
    return all(step.is_leaf or is_native(step) for step in needed(results))


class _Arena:
    """Gives each value its offset in bytes. The constants come first, so that one copy puts them all in place."""

    def __init__(self, layouts: Layouts) -> None:
        self.layouts, self.size = layouts, 0
        self.constants = bytearray()
        self._offsets: dict[Step, int] = {}
        self._spare: dict[int, list[int]] = defaultdict(list)

    def add_constant(self, step: Step) -> None:
        if step not in self._offsets:
            self._offsets[step] = len(self.constants)
            self.constants += np.asarray(step.value, step.dtype).tobytes().ljust(_bytes(step), b"\0")
            self.size = len(self.constants)

    def reserve(self, step: Step) -> None:
        size = _bytes(step)
        if self._spare[size]:
            self._offsets[step] = self._spare[size].pop()
        else:
            self._offsets[step] = self.size + -self.size % (64 if size >= 64 else 8)
            self.size = self._offsets[step] + size

    def free(self, step: Step) -> None:
        self._spare[_bytes(step)].append(self._offsets[step])

    def offset(self, step: Step) -> int:
        if not step.is_view:
            return self._offsets[step]
        return self._offsets[base_of(step)] + self.layouts.of(step).offset * step.dtype.itemsize

    def view(self, step: Step) -> Callable[[Array], Array]:
        """A function from the arena's memory to a value in it."""
        strides = tuple(stride * step.dtype.itemsize for stride in self.layouts.strides(step))
        shape, dtype, offset = step.shape, step.dtype, self.offset(step) if step.size else 0
        return lambda memory: np.ndarray(shape, dtype, memory, offset, strides)

    def reader(self, step: Step) -> Callable[[Array], Value]:
        """A function from the arena's memory to a copy of a value in it."""
        if is_number(step):
            return itemgetter(self.offset(step) // 8)
        view = self.view(step)
        return lambda memory: view(memory).copy()[()]


def _bytes(step: Step) -> int:
    return (step.size * step.dtype.itemsize + 7) // 8 * 8


class _Native:
    """A pattern in native code. Its row of the table has the offsets of its constants, inputs and results."""

    def __init__(self, module: Module, number: int, pattern: Pattern, results: list[Step]) -> None:
        steps = needed(results)
        self.number, self.constants = number, [step for step in steps if step.value is not None]
        self.width = len(self.constants) + len(pattern.inputs) + len(results)
        code = Code(module, "void", f"pattern{number}", "ptr %arena", "ptr noalias %row", "ptr noalias %scratch")
        row, places = Place("%row", 0, (), INT), []
        for i, step in enumerate(self.constants + pattern.inputs + results):
            base = code.emit(f"getelementptr i8, ptr %arena, {row.moved(i, 1).load(code)}")
            is_input = i < self.width - len(results)
            strides = step.strides if is_input and step.strides else dense(step.shape)
            places.append((step, Place(base, 0, strides, step.dtype)))
        kernel = Kernel(code, dict(places[: -len(results)]))
        kernel.write([step for step in steps if not step.is_leaf], places[-len(results) :])
        code.finish()
        self.scratch_bytes = kernel.scratch_bytes


def _driver(module: Module, natives: list[_Native]) -> Function:
    """A function of the arena and a table. Each row is a pattern's number and its offsets, and -1 is the end."""
    code = body_of(module)
    arena, table = pointer(code, "%addresses", 0), pointer(code, "%addresses", 1)
    position = code.on_stack("ptr")
    code.do(f"store ptr {table}, ptr {position}\nbr label %next\nnext:")
    row = Place(code.emit(f"load ptr, ptr {position}"), 0, (), INT)
    cases = " ".join(f"i64 {native.number}, label %case{native.number}" for native in natives)
    code.do(f"switch {row.load(code)}, label %done [{cases}]")
    for native in natives:
        code.do(f"case{native.number}:")
        offsets, following = (row.moved(Lanes(code, str(n), INT), 1).base for n in (1, 1 + native.width))
        code.call("void", f"pattern{native.number}", f"ptr {arena}", f"ptr {offsets}", "ptr %scratch")
        code.do(f"store ptr {following}, ptr {position}\nbr label %next")
    code.do("done:")
    code.finish()
    return callable_of(module, 2, 0, max((native.scratch_bytes for native in natives), default=0), is_long=True)


def _in_numpy(function: Function, arena: _Arena, turn: Turn) -> Callable[[Array], None]:
    sources, targets = [arena.view(x) for x in turn.inputs], [arena.view(x) for x in turn.outputs]

    @np.errstate(all="ignore")
    def run(memory: Array) -> None:
        for target, value in zip(targets, function(*[source(memory)[()] for source in sources])):
            target(memory)[...] = value

    return run


def in_arena(repeats: Repeats, layouts: Layouts, numpy_function: Callable[[Pattern], Function]) -> Function:
    """The function from the program's inputs to its results."""
    module, arena = Module(), _Arena(layouts)
    natives: dict[Pattern, _Native] = {}
    others: dict[Pattern, Function] = {}
    for pattern in repeats.patterns:
        results = expand(pattern.results)
        if _are_native(results):
            natives[pattern] = _Native(module, len(natives), pattern, results)
        else:
            others[pattern] = numpy_function(pattern)
    drive = _driver(module, list(natives.values()))

    for step in itertools.chain(repeats.constants, *[native.constants for native in natives.values()]):
        arena.add_constant(step)
    for step in repeats.inputs:
        arena.reserve(step)
    stages: list[Callable[[Array], object]] = []
    for is_compiled, turns in itertools.groupby(repeats.turns, lambda turn: turn.pattern in natives):
        table: list[int] = []
        for turn in turns:
            for step in turn.outputs:
                arena.reserve(step)
            if is_compiled:
                native = natives[turn.pattern]
                table += [native.number, *map(arena.offset, native.constants + turn.inputs + turn.outputs)]
            else:
                stages.append(_in_numpy(others[turn.pattern], arena, turn))
            for step in turn.last_reads:
                arena.free(step)
        if is_compiled:
            stages.append(partial(_run_table, drive, np.array([*table, -1], np.int64)))

    constants, size = np.frombuffer(arena.constants, np.float64), arena.size // 8
    inputs, outputs = [arena.view(x) for x in repeats.inputs], [arena.reader(x) for x in repeats.results]

    def compute(*values: Value) -> list[Value]:
        memory = np.empty(size + 8)
        if size > _ALIGNED_FROM:
            memory = memory[-memory.ctypes.data % 64 // 8 :]
        memory[: len(constants)] = constants
        for view, value in zip(inputs, values):
            view(memory)[...] = value
        for stage in stages:
            stage(memory)
        return [read(memory) for read in outputs]

    return compute


def _run_table(drive: Function, table: Array, memory: Array) -> None:
    drive(memory, table)
