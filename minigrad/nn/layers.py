"""The standard layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..core.op import Value
from ..eager import functions
from ..eager.interpreter import current
from ..eager.tensor import parameter
from ..ops.base import as_array
from ..ops.selection import gate
from .losses import checked_labels
from .module import Module
from .seeds import Seed, generator


class Linear(Module):
    """`x @ weight + bias`, with `weight` of shape (in_features, out_features), Glorot-uniform, and a zero bias."""

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, *, seed: Seed = None, dtype: DTypeLike = float
    ) -> None:
        bound = math.sqrt(6 / (in_features + out_features))
        self.weight = parameter(generator(seed).uniform(-bound, bound, (in_features, out_features)).astype(dtype))
        self.bias = parameter(np.zeros(out_features, dtype)) if bias else None

    def forward(self, x: Value) -> Any:
        out = functions.matmul(x, self.weight)
        return out if self.bias is None else out + self.bias


class Embedding(Module):
    """A table with one row of `embedding_dim` numbers for each index, drawn from the standard normal."""

    def __init__(self, num_embeddings: int, embedding_dim: int, *, seed: Seed = None, dtype: DTypeLike = float) -> None:
        self.weight = parameter(generator(seed).standard_normal((num_embeddings, embedding_dim)).astype(dtype))

    def forward(self, indices: Value) -> Any:
        return self.weight[checked_labels(indices, len(self.weight), "index")]


class Dropout(Module):
    """In training, zeroes each entry with probability `p` and scales the others up to keep the mean."""

    def __init__(self, p: float = 0.5, *, seed: Seed = None) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"p is a probability, between 0 and 1, not {p}")
        self.p, self.generator = p, generator(seed)

    def forward(self, x: Value) -> Any:
        if not self.training or self.p == 0:
            return x
        x, rng = as_array(x), self.generator
        shape = x.shape
        kept = current.get().each_call(lambda: rng.random(shape, np.float32), rng) >= self.p
        return gate(x, kept) * (1 / (1 - self.p) if self.p < 1 else 0)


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


class ReLU(Module):
    """`relu` as a layer."""

    def forward(self, x: Value) -> Any:
        return functions.relu(x)


class Sigmoid(Module):
    """`sigmoid` as a layer."""

    def forward(self, x: Value) -> Any:
        return functions.sigmoid(x)


class Tanh(Module):
    """`tanh` as a layer."""

    def forward(self, x: Value) -> Any:
        return functions.tanh(x)


class Softplus(Module):
    """`softplus` as a layer."""

    def forward(self, x: Value) -> Any:
        return functions.softplus(x)


class Softmax(Module):
    """`softmax` as a layer."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Value) -> Any:
        return functions.softmax(x, self.axis)


class LogSoftmax(Softmax):
    """`log_softmax` as a layer."""

    def forward(self, x: Value) -> Any:
        return functions.log_softmax(x, self.axis)


class Sequential(Module):
    """Layers, or plain functions, applied one after another."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for layer in layers:
            if isinstance(layer, type) or not callable(layer):
                raise TypeError(
                    f"Sequential takes layers one by one, as in Sequential(Linear(2, 1), ReLU()), not {layer!r}"
                )
        self.layers = list(layers)

    def forward(self, x: Value) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def _parts(self) -> dict[object, object]:
        return dict(enumerate(self.layers)) | {key: part for key, part in vars(self).items() if key != "layers"}

    def __getitem__(self, i: int | slice) -> Any:
        return Sequential(*self.layers[i]) if isinstance(i, slice) else self.layers[i]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)
