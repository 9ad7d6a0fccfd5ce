"""Optimizers, learning-rate schedules, and SciPy's solvers on exact derivatives."""

from .lr_scheduler import CosineAnnealingLR, ExponentialLR, Schedule, StepLR
from .optimizer import Optimizer, clip_grad_norm_
from .rules import SGD, Adagrad, Adam, AdamW, RMSprop
from .solvers import minimize

__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "CosineAnnealingLR", "ExponentialLR", "Optimizer", "RMSprop", "Schedule",
    "StepLR", "clip_grad_norm_", "minimize",
]  # fmt: skip
