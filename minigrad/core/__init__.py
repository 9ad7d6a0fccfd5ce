"""A whole autodiff in five files. Read them in this order: op, node, interpreter, tensor, backward.

Nothing here imports the rest of minigrad. With the ops of `ops/arithmetic.py` it differentiates J = 3(a + bc).
"""

from .op import Joint, Op
from .tensor import Tensor

__all__ = ["Joint", "Op", "Tensor"]
