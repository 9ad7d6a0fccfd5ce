"""`jit`: trace a function once, simplify it, and run it as generated code."""

from .function import Compiled, jit

__all__ = ["Compiled", "jit"]
