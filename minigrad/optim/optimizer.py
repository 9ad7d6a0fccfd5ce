"""What all optimizers share."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np

from ..core.node import clock
from ..core.op import Value
from ..eager.finite import is_finite
from ..eager.interpreter import current
from ..eager.ledger import Company
from ..eager.parameters import Parameter, parameter_of
from ..eager.tensor import Tensor
from ..eager.writes import replace


class Group(dict[str, Any]):
    """Some parameters and their settings."""

    _varying = ("lr",)  # A compiled step reads these at each call, and is not traced again when they change.


def _tensors(params: Any) -> list[Tensor]:
    found = [params] if isinstance(params, Tensor) else list(params.values() if isinstance(params, Mapping) else params)
    if not found:
        raise TypeError("expected parameters, such as model.parameters(), but this list or group is empty")
    if not all(isinstance(p, Tensor) and (p.is_parameter or not p.requires_grad) for p in found):
        raise TypeError("expected parameters: model.parameters(), or a list of tensors made by mg.parameter(...)")
    return list(dict.fromkeys(found))


def _check_settings(group: Group, known: Collection[str]) -> None:
    """Any other entry of a group must be text, such as its name."""
    for name, value in group.items():
        if name in known:
            if not np.all(np.greater_equal(value, 0)) or name == "betas" and max(value) >= 1:
                raise ValueError(f"{name}={value} is out of range")
        elif name != "params" and not isinstance(value, str):
            raise ValueError(f"a group has {name}={value!r}, but this optimizer's settings are {', '.join(known)}")
    if group.get("nesterov") and (not group["momentum"] or group["dampening"]):
        raise ValueError("nesterov=True needs a momentum above 0 and no dampening")


def _parameters(tensors: Iterable[Tensor]) -> dict[Tensor, Parameter]:
    node_of = current.get().node_of
    return {t: parameter for t in tensors if (parameter := parameter_of(node_of(t))) is not None}


def _reject(parameters: Collection[Parameter], message: str) -> NoReturn:
    """Raise for a gradient that is not finite. The next backward pass starts anew, so a loop may go on."""
    company = frozenset(parameter.ledger for parameter in parameters)
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.ledger.note_rejection(company)
    raise FloatingPointError(message)


class Optimizer:
    """The base class. A subclass names its `moments` and writes its rule, without side effects, in `update`."""

    _varying = ("epochs", "seed")
    optional_moments: Mapping[str, str] = {}  # The moment that a setting asks for, where it is true.

    def __init__(self, params: Any, moments: Collection[str], **settings: Any) -> None:
        given = params if isinstance(params, Tensor | Mapping) or not isinstance(params, Iterable) else list(params)
        if not isinstance(given, Iterable):
            raise TypeError(f"expected parameters, such as model.parameters(), not {type(given).__name__}")
        groups = given if isinstance(given, list) and given and isinstance(given[0], Mapping) else [{"params": given}]
        settings = {"maximize": False} | settings
        self.param_groups = [Group(settings | dict(group) | {"params": _tensors(group["params"])}) for group in groups]
        self.params: list[Tensor] = [p for group in self.param_groups for p in group["params"]]
        if len(set(self.params)) < len(self.params) or not any(p.is_parameter for p in self.params):
            raise ValueError("each tensor may be in one group only, and at least one must require a gradient")
        self.state: list[dict[str, Tensor]] = []
        for group in self.param_groups:
            _check_settings(group, settings)
            names = [*moments, *[name for setting, name in self.optional_moments.items() if group[setting]]]
            for p in group["params"]:
                self.state.append({"step": Tensor(0.0)} | {name: Tensor(np.zeros_like(p)) for name in names})
        self._serial = clock()  # By this a gradient knows which optimizers have applied it.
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
        for p, parameter in _parameters(self.params).items():
            p.grad = None if set_to_none or parameter.kept_gradient() is None else 0

    def _new_gradient(self, parameter: Parameter, company: Company) -> Value:
        """A parameter's gradient, unless this optimizer has applied it, or another has and it is out of date."""
        grad, ledger = parameter.usable_gradient(), parameter.ledger
        if ledger.applied_by and (self._serial in ledger.applied_by or ledger.is_passed_over(company)):
            return None
        return grad

    def step(self) -> None:
        """Update each parameter that has a new gradient. If a gradient is not finite, raise and change nothing."""
        if current.get().has_values:
            return self._step()
        with current.using(current.get().on_arrays()):
            return self._step()

    def _step(self) -> None:
        interpreter, parameters = current.get(), _parameters(self.params)
        company = frozenset([parameter.ledger for parameter in parameters.values()])
        states, updates, new_moments = iter(self.state), [], []
        for group in self.param_groups:
            settings = group | {"lr": interpreter.each_call(partial(_rate, group))}
            for p, moments in zip(group["params"], states):
                grad = self._new_gradient(parameters[p], company) if p in parameters else None
                if grad is None:
                    continue
                if interpreter.has_values and not is_finite(grad):  # Compiled code checks all that it commits.
                    which = f"parameter {p.name or list(map(id, self.params)).index(id(p))}, of shape {p.shape}"
                    _reject(parameters.values(), f"the gradient of {which}, is not finite, so no step was taken")
                for setting, name in self.optional_moments.items():
                    if settings[setting] and name not in moments:
                        raise ValueError(f"{setting} cannot be switched on once the optimizer has been made")
                if settings["maximize"]:
                    grad = -grad
                before = {name: interpreter.constant(t) for name, t in moments.items() if name != "step"}
                state = before | {"step": interpreter.number(moments["step"]) + 1}
                updates.append((p, self.update(interpreter.constant(p), grad, state, settings)))
                new_moments += [(t, state[name]) for name, t in moments.items() if state[name] is not before.get(name)]
        for p, value in updates:
            replace(p, value)
            parameters[p].journal.note_step(self._serial, company)
        for t, value in new_moments:
            replace(t, np.float64(value) if type(value) is float else value)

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
        moments = self._saved_moments([group["params"] for group in saved["groups"]])
        if moments is None or layout(saved["state"]) != layout(moments):
            raise ValueError("the saved optimizer has other parameters, groups or moments than this one")

    def _saved_moments(self, sizes: list[int]) -> list[dict[str, Tensor]] | None:
        """The moments that groups of these sizes stand for: all, or those of the parameters that are not frozen."""
        if sizes == [len(group["params"]) for group in self.param_groups]:
            return self.state
        if sizes == [sum(p.requires_grad for p in group["params"]) for group in self.param_groups]:
            return [moments for p, moments in zip(self.params, self.state) if p.requires_grad]
        return None

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Take over a `state_dict`, or raise and change nothing."""
        self.check_state_dict(saved)
        for group, settings in zip(self.param_groups, saved["groups"]):
            group.update({k: tuple(v) if type(v) is list else v for k, v in settings.items() if k != "params"})
        for moments, values in zip(
            self._saved_moments([group["params"] for group in saved["groups"]]) or (), saved["state"]
        ):
            for name, t in moments.items():
                t.assign(values[name])
        self.epochs, self.seed = saved["epochs"], saved["seed"]


def _rate(group: Group) -> float:
    return float(group["lr"])


def clip_grad_norm_(params: Any, max_norm: float) -> Any:
    """Scale the gradients down so that their joint length is at most `max_norm`, and return the length they had."""
    parameters = _parameters(_tensors(params)).values()
    clipped = [p for p in parameters if p.usable_gradient() is not None and not p.ledger.applied_by]
    norm = np.sqrt(sum((p.grad.astype(float) ** 2).sum() for p in clipped))
    if not current.get().holds(np.isfinite(norm)):
        _reject(parameters, "a gradient is not finite, so it cannot be clipped")
    scale = np.minimum(norm, max_norm) / np.where(norm > 0, norm, 1) if max_norm > 0 else np.float64(0)
    for p in clipped:
        grad = p.grad * scale.astype(p.grad.dtype)
        p.grad = grad if isinstance(grad, Tensor) else np.asarray(grad)
    return norm
