"""What an op may be called on."""

import numpy as np

from ..core.op import Op, Value
from ..ops.base import as_array
from ..ops.products import Sparse, matmul
from .handle import Handle
from .interpreter import node_of
from .labels import is_labelled, labelled_leaf

AS_THEY_ARE = {int, float, bool, type(None), np.float64, np.float32, Sparse}


def operand_for(op: Op, arg: Value) -> Value:
    """A tensor, a list, a frame or the like, as a node, a plain array or a setting."""
    if type(arg) is np.ndarray:
        return as_array(arg)
    if type(arg) in AS_THEY_ARE or isinstance(arg, np.dtype):
        return arg
    if type(arg) is tuple and op.kind != "elementwise" and op is not matmul:
        return arg
    if is_labelled(arg):
        return labelled_leaf(arg)
    arg = as_array(arg)
    return node_of(arg) if isinstance(arg, Handle) else arg
