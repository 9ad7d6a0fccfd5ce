"""From a module's text to machine code that is ready to run."""

import ctypes
import threading
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from .cache import cached
from .code import Module

_lock = threading.Lock()  # LLVM takes one caller at a time.


@cache
def _processor() -> tuple[str, str]:
    """Its name, and its features."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def registers() -> tuple[int, int]:
    """How many vector registers there are, and the bytes in each."""
    features = _processor()[1].split(",")
    if "+avx512f" in features:
        return 32, 64
    if "+avx" in features:
        return 16, 32
    return (16, 16) if "+sse2" in features else (32, 16)


def _target() -> Any:
    name, features = _processor()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(name, features, jit=True)


def _parsed(text: str, target: Any) -> Any:
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    return module


def _object_code(text: str) -> bytes:
    """The loops are vectors already, so a few quick passes are enough."""
    target = _target()
    module, passes = _parsed(text, target), llvm.create_new_module_pass_manager()
    module.verify()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(target, llvm.create_pipeline_tuning_options()))
    return bytes(target.emit_object(module))


def publish(name: str, address: int) -> None:
    """Let all later modules call a function."""
    llvm.add_symbol(name, address)


def load(module: Module, *names: str) -> tuple[list[int], object]:
    """The addresses of some of the module's functions, and the object that keeps their code in memory."""
    text = str(module)
    with _lock:
        key = "\n".join([text, *_processor(), llvm.get_process_triple(), str(llvm.llvm_version_info)])
        code = cached(key, lambda: _object_code(text))
        for symbol in module.functions:
            if symbol.startswith("Py"):
                publish(symbol, ctypes.cast(getattr(ctypes.pythonapi, symbol), ctypes.c_void_p).value or 0)
        target = _target()
        engine = llvm.create_mcjit_compiler(_parsed("", target), target)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return [engine.get_function_address(name) for name in names], engine
