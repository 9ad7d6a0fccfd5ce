"""A user's own op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..core.op import Function, Op, Value
from ..ops.base import as_array, holds_tensor, shape_of
from .tensor import Tensor


class Primitive:
    """A user's op. Keyword arguments are settings: they go to the forward function and the rules unchanged."""

    def __init__(self, forward: Function, rules: tuple[Function | None, ...]) -> None:
        self.forward, self.rules = forward, rules
        self.__name__ = getattr(forward, "__name__", "primitive").replace("<lambda>", "primitive")
        self._ops: dict[Any, Op] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Primitive, (self.forward, self.rules)

    def __call__(self, *args: Value, **settings: Value) -> Any:
        if holds_tensor(list(settings.values())):
            raise TypeError(f"{self.__name__} takes tensors by position only; keywords are for settings")
        if not holds_tensor(args):
            return self.forward(*args, **settings)
        # Anything that is not data travels beside the op, not through it.
        fixed = {i: x for i, x in enumerate(args) if isinstance(x, str | dict | frozendict) or callable(x)}
        op = self._ops.get(len(args)) if not settings and not fixed else None
        if op is None:
            rules = [partial(self._rule, i, fixed, settings) for i in range(len(args))]
            op = Op(self.__name__, partial(self._forward, fixed, settings), *rules)
            if not settings and not fixed:
                self._ops[len(args)] = op
        return op(*[None if i in fixed else as_array(x) if holds_tensor(x) else x for i, x in enumerate(args)])

    def _forward(self, fixed: dict[int, Value], settings: dict[str, Value], *args: Value) -> Value:
        return np.array(as_array(self.forward(*_read_only(args, fixed), **settings)))[()]

    def _rule(
        self, i: int, fixed: dict[int, Value], settings: dict[str, Value], g: Value, out: Value, *args: Value
    ) -> Value:
        rule = self.rules[i] if i < len(self.rules) else None
        if rule is None:
            raise TypeError(
                f"{self.__name__} has no rule for argument {i}; give it one, or pass that tensor .detach()ed"
            )
        part = rule(*_read_only((g, out), {}), *_read_only(args, fixed), **settings)
        if part is None:
            raise TypeError(f"rule {i} of {self.__name__} returned None; it must return the gradient")
        part, shape = as_array(part), shape_of(args[i])
        if part.shape != shape and not (part.shape == out.shape and _broadcasts(shape, out.shape)):
            raise ValueError(
                f"rule {i} of {self.__name__} returned shape {part.shape} for an argument of shape {shape}"
            )
        return part if type(part) is Tensor else np.array(part)[()]


def _broadcasts(shape: tuple[int, ...], wide: tuple[int, ...]) -> bool:
    return len(shape) <= len(wide) and all(n in (1, m) for n, m in zip(shape[::-1], wide[::-1]))


def _read_only(args: tuple[Value, ...], fixed: dict[int, Value]) -> list[Value]:
    return [fixed.get(i, np.broadcast_to(x, x.shape) if type(x) is np.ndarray else x) for i, x in enumerate(args)]


def primitive(forward: Function, *rules: Function | None) -> Callable[..., Any]:
    """Make an op from a NumPy function and one rule for each of its arguments.

    A rule is `rule(g, out, *args)`, and returns that argument's gradient given the gradient `g` of the result
    `out`. Write it in plain NumPy, and higher derivatives, formulas and `jit` work too.
    """
    return Primitive(forward, rules)
