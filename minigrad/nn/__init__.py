"""Layers and losses."""

from .layers import (
    Dropout,
    Embedding,
    LayerNorm,
    Linear,
    LogSoftmax,
    ReLU,
    Sequential,
    Sigmoid,
    Softmax,
    Softplus,
    Tanh,
)
from .losses import binary_cross_entropy, binary_cross_entropy_with_logits, cross_entropy, mse, one_hot
from .module import Module

__all__ = [
    "Dropout", "Embedding", "LayerNorm", "Linear", "LogSoftmax", "Module", "ReLU", "Sequential", "Sigmoid", "Softmax",
    "Softplus", "Tanh", "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "mse", "one_hot",
]  # fmt: skip
