"""The update rules, with PyTorch's names, arguments and arithmetic."""

from typing import Any

import numpy as np

from ..core.op import Value
from .optimizer import Optimizer

State = dict[str, Value]
Settings = dict[str, Any]


def _with_decay(p: Value, g: Value, settings: Settings) -> Value:
    return g + settings["weight_decay"] * p if settings["weight_decay"] else g


class SGD(Optimizer):
    """Gradient descent, with momentum, Nesterov's momentum and weight decay."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            ["velocity"],
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def update(self, p: Value, g: Value, state: State, settings: Settings) -> Value:
        g, momentum = _with_decay(p, g, settings), settings["momentum"]
        if momentum:
            push = np.where(state["step"] == 1, g, (1 - settings["dampening"]) * g) if settings["dampening"] else g
            state["velocity"] = momentum * state["velocity"] + push
            g = g + momentum * state["velocity"] if settings["nesterov"] else state["velocity"]
        return p - settings["lr"] * g


class Adam(Optimizer):
    """Steps scaled by running averages of the gradient and of its square."""

    optional_moments = {"amsgrad": "peak"}

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, ["mean", "square"], **settings, maximize=maximize)

    def update(self, p: Value, g: Value, state: State, settings: Settings) -> Value:
        g, (beta1, beta2) = _with_decay(p, g, settings), settings["betas"]
        state["mean"] = beta1 * state["mean"] + (1 - beta1) * g
        state["square"] = square = beta2 * state["square"] + (1 - beta2) * (g * g)
        if settings["amsgrad"]:
            state["peak"] = square = np.maximum(state["peak"], square)
        # The two corrections for starting at 0 are folded into numbers, which spares two passes over the array.
        root = (1 - beta2 ** state["step"]) ** 0.5
        rate = settings["lr"] * root / (1 - beta1 ** state["step"])
        return p - rate * (state["mean"] / (np.sqrt(square) + settings["eps"] * root))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter directly, and stays out of the averages."""

    def __init__(
        self,
        params: Any,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)

    def update(self, p: Value, g: Value, state: State, settings: Settings) -> Value:
        return super().update(
            p * (1 - settings["lr"] * settings["weight_decay"]), g, state, settings | {"weight_decay": 0}
        )


class RMSprop(Optimizer):
    """Steps scaled by a running average of the squared gradient."""

    optional_moments = {"centered": "mean"}

    def __init__(
        self,
        params: Any,
        lr: float = 0.01,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__(params, ["square", "velocity"], **settings, centered=centered, maximize=maximize)

    def update(self, p: Value, g: Value, state: State, settings: Settings) -> Value:
        g, alpha = _with_decay(p, g, settings), settings["alpha"]
        state["square"] = variance = alpha * state["square"] + (1 - alpha) * (g * g)
        if settings["centered"]:
            state["mean"] = alpha * state["mean"] + (1 - alpha) * g
            variance = variance - state["mean"] ** 2
        g = g / (np.sqrt(variance) + settings["eps"])
        if settings["momentum"]:
            state["velocity"] = g = settings["momentum"] * state["velocity"] + g
        return p - settings["lr"] * g


class Adagrad(Optimizer):
    """Steps scaled by the sum of all the squared gradients so far."""

    def __init__(
        self,
        params: Any,
        lr: float = 0.01,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        settings = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        super().__init__(params, ["total"], **settings, maximize=maximize)
        for moments in self.state:
            moments["total"].assign(initial_accumulator_value)

    def update(self, p: Value, g: Value, state: State, settings: Settings) -> Value:
        g = _with_decay(p, g, settings)
        state["total"] = state["total"] + g * g
        rate = settings["lr"] / (1 + (state["step"] - 1) * settings["lr_decay"])
        return p - rate * (g / (np.sqrt(state["total"]) + settings["eps"]))
