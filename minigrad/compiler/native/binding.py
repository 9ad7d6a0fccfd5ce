"""Making a native function one that Python can call, through CPython's stable C interface."""

import ctypes
from contextlib import AbstractContextManager

import numpy as np

from ...core.op import Function
from . import team
from .code import BOOL, INT, Code, Lanes, Module
from .machine import load
from .places import Place

_FASTCALL = 0x80  # METH_FASTCALL
_ANY_STRIDES = 0x18  # PyBUF_STRIDES
_BUFFER = "[16 x ptr]"  # Room for a Py_buffer. Its first field is the address of the entries.
_FLOAT = np.dtype(float)


class _MethodDef(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    ]


def entry(code: Code, pointers: str, i: Lanes | int) -> str:
    """The address of `pointers[i]`."""
    return code.emit(f"getelementptr ptr, ptr {pointers}, {i if isinstance(i, Lanes) else f'i64 {i}'}")


def pointer(code: Code, pointers: str, i: Lanes | int) -> str:
    return code.emit(f"load ptr, ptr {entry(code, pointers, i)}")


def _where(code: Code, test: str) -> AbstractContextManager[None]:
    return code.when(Lanes(code, code.emit(test), BOOL))


def _addresses(code: Code, arrays: int, numbers: int) -> str:
    """The address of the entries of each argument."""
    addresses, buffer = code.on_stack(f"[{arrays + numbers} x ptr]"), code.on_stack(_BUFFER)
    with code.loop(0, arrays) as i:
        array = pointer(code, "%args", i)
        status = code.call("i32", "PyObject_GetBuffer", f"ptr {array}", f"ptr {buffer}", f"i32 {_ANY_STRIDES}")
        with _where(code, f"icmp ne i32 {status}, 0"):
            code.leave("ptr null")
        code.do(f"store ptr {pointer(code, buffer, 0)}, ptr {entry(code, addresses, i)}")
        code.call("void", "PyBuffer_Release", f"ptr {buffer}")  # The caller keeps the array alive.
    floats = Place(code.on_stack(f"[{numbers} x double]"), 0, (), _FLOAT)
    with code.loop(0, numbers) as i:
        number = code.call("double", "PyFloat_AsDouble", f"ptr {pointer(code, '%args', i + arrays)}")
        place = floats.moved(i, 1)
        place.store(Lanes(code, number, _FLOAT))
        code.do(f"store ptr {place.base}, ptr {entry(code, addresses, i + arrays)}")
    return addresses


def body_of(module: Module) -> Code:
    """The function that `callable_of` calls: on the addresses of the arguments, on spare memory, and for a chunk."""
    return Code(module, "void", "body", "ptr %addresses", "ptr noalias %scratch", "i64 %chunk")


def _integer(code: Code, address: str) -> Lanes:
    return Lanes(code, code.emit(f"ptrtoint ptr {address} to i64"), INT)


def callable_of(
    module: Module, arrays: int, numbers: int, scratch_bytes: int, is_long: bool, is_shared: bool = False
) -> Function:
    """The module's body as a function of some arrays and then some floats. A long one lets other threads run.

    If it `is_shared`, the last two numbers are how many chunks it has, and how many threads may take them.
    """
    code = Code(module, "ptr", "call", "ptr %self", "ptr %args", "i64 %count")
    addresses, memory, scratch = _addresses(code, arrays, numbers), "null", code.constant(0, INT)
    chunks = threads = code.constant(1, INT)
    if is_shared:
        team.prepare()
        places = (Place(pointer(code, addresses, arrays + numbers - i), 0, (), _FLOAT) for i in (2, 1))
        chunks, threads = (place.load(code).astype(INT) for place in places)
    if scratch_bytes:
        memory = code.call("ptr", "PyMem_RawMalloc", str(threads * scratch_bytes + 64))
        with _where(code, f"icmp eq ptr {memory}, null"):
            code.leave("ptr " + code.call("ptr", "PyErr_NoMemory"))
        scratch = (_integer(code, memory) + 63) & -64
    state = code.call("ptr", "PyEval_SaveThread") if is_long else ""
    if is_shared:
        job = _integer(code, "@body"), _integer(code, addresses), scratch, f"i64 {scratch_bytes}", chunks, threads
        code.call("void", team.SHARE, *map(str, job))
    else:
        code.call("void", "body", f"ptr {addresses}", f"ptr {code.emit(f'inttoptr {scratch} to ptr')}", "i64 0")
    if is_long:
        code.call("void", "PyEval_RestoreThread", f"ptr {state}")
    if scratch_bytes:
        code.call("void", "PyMem_RawFree", f"ptr {memory}")
    code.call("void", "Py_IncRef", "ptr %self")
    code.finish("ptr %self")

    (address,), machine_code = load(module, "call")
    definition = _MethodDef(b"kernel", address, _FASTCALL, None)
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    kept = definition, machine_code  # The function holds these as its `self`.
    function: Function = new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), kept, None)
    return function
