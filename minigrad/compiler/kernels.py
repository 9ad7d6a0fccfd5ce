"""Fusing steps into loops, and laying them out as a table for the native driver."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..core.op import Shape, Value
from ..graph.expression import COPY, SCATTER_ALL, Step, base_of
from ..ops.arithmetic import add, divide, multiply, subtract
from ..ops.copies import astype
from ..ops.discrete import LOGIC
from ..ops.joining import joined, stacked
from ..ops.products import matmul
from ..ops.reductions import largest, smallest, summed
from ..ops.selection import absolute, choose, gate, maximum, minimum
from ..ops.shapes import reshaped
from . import native
from .loops import ARRAYS, CONSTANTS, ROW_COUNT, SCRATCH, Place, Store, dense, kind, nest
from .plan import narrow_shapes
from .rows import ROWS, SCATTERED, SUMMED, Block, Job

_MAX_FUSED = 64  # Steps in one loop. Scalars need no vector registers, and may be many more.
_MAX_SCALARS = 250
_BLAS_FROM = 200  # Multiplications from which a matrix product goes to BLAS.
_REDUCTIONS = (summed, largest, smallest)


def has(step: Step) -> bool:
    """Whether native loops can compute a step."""
    op, values = step.op, [step, *step.operands]
    if not all(x.size and x.dtype.isnative and x.dtype.char in "fd?bBhHiIlq" for x in values):
        return False
    if step.is_view or op in (ROWS, COPY, reshaped):
        return True
    if op in LOGIC:
        return all(type(x) is Step and x.dtype == np.bool_ for x in step.args)
    if op.scalar is not None and op.is_builtin:
        return (
            step.dtype.kind == "f" or step.dtype.kind == "b" and op not in (add, multiply, maximum, minimum, absolute)
        )
    if op is matmul:
        return max(len(x.shape) for x in values) < 3 and all(
            x.dtype == step.dtype and x.dtype.kind == "f" for x in values
        )
    return (op in (*_REDUCTIONS, SCATTER_ALL, joined, stacked)) and all(
        x.dtype == step.dtype and x.dtype.kind == "f" for x in values
    )


def covers(job: Job) -> bool:
    return all(has(step) and (step.op is not reshaped or step.is_view) for step in job.steps)


def is_worthwhile(steps: list[Step]) -> bool:
    """Two NumPy calls cost no more than a native one. A very long run of scalars would take minutes to compile."""
    work = [step for step in steps if not step.is_view]
    return len(work) > 2 and sum(not step.shape for step in work) <= 3000


@dataclass(eq=False)
class _Group:
    """Steps that share one loop over `shape`, or one step that needs loops of its own if that is None."""

    shape: Shape | None
    steps: list[Step] = field(default_factory=list)


def _is_entrywise(step: Step) -> bool:
    return step.op.kind == "elementwise"


def _holder(step: Step) -> Step:
    return base_of(step.args[0]) if (step := base_of(step)).op is ROWS else step


def _fuse(steps: list[Step]) -> list[_Group]:
    groups: list[_Group] = []
    index: dict[Step, int] = {}
    latest: dict[Any, int] = {}
    for step in steps:
        if step.is_view or step.op is ROWS:
            continue
        shape = step.shape if _is_entrywise(step) else step.args[0].shape if step.op in _REDUCTIONS else None
        # An operand can come from the same loop only if that computes it entry by entry.
        ready = max(
            [
                index[base] + (base is not x or not _is_entrywise(x))
                for x in step.operands
                if (base := _holder(x)) in index
            ],
            default=0,
        )
        key = shape and (shape, tuple(map(type, shape)))
        at = latest.get(key, -1)
        if shape is None or at < ready or len(groups[at].steps) >= (_MAX_FUSED if shape else _MAX_SCALARS):
            latest[key] = at = len(groups)
            groups.append(_Group(shape))
        groups[at].steps.append(step)
        index[step] = at
    return groups


class Kernel:
    """Steps as one native call on a tuple of arrays: `inputs`, then the outputs or the job's sinks."""

    def __init__(self, steps: list[Step], outputs: list[Step], job: Job | None = None) -> None:
        inside, self._job = set(steps), job
        operands = (_holder(x) for step in steps for x in step.operands)
        self.inputs = list(dict.fromkeys(x for x in operands if x not in inside))
        self._places = {
            x: Place(ARRAYS + i, 0, x.strides or dense(x.shape), x.dtype) for i, x in enumerate(self.inputs)
        }
        self._narrow = narrow_shapes(steps)
        self._constants: dict[bytes, int] = {}
        self._routines: list[tuple[int, list[Place]]] = []
        self._texts: dict[str, int] = {}
        self._scratch, self._spare = 0, {}  # type: ignore[var-annotated]
        self._summed: set[Step] = set()
        # Single numbers come back together, in one more array at the end.
        self.numbers = [step for step in outputs if not step.shape and step.dtype == np.float64]
        self.arrays = outputs = [step for step in outputs if step not in self.numbers]
        last = ARRAYS + len(self.inputs) + len(outputs)
        self._places |= {step: Place(last, i, (), step.dtype) for i, step in enumerate(self.numbers)}
        copies = self._place_results(outputs)
        self._clearing = sum(2 + 3 * len(places) for _, places in self._routines)

        groups = _fuse(steps + copies)
        last_use = {_holder(x): group for group in groups for step in group.steps for x in step.operands}
        home = {step: group for group in groups for step in group.steps}
        self._stored = {base for step in home for x in step.operands if home.get(base := _holder(x)) is not home[step]}
        for group in groups:
            if group.shape is None:
                self._alone(group.steps[0])
            else:
                self._fused(group.shape, group.steps)
            for x in dict.fromkeys(_holder(x) for step in group.steps for x in step.operands):
                if last_use[x] is group and x in self._places and self._places[x].base == SCRATCH:
                    self._spare.setdefault(self._room(x), []).append(self._places[x].offset * x.dtype.itemsize)

        self._constant_bytes = np.frombuffer(b"".join(self._constants) + bytes(8), np.int64).copy()
        table = [
            self._scratch,
            self._constant_bytes.ctypes.data,
            job.rows if job else 1,
            len(self.inputs) + len(job.sinks if job else outputs) + bool(self.numbers),
        ]
        table += [max(native.POINTERS, *(len(places) for _, places in self._routines)), id(np.ndarray), 0]
        for address, places in self._routines:
            table += [
                address,
                len(places),
                *(n for p in places for n in (p.base, p.offset * p.dtype.itemsize, p.per_row * p.dtype.itemsize)),
            ]
        table[6] = len(table)
        self._table = np.array(table, np.int64)
        self.address, self.drive = self._table.ctypes.data, native.driver()
        self.text = "\n".join(text.replace("def loop", f"def loop{i}", 1) for text, i in self._texts.items())

    def block(self, start: int, stop: int, fresh: bool, arrays: tuple[Value, ...]) -> None:
        if self.drive(self.address, id(arrays), start, stop, 0 if fresh else self._clearing):
            raise MemoryError

    def _place_results(self, outputs: list[Step]) -> list[Step]:
        """Point the results at the caller's arrays, and return the steps that copy those that cannot be."""
        sinks = self._job.sinks if self._job else {step: (step, None) for step in outputs}
        copies = []
        for base, (whole, (part, axis)) in enumerate(sinks.items(), ARRAYS + len(self.inputs)):
            place = Place(base, 0, dense(whole.shape), whole.dtype)
            if axis == SUMMED:
                self._summed.add(part)
            elif axis == SCATTERED and self._job:
                place, shifts = place._replace(per_row=place.strides[0]), self._job.shifts(whole)
                part.args = (whole.shape, tuple((slice(s, None),) for s in shifts), *part.args[2:])
                self._loop(
                    part.args[2].shape, {}, [], [Store("0", place.indexed(whole.shape, (slice(max(shifts), None),)))]
                )
            elif axis is not None:
                place = place._replace(per_row=place.strides[axis])
                if not _is_entrywise(part):
                    copies.append(part := Step(COPY, (part,), part.shape, part.dtype))
            self._places[part] = place
        return copies

    @staticmethod
    def _room(step: Step) -> int:
        return int(step.size * step.dtype.itemsize + 63) // 64 * 64

    def _place(self, step: Step) -> Place:
        if step in self._places:
            return self._places[step]
        if step.is_view:
            return self._place(step.args[0]).viewed(step)
        if step.op is ROWS:
            whole = self._place(step.args[0])
            return whole._replace(per_row=whole.strides[step.args[1]])
        if not (spare := self._spare.setdefault(self._room(step), [])):
            spare.append(self._scratch)
            self._scratch += self._room(step)
        flipped = step.shape in self._narrow and step.op is not reshaped
        strides = (1, step.shape[0]) if flipped else dense(step.shape)
        self._places[step] = Place(SCRATCH, spare.pop() // step.dtype.itemsize, tuple(map(int, strides)), step.dtype)
        return self._places[step]

    def _constant(self, value: Value, dtype: Any) -> Place:
        """Numbers are data, not code, so that a new learning rate or batch offset needs no new loop."""
        entry = np.array(value, dtype)
        slot = self._constants.setdefault(entry.tobytes().ljust(8, b"\0"), len(self._constants))
        return Place(CONSTANTS, slot * 8 // entry.itemsize, (), entry.dtype)

    def _loop(self, shape: Shape, loads: dict[str, Place], body: list[str], stores: list[Store]) -> None:
        text, places = nest(shape, loads, body, stores)
        self._texts.setdefault(text, len(self._texts))
        self._routines.append((native.loop(text).address, places))

    def _clear(self, step: Step) -> int:
        return 0 if step in self._summed else step.size

    def _fused(self, shape: Shape, steps: list[Step]) -> None:
        names: dict[Any, str] = {}
        loads: dict[str, Place] = {}
        body, stores = [], []

        def operand(x: Value, dtype: np.dtype[Any]) -> str:
            if type(x) is not Step and x in (0, 1, -1):
                return f"{kind(dtype)}({x})"
            key: Any = x if type(x) is Step else (repr(x), dtype)
            if key not in names:
                names[key] = f"x{len(names)}"
                loads[names[key]] = (
                    self._place(x).stretched(x.shape, shape)
                    if key is x
                    else self._constant(x, dtype).stretched((), shape)
                )
            return names[key] if key is not x or x.dtype == dtype else f"{kind(dtype)}({names[key]})"

        for step in steps:
            if step.op in _REDUCTIONS:
                x, axis, keepdims = step.args
                place, kept = self._place(step), iter(self._place(step).strides)
                strides = (
                    place.strides if keepdims else tuple(0 if i in axis else next(kept) for i in range(len(shape)))
                )
                place = place._replace(strides=strides).stretched(
                    tuple(1 if i in axis else n for i, n in enumerate(shape)), shape
                )
                stores.append(Store(operand(x, step.dtype), place, step.op.name, self._clear(step)))
                continue
            op, args = step.op, step.args[: 1 if step.op is astype else None]
            compared = step.dtype.kind == "b" and op not in (choose, gate, astype)
            dtypes = [
                np.result_type(*[x.dtype if type(x) is Step else x for x in args]) if compared else step.dtype
            ] * len(args)
            if compared and dtypes[0].kind in "iu":
                dtypes = [np.dtype(np.int64)] * len(args)
            if op in (choose, gate):
                dtypes[1 if op is gate else 0] = np.dtype(bool)
            expression = str(op.scalar).format(*map(operand, args, dtypes))
            names[step] = f"v{len(names)}"
            is_exact = op in (add, subtract, multiply, divide, choose, maximum, minimum) or compared
            body.append(f"{names[step]} = {expression if is_exact else f'{kind(step.dtype)}({expression})'}")
            if step in self._stored or step in self._places:
                stores.append(Store(names[step], self._place(step).stretched(step.shape, shape)))
        self._loop(shape, loads, body, stores)

    def _alone(self, step: Step) -> None:
        out, parts = self._place(step), step.operands
        if step.op is matmul:
            return self._product(step, out)
        if step.op is reshaped:
            return self._loop(
                parts[0].shape,
                {"x": self._place(parts[0])},
                [],
                [Store("x", out._replace(strides=dense(parts[0].shape)))],
            )
        if step.op is SCATTER_ALL:
            keys = step.args[1]
            if not self._job:
                self._loop((step.size,), {}, [], [Store("0", out._replace(strides=(1,)))])
        else:
            axis, ends = (
                step.args[0],
                np.cumsum([x.shape[step.args[0]] if step.op is joined else 1 for x in parts]).tolist(),
            )
            keys = [
                (*[slice(None)] * axis, slice(end - x.shape[axis], end) if step.op is joined else end - 1)
                for x, end in zip(parts, ends)
            ]
        for key, x in zip(keys, parts):
            store = Store("x", out.indexed(step.shape, key), "sum" * (step.op is SCATTER_ALL))
            self._loop(x.shape, {"x": self._place(x)}, [], [store])

    def _product(self, step: Step, out: Place) -> None:
        x, y = step.args
        m, k, n = (*x.shape[:-1], 1)[0], x.shape[-1], (*y.shape[1:], 1)[0]
        a, b, kept = self._place(x), self._place(y), iter(out.strides)
        a = a._replace(strides=(0, *a.strides)[-2:])
        b = b._replace(strides=(*b.strides, 0)[:2])
        out = out._replace(strides=tuple(next(kept) if len(side.shape) == 2 else 0 for side in (x, y)))
        if k > 1 < m * n and m * k * n >= _BLAS_FROM and self._blas(m, k, n, a, b, out, step in self._summed):
            return
        loads = {"x": a._replace(strides=(*a.strides, 0)), "y": b._replace(strides=(0, *b.strides))}
        store = Store("v", out._replace(strides=(out.strides[0], 0, out.strides[1])), "sum", self._clear(step))
        self._loop((m, k, n), loads, ["v = x * y"], [store])

    def _blas(self, m: int, k: int, n: int, a: Place, b: Place, out: Place, adds: bool) -> bool:
        """Have BLAS compute an (m, k) by (k, n) product, if it can read the operands where they lie."""
        if m == 1 or n > 1 and out.strides[0] != 1:  # It writes column by column, so it gets the transposed product.
            (a, b, out), m, n = (p._replace(strides=p.strides[::-1]) for p in (b, a, out)), n, m

        def whole(number: int) -> Place:
            return (
                Place(ROW_COUNT, 0, (), np.dtype(np.int32))
                if type(number) is Block
                else self._constant(number, np.int32)
            )

        def layout(place: Place, shape: Shape) -> tuple[Place, Place, int] | None:
            """Whether a matrix is stored transposed, as BLAS's flag; its leading stride; and its contiguous axis."""
            unit = next((i for i in (0, 1) if place.strides[i] == 1 and shape[i] <= place.strides[1 - i] < 2**31), None)
            return None if unit is None else (whole(ord("NT"[unit])), whole(place.strides[1 - unit]), unit)

        one, keep = self._constant(1, out.dtype), self._constant(adds, out.dtype)
        left, right = layout(a, (m, k)), layout(b, (k, n))
        if left and n == 1 and b.strides[0] > 0:
            sizes = map(whole, (k, m) if left[2] else (m, k))
            operands = [left[0], *sizes, one, a, left[1], b, whole(b.strides[0]), keep, out, whole(out.strides[0])]
        elif left and right and n > 1:
            operands = [
                left[0],
                right[0],
                *map(whole, (m, n, k)),
                one,
                a,
                left[1],
                b,
                right[1],
                keep,
                out,
                whole(out.strides[1]),
            ]
        else:
            return False
        self._routines.append((native.blas("gemv" if n == 1 else "gemm", out.dtype), operands))
        return True
