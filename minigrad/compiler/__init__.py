"""`jit`: trace a function once, simplify it, and run it as generated code.

`function` chooses among the traced `case`s. A case is right while its `guards` hold, which cover all that the function
can `reach`. Its `trace` is `lowering`'s input, and `backends` make a `program` of the steps.
"""

from .function import Compiled, jit

__all__ = ["Compiled", "jit"]
