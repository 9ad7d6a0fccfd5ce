"""A compiled function: a bounded cache of traced cases, with the eager function behind it."""

import threading
from functools import update_wrapper
from importlib.util import find_spec
from types import MethodType
from typing import Any

from ..diagnostics import warn
from ..node import is_recording, mode
from ..ops.base import Function, Value
from ..tensor import Tensor
from ..trees import flatten
from .entry import EAGER, MISS, Entry
from .trace import TracedValueError, Untraceable

MAX_CASES = 32


class Compiled:
    """What `jit` returns. `source` is the code generated for the latest new case."""

    def __init__(self, f: Function, backend: str) -> None:
        update_wrapper(self, f, updated=())
        self._uncompiled, self._asked = f, backend
        self.backend = (
            backend if backend != "auto" else "numba" if find_spec("numba") and find_spec("scipy") else "numpy"
        )
        self.source = "# Nothing has been traced yet: call the function once."
        self._cases: dict[bool, list[Function]] = {True: [], False: []}  # By whether gradients are being recorded.
        self._lock = threading.RLock()

    def __reduce__(self) -> Any:
        return jit, (self._uncompiled, self._asked)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Value, **keywords: Value) -> Any:
        now = mode()
        if now is None or now.tape is None:
            for run in self._cases[now is None]:
                result = run(args, keywords)
                if result is not MISS:
                    break
            else:
                result = self._new_case(args, keywords)
            if result is not EAGER:
                return result
        return self._uncompiled(*args, **keywords)

    def _new_case(self, args: tuple[Value, ...], keywords: dict[str, Value]) -> Any:
        if any(
            type(x) is Tensor and x.requires_grad and (not x.is_parameter or x._node.note.is_argument)
            for x in flatten((args, keywords))[0]
        ):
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
            result = run(args, keywords)
            return EAGER if result is MISS else result
        result = self._uncompiled(*args, **keywords)  # If the call itself is at fault, it raises here as it should.
        self.source = f"# This function runs eagerly, because {reason}."
        warn(f"jit runs this function eagerly, because {reason}", RuntimeWarning)
        self._cases[is_recording()] = [*self._cases[is_recording()], lambda args, keywords: EAGER]
        return result

    def _remember(self, run: Function) -> None:
        self._cases[is_recording()] = [run, *self._cases[is_recording()][: MAX_CASES - 1]]

    def _traced(self, args: tuple[Value, ...], keywords: dict[str, Value]) -> Entry:
        """Trace with stand-ins for all that can have one. Code that cannot bear them gets the real things."""
        for lifts, computes_all in ((True, False), (False, False), (False, True)):
            entry = Entry(self._uncompiled, args, keywords, lifts, computes_all)
            try:
                entry.record()
                break
            except Exception as error:
                is_final = isinstance(error, Untraceable | TracedValueError) and not entry.around.has_lifted
                if is_final or computes_all:
                    if isinstance(error, Untraceable | TracedValueError):
                        raise
                    raise Untraceable(f"tracing it failed: {error}") from None
        if entry.changed or not entry.around.words.isdisjoint(
            ("default_rng", "RandomState", "Generator", "time", "perf_counter")
        ):
            # A counter, a clock or a fresh random generator is harmless only if a second trace comes out the same.
            again = Entry(self._uncompiled, args, keywords, lifts, computes_all)
            again.record()
            again.undo()
            if again.fingerprint() != entry.fingerprint():
                entry.undo()
                raise Untraceable(
                    "it depends on a Python counter, a clock or new random numbers (pass them in as arguments)"
                )
        return entry


def jit(f: Function, backend: str = "auto") -> Compiled:
    """Compile a function, a derivative, or a whole training step. The result is the same as without.

    The back end is "numba" if that is installed and otherwise "numpy", unless one is named.
    """
    if backend not in ("auto", "numpy", "numba"):
        raise ValueError(f"backend must be 'auto', 'numpy' or 'numba', not {backend!r}")
    if backend == "numba" and not (find_spec("numba") and find_spec("scipy")):
        raise ImportError("the numba back end needs Numba and SciPy: pip install numba scipy")
    if not callable(f):
        raise TypeError(f"jit takes a function, not {type(f).__name__}")
    return Compiled(f, backend)
