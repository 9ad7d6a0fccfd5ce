"""Compound ops in terms of the few that native loops have, arranged so that relatives share their exponentials."""

from typing import Any

from ..ops.base import OPS, Shape, Value
from .plan import PROBE, Builder, Step, needed


class _Lowering:
    def __init__(self) -> None:
        self.build = Builder()

    def __call__(self, name: str, *args: Value) -> Step:
        return self.build(OPS[name], *args)

    def decay(self, x: Step, rate: int = 1) -> Step:
        return self("exp", self("multiply", self("absolute", x), -rate))

    def sigmoid(self, x: Step, test: str = "greater") -> Step:
        top = self("divide", 1.0, self("add", self.decay(x), 1.0))
        return self("where", self(test, x, 0), top, self("multiply", self.decay(x), top))

    def softplus_tail(self, x: Step) -> Step:
        return self("log1p", self.decay(x))

    def softplus(self, x: Step) -> Step:
        return self("add", self("maximum", x, 0), self.softplus_tail(x))

    def log_sigmoid(self, x: Step) -> Step:
        return self("subtract", self("minimum", x, 0), self.softplus_tail(x))

    def log1m_sigmoid(self, x: Step) -> Step:
        return self("negative", self.softplus(x))

    def logaddexp(self, x: Value, y: Value) -> Step:
        return self("add", self("maximum", x, y), self.softplus_tail(self("subtract", x, y)))

    def sech2(self, x: Step) -> Step:
        e = self.decay(x, 2)
        return self("multiply", self("divide", e, self("square", self("add", e, 1.0))), 4)

    def relu(self, x: Step) -> Step:
        return self("maximum", x, 0)

    def clip(self, x: Value, low: Value, high: Value) -> Step:
        return self("minimum", self("maximum", x, low), high)

    def ndtr(self, x: Step) -> Step:
        return self("multiply", self("erfc", self("multiply", x, -(0.5**0.5))), 0.5)

    def norm(self, x: Step, axis: Shape, keepdims: bool) -> Step:
        return self("sqrt", self("sum", self("square", x), axis, keepdims))

    def centred(self, x: Step, axis: Shape) -> Step:
        x = self("subtract", x, self("max", x, axis, True))
        return self("subtract", x, self("mean", x, axis, True))

    def _shifted(self, x: Step, axis: Shape) -> tuple[Step, Step, Step, Step]:
        """x less its maximum, where that is 0, the sum of exponentials without the maximum's 1, and 1 over it with."""
        shifted = self("subtract", x, self("max", x, axis, True))
        top = self("equal", shifted, 0)
        others = self("sum", self("where", top, 0.0, self("exp", shifted)), axis, True)
        others = self("add", others, self("subtract", self("sum", self("astype", top, x.dtype), axis, True), 1.0))
        return shifted, top, others, self("divide", 1.0, self("add", others, 1.0))

    def softmax(self, x: Step, axis: Shape) -> Step:
        shifted, _, _, share = self._shifted(x, axis)
        return self("multiply", self("exp", shifted), share)

    def softmax_less_one(self, x: Step, axis: Shape) -> Step:
        _, top, others, share = self._shifted(x, axis)
        return self(
            "where",
            top,
            self("negative", self("multiply", others, share)),
            self("subtract", self.softmax(x, axis), 1.0),
        )

    def log_softmax(self, x: Step, axis: Shape) -> Step:
        shifted, _, others, _ = self._shifted(x, axis)
        return self("subtract", shifted, self("log1p", others))

    def logsumexp(self, x: Step, axis: Shape, keepdims: bool) -> Step:
        return self("add", self("max", x, axis, True), self("log1p", self._shifted(x, axis)[2]))

    def step(self, step: Step, new: dict[Step, Step]) -> Step:
        def args_of(of: Step) -> list[Any]:
            return [new[arg] if type(arg) is Step else arg for arg in of.args]

        name, args = step.op.name if step.op.is_builtin else "", args_of(step)
        if step.op is PROBE:
            return self("sum", self("square", *args), tuple(range(len(args[0].shape))), False)
        if name in ("exp", "expm1"):
            inner = step.args[0]
            if inner.op is OPS["log_softmax"]:
                return (self.softmax if name == "exp" else self.softmax_less_one)(*args_of(inner))
            if name == "expm1" and inner.op is OPS["log_sigmoid"]:
                return self("negative", self.sigmoid(args_of(inner)[0], "less"))
            if inner.op is OPS["multiply"] and inner.args[1] == -1 and inner.args[0].op is OPS["softplus"]:
                inner = inner.args[0]
            elif inner.op is not OPS["log1m_sigmoid"]:
                inner = None
            if name == "expm1" and inner:
                return self("negative", self.sigmoid(*args_of(inner)))
        if name in _LOWERED and step.dtype.char in "fd" and all(x.dtype == step.dtype for x in step.operands):
            return self("reshape", getattr(self, name)(*args), step.shape)
        return self.build(step.op, *args, like=step, exact=step.exact)


_LOWERED = "sigmoid softplus_tail softplus log_sigmoid log1m_sigmoid logaddexp sech2 relu clip ndtr norm".split()  # noqa: SIM905
_LOWERED += ["centred", "softmax", "log_softmax", "logsumexp"]


def lower(results: list[Step]) -> list[Step]:
    lowering = _Lowering()
    new: dict[Step, Step] = {}
    for step in needed(results):
        new[step] = step if step.op is None else lowering.step(step, new)
    return lowering.build.fresh([new[result] for result in results])
