"""Finding the part of a large plan whose rows are independent, and running it a block of rows at a time."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.op import Op, Shape, Value
from ..graph.axes import Split, split_along
from ..graph.expression import SCATTER_ALL, Step
from ..ops.axes import REDUCED
from ..ops.products import matmul
from ..ops.reductions import summed
from ..ops.threads import for_each, one_blas_thread
from .plan import PROBES

MIN_BYTES = 3 << 20  # A plan that touches less runs whole.
_CHUNK_BYTES = 2 << 20  # The least that is worth handing to a thread.
_MAX_PASSES = 4
SUMMED = REDUCED  # In place of a row axis: the step adds up over the rows.
SCATTERED = -2  # ...or adds its rows into shifted places of one array.
ROWS = Op("rows", lambda x, axis: x)  # The current block of a whole value.


class Block(int):
    """The length of a row axis inside a job: this many rows, or fewer in the last block."""


def _shift(key: Any, shape: Shape, count: int) -> int | None:
    """Where the rows begin, if a key takes `count` whole rows in a run."""
    if len(key) != 1 or type(key[0]) is not slice:
        return None
    rows = range(shape[0])[key[0]]
    return rows.start if rows.step == 1 and len(rows) == count else None


def _fit(step: Step, count: int, axes: dict[Step, int]) -> Split | None:
    """How to compute a step block by block, given the row axes of the steps before it."""
    given = [axes[arg] if type(arg) is Step and axes.get(arg, -1) >= 0 else None for arg in step.args]
    if step.op is SCATTER_ALL:
        shifts: Any = [_shift(key, step.shape, count) for key in step.args[1]]
        is_close = None not in shifts and max(shifts) - min(shifts) <= min(64, count // 256)
        fits = is_close and all(axis in (None, 0) for axis in given)
        return Split(SCATTERED, [None, None, *[0] * len(shifts)]) if fits else None
    if step.op.views and given[0] is None:
        return None  # A view of a whole value costs nothing as it is.
    split = split_along(step, count, given)
    if split is not None and split.axis == SUMMED and step.op not in (summed, matmul, *PROBES):
        return None
    return split


@dataclass
class Job:
    """One pass over the rows. `steps` compute one block; each of `sinks` is a block's share of a whole step."""

    count: int
    steps: list[Step] = field(default_factory=list)
    sinks: dict[Step, tuple[Step, int]] = field(default_factory=dict)
    rows: Block = Block(1)
    bytes: int = 0

    @property
    def inputs(self) -> list[Step]:
        inside = set(self.steps)
        return list(dict.fromkeys(x for step in self.steps for x in step.operands if x not in inside))

    def shifts(self, whole: Step) -> list[int]:
        return [_shift(key, whole.shape, self.count) or 0 for key in whole.args[1]]


def _job(count: int, sinks: list[Step], fits: dict[Step, Split], order: list[Step], block_bytes: int) -> Job | None:
    # A later pass computes again the rows that it needs, so that none are kept.
    members = set(sinks)
    for step in reversed(order):
        if step in members:
            members.update(x for x in step.operands if x in fits and fits[x].axis >= 0)
    uses = {
        (x, axis)
        for step in members
        for x, axis in zip(step.args, fits[step].arguments)
        if type(x) is Step and x not in members
    }
    streamed = {_source(x) for x, axis in uses if axis is not None} | {
        s for s in members if fits[s].axis != SUMMED and not s.is_view
    }
    shared = [x for x, axis in uses if axis is None] + [s for s in sinks if fits[s].axis == SUMMED]
    job = Job(count, bytes=sum(x.size * x.dtype.itemsize for x in streamed))
    fixed = max((x.size * x.dtype.itemsize for x in shared), default=0)
    if fixed * 16 > job.bytes:
        return None
    rows = max(block_bytes * count // max(job.bytes, 1), 2 * fixed * count // max(job.bytes, 1), 4)
    rows = (
        max(rows, 32)
        if any(s.op is matmul and len(s.args[0].shape) == len(s.args[1].shape) == 2 for s in members)
        else rows
    )
    job.rows = Block(min(rows - rows % 32 or rows, count))

    def blocked(shape: Shape, axis: int) -> Shape:
        return tuple(job.rows if i == axis else n for i, n in enumerate(shape))

    made: dict[Any, Step] = {}
    for step in (step for step in order if step in members):
        args = []
        for arg, axis in zip(step.args, fits[step].arguments):
            if axis is not None and arg not in members and (arg, axis) not in made:
                made[arg, axis] = Step(ROWS, (arg, axis), blocked(arg.shape, axis), arg.dtype)
            args.append(arg if axis is None else made[arg] if arg in members else made[arg, axis])
        made[step] = Step(step.op, tuple(args), blocked(step.shape, fits[step].axis), step.dtype)
    job.steps, job.sinks = list(made.values()), {step: (made[step], fits[step].axis) for step in sinks}
    return job


def _source(step: Step) -> Step:
    while step.is_view and step.args[0].size <= 2 * step.size:
        step = step.args[0]
    return step


Stage = list[Step] | Job


def _split(steps: list[Step], wanted: set[Step], count: int, block_bytes: int) -> tuple[float, list[Stage]]:
    """Whole steps and passes over `count` rows in turn, and about how many entries go through memory."""
    fits: dict[Step, Split] = {}
    axes: dict[Step, int] = {}
    level: dict[Step, int] = {}
    kept = set(wanted)
    for step in steps:
        if fit := _fit(step, count, axes):
            fits[step], axes[step] = fit, fit.axis
        else:
            kept.update(step.operands)
        level[step] = max(
            [level.get(x, 0) + (x in fits and (not fit or axes[x] < 0)) for x in step.operands], default=0
        )
    stages: list[Stage] = []
    traffic = sum(
        2 * step.size + sum(x.size for x in step.operands) for step in steps if step not in fits and not step.is_view
    )
    passes = sorted({level[step] for step in fits})
    if not 0 < len(passes) <= _MAX_PASSES:
        return math.inf, []
    for now in range(max(level.values()) + 1):
        stages.append([step for step in steps if level[step] == now and step not in fits])
        if sinks := [step for step in fits if level[step] == now and (axes[step] < 0 or step in kept)]:
            job = _job(count, sinks, fits, steps, block_bytes)
            if job is None:
                return math.inf, []
            stages.append(job)
            traffic += sum(x.size for x in {*map(_source, job.inputs), *sinks})
    return traffic, stages


def stages(steps: list[Step], wanted: set[Step], block_bytes: int) -> list[Stage]:
    """The steps as a sequence of lists to run whole and jobs to run by blocks."""
    weight: Counter[int] = Counter()
    for x in {x for step in steps if not step.is_view for x in (step, *map(_source, step.operands))}:
        for n in set(x.shape):
            weight[n] += x.size * x.dtype.itemsize
    counts = [n for n, size in weight.most_common(4) if size >= MIN_BYTES and n >= 64]
    traffic, best = min(
        (_split(steps, wanted, n, block_bytes) for n in counts), key=lambda pair: pair[0], default=(math.inf, [])
    )
    if traffic >= 0.75 * sum(2 * step.size + sum(x.size for x in step.operands) for step in steps if not step.is_view):
        return [steps]
    found: list[Stage] = []
    for i, stage in enumerate(best):
        later = {
            x
            for s in best[i + 1 :]
            for x in (s.inputs if isinstance(s, Job) else [x for step in s for x in step.operands])
        }
        found += [stage] if isinstance(stage, Job) else stages(stage, wanted | later, block_bytes)
    return found


def runner(job: Job, block: Callable[..., Any]) -> Callable[..., list[Value]]:
    """A function from a job's inputs to its whole results. `block(start, stop, fresh, arrays)` does some rows.

    The rows are cut into chunks that do not depend on the machine, and their sums are added in order, so a call
    gives the same bits however the threads run. Where rows add into their neighbours' places, the chunks leave a
    gap between them, which is done afterwards. A fresh block first clears the places that it is the first to reach.
    """
    kinds = [(whole, axis) for whole, (_, axis) in job.sinks.items()]
    shifts = {i: job.shifts(whole) for i, (whole, axis) in enumerate(kinds) if axis == SCATTERED}
    gap = max((max(s) - min(s) for s in shifts.values()), default=0)
    partial = sum(whole.size * whole.dtype.itemsize for whole, axis in kinds if axis == SUMMED)
    chunks = max(min(job.bytes // max(_CHUNK_BYTES, 32 * partial), job.count // job.rows, 4 if gap else 32), 1)
    chunks -= chunks % 2 * (chunks > 1)
    cuts = [job.count * i // chunks for i in range(chunks + 1)]
    products = [step for step in job.steps if step.op is matmul]
    limits_blas = chunks > 1 and any(
        step.args[0].size * max(step.shape[1:] or [1]) >= 1 << 18 or step.args[1].size >= 1 << 18 for step in products
    )

    def run(*inputs: Value) -> list[Value]:
        outs = [
            np.zeros((chunks, *w.shape), w.dtype) if axis == SUMMED else np.empty(w.shape, w.dtype) for w, axis in kinds
        ]
        for i, s in shifts.items():
            outs[i][: max(s)] = outs[i][job.count + max(s) :] = 0
            for cut in cuts[1:-1]:
                outs[i][cut - gap + min(s) : cut + max(s)] = 0

        def some(chunk: int, start: int, stop: int, fresh: bool) -> None:
            block(
                start,
                stop,
                fresh,
                (*inputs, *[out[chunk, ...] if axis == SUMMED else out for out, (_, axis) in zip(outs, kinds)]),
            )

        with one_blas_thread() if limits_blas else nullcontext():
            for_each(lambda i: some(i, cuts[i], cuts[i + 1] - gap * (i + 1 < chunks), True), chunks)
        for cut in cuts[1:-1] if gap else ():
            some(0, cut - gap, cut, False)
        return [np.add.reduce(out, 0, out.dtype) if axis == SUMMED else out for out, (_, axis) in zip(outs, kinds)]

    return run
