"""Layers that bring their input to mean 0 and variance 1, and then give it a learned scale and shift."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.op import Value
from ..eager.interpreter import current
from ..eager.tensor import Tensor, parameter
from ..ops.base import as_array, as_real
from .module import Module


class LayerNorm(Module):
    """Gives the last axes, of `normalized_shape`, mean 0 and variance 1, then a learned scale and shift."""

    def __init__(self, normalized_shape: int | tuple[int, ...], eps: float = 1e-5, *, dtype: DTypeLike = float) -> None:
        self.eps = eps
        self.weight, self.bias = (
            parameter(np.ones(normalized_shape, dtype)),
            parameter(np.zeros(normalized_shape, dtype)),
        )

    def forward(self, x: Value) -> Any:
        x, axes = as_array(x), tuple(range(-self.weight.ndim, 0))
        if x.shape[-len(axes) :] != self.weight.shape:
            raise ValueError(f"LayerNorm expects a shape that ends in {self.weight.shape}, not {x.shape}")
        centred = x - x.mean(axes, keepdims=True)
        return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + self.eps) * self.weight + self.bias


class _BatchNorm(Module):
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike = float,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        zeros, ones = np.zeros(num_features, dtype), np.ones(num_features, dtype)
        if affine:
            self.weight, self.bias = parameter(ones), parameter(zeros)
        if track_running_stats:
            self.running_mean, self.running_var, self.num_batches_tracked = Tensor(zeros), Tensor(ones), Tensor(0)

    def forward(self, x: Value) -> Any:
        x = as_real(x)
        if x.ndim not in self._ranks or x.shape[1] != self.num_features:
            raise ValueError(
                f"{type(self).__name__} expects {' or '.join(map(str, self._ranks))} axes, "
                f"of which the second has length {self.num_features}, not shape {x.shape}"
            )
        axes, shape, count = (0, *range(2, x.ndim)), (-1, *[1] * (x.ndim - 2)), x.size // self.num_features
        if self.training or not self.track_running_stats:
            if count < 2:
                raise ValueError(
                    f"a batch of shape {x.shape} has no variance. To predict, call .eval() first; "
                    "to train, choose a batch size that leaves no last batch of one"
                )
            mean = x.mean(axes)
            centred = x - mean.reshape(shape)
            variance = (centred**2).mean(axes)
            if self.track_running_stats:
                self._track(mean, variance * (count / (count - 1)))
        else:
            centred, variance = x - self.running_mean.reshape(shape), self.running_var
        scale = (self.weight if self.affine else 1) / np.sqrt(variance + self.eps)
        out = centred * scale.reshape(shape)
        return out + self.bias.reshape(shape) if self.affine else out

    def _track(self, mean: Value, variance: Value) -> None:
        constant = current.get().constant
        self.num_batches_tracked.assign(constant(self.num_batches_tracked) + 1)
        share = 1 / constant(self.num_batches_tracked) if self.momentum is None else self.momentum
        for running, new in ((self.running_mean, mean), (self.running_var, variance)):
            moved = (1 - share) * constant(running) + share * (constant(new) if isinstance(new, Tensor) else new)
            running.assign(np.where(np.isfinite(moved), moved, constant(running)))  # One bad batch must not last.


class BatchNorm1d(_BatchNorm):
    """For (batch, features) or (batch, features, length). After `eval()` it uses its running averages."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """The same for (batch, channels, height, width)."""

    _ranks = (4,)
