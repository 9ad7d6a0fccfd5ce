"""A compiled function: a bounded cache of traced cases, with the eager function behind it."""

import threading
from contextlib import suppress
from functools import update_wrapper
from importlib.util import find_spec
from types import MethodType
from typing import Any

from ..core.op import Function, Value
from ..eager.interpreter import current
from ..eager.sites import warn
from ..eager.tensor import Tensor
from ..transforms.trees import flatten
from .entry import EAGER, MISS, Entry, Tally
from .lifting import Lifts
from .trace import NeedsValues, TracedBranchError, TracedValueError, Untraceable

MAX_CASES = 32
_UNREPEATABLE = ("default_rng", "RandomState", "Generator", "time", "perf_counter")


def _has_numba() -> bool:
    return bool(find_spec("numba") and find_spec("scipy"))


class Compiled:
    """What `jit` returns. `source` is the code generated for the latest new case."""

    def __init__(self, f: Function, backend: str) -> None:
        update_wrapper(self, f, updated=())
        self._uncompiled, self._asked = f, backend
        self.backend = backend if backend != "auto" else "numba" if _has_numba() else "numpy"
        self.source = "# Nothing has been traced yet: call the function once."
        self._cases: dict[bool, list[Function]] = {True: [], False: []}  # By whether gradients are being recorded.
        self._traces = 0
        self._lock = threading.RLock()

    def __reduce__(self) -> Any:
        return jit, (self._uncompiled, self._asked)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Value, **keywords: Value) -> Any:
        interpreter = current.get()
        if interpreter.has_values:
            for run in self._cases[interpreter.records]:
                result = run(args, keywords)
                if result is not MISS:
                    break
            else:
                result = self._new_case(args, keywords)
            if result is not EAGER:
                return result
        return self._uncompiled(*args, **keywords)

    def _new_case(self, args: tuple[Value, ...], keywords: dict[str, Value]) -> Any:
        if any(type(x) is Tensor and x.requires_grad and not x.is_parameter for x in flatten((args, keywords))[0]):
            return EAGER  # The call is part of an outer graph.
        with self._lock:
            try:
                run, self.source = self._traced(args, keywords).compile(self.backend == "numba")
            except Untraceable as error:
                reason = str(error)
            else:
                self._remember(run)
                reason = ""
        if not reason:
            self._traces += 1
            if self._traces == 4 * MAX_CASES:
                warn(
                    "jit keeps tracing this function: a shape, an integer or an attribute changes at each call",
                    RuntimeWarning,
                )
            result = run(args, keywords)
            return EAGER if result is MISS else result
        result = self._uncompiled(*args, **keywords)  # If the call itself is at fault, it raises here as it should.
        self.source = f"# This function runs eagerly, because {reason}."
        warn(f"jit runs this function eagerly, because {reason}", RuntimeWarning)
        self._cases[current.get().records] = [*self._cases[current.get().records], lambda args, keywords: EAGER]
        return result

    def _remember(self, run: Function) -> None:
        self._cases[current.get().records] = [run, *self._cases[current.get().records][: MAX_CASES - 1]]

    def _traced(self, args: tuple[Value, ...], keywords: dict[str, Value]) -> Entry:
        """Trace with stand-ins for all that can have one. Code that cannot bear them gets more of the real things."""
        lifts, computes_all = Lifts.ALL, False
        while True:
            entry = Entry(lifts, computes_all)
            try:
                entry.record(self._uncompiled, args, keywords)
                break
            except NeedsValues:
                computes_all = True
            except Exception as error:
                used, is_ours = entry.lifter.used, isinstance(error, Untraceable | TracedValueError)
                if used == Lifts.ALL or used == Lifts.ARGUMENTS and not isinstance(error, TracedBranchError):
                    lifts = Lifts(used - 1)
                elif is_ours:
                    raise
                elif computes_all:
                    raise Untraceable(f"tracing it failed: {error}") from None
                else:
                    computes_all = True
        if entry.changed or not entry.pins.words.isdisjoint(_UNREPEATABLE):
            self._confirm(entry, Entry(lifts, computes_all), args, keywords)
        return entry

    def _confirm(self, entry: Entry, again: Entry, args: tuple[Value, ...], keywords: dict[str, Value]) -> None:
        """A counter, a log, a clock or a new random generator is harmless only if a second trace is the same."""
        counters = [(pin, pin.read()) for pin in entry.changed if type(pin.before) is int]
        for pin, _ in counters:
            pin.write(Tally())
        is_same = False
        with suppress(Exception):
            again.record(self._uncompiled, args, keywords)
            again.undo()
            is_same = again.fingerprint() == entry.fingerprint()
        for pin, count in counters:
            pin.write(count)
        if not is_same:
            entry.undo()
            raise Untraceable("it depends on a Python counter, a clock or new random numbers (pass them in)")


def jit(f: Function, backend: str = "auto") -> Compiled:
    """Compile a function, a derivative, or a whole training step. The result is the same as without.

    The back end is "numba" if that is installed and otherwise "numpy", unless one is named.
    """
    if backend not in ("auto", "numpy", "numba"):
        raise ValueError(f"backend must be 'auto', 'numpy' or 'numba', not {backend!r}")
    if backend == "numba" and not _has_numba():
        raise ImportError("the numba back end needs Numba and SciPy: pip install numba scipy")
    if not callable(f):
        raise TypeError(f"jit takes a function, not {type(f).__name__}")
    return Compiled(f, backend)
