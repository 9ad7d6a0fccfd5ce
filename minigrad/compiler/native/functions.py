"""Native functions that Python calls: for steps that run whole, and for the blocks of a job."""

from collections.abc import Sequence

import numpy as np

from ...core.op import Function
from ...graph.expression import Step
from ..rows import SCATTERED, SUMMED, Job
from ..runner import Chunk
from . import team
from .binding import body_of, callable_of, pointer
from .code import INT, Code, Lanes, Module
from .fusion import holder_of
from .kernel import Kernel
from .loops import fill
from .places import Place, dense

LONG = 50_000  # Entries from which a call lets other threads run.


def is_number(step: Step) -> bool:
    """Whether a value goes to and from native code as a float, and not in an array of its own."""
    return not step.shape and step.dtype == np.float64


def inputs_of(steps: list[Step]) -> list[Step]:
    """What the steps read and do not compute: first the arrays, then the numbers."""
    inside = set(steps)
    found = dict.fromkeys(holder_of(x) for step in steps for x in step.operands)
    return sorted((x for x in found if x not in inside), key=is_number)


def _argument(code: Code, position: int, step: Step, strides: Sequence[int] | None = None) -> Place:
    return Place(pointer(code, "%addresses", position), 0, tuple(strides or dense(step.shape)), step.dtype)


def _input_places(code: Code, inputs: list[Step], first: int) -> dict[Step, Place]:
    return {x: _argument(code, position, x, x.strides) for position, x in enumerate(inputs, first)}


def whole(steps: list[Step], arrays: list[Step], numbers: list[Step]) -> Function:
    """A function of an empty array for each of `arrays`, one more for all the `numbers`, and `inputs_of(steps)`."""
    module, inputs = Module(), inputs_of(steps)
    code = body_of(module)
    targets = [(step, _argument(code, position, step)) for position, step in enumerate(arrays)]
    if numbers:
        together = _argument(code, len(arrays), numbers[0])
        targets += [(step, together.moved(i, 1)) for i, step in enumerate(numbers)]
    outputs = len(arrays) + bool(numbers)
    kernel = Kernel(code, _input_places(code, inputs, outputs))
    kernel.write(steps, targets)
    code.finish()
    floats = sum(map(is_number, inputs))
    is_long = sum(step.size for step in steps) >= LONG
    return callable_of(module, outputs + len(inputs) - floats, floats, kernel.scratch_bytes, is_long)


def by_blocks(job: Job) -> Function:
    """A function of an array of `runner.Chunk`s, the job's whole results, and `inputs_of(job.steps)`."""
    module, inputs = Module(), inputs_of(job.steps)
    code = body_of(module)
    chunk = Place(pointer(code, "%addresses", 0), 0, (), INT).moved(Lanes(code, "%chunk", INT), len(Chunk._fields))
    start, stop, is_fresh, share = (chunk.moved(i, 1).load(code) for i in range(len(Chunk._fields)))
    outs = [_argument(code, position, step) for position, step in enumerate(job.sinks, 1)]
    places = _input_places(code, inputs, 1 + len(outs))
    with code.loop(start, stop, job.rows) as row:
        code.rows = (stop - row < job.rows).select(stop - row, job.rows)
        targets, adding = [], set()
        for out, (step, (part, axis)) in zip(outs, job.sinks.items()):
            if axis == SUMMED:
                out = out.moved(share, step.size)
            elif axis == SCATTERED:
                out, shifts = out.moved(row, out.strides[0]), job.shifts(step)
                with code.when(is_fresh != 0):
                    fill(code, part.args[2].shape, out.moved(max(shifts), out.strides[0]), 0)
            else:
                out = out.moved(row, out.strides[axis])
            if axis in (SUMMED, SCATTERED):
                adding.add(part)
            targets.append((part, out))
        kernel = Kernel(code, places, row)
        kernel.write(job.steps, targets, adding)
    code.finish()
    floats = sum(map(is_number, inputs))
    arrays = 1 + len(outs) + len(inputs) - floats
    native = callable_of(module, arrays, floats + 2, kernel.scratch_bytes, is_long=True, is_shared=True)
    return lambda chunks, *args: native(chunks, *args, len(chunks), team.wake(len(chunks)))
