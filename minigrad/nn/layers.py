"""The standard layers."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ..core.op import Value
from ..eager import functions
from ..eager.interpreter import current
from ..eager.tensor import parameter
from ..ops.base import as_array, as_real
from ..ops.selection import gate
from ..ops.special import ndtr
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


class Flatten(Module):
    """Makes one axis of those from `start_dim` to `end_dim`. By default each example becomes a vector."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, x: Value) -> Any:
        x = as_array(x)
        start, end = (normalize_axis_index(axis, x.ndim) for axis in (self.start_dim, self.end_dim))
        if start > end:
            raise ValueError(f"Flatten cannot go from axis {start} back to axis {end}")
        return x.reshape(*x.shape[:start], math.prod(x.shape[start : end + 1]), *x.shape[end + 1 :])


class GELU(Module):
    """x Φ(x), where Φ is the normal CDF. That needs SciPy, and `approximate="tanh"` does not."""

    def __init__(self, approximate: str = "none") -> None:
        if approximate not in ("none", "tanh"):
            raise ValueError(f"approximate is 'none' or 'tanh', not {approximate!r}")
        self.approximate = approximate

    def forward(self, x: Value) -> Any:
        x = as_real(x)
        if self.approximate == "none":
            return x * ndtr(x)
        return x * functions.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))  # (1 + tanh u) / 2 is σ(2u).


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
