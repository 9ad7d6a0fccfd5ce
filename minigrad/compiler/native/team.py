"""Threads that share the chunks of a job without going through Python, which takes longer to wake one than many run.

A helper looks for work for a moment after each job, as BLAS's threads do, and then goes to sleep.
"""

import ctypes
import os
import threading
from functools import cache
from queue import SimpleQueue

from ...ops.threads import CORES, threads
from .code import BOOL, INT, Code, Lanes, Module, Variable
from .machine import load, publish

SHARE = "minigrad_share"  # (body, addresses, scratch, the scratch bytes of each thread, chunks, threads)
_LOOKS = 1000  # How often a helper looks in vain before it sleeps.
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"
_JOB = ("body", "addresses", "scratch", "room", "threads")
_BOARD = (*_JOB, "is_taken", "unclaimed", "unfinished")


def _read(code: Code, name: str) -> Lanes:
    return Lanes(code, code.emit(f"load atomic i64, ptr @{name} seq_cst, align 8"), INT)


def _write(code: Code, name: str, value: str) -> None:
    code.do(f"store atomic i64 {value}, ptr @{name} seq_cst, align 8")


def _swapped(code: Code, name: str, old: Lanes, new: Lanes) -> Lanes:
    """Replace a number on the board if it is still `old`, and say whether it was."""
    pair = code.emit(f"cmpxchg ptr @{name}, {old}, {new} seq_cst seq_cst")
    return Lanes(code, code.emit(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)


def _run_chunk(code: Code, body: Lanes, addresses: Lanes, scratch: Lanes, chunk: Lanes) -> None:
    function, *pointers = (code.emit(f"inttoptr {x} to ptr") for x in (body, addresses, scratch))
    code.do(f"call void {function}(ptr {pointers[0]}, ptr {pointers[1]}, {chunk})")


def _write_try(module: Module) -> None:
    """Claim a chunk and run it, if there is one. A job stays on the board until all its chunks are finished."""
    code = Code(module, "i1", "try", "i64 %thread")
    thread, left = Lanes(code, "%thread", INT), _read(code, "unclaimed")
    with code.when(((left & 0xFFFF) > 0) & (thread < _read(code, "threads"))):
        with code.when(_swapped(code, "unclaimed", left, left - 1)):
            body, addresses, scratch, room = (_read(code, name) for name in _JOB[:4])
            _run_chunk(code, body, addresses, scratch + room * thread, (left & 0xFFFF) - 1)
            code.emit("atomicrmw sub ptr @unfinished, i64 1 seq_cst")
        code.leave("i1 true")
    code.finish("i1 false")


def _tried(code: Code, thread: str) -> Lanes:
    return Lanes(code, code.call("i1", "try", f"i64 {thread}"), BOOL)


def _write_help(module: Module) -> None:
    code = Code(module, "void", "help", "i64 %thread")
    looks = Variable(code.constant(0, INT))
    with code.as_long_as(lambda: looks.get() < _LOOKS):
        has_worked = _tried(code, "%thread")
        looks.set(has_worked.select(0, looks.get() + 1))
        with code.when(~has_worked):
            code.call("i32", _YIELD)
    code.finish()


def _write_share(module: Module) -> None:
    names = (*_JOB[:4], "chunks", "threads")
    code = Code(module, "void", SHARE, *[f"i64 %{name}" for name in names])
    body, addresses, scratch, _, chunks, _ = (Lanes(code, f"%{name}", INT) for name in names)
    with code.when(~_swapped(code, "is_taken", code.constant(0, INT), code.constant(1, INT))):
        with code.loop(0, chunks) as chunk:  # Another caller has the helpers.
            _run_chunk(code, body, addresses, scratch, chunk)
        code.leave("void")
    for name in _JOB:
        _write(code, name, f"%{name}")
    _write(code, "unfinished", chunks.name)
    # The high bits count the jobs, so that a helper who saw an earlier one cannot claim a chunk of this.
    _write(code, "unclaimed", (_read(code, "unclaimed") + 0x10000 + chunks).name)
    with code.as_long_as(lambda: _read(code, "unfinished") > 0), code.when(~_tried(code, "0")):
        code.call("i32", _YIELD)
    _write(code, "is_taken", "0")
    code.finish()


@cache
def _machine_code() -> tuple[int, object]:
    module = Module()
    for name in _BOARD:
        module.functions[name] = f"@{name} = internal global i64 0, align 64"
    for write in (_write_try, _write_help, _write_share):
        write(module)
    (helper, share), engine = load(module, "help", SHARE)
    publish(SHARE, share)
    return helper, engine


def prepare() -> None:
    """Make `SHARE` known to the code that is compiled from now on."""
    _machine_code()


def _help(thread: int, bell: SimpleQueue[None]) -> None:
    look_for_work = ctypes.CFUNCTYPE(None, ctypes.c_int64)(_machine_code()[0])
    while True:
        bell.get()
        look_for_work(thread)


@cache
def _bell(thread: int, process: int) -> SimpleQueue[None]:
    """Threads do not survive a fork, so each process has its own."""
    bell: SimpleQueue[None] = SimpleQueue()
    threading.Thread(target=_help, args=(thread, bell), name=f"minigrad helper {thread}", daemon=True).start()
    return bell


def wake(chunks: int) -> int:
    """Wake as many helpers as a job may use, and give the number of its threads, the caller's included."""
    count = min(chunks, threads()) if CORES > 1 else 1
    for thread in range(1, count):
        bell = _bell(thread, os.getpid())
        if bell.empty():
            bell.put(None)
    return count
