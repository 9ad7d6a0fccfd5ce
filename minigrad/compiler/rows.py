"""Finding the part of a large plan whose rows are independent, so that it can run a block of rows at a time."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ..core.op import Op, Shape
from ..graph.axes import Split, split_along
from ..graph.expression import PROBES, SCATTER_ALL, Step
from ..ops.axes import REDUCED
from ..ops.indexing import scatter, spelled_out
from ..ops.products import matmul
from ..ops.reductions import largest, smallest, summed

MIN_BYTES = 3 << 20  # A plan that touches less runs whole.
_ENTRY_SECONDS, _BYTE_SECONDS = 2e-11, 2e-11
_KEPT_BYTES = 8 << 20  # A costly value up to this size is kept from one pass for the next.
_MAX_PASSES = 4
_WIDE_ROW = 1 << 16  # Up to this many bytes in a row, a block has enough rows to fill the lanes.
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
        takes_all_rows = all(spelled_out(key, len(step.shape))[0] == slice(None) for key in step.args[1])
        if takes_all_rows and step.shape[0] == count and all(axis in (None, 0) for axis in given):
            return Split(0, [None, None, *[0] * len(step.operands)])
        shifts: Any = [_shift(key, step.shape, count) for key in step.args[1]]
        is_close = None not in shifts and max(shifts) - min(shifts) <= min(64, count // 256)
        fits = is_close and all(axis in (None, 0) for axis in given)
        return Split(SCATTERED, [None, None, *[0] * len(shifts)]) if fits else None
    if step.op.views and len(step.operands) == 1 and given[0] is None:
        return None  # A view of a whole value costs nothing as it is.
    split = split_along(step, count, given)
    is_extreme = step.op in (largest, smallest) and step.dtype.kind == "f"
    can_be_combined = is_extreme or step.op in (summed, matmul, scatter, *PROBES)
    return split if split is None or split.axis != SUMMED or can_be_combined else None


def _work(step: Step) -> int:
    return step.args[0].shape[-1] if step.op is matmul else work_of(step)


def work_of(step: Step) -> int:
    """About how many instructions one entry of an elementwise step takes."""
    return 25 if step.op.name in ("exp", "expm1", "log", "log1p", "tanh") else 1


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

    @property
    def seconds(self) -> float:
        """Roughly how long native code takes on one core."""
        entries = sum(step.size * _work(step) for step in self.steps if not step.is_view and step.op is not ROWS)
        loaded = sum(step.size * step.dtype.itemsize for step in self.steps if step.op is ROWS)
        return (_ENTRY_SECONDS * entries + _BYTE_SECONDS * loaded) * self.count / self.rows

    def shifts(self, whole: Step) -> list[int]:
        return [_shift(key, whole.shape, self.count) or 0 for key in whole.args[1]]


def _job(
    count: int, sinks: list[Step], fits: dict[Step, Split], order: list[Step], block_bytes: int, ready: set[Step]
) -> Job | None:
    # A later pass computes again the rows that it needs, but for those that earlier passes have left `ready`.
    members = set(sinks)
    for step in reversed(order):
        if step in members:
            members.update(x for x in step.operands if x in fits and fits[x].axis >= 0 and x not in ready)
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
    row_bytes = max(job.bytes // count, 1)
    fewest = 32 if row_bytes <= _WIDE_ROW else 4 if count >= 64 else 1
    rows = max(block_bytes // row_bytes, 2 * fixed // row_bytes, fewest)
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
        if fits[step].axis == SCATTERED:
            args[1] = tuple((slice(shift, None),) for shift in job.shifts(step))
        made[step] = Step(step.op, tuple(args), blocked(step.shape, fits[step].axis), step.dtype, step.exact)
    job.steps, job.sinks = list(made.values()), {step: (made[step], fits[step].axis) for step in sinks}
    return job


def _source(step: Step) -> Step:
    while step.is_view and step.args[0].size <= 2 * step.size:
        step = step.args[0]
    return step


def _is_worth_keeping(x: Step, widest: int) -> bool:
    """Whether a value that a later pass needs is better stored than computed again."""
    return 32 * x.size <= widest or work_of(x) > 1 and x.size * x.dtype.itemsize <= _KEPT_BYTES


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
    widest = max(step.size for step in fits)
    for step in fits:
        kept.update(x for x in step.operands if x in fits and level[x] < level[step] and _is_worth_keeping(x, widest))
    ready: set[Step] = set()
    for now in range(max(level.values()) + 1):
        stages.append([step for step in steps if level[step] == now and step not in fits])
        if sinks := [step for step in fits if level[step] == now and (axes[step] < 0 or step in kept)]:
            job = _job(count, sinks, fits, steps, block_bytes, ready)
            ready.update(sinks)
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
    counts = [n for n, size in weight.most_common(4) if size >= MIN_BYTES and n >= 4]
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
        if isinstance(stage, Job):
            for sink in stage.sinks:
                sink.is_view = False  # The job gives it memory of its own.
            found.append(stage)
        else:
            found += stages(stage, wanted | later, block_bytes)
    return found
