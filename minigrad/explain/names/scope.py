"""The variables of the code that asks for a formula or a picture. None of them is converted, or asked what it is."""

import dis
from typing import NamedTuple, cast

import numpy as np

from ...core.op import Array, Value
from ...eager.handle import Handle
from ...eager.names import caller_variables, latest_node
from ...eager.sites import callers_frame
from .arrays import are_equal


class Scope(NamedTuple):
    variables: dict[str, object]
    passing: frozenset[str] = frozenset()  # Arguments, and those that a `for` assigns, which are no value's own name.

    def constant(self, name: str) -> Value:
        """The value of a number, an exact array or a tensor that requires no gradient. None for anything else."""
        x = self.variables.get(name)
        if type(x) in (int, float) or issubclass(type(x), np.floating | np.integer):
            return np.asarray(x)[()]
        if issubclass(type(x), Handle):
            node = latest_node(cast(Handle, x))
            return None if node.requires_grad else node.value
        return x if type(x) is np.ndarray and x.dtype.kind in "fiub" else None

    def name_of(self, value: Array) -> str | None:
        """The first of the plain arrays that has this value."""
        arrays = {name: x for name, x in self.variables.items() if type(x) is np.ndarray and x.dtype.kind in "fiub"}
        return next((name for name, x in arrays.items() if x.size > 1 and are_equal(x, value)), None)


def callers_scope() -> Scope:
    code = callers_frame().f_code
    passing, is_target = set(code.co_varnames[: code.co_argcount]), False
    for instruction in dis.get_instructions(code):
        if is_target and instruction.opname.startswith("STORE_"):
            stored = instruction.argval
            passing |= {stored} if isinstance(stored, str) else set(stored or ())
        elif instruction.opname not in ("UNPACK_SEQUENCE", "EXTENDED_ARG"):
            is_target = instruction.opname == "FOR_ITER"
    return Scope(caller_variables(), frozenset(passing))
