"""Layers and losses."""

from .images import AvgPool2d, Conv2d, MaxPool2d, conv2d
from .layers import (
    GELU,
    Dropout,
    Embedding,
    Flatten,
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
from .normalisation import BatchNorm1d, BatchNorm2d, LayerNorm

__all__ = [
    "AvgPool2d", "BatchNorm1d", "BatchNorm2d", "Conv2d", "Dropout", "Embedding", "Flatten", "GELU", "LayerNorm",
    "Linear", "LogSoftmax", "MaxPool2d", "Module", "ReLU", "Sequential", "Sigmoid", "Softmax", "Softplus", "Tanh",
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "conv2d", "cross_entropy", "mse", "one_hot",
]  # fmt: skip
