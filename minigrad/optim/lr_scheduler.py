"""Learning-rate schedules, with PyTorch's names and arguments."""

import math
from collections.abc import Mapping
from typing import Any

from ..eager.interpreter import current
from .optimizer import Optimizer


class Schedule:
    """The base class. `step()` moves on by one epoch, or one step, and sets the optimizer's learning rate."""

    _varying = ("last_epoch",)

    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer, self.last_epoch = optimizer, 0
        self.base_lrs = self.get_last_lr()

    def rate(self, base: float, previous: float) -> float:
        """The rate for `last_epoch`, given the first rate and the one before. Epoch 0 has the optimizer's own."""
        raise NotImplementedError

    def step(self) -> None:
        current.get().afterwards(self._advance)

    def _advance(self) -> None:
        self.last_epoch += 1
        for group, base in zip(self.optimizer.param_groups, self.base_lrs):
            group["lr"] = self.rate(base, group["lr"])

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def state_dict(self) -> dict[str, Any]:
        kept = {key: value for key, value in vars(self).items() if key != "optimizer" and not callable(value)}
        return {"kind": type(self).__name__} | kept

    def check_state_dict(self, saved: Mapping[str, Any]) -> None:
        if saved["kind"] != type(self).__name__ or saved.keys() != self.state_dict().keys():
            raise ValueError(f"the saved schedule is {saved['kind']}, which does not fit this {type(self).__name__}")

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.check_state_dict(saved)
        vars(self).update({key: value for key, value in saved.items() if key != "kind"})


class StepLR(Schedule):
    """Multiplies the rate by `gamma` once every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        if step_size < 1:
            raise ValueError(f"step_size must be at least 1, not {step_size}")
        super().__init__(optimizer)
        self.step_size, self.gamma = step_size, gamma

    def rate(self, base: float, previous: float) -> float:
        return previous if self.last_epoch % self.step_size else previous * self.gamma


class ExponentialLR(StepLR):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class CosineAnnealingLR(Schedule):
    """Lowers the rate to `eta_min` along half a cosine wave of `T_max` steps."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0) -> None:
        if T_max < 1:
            raise ValueError(f"T_max must be at least 1, not {T_max}")
        super().__init__(optimizer)
        self.T_max, self.eta_min = T_max, eta_min

    def rate(self, base: float, previous: float) -> float:
        # It goes on from the previous rate, which another schedule or the user may have changed.
        now, before = self._height(self.last_epoch), self._height(self.last_epoch - 1)
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            return previous + (base - self.eta_min) * now
        return self.eta_min + (previous - self.eta_min) * now / before

    def _height(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2
