"""A compiled function: a bounded list of traced cases, with the eager function behind it."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import update_wrapper
from importlib.util import find_spec
from types import MethodType
from typing import Any

import numpy as np

from ..core.op import Function, Value
from ..eager.interpreter import RECORDING, current
from ..eager.running import running_inputs
from ..eager.sites import warn
from ..eager.tensor import Tensor
from ..transforms.trees import flatten
from .case import ALIASED, MISS, Case, Refusal
from .effects import CHANGES_STATE
from .errors import Untraceable
from .progress import showing_progress
from .recording import record

MAX_CASES = 32
# What may be wasted before a function is given up, and what each thing wastes, in calls that ran compiled.
_CREDIT = 600
_NEW_KIND, _NEW_PATH, _UNTRACEABLE, _RUN_AGAIN, _WRONG_CASE = 10, 30, 250, 5, 0.3
_THIS_FUNCTION, _THIS_CALL = "jit runs this function eagerly", "jit ran a call eagerly"

_is_switched = current.entered


def _has_llvm() -> bool:
    return find_spec("llvmlite") is not None


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A long trace makes many objects and frees none, and the collector would look at them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _is_finite(result: Value) -> bool:
    values = [x.detach().numpy() if type(x) is Tensor else x for x in flatten(result)[0]]
    return all(np.isfinite(x).all() for x in values if isinstance(x, float | np.floating | np.ndarray))


class Compiled:
    """What `jit` returns."""

    def __init__(self, f: Function, backend: str) -> None:
        update_wrapper(self, f, updated=())
        self.uncompiled, self._asked = f, backend
        self.backend = backend if backend != "auto" else "numba" if _has_llvm() else "numpy"
        self._cases: dict[bool, list[Case]] = {True: [], False: []}  # By whether gradients are being recorded.
        self._latest: Case | None = None
        self._reasons: dict[str, None] = {}  # Why calls ran eagerly.
        self._warned: set[str] = set()
        self._hits, self._credit = 0, float(_CREDIT)
        self._has_given_up = False
        self._lock = threading.RLock()

    @property
    def source(self) -> str:
        """The code that was generated for the latest new case."""
        if self._latest is not None:
            return self._latest.source
        if self._reasons:
            return f"# This function runs eagerly, because {next(reversed(self._reasons))}."
        return "# Nothing has been traced yet: call the function once."

    def __reduce__(self) -> Any:
        return jit, (self.uncompiled, self._asked)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Value, **keywords: Value) -> Any:
        interpreter = current.get() if _is_switched() else RECORDING
        if self._has_given_up or not interpreter.has_values:
            return self.uncompiled(*args, **keywords)
        cases = self._cases[interpreter.records]
        result = cases[0].run(args, keywords) if cases else MISS
        if type(result) is Refusal:
            return self._after_refusal(cases, result, args, keywords)
        self._hits += 1
        return result

    def _after_refusal(self, cases: list[Case], refusal: Refusal, args: Value, keywords: dict[str, Value]) -> Any:
        """Try the other cases, first those that the refusals point to, and then a new one."""
        case, pending = cases[0] if cases else None, cases[1:]
        computed: list[tuple[Case, Refusal]] = []
        while case is not None and refusal is not ALIASED:
            if refusal.was_computed:
                computed.append((case, refusal))
            if refusal.branch is not None:
                pending = _likeliest_first(pending, case, refusal.branch)
            if not pending:
                break
            case = pending.pop(0)
            refusal = result = case.run(args, keywords)
            if type(result) is not Refusal:
                self._put_first(case)
                self._hits += 1
                self._spend(_WRONG_CASE * len(computed), "its branches go another way at each call")
                return result

        faulty = [case for case, refusal in computed if refusal.is_fault]
        if refusal is ALIASED or any(case.faults_are_final for case in faulty):
            return self._after_fault(args, keywords, refusal)
        if any(type(x) is Tensor and x.requires_grad and not x.is_parameter for x in flatten((args, keywords))[0]):
            if not running_inputs:  # Inside `grad` and its kin it is a function like any other.
                self._warn(_THIS_CALL, "an argument is part of a graph that may be differentiated later")
            return self.uncompiled(*args, **keywords)
        if computed:
            self._spend(_NEW_PATH, "the branches that it takes, or the range of its values, keep changing")
        else:
            self._spend(_NEW_KIND, "a shape, an integer or an attribute keeps changing, and each needs a new trace")
        return self.uncompiled(*args, **keywords) if self._has_given_up else self._new_case(args, keywords, faulty)

    def _new_case(self, args: Value, keywords: dict[str, Value], faulty: list[Case]) -> Any:
        try:
            case, result = self._traced(args, keywords, computes_all=False)
            if type(result) is Refusal and result.was_computed and case.has_skipped:
                case, result = self._traced(args, keywords, computes_all=True)
        except Untraceable as error:
            reason = str(error)
        else:
            if type(result) is not Refusal:
                self._put_first(case)
                return result
            if result is MISS:  # Another thread has changed something since.
                return self(*args, **keywords)
            if result.is_fault:
                for failing in (case, *faulty):
                    failing.faults_are_final = True
                if not faulty:
                    self._put_first(case)
                return self._after_fault(args, keywords, result)
            reason = "its values are at the very edge of a branch, or of the range of floats"
        self._latest = None
        result = self.uncompiled(*args, **keywords)  # If the call itself is at fault, it raises here as it should.
        self._warn(_THIS_FUNCTION, reason)
        self._spend(_UNTRACEABLE, reason)
        return result

    def _after_fault(self, args: Value, keywords: dict[str, Value], refusal: Refusal) -> Any:
        """Eager mode raises, or warns of what is not finite. If it does neither, the fault was the compiled code's."""
        result = self.uncompiled(*args, **keywords)
        if refusal is ALIASED:
            self._warn(_THIS_CALL, "it writes to memory that it also reads by another name")
        elif _is_finite(result):
            self._warn(_THIS_CALL, "compiled code met an infinity or a NaN that eager mode can do without")
        self._spend(_RUN_AGAIN, "its calls keep having to be made again")
        return result

    def _traced(self, args: Value, keywords: dict[str, Value], computes_all: bool) -> tuple[Case, Any]:
        name = getattr(self, "__name__", "a function")
        with self._lock, showing_progress(name) as progress, _without_garbage_collection():
            recording = record(
                self.uncompiled, args, keywords, computes_all, may_count=CHANGES_STATE not in self._reasons
            )
            progress.stage = "compiling"
            self._latest = case = Case(recording, self._asked if self.backend == "numba" else "numpy")
            del recording
        return case, case.run(args, keywords)

    def _put_first(self, case: Case) -> None:
        records = current.get().records
        self._cases[records] = [case, *[other for other in self._cases[records] if other is not case]][:MAX_CASES]

    def _spend(self, waste: float, reason: str) -> None:
        self._credit, self._hits = min(self._credit + self._hits, _CREDIT) - waste, 0
        if self._credit < 0:
            self._has_given_up, self._latest, self._cases = True, None, {True: [], False: []}
            self._warn(_THIS_FUNCTION, reason)

    def _warn(self, what: str, reason: str) -> None:
        self._reasons[reason] = None
        if what not in self._warned:
            self._warned.add(what)
            warn(f"{what}, because {reason}", RuntimeWarning)


def _likeliest_first(cases: list[Case], refused: Case, branch: int) -> list[Case]:
    """Of those that turn off at the branch, the longest goes first: where it stops tells which one is right."""
    return sorted(cases, key=lambda case: -len(case.outcomes) if case.turns_off(refused, branch) else 0)


def jit(f: Function, backend: str = "auto") -> Compiled:
    """Compile a function, a derivative, or a whole training step. The result is the same as without.

    The back end is "numpy", or "numba" for native code. By default it is the first, until the calls have earned the
    second.
    """
    if backend not in ("auto", "numpy", "numba"):
        raise ValueError(f"backend must be 'auto', 'numpy' or 'numba', not {backend!r}")
    if backend == "numba" and not _has_llvm():
        raise ImportError("the numba back end needs Numba's code generator: pip install llvmlite")
    if not callable(f):
        raise TypeError(f"jit takes a function, not {type(f).__name__}")
    return Compiled(f, backend)
