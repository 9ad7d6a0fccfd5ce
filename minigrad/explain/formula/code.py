"""A formula as Python."""

import keyword
import re
import unicodedata

import numpy as np

from ...core.op import Op, Shape, Value
from ...graph.expression import Step
from ...ops import joining, linalg
from ...ops.arithmetic import multiply
from ...ops.indexing import Key, gather
from ...ops.products import matmul
from ..names.name import Name
from ..notation import (
    ATOM,
    COMPARISONS,
    DIAG,
    LISTED,
    NONZERO,
    SUM,
    SYMBOL,
    Text,
    Written,
    is_a,
    is_number,
    ndim_of,
    step,
)

_IN_LINALG = (linalg.inv, linalg.det, linalg.solved, linalg.lower_root, linalg.singular_values)


class Code(Text):
    """It runs in `namespace`. Whatever a user called something, it gets a fresh, valid identifier."""

    def __init__(self) -> None:
        super().__init__()
        self.namespace: dict[str, Value] = {"np": np}
        self._identifiers: dict[object, str] = {}
        self._taken = {"np", "range", "sum"}

    def identifier(self, key: object, wanted: str) -> str:
        if key not in self._identifiers:
            base = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wanted))
            base = base if base.isidentifier() and not keyword.iskeyword(base) and not base.startswith("__") else "v"
            chosen = base if base not in self._taken else f"{base}_{len(self._taken)}"
            while chosen in self._taken:
                chosen += "_"
            self._taken.add(chosen)
            self._identifiers[key] = chosen
        return self._identifiers[key]

    def name(self, name: Name) -> Written:
        text = self.identifier(name, name.text if name.is_known else "constant")
        if name.value is not None:
            self.namespace[text] = _read_only(name.value)
        return text, ATOM

    def number(self, x: float) -> str:
        return repr(x.item() if isinstance(x, np.generic) else x) if np.isfinite(float(x)) else f"np.{x}"

    def setting(self, value: Value) -> str:
        if value is None or isinstance(value, bool | str) or _is_literal(value):
            return repr(value)
        self.namespace[name := self.identifier(id(value), "setting")] = value
        return name

    def function(self, op: Op) -> str:
        if op in _IN_LINALG:
            return f"np.linalg.{op.name}"
        is_numpys = op.kind in ("elementwise", "reduction") and op.is_builtin or op in (joining.joined, joining.stacked)
        if getattr(np, op.name, None) is op.forward or is_numpys and hasattr(np, op.name) and op.name != "astype":
            return f"np.{op.name}"
        self.namespace[name := self.identifier(op, op.name)] = op.forward
        return name

    def call(self, x: Step) -> Written:
        function = self.function(x.op)
        if function.startswith("np.") and x.op is not NONZERO:
            return f"{function}({', '.join(self.arguments(x))})", ATOM
        args = [f"np.asarray({self(a)})" if i == 0 and is_number(a) else self(a) for i, a in enumerate(x.args)]
        return f"{function}({', '.join(args)})", ATOM

    def add(self, x: Value, y: Value) -> Written:
        return super().add(_as_number(x), y)

    def subtract(self, x: Value, y: Value) -> Written:
        return super().subtract(_as_number(x), y)

    def negative(self, x: Value) -> Written:
        return super().negative(_as_number(x))

    def matmul(self, x: Value, y: Value) -> Written:
        """A diagonal matrix is never made, since it may have a row for each sample."""
        if is_a(y, DIAG) and ndim_of(y) == 2:
            return f"({self(x, SUM + 1)} * {self(y.args[0], ATOM)})", ATOM
        if is_a(x, DIAG) and ndim_of(x) == ndim_of(y) == 2:
            return self.multiply(step(gather, x.args[0], (slice(None), None), shape=(x.shape[0], 1)), y)
        return super().matmul(_as_number(x), y)

    def reshape(self, x: Value, shape: Shape) -> Written:
        return f"np.reshape({self(x)}, {shape})", ATOM

    def scatter(self, g: Value, shape: Shape, key: Key, *arrays: Value) -> None:
        return None

    def overwrite(self, x: Value, value: Value, key: Key, *arrays: Value) -> None:
        return None

    def listed(self, *entries: Value) -> Written:
        return f"{self.function(LISTED)}([{', '.join(map(self, entries))}])", ATOM


def _is_literal(value: Value) -> bool:
    return type(value) is tuple and all(type(x) is int or _is_literal(x) for x in value)


def _read_only(value: Value) -> Value:
    if type(value) is dict:
        return {key: _read_only(x) for key, x in value.items()}
    return np.broadcast_to(value, value.shape) if type(value) is np.ndarray else value


def _is_not_a_float(x: Value) -> bool:
    """NumPy's booleans do not add up, and its unsigned integers have no negatives."""
    if is_a(x, SYMBOL):
        value = x.args[0].value
        value = next(iter(value.values())) if type(value) is dict else value
        return getattr(value, "dtype", np.dtype(float)).kind in "bu"
    if is_a(x, multiply, matmul):
        return all(map(_is_not_a_float, x.args))
    return is_a(x, *COMPARISONS) or type(x) is Step and x.op.views and _is_not_a_float(x.args[0])


def _as_number(x: Value) -> Value:
    return step(multiply, 1.0, x) if _is_not_a_float(x) else x
