"""Steps as lines of NumPy."""

from collections.abc import Iterable
from contextlib import nullcontext

import numpy as np

from ..core.op import Array, Function, Joint, Shape, Value
from ..graph.expression import COPY, PROBES, SCATTER_ALL, Step
from ..ops.arithmetic import add, divide, multiply, subtract
from ..ops.indexing import gather
from ..ops.products import matmul
from ..ops.reductions import summed
from ..ops.shapes import broadcast, permuted, reshaped
from ..ops.threads import for_each, one_blas_thread
from .rows import ROWS, SCATTERED, SUMMED, Block, Job
from .runner import Chunk, combining
from .source import Source, indented

_OPERATORS = {add: "+", subtract: "-", multiply: "*", divide: "/"}
_REUSED_FROM = 512  # Entries from which an array's memory is worth using again.


def _narrow_shapes(steps: Iterable[Step]) -> set[Shape]:
    """The shapes that are reduced along a short last axis. They run faster stored column by column."""
    reduced = [s.args[0].shape for s in steps if s.op.kind in ("reduction", "along") and s.args[1] == (1,)]
    return {shape for shape in reduced if len(shape) == 2 and shape[1] <= 24 and shape[1] < shape[0]}


def _makes_new_array(step: Step) -> bool:
    return step.op.kind in ("elementwise", "along") or step.op is matmul


def _only_reads(step: Step) -> bool:
    """Whether a step's result is sure not to share the memory of its operands."""
    return _makes_new_array(step) or step.op.kind == "reduction" or step.op in PROBES


class NumPyCode:
    """Gives each step a name, and writes the lines that compute it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._names: dict[Step, str] = {}
        self._joints: dict[tuple[object, ...], str] = {}

    def name(self, x: Value) -> str:
        if type(x) is not Step:
            return self.source.name(x)
        if x.value is not None:
            return self.source.name(x.value, "c")
        return self._names.setdefault(x, f"{'x' if x.is_leaf else 'v'}{len(self._names)}")

    def _expression(self, step: Step, spare: Step | None) -> str:
        op, args = step.op, [self.name(arg) for arg in step.args]
        if op in _OPERATORS and step.shape:  # NumPy takes a 0-d array faster than a Python number.
            for i, x in enumerate(step.args):
                if type(x) is not Step:
                    args[i] = self.source.name(np.array(x, step.dtype), "c")
        if op.ufunc is not None and spare:
            return f"np.{op.ufunc.__name__}({', '.join(args)}, out={self.name(spare)})"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(args)
        shape = "(" + "".join(f"{'n' if type(n) is Block else n}, " for n in step.shape) + ")"
        if op is ROWS:
            return f"{args[0]}[{':, ' * step.args[1]}rows]"
        if op is reshaped:
            return f"{args[0]}.reshape({shape})"
        if op is broadcast:
            return f"np.broadcast_to({args[0]}, {shape})"
        if op is permuted:
            return f"{args[0]}.transpose({args[1]})"
        if op is gather and step.is_view:
            return f"{args[0]}[{args[1]}]"
        if op is matmul and all(len(x.shape) < 3 for x in step.args):
            in_block = any(type(n) is Block for x in step.args for n in x.shape)  # Only `dot` lets other threads run.
            is_small = max(x.size for x in step.args) < 4096
            return f"{args[0]}.dot({args[1]})" if is_small or in_block else f"{args[0]} @ {args[1]}"
        if op is summed and step.args[0].size < 256:
            return f"np.add.reduce({args[0]}, {args[1]}, None, None, {args[2]})"
        if op.joint is not None:
            return f"{self._joint(op.joint, args)}[{op.joint.results.index(op)}]"
        if op is SCATTER_ALL:
            args[0] = shape
        is_ours = op.is_builtin or op in (COPY, *PROBES, SCATTER_ALL)
        return f"{self.source.name(op.ufunc or op.forward, op.name + '_' if is_ours else 'f')}({', '.join(args)})"

    def _joint(self, joint: Joint, args: list[str]) -> str:
        """All the results of a joint computation. The first that is needed computes them, and keeps them."""
        key = joint, *args
        if key in self._joints:
            return self._joints[key]
        self._joints[key] = f"joint{len(self._joints)}"
        return f"({self._joints[key]} := {self.source.name(joint.forward, 'f')}({', '.join(args)}))"

    def lines(self, steps: list[Step], wanted: set[Step]) -> list[str]:
        """A line for each step. An array that is used for the last time takes the result, or is freed."""
        last_use = {x: step for step in steps for x in step.operands}
        borrowed = {x for step in steps if not _only_reads(step) for x in step.operands}
        owned = {step for step in steps if _makes_new_array(step) and step.size > _REUSED_FROM} - borrowed - wanted
        narrow, lines = _narrow_shapes(steps), []
        for step in steps:
            done = [x for x in dict.fromkeys(step.operands) if last_use[x] is step and x in owned]
            spare = next((x for x in done if x.shape == step.shape and x.dtype == step.dtype), None)
            expression = self._expression(step, spare)
            is_source = step.op is matmul or step.op is ROWS and last_use[step].op is not matmul
            if is_source and step.shape in narrow and step.size > _REUSED_FROM:
                expression = f"np.asfortranarray({expression})"
            lines.append(f"{self.name(step)} = {expression}")
            if done:
                lines.append(f"del {', '.join(map(self.name, done))}")
        return lines

    def by_blocks(self, job: Job, name: str) -> tuple[Function, str]:
        """A function of an array of `runner.Chunk`s, the job's whole results, and its inputs. And its text."""
        outs = [f"out{i}" for i in range(len(job.sinks))]
        scattered = {part for part, axis in job.sinks.values() if axis == SCATTERED}
        wanted = {x for part, _ in job.sinks.values() for x in (part.operands if part in scattered else [part])}
        body = [f"n = min({int(job.rows)}, stop - lo)", "rows = slice(lo, lo + n)"]
        body += self.lines([step for step in job.steps if step not in scattered], wanted)
        for out, (whole, (part, axis)) in zip(outs, job.sinks.items()):
            if axis == SCATTERED:
                shifts = job.shifts(whole)
                body.append(f"if is_fresh: {out}[lo + {max(shifts)} : lo + n + {max(shifts)}] = 0")
                body += [f"{out}[lo + {s} : lo + n + {s}] += {self.name(x)}" for s, x in zip(shifts, part.operands)]
            elif axis == SUMMED:
                body.append(f"np.{combining(whole).__name__}({out}[share], {self.name(part)}, out={out}[share, ...])")
            else:
                body.append(f"{out}[{':, ' * axis}rows] = {self.name(part)}")
        inputs = [self.name(x) if x.value is None else f"_{i}" for i, x in enumerate(job.inputs)]
        lines = [f"for lo in range(start, stop, {int(job.rows)}):", *indented(body)]
        chunk, text = self.source.define(name, ", ".join([*Chunk._fields, *outs, *inputs]), lines)
        uses_blas = any(step.op is matmul for step in job.steps)

        def run(chunks: Array, *arrays: Value) -> None:
            with one_blas_thread() if uses_blas and len(chunks) > 1 else nullcontext():
                for_each(lambda i: chunk(*chunks[i].tolist(), *arrays), len(chunks))

        return run, text
