"""A plan as one Python function: lines of NumPy, with calls to native code where that is wanted and possible."""

import re
from typing import NamedTuple

import numpy as np

from ..core.op import Function
from ..graph.expansion import expand
from ..graph.expression import Step, base_of, needed
from ..ops.arithmetic import add, subtract
from .numpy_code import NumPyCode
from .rows import Job, Stage, stages
from .runner import Runner
from .source import Source, indented

_NUMPY_BLOCK, _NATIVE_BLOCK = 6 << 20, 1 << 18  # The bytes that all the values of one block add up to.
_NUMPY_CHUNK, _NATIVE_CHUNK = 20e-6, 4e-6  # The least `Job.seconds` that is worth handing to a thread.


class Program(NamedTuple):
    """`compute` takes the inputs and gives the results. `text` is for people to read."""

    compute: Function
    text: str


def _numpy_stages(steps: list[Step], results: list[Step]) -> list[Stage]:
    """If only the data is large, BLAS's own threads get through it faster than blocks of NumPy would."""
    computed = sum(step.size * step.dtype.itemsize for step in steps if not step.is_view)
    return stages(steps, set(results), _NUMPY_BLOCK) if computed > _NUMPY_BLOCK else [steps]


def _read_by(steps: list[Step]) -> set[Step]:
    return {x for step in steps for operand in step.operands for x in (operand, base_of(operand))}


def _all_pairs(steps: list[Step], wanted: set[Step], native: set[Step]) -> set[Step]:
    """Steps such as x[:, None] - y. Each native turn computes them again, which is quicker than to keep them."""
    found = {
        step for step in native if step.op in (add, subtract) and all(3 * x.size <= step.size for x in step.operands)
    }
    return found - wanted - {x for step in steps if step not in native or step in found for x in step.operands}


class _Writer:
    def __init__(self, results: list[Step], native: bool) -> None:
        self.source, self.results = Source(), results
        self.numpy = NumPyCode(self.source)
        self.lines: list[str] = []
        self.parts: list[str] = []
        self.uses_numpy = False
        steps = [step for step in needed(results) if not step.is_leaf]
        planned = stages(steps, set(results), _NATIVE_BLOCK) if native else _numpy_stages(steps, results)
        wanted = [set(results)]
        for stage in planned[:0:-1]:
            wanted.append(wanted[-1] | _read_by(stage.steps if isinstance(stage, Job) else stage))
        for stage, used_later in zip(planned, reversed(wanted)):
            if isinstance(stage, Job):
                self._job(stage, native)
            elif native:
                self._mixed(stage, used_later)
            else:
                self._in_numpy(stage, used_later)
        self._drop_unread_views({self.numpy.name(step) for step in steps if step.is_view})

    def _drop_unread_views(self, views: set[str]) -> None:
        """Native code reads through views by itself, which leaves some lines without a purpose."""
        read, kept = set(map(self.numpy.name, self.results)), []
        for line in reversed(self.lines):
            target, _, rest = line.partition(" = ")
            if target not in views or target in read:
                read.update(re.findall(r"\w+", rest or line))
                kept.append(line)
        self.lines = kept[::-1]

    def _in_numpy(self, steps: list[Step], wanted: set[Step]) -> None:
        self.uses_numpy |= any(not step.is_view for step in steps)
        self.lines += self.numpy.lines(steps, wanted)

    def _mixed(self, steps: list[Step], wanted: set[Step]) -> None:
        """NumPy and native code take as few turns as they can. The odd turns are native."""
        from .native.support import is_native

        turn: dict[Step, int] = {}
        for step in steps:
            earliest = max([turn.get(x, 0) for x in step.operands], default=0)
            is_natives_turn = earliest % 2 == 1
            turn[step] = earliest if step.is_view or is_native(step) == is_natives_turn else earliest + 1
        parts: dict[int, dict[Step, None]] = {now: {} for now in sorted(set(turn.values()))}
        pairs = _all_pairs(steps, wanted, {step for step in steps if turn[step] % 2 and not step.is_view})
        for step in steps:
            if step not in pairs:
                parts[turn[step]] |= dict.fromkeys([*filter(pairs.__contains__, step.operands), step])
        for now, members in parts.items():
            part = list(members)
            outside = wanted | _read_by([step for later in parts if later > now for step in parts[later]]) - pairs
            if now % 2:
                self._in_native(part, outside)
            else:
                self._in_numpy(part, outside)

    def _in_native(self, steps: list[Step], wanted: set[Step]) -> None:
        from .native import functions

        name, shown = self.numpy.name, set(wanted)
        for step in reversed(steps):
            if step in shown and step.is_view:
                shown.update(step.operands)
        outputs = [step for step in steps if step in shown and not step.is_view]
        numbers = [step for step in outputs if functions.is_number(step)]
        arrays = [step for step in outputs if not functions.is_number(step)]
        kernel = self.source.name(functions.whole(steps, arrays, numbers), "native")
        empty, arguments = self.source.name(np.empty, "empty"), [name(step) for step in arrays]
        for step in arrays:
            dtype = "" if step.dtype == np.float64 else ", " + self.source.name(step.dtype, "dtype")
            self.lines.append(f"{name(step)} = {empty}({step.shape}{dtype})")
        if numbers:
            self.lines.append(f"numbers = {empty}({len(numbers)})")
            arguments.append("numbers")
        arguments += map(self._native_input, functions.inputs_of(steps))
        self.lines.append(f"{kernel}({', '.join(arguments)})  # {_summary(steps)}")
        self.lines += [f"{name(step)} = {name(step)}[()]" for step in arrays if not step.shape]
        self.lines += [f"{name(step)} = numbers[{i}]" for i, step in enumerate(numbers)]
        views = [step for step in steps if step in shown and step.is_view]
        self.lines += self.numpy.lines(views, set(views))

    def _native_input(self, x: Step) -> str:
        if x.value is not None:
            return self.source.name(np.array(x.value, order="C"), "c")
        if x.strides and x.shape or not x.shape and x.dtype == np.float64:
            return self.numpy.name(x)
        return f"np.ascontiguousarray({self.numpy.name(x)}, {self.source.name(x.dtype, 'dtype')})"

    def _job(self, job: Job, native: bool) -> None:
        if native:
            from .native import functions, support

            native = all(support.is_native(step, in_job=True) for step in job.steps)
        if native:
            block, inputs = functions.by_blocks(job), map(self._native_input, functions.inputs_of(job.steps))
        else:
            block, text = self.numpy.by_blocks(job, f"block{len(self.parts)}")
            inputs = map(self.numpy.name, job.inputs)
            self.parts.append(text)
        self.uses_numpy = True
        runner = Runner(job, block, _NATIVE_CHUNK if native else _NUMPY_CHUNK)
        call = f"{self.source.name(runner, 'in_blocks')}({', '.join(inputs)})"
        self.lines.append(f"{', '.join(map(self.numpy.name, job.sinks))}, = {call}  # {_summary(job.steps)}")


def _summary(steps: list[Step]) -> str:
    names = dict.fromkeys(step.op.name for step in steps if step.op.is_builtin and not step.is_view)
    return f"{len(steps)} steps: {', '.join(names)}"


def program_for(inputs: list[Step], results: list[Step], native: bool, is_part: bool = False) -> Program:
    """`results` have been simplified. The caller of a part gives it NumPy's own numbers, and silences its warnings."""
    writer = _Writer(expand(results) if native else results, native)
    name, lines = writer.numpy.name, writer.lines
    viewed = {base_of(step) for step in needed(writer.results) if step.is_view}
    numbers = [x for x in inputs if not x.shape and (writer.uses_numpy or x in writer.results or x in viewed)]
    if writer.uses_numpy and not is_part:
        lines = ["with np.errstate(all='ignore'):", *indented(lines)]
    lines = [
        f"{name(x)} = {writer.source.name(x.dtype.type, 'type')}({name(x)})" for x in numbers if not is_part
    ] + lines
    lines.append(f"return ({''.join(name(result) + ', ' for result in writer.results)})")
    compute, text = writer.source.define("compute", ", ".join(map(name, inputs)), lines)
    return Program(compute, "\n".join([text, *writer.parts]))
