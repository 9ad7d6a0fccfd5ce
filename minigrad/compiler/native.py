"""The native side: compiling one loop with Numba, the disk cache, and the driver that calls loops in order."""

import hashlib
import inspect
import math
import os
import threading
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from . import vector_math
from .vector_math import lowered

POINTERS = 16  # Every routine is called with this many pointers, and takes as many as it needs.
_WORD = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()
# The driver finds the arrays in a tuple by itself, because Numba takes longer to unpack one than a small loop runs.
_HEAD, _ITEMS = object.__basicsize__, tuple.__basicsize__
_lock = threading.Lock()


@lowered
def pointer(_: Any, address: Any, kind: Any) -> Any:
    result = types.CPointer(kind.dtype)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.inttoptr if isinstance(address, types.Integer) else builder.bitcast
        return convert(args[0], context.get_value_type(result))

    return result(address, kind), build


@lowered
def separate_arrays(_: Any) -> Any:
    """Promise LLVM that this function's arrays do not overlap, and let it use the widest vectors."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        for argument in builder.function.args:
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), build


@lowered
def _call(_: Any, routine: Any, operands: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [_WORD] * POINTERS).as_pointer())
        builder.call(function, [builder.load(builder.gep(args[1], [_WORD(i)])) for i in range(POINTERS)])
        return context.get_dummy_value()

    return types.none(routine, operands), build


@lowered
def _malloc(_: Any, size: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        malloc = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_BYTES, [_WORD]), "malloc")
        return builder.ptrtoint(builder.call(malloc, args), _WORD)

    return types.int64(types.int64), build


@lowered
def _free(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        free = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), [_BYTES]), "free")
        builder.call(free, [builder.inttoptr(args[0], _BYTES)])
        return context.get_dummy_value()

    return types.none(types.int64), build


def _drive(address: int, arrays: int, start: int, stop: int, skip: int) -> bool:
    """Run the table at `address` on rows `start` to `stop` of a tuple of arrays. True if memory ran out.

    The table is: scratch bytes, the constants' address, rows in a block, the number of arrays, the most operands of
    a routine, ndarray's type, and its own length. Then for each routine its address, its number of operands, and
    for each operand a base, an offset and the bytes per row. The bases are scratch, constants, the list of the
    routine's operands, the current number of rows, and then the arrays.
    """
    table = pointer(address, np.int64)
    memory = _malloc(table[0] + 8 * (table[3] + table[4]) + 256)
    if not memory:
        return True
    bases, operands = pointer(memory + 8, np.int64), memory + 8 * (table[3] + 5)
    bases[0], bases[1], bases[2], bases[3] = (operands + 8 * table[4] + 63) & -64, table[1], operands, memory
    for i in range(table[3]):
        item = pointer(arrays + _ITEMS, np.int64)[i] + _HEAD
        bases[4 + i] = pointer(item, np.int64)[0] if pointer(item, np.int64)[-1] == table[5] else item
    addresses = pointer(operands, np.int64)
    for row in range(start, stop, table[2]):
        pointer(memory, np.int64)[0] = min(table[2], stop - row)
        at = 7 + skip
        while at < table[6]:
            for i in range(table[at + 1]):
                addresses[i] = bases[table[at + 2 + 3 * i]] + table[at + 3 + 3 * i] + row * table[at + 4 + 3 * i]
            _call(table[at], addresses)
            at += 2 + 3 * table[at + 1]
    _free(memory)
    return False


@cache
def _version() -> bytes:
    return Path(__file__).read_bytes() + Path(vector_math.__file__).read_bytes()


def _cached(text: str, name: str) -> tuple[Any, bool]:
    """The function that `text` defines, and whether it has a file, beside which Numba can keep its machine code."""
    folder = Path(
        os.environ.get("MINIGRAD_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "minigrad")
    ).expanduser()
    path = folder / f"{name}_{hashlib.sha256(_version() + text.encode()).hexdigest()[:32]}.py"
    with suppress(OSError):
        if not path.exists():
            folder.mkdir(0o700, parents=True, exist_ok=True)
            draft = path.with_name(uuid.uuid4().hex)
            draft.write_text(text, "utf-8")
            draft.replace(path)
    scope = {**globals(), **vars(vector_math), "__name__": __name__, "math": math}
    exec(compile(text, path, "exec"), scope)
    return scope[name], os.access(path, os.R_OK) and os.access(folder, os.W_OK)


@cache
def driver() -> Any:
    with _lock:
        function, on_disk = _cached(inspect.getsource(_drive), "_drive")
        compiled = numba.njit(types.boolean(*[types.int64] * 5), nogil=True, cache=on_disk, error_model="numpy")(
            function
        )
    return compiled.overloads[compiled.signatures[0]].entry_point


@cache
def loop(text: str) -> Any:
    """The compiled form of the function `loop` in `text`. Its `.address` stays valid, since this cache keeps it."""
    with _lock:
        function, on_disk = _cached(text, "loop")
        signature = types.void(*[types.voidptr] * function.__code__.co_argcount)
        return numba.cfunc(signature, cache=on_disk, fastmath={"reassoc", "contract"}, error_model="numpy")(function)


@cache
def blas(routine: str, dtype: np.dtype[Any]) -> int:
    return int(get_cython_function_address("scipy.linalg.cython_blas", ("s" if dtype == np.float32 else "d") + routine))
