"""What all optimizers share."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..graph import afresh, as_number, holds
from ..node import Variable, current_tape, is_finite
from ..ops.base import Value
from ..tensor import Tensor, node_of


class Group(dict[str, Any]):
    """Some parameters and their settings."""

    _varying = ("lr",)  # A compiled step reads these at each call, and is not traced again when they change.


def _tensors(params: Any) -> list[Tensor]:
    found = [params] if isinstance(params, Tensor) else list(params.values() if isinstance(params, Mapping) else params)
    if not found or not all(isinstance(p, Tensor) and (p.is_parameter or not p.requires_grad) for p in found):
        raise TypeError("expected parameters: model.parameters(), or a list of tensors made by mg.parameter(...)")
    return list(dict.fromkeys(found))


class Optimizer:
    """The base class. A subclass names its `moments` and writes its rule, without side effects, in `update`."""

    _varying = ("epochs", "seed")

    def __init__(self, params: Any, moments: Iterable[str], **settings: Any) -> None:
        given = params if isinstance(params, Tensor | Mapping) or not isinstance(params, Iterable) else list(params)
        if not isinstance(given, Iterable):
            raise TypeError(f"expected parameters, such as model.parameters(), not {type(given).__name__}")
        groups = given if isinstance(given, list) and given and isinstance(given[0], dict) else [{"params": given}]
        self.param_groups = [Group(settings | group | {"params": _tensors(group["params"])}) for group in groups]
        self.params: list[Tensor] = [p for group in self.param_groups for p in group["params"]]
        if len(set(self.params)) < len(self.params) or not any(p.is_parameter for p in self.params):
            raise ValueError("each tensor may be in one group only, and at least one must require a gradient")
        for group in self.param_groups:
            for name in settings:
                if not np.all(np.greater_equal(group[name], 0)) or name == "betas" and max(group[name]) >= 1:
                    raise ValueError(f"{name}={group[name]} is out of range")
        self.state = [{"step": Tensor(0.0)} | {name: Tensor(np.zeros_like(p)) for name in moments} for p in self.params]
        self.epochs = 0  # How many epochs `fit` has run, and the seed of their shuffles, so that it can resume.
        self.seed: int | None = None

    def update(self, p: Value, g: Value, state: dict[str, Value], settings: dict[str, Any]) -> Value:
        """The new value of a parameter. It replaces the moments in `state`, whose "step" counts from 1."""
        raise NotImplementedError

    @property
    def lr(self) -> float:
        """The learning rate. Setting it sets that of every group."""
        return self.param_groups[0]["lr"]  # type: ignore[no-any-return]

    @lr.setter
    def lr(self, value: float) -> None:
        for group in self.param_groups:
            group["lr"] = value

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients. The ordinary loop does not need this."""
        for p in self.params:
            p.grad = None if set_to_none or p.grad is None else 0

    def step(self) -> None:
        """Update each parameter that has a new gradient. If a gradient is not finite, raise and change nothing."""
        states, tracing, updates = iter(self.state), current_tape(), []
        for group in self.param_groups:
            settings = group | {"lr": afresh(partial(_rate, group))}
            for p, moments in zip(group["params"], states):
                variable = node_of(p).note
                if type(variable) is not Variable or variable.grad is None or variable.applied:
                    continue
                if not tracing and not is_finite(variable.grad):
                    which = p.name or list(map(id, self.params)).index(id(p))
                    raise FloatingPointError(
                        f"the gradient of parameter {which}, of shape {p.shape}, is not finite, so no step was taken"
                    )
                state = {name: as_number(t) + 1 if name == "step" else t._operand() for name, t in moments.items()}
                updates.append((p, variable, self.update(p._operand(), variable.grad, state, settings), moments, state))
        for p, variable, value, moments, state in updates:
            p._update(value, fresh=True)
            variable.applied = True
            for name, t in moments.items():
                t._update(np.float64(state[name]) if type(state[name]) is float else state[name], fresh=True)

    def state_dict(self) -> dict[str, Any]:
        """Copies of the settings and the moments."""
        return {
            "kind": type(self).__name__,
            "groups": [group | {"params": len(group["params"])} for group in self.param_groups],
            "epochs": self.epochs,
            "seed": self.seed,
            "state": [{name: t.numpy() for name, t in moments.items()} for moments in self.state],
        }

    def check_state_dict(self, saved: Mapping[str, Any]) -> None:
        def layout(state: Any) -> list[Any]:
            return [{name: value.shape for name, value in moments.items()} for moments in state]

        if saved["kind"] != type(self).__name__:
            raise ValueError(f"the saved optimizer is {saved['kind']}, not {type(self).__name__}")
        sizes = [len(group["params"]) for group in self.param_groups]
        if [group["params"] for group in saved["groups"]] != sizes or layout(saved["state"]) != layout(self.state):
            raise ValueError("the saved optimizer has other parameters, groups or moments than this one")

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, or raise and change nothing."""
        self.check_state_dict(saved)
        for group, settings in zip(self.param_groups, saved["groups"]):
            group.update({k: tuple(v) if type(v) is list else v for k, v in settings.items() if k != "params"})
        for moments, values in zip(self.state, saved["state"]):
            for name, t in moments.items():
                t.assign(values[name])
        self.epochs, self.seed = saved["epochs"], saved["seed"]


def _rate(group: Group) -> float:
    return float(group["lr"])


def clip_grad_norm_(params: Any, max_norm: float) -> Any:
    """Scale the gradients down so that their joint length is at most `max_norm`, and return the length they had."""
    variables = [node_of(p).note for p in _tensors(params) if p.is_parameter]
    variables = [v for v in variables if v.grad is not None and not v.applied]
    norm = np.sqrt(sum((v.grad.astype(float) ** 2).sum() for v in variables))
    if not holds(np.isfinite(norm)):
        raise FloatingPointError("a gradient is not finite, so it cannot be clipped")
    scale = max_norm / np.maximum(norm, max_norm) if max_norm > 0 else np.float64(0)
    for v in variables:
        v.grad = v.grad * scale.astype(v.grad.dtype)
        v.grad = v.grad if isinstance(v.grad, Tensor) else np.asarray(v.grad)
    return norm
