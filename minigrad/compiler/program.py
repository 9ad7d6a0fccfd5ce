"""A plan as Python: lines of NumPy, with calls to native loops where Numba has them."""

import re
from typing import Any

import numpy as np

from ..core.op import Joint
from ..graph.expansion import expand
from ..graph.expression import COPY, SCATTER_ALL, Step, base_of, needed
from ..ops.arithmetic import add, divide, multiply, subtract
from ..ops.indexing import gather
from ..ops.parallel import SHORT_DOT
from ..ops.products import matmul
from ..ops.reductions import summed
from ..ops.shapes import broadcast, permuted, reshaped
from .plan import PROBE, PROBES, narrow_shapes
from .rows import ROWS, SCATTERED, SUMMED, Block, Job, Stage, runner, stages
from .source import Source, indented

_OPERATORS = {add: "+", subtract: "-", multiply: "*", divide: "/"}
_NUMPY_BLOCK, _NATIVE_BLOCK = 6 << 20, 1 << 17  # The bytes that all the values of one block add up to.


def _numpy_stages(steps: list[Step], results: list[Step]) -> list[Stage]:
    """If only the data is large, BLAS's own threads get through it faster than blocks of NumPy would."""
    computed = sum(step.size * step.dtype.itemsize for step in steps if not step.is_view)
    return stages(steps, set(results), _NUMPY_BLOCK) if computed > _NUMPY_BLOCK else [steps]


class Program:
    """`lines` compute `results` from the inputs, under the names that `name` gives."""

    def __init__(self, results: list[Step], source: Source, native: bool) -> None:
        self.source, self.lines, self.parts = source, [], []  # type: ignore[var-annotated]
        self._names: dict[Step, str] = {}
        self._joints: dict[tuple[object, ...], str] = {}
        if native:
            results = expand(results)
        self.results = results
        steps = [step for step in needed(results) if not step.is_leaf]
        self.uses_numpy = False
        planned: list[Any] = stages(steps, set(results), _NATIVE_BLOCK) if native else _numpy_stages(steps, results)
        if native:
            from . import kernels

            if any(isinstance(stage, Job) and not kernels.covers(stage) for stage in planned):
                planned, native = _numpy_stages(steps, results), False
        used_later = [set(results)]
        for stage in planned[:0:-1]:
            used_later.append(
                used_later[-1]
                | {
                    x
                    for s in (stage.steps if isinstance(stage, Job) else stage)
                    for x in (*s.operands, *map(base_of, s.operands))
                }
            )
        for stage, wanted in zip(planned, reversed(used_later)):
            if isinstance(stage, Job):
                self._job(stage, native)
            elif native:
                self._mixed(stage, wanted)
            else:
                self.lines += self._numpy(stage, wanted)
        self._drop_unread_views()

    def _drop_unread_views(self) -> None:
        """Kernels read through views by themselves, which leaves some lines without a purpose."""
        views, read, kept = (
            {name for step, name in self._names.items() if step.is_view},
            set(map(self.name, self.results)),
            [],
        )
        for line in reversed(self.lines):
            target, _, rest = line.partition(" = ")
            if target not in views or target in read:
                read.update(re.findall(r"\w+", rest))
                kept.append(line)
        self.lines = kept[::-1]

    def name(self, x: Any) -> str:
        if type(x) is not Step:
            return self.source.name(x)
        if x.value is not None:
            return self.source.name(x.value, "c")
        return self._names.setdefault(x, f"{'x' if x.is_leaf else 'v'}{len(self._names)}")

    def _expression(self, step: Step, spare: Step | None) -> str:
        op, args = step.op, [self.name(arg) for arg in step.args]
        shape = "(" + "".join(f"{'n' if type(n) is Block else n}, " for n in step.shape) + ")"
        if op in _OPERATORS and step.shape:  # NumPy takes a 0-d array faster than a Python number.
            args = [
                a if type(x) is Step else self.source.name(np.array(x, step.dtype), "c")
                for a, x in zip(args, step.args)
            ]
        if op is ROWS:
            return f"{args[0]}[{':, ' * step.args[1]}rows]"
        if op.ufunc is not None and spare:
            return f"np.{op.ufunc.__name__}({', '.join(args)}, out={self.name(spare)})"
        if op in _OPERATORS:
            return f" {_OPERATORS[op]} ".join(args)
        if op is reshaped:
            return f"{args[0]}.reshape{shape}" if step.shape else f"{args[0]}.reshape(())"
        if op is broadcast:
            return f"np.broadcast_to({args[0]}, {shape})"
        if op is permuted:
            return f"{args[0]}.transpose{args[1]}"
        if op is gather and step.is_view:
            return f"{args[0]}[{args[1]}]"
        if op is matmul and all(0 < len(x.shape) < 3 for x in step.args):
            in_block = any(
                type(n) is Block for x in step.args for n in x.shape
            )  # Only `dot` always frees the other threads.
            return (
                f"{args[0]}.dot({args[1]})"
                if max(x.size for x in step.args) < 4096 or in_block
                else f"{args[0]} @ {args[1]}"
            )
        if op is summed and step.args[0].size < 256:
            return f"np.add.reduce({args[0]}, {args[1]}, None, None, {args[2]})"
        if op is PROBE and len(step.args[0].shape) == 1 and step.args[0].size <= SHORT_DOT:
            return f"{args[0]}.dot({args[0]})"
        if op.joint is not None:
            return f"{self._joint(op.joint, args)}[{op.joint.results.index(op)}]"
        is_ours = op.is_builtin or op in (COPY, *PROBES, SCATTER_ALL)
        return f"{self.source.name(op.ufunc or op.forward, op.name + '_' if is_ours else 'f')}({', '.join(args)})"

    def _joint(self, joint: Joint, args: list[str]) -> str:
        """All the results of a joint computation. The first that is needed computes them, and keeps them."""
        key = joint, *args
        if key in self._joints:
            return self._joints[key]
        self._joints[key] = f"joint{len(self._joints)}"
        return f"({self._joints[key]} := {self.source.name(joint.forward, 'f')}({', '.join(args)}))"

    def _numpy(self, steps: list[Step], wanted: set[Step]) -> list[str]:
        """A line for each step. An array that is used for the last time takes the result, or is freed."""
        self.uses_numpy |= any(not step.is_view for step in steps)
        last_use = {x: step for step in steps for x in step.operands}
        borrowed = {
            x
            for step in steps
            if step.op.kind not in ("elementwise", "reduction", "along") and step.op not in (matmul, *PROBES)
            for x in step.operands
        }
        owned = (
            {step for step in steps if step.op.kind in ("elementwise", "along") or step.op is matmul}
            - borrowed
            - wanted
        )
        narrow, lines = narrow_shapes(steps), []
        for step in steps:
            done = [x for x in dict.fromkeys(step.operands) if last_use[x] is step and x in owned and x.size > 512]
            spare = next((x for x in done if x.shape == step.shape and x.dtype == step.dtype), None)
            expression = self._expression(step, spare)
            if (
                step.op in (matmul, ROWS)
                and step.shape in narrow
                and step.size > 512
                and (step.op is matmul or last_use[step].op is not matmul)
            ):
                expression = f"np.asfortranarray({expression})"
            lines.append(f"{self.name(step)} = {expression}")
            lines += [f"del {', '.join(map(self.name, done))}"] * bool(done)
        return lines

    def _mixed(self, steps: list[Step], wanted: set[Step]) -> None:
        """Native kernels, with NumPy between them for the ops that they lack."""
        from . import kernels

        turn: dict[Step, int] = {}
        for step in steps:
            earliest = max([turn.get(x, 0) for x in step.operands], default=0)
            is_native = kernels.has(step) and not (step.is_view and base_of(step) not in turn)
            turn[step] = earliest + (earliest % 2 != is_native)
        for now in sorted(set(turn.values())):
            part = [step for step in steps if turn[step] == now]
            outside = wanted | {x for step in steps if turn[step] > now for y in step.operands for x in (y, base_of(y))}
            if now % 2 and kernels.is_worthwhile(part):
                self._kernel(part, outside)
            else:
                self.lines += self._numpy(part, outside)

    def _kernel(self, steps: list[Step], wanted: set[Step]) -> None:
        from . import kernels

        shown = set(wanted)
        for step in reversed(steps):
            shown.update(step.operands if step in shown and step.is_view else ())
        views, outputs = ([s for s in steps if s in shown and s.is_view == is_view] for is_view in (True, False))
        kernel = kernels.Kernel(steps, outputs)
        name, empty = self.source.name, self.source.name(np.empty, "empty")
        arrays = [*map(self._native_input, kernel.inputs), *map(self.name, kernel.arrays)]
        self.lines += [f"{self.name(s)} = {empty}({s.shape}, {name(s.dtype, 'dtype')})" for s in kernel.arrays]
        if kernel.numbers:
            self.lines.append(f"numbers = {empty}({len(kernel.numbers)})")
            arrays.append("numbers")
        self.lines.append(f"arrays = ({', '.join(arrays)},)")
        self.lines.append(f"if {name(kernel.drive, 'drive')}({kernel.address}, id(arrays), 0, 1, 0): raise MemoryError")
        self.lines += [f"{self.name(s)} = {self.name(s)}[()]" for s in kernel.arrays if not s.shape]
        self.lines += [f"{self.name(s)} = numbers[{i}]" for i, s in enumerate(kernel.numbers)]
        self.lines += self._numpy(views, set(views))
        self.source.name(kernel)
        self.parts.append(kernel.text)

    def _native_input(self, x: Step) -> str:
        if x.strides is not None:
            return self.name(x)
        return (
            f"np.require({self.name(x)}, {self.source.name(x.dtype, 'dtype')}, 'CAE')"
            if x.value is None
            else self.source.name(x.value.copy())
        )

    def _job(self, job: Job, native: bool) -> None:
        if native:
            from . import kernels

            kernel = kernels.Kernel(job.steps, [], job)
            block, text, inputs = kernel.block, kernel.text, map(self._native_input, kernel.inputs)
        else:
            (block, text), inputs = self._numpy_block(job), map(self.name, job.inputs)
        self.parts.append(text)
        self.uses_numpy = True
        call = f"{self.source.name(runner(job, block), 'in_blocks')}({', '.join(inputs)})"
        self.lines.append(f"{', '.join(map(self.name, job.sinks))}, = {call}")

    def _numpy_block(self, job: Job) -> tuple[Any, str]:
        outs = [f"out{i}" for i in range(len(job.sinks))]
        wanted = {x for part, axis in job.sinks.values() for x in (part.operands if axis == SCATTERED else [part])}
        body = [f"n = min({int(job.rows)}, stop - lo)", "rows = slice(lo, lo + n)"]
        body += self._numpy([step for step in job.steps if step.op is not SCATTER_ALL], wanted)
        for out, (whole, (part, axis)) in zip(outs, job.sinks.items()):
            if axis == SCATTERED:
                shifts = job.shifts(whole)
                body.append(f"if fresh: {out}[lo + {max(shifts)} : lo + n + {max(shifts)}] = 0")
                body += [f"{out}[lo + {s} : lo + n + {s}] += {self.name(x)}" for s, x in zip(shifts, part.operands)]
            else:
                body.append(f"{out}{' +=' if axis == SUMMED else '[' + ':, ' * axis + 'rows] ='} {self.name(part)}")
        arrays = ["_" if x.value is not None else self.name(x) for x in job.inputs] + outs
        lines = [f"{', '.join(arrays)}, = arrays", f"for lo in range(start, stop, {int(job.rows)}):", *indented(body)]
        return self.source.define(f"block{len(self.parts)}", "start, stop, fresh, arrays", lines)
