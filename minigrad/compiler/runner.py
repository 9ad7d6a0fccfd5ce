"""Running a job: its rows are cut into chunks for the threads, and the chunks' sums are put together."""

import math
from typing import NamedTuple

import numpy as np

from ..core.op import Array, Function, Value
from ..graph.expression import Step
from ..ops.reductions import largest, smallest
from .rows import SCATTERED, SUMMED, Job

_MAX_CHUNKS, _MAX_CHUNKS_WITH_GAPS = 32, 8


class Chunk(NamedTuple):
    """Some rows of a job, for one thread."""

    start: int
    stop: int
    is_fresh: bool  # Its blocks first clear the places that they are the first to reach.
    share: int  # Which of the partial sums is its own.


def combining(step: Step) -> np.ufunc:
    """How the results of two blocks of a reduction become one."""
    return np.maximum if step.op is largest else np.minimum if step.op is smallest else np.add


class _Sink:
    """One whole result. One that is reduced over the rows has a share for each chunk."""

    def __init__(self, step: Step, axis: int) -> None:
        self.shape, self.dtype = step.shape, step.dtype
        self.combine = combining(step) if axis == SUMMED else None

    def empty(self, chunks: int) -> Array:
        if self.combine is None:
            return np.empty(self.shape, self.dtype)
        if self.combine is np.add:
            return np.zeros((chunks, *self.shape), self.dtype)
        return np.full((chunks, *self.shape), -math.inf if self.combine is np.maximum else math.inf, self.dtype)

    def whole(self, out: Array) -> Value:
        return out if self.combine is None else self.combine.reduce(out, 0, self.dtype)


def _chunk_count(job: Job, seconds_per_chunk: float, most: int) -> int:
    """More chunks share the work more evenly, but each has its own sums. The count is 1, or even."""
    sums = sum(step.size * step.dtype.itemsize for step, (_, axis) in job.sinks.items() if axis == SUMMED)
    worthwhile = int((job.seconds / seconds_per_chunk) ** 0.6)
    count = min(worthwhile, job.bytes // max(32 * sums, 1), job.count // job.rows, most)
    return max(count - count % 2, 1)


class Runner:
    """A function from a job's inputs to its whole results. `run(chunks, *results, *inputs)` does some chunks.

    The rows are cut into chunks that do not depend on the machine, and their sums are added in order, so a call
    gives the same bits however the threads run. Where rows add into their neighbours' places, the chunks leave a
    gap between them, which is done afterwards.
    """

    def __init__(self, job: Job, run: Function, seconds_per_chunk: float) -> None:
        self.run, self.count = run, job.count
        self.sinks = [_Sink(step, axis) for step, (_, axis) in job.sinks.items()]
        self.shifts = {i: job.shifts(x) for i, (x, (_, axis)) in enumerate(job.sinks.items()) if axis == SCATTERED}
        self.gap = gap = max((max(shifts) - min(shifts) for shifts in self.shifts.values()), default=0)
        chunks = _chunk_count(job, seconds_per_chunk, _MAX_CHUNKS_WITH_GAPS if gap else _MAX_CHUNKS)
        blocks = -(-job.count // job.rows)
        self.cuts = [blocks * i // chunks * job.rows for i in range(1, chunks)]
        stops = [cut - gap for cut in self.cuts] + [job.count]
        self.chunks = np.array([Chunk(*rows, True, i) for i, rows in enumerate(zip([0, *self.cuts], stops))], np.int64)
        self.gaps = np.array([Chunk(cut - gap, cut, False, i) for i, cut in enumerate(self.cuts) if gap], np.int64)

    def __call__(self, *inputs: Value) -> list[Value]:
        outs = [sink.empty(len(self.chunks)) for sink in self.sinks]
        for i, shifts in self.shifts.items():
            outs[i][: max(shifts)] = outs[i][self.count + max(shifts) :] = 0
            for cut in self.cuts:
                outs[i][cut - self.gap + min(shifts) : cut + max(shifts)] = 0
        self.run(self.chunks, *outs, *inputs)
        if len(self.gaps):
            self.run(self.gaps, *outs, *inputs)
        return [sink.whole(out) for sink, out in zip(self.sinks, outs)]
