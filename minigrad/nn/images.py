"""Convolution and pooling, of images with the axes (batch, channel, height, width).

Inside, the axes are (height, channel, width, batch). Neighbouring entries of a row then lie together for the whole
batch, and so does a band of rows for all the channels.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from ..core.op import Function, Value
from ..eager.tensor import Tensor, parameter
from ..ops.arithmetic import add
from ..ops.base import as_array, as_real
from ..ops.indexing import along, scatter
from ..ops.selection import first_largest
from .module import Module
from .seeds import Seed, generator

type Pair = int | tuple[int, int]
_HEIGHT, _WIDTH = 0, 2
_INSIDE, _OUTSIDE = (2, 1, 3, 0), (3, 1, 0, 2)


def _pair(value: Value, name: str, least: int = 1) -> tuple[int, int]:
    sides = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(sides) != 2 or not all(isinstance(side, int | np.integer) and side >= least for side in sides):
        raise ValueError(f"{name} is a whole number of at least {least}, or a pair of them, not {value!r}")
    return int(sides[0]), int(sides[1])


def _inside(x: Value) -> Value:
    if x.ndim not in (3, 4):
        raise ValueError(f"images have the shape (batch, channels, height, width), not {x.shape}")
    return (x if x.ndim == 4 else x[None]).transpose(_INSIDE)


def _outside(out: Value, like: Value) -> Value:
    return out.transpose(_OUTSIDE) if like.ndim == 4 else out.transpose(_OUTSIDE)[0]


def _padded(x: Value, margins: list[tuple[int, int]]) -> Value:
    """With zeros before and after the height, and the width."""
    (top, bottom), (left, right) = margins
    if not (top or bottom or left or right):
        return x
    height, channels, width, count = x.shape
    shape = (top + height + bottom, channels, left + width + right, count)
    return scatter(x, shape, (slice(top, top + height), slice(None), slice(left, left + width)))


def _check_fit(spans: tuple[int, ...], x: Value) -> None:
    if spans[0] > x.shape[_HEIGHT] or spans[1] > x.shape[_WIDTH]:
        raise ValueError(f"a kernel of {spans} does not fit images of {x.shape[::2]}, with their padding")


def _windows(x: Value, axis: int, span: int, stride: int, dilation: int, place: int) -> Value:
    """The windows lie along `axis`, and each runs along a new axis at `place`."""
    if stride == dilation == 1:
        return np.moveaxis(sliding_window_view(x, span, axis), -1, place)
    # To take all the windows and then skip some would make a gradient for all of them.
    reach = x.shape[axis] - span + 1
    return np.stack([x[along(axis, slice(i, i + reach, stride))] for i in range(0, span, dilation)], place)


def conv2d(
    x: Value,
    weight: Value,
    bias: Value = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Any:
    """PyTorch's: `weight` has the axes (out_channels, in_channels / groups, height, width), and is not flipped."""
    x, weight = as_real(x), as_array(weight)
    if isinstance(weight, Tensor) and not isinstance(x, Tensor):
        x = Tensor(x)  # The windows of a plain array would be checksummed, and they are many times its size.
    images, strides, dilations = _inside(x), _pair(stride, "stride"), _pair(dilation, "dilation")
    if weight.ndim != 4 or weight.shape[1] * groups != images.shape[1] or len(weight) % groups:
        raise ValueError(
            f"a weight of shape {weight.shape} does not fit images of shape {x.shape} with groups={groups}: "
            "their axes are (batch, channels, height, width), and its second is the channels of a group"
        )
    if bias is not None and np.shape(bias) != weight.shape[:1]:
        raise ValueError(f"the bias needs one number for each of {len(weight)} channels, not shape {np.shape(bias)}")
    spans = tuple([(size - 1) * gap + 1 for size, gap in zip(weight.shape[2:], dilations)])
    if padding == "same" and strides == (1, 1):
        margins = [((span - 1) // 2, span // 2) for span in spans]
    else:
        margins = [(side, side) for side in _pair(0 if padding == "valid" else padding, "padding", least=0)]
    images = _padded(images, margins)
    _check_fit(spans, images)
    pairs = zip(np.split(images, groups, 1), np.split(weight, groups)) if groups > 1 else [(images, weight)]
    parts = [_correlated(part, kernels, spans, strides, dilations) for part, kernels in pairs]
    out = np.concatenate(parts, 1) if groups > 1 else parts[0]
    return _outside(out if bias is None else out + as_array(bias)[:, None, None], x)


def _correlated(images: Value, weight: Value, spans: tuple[int, ...], strides: Value, dilations: Value) -> Value:
    """Only the windows along the width are copied. Those along the height are then views, of whole matrices."""
    kernels, channels, tall, wide = weight.shape
    rows = _windows(images, _WIDTH, spans[1], strides[1], dilations[1], place=2)
    height, _, _, width, count = rows.shape
    rows = rows.reshape(height, channels * wide, width * count)
    bands = _windows(rows, _HEIGHT, spans[0], strides[0], dilations[0], place=1)
    bands = bands.reshape(len(bands), tall * channels * wide, width * count)
    out = weight.transpose(0, 2, 1, 3).reshape(kernels, -1) @ bands
    return out.reshape(len(out), kernels, width, count)


class Conv2d(Module):
    """`conv2d` as a layer. The weight and the bias are uniform within 1 / sqrt(fan-in), as in PyTorch."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        seed: Seed = None,
        dtype: DTypeLike = float,
    ) -> None:
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{in_channels} and {out_channels} channels do not divide into {groups} groups")
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups
        shape = (out_channels, in_channels // groups, *_pair(kernel_size, "kernel_size"))
        rng, bound = generator(seed), 1 / math.sqrt(math.prod(shape[1:]))
        self.weight = parameter(rng.uniform(-bound, bound, shape).astype(dtype))
        self.bias = parameter(rng.uniform(-bound, bound, out_channels).astype(dtype)) if bias else None

    def forward(self, x: Value) -> Any:
        return conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class _Pool(Module):
    dilation: Pair = 1

    def __init__(self, kernel_size: Pair, stride: Pair | None, padding: Pair, ceil_mode: bool) -> None:
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride
        if any(2 * side > size for side, size in zip(_pair(padding, "padding", 0), _pair(kernel_size, "kernel_size"))):
            raise ValueError(f"a padding of {padding} is more than half of a kernel of {kernel_size}")

    def _along(self, axis: int, x: Value, combine: Function, filling: float, beyond: float) -> Value:
        """The windows along the height or the width. With `ceil_mode` the last may reach `beyond` the padding."""
        which, length = (_HEIGHT, _WIDTH).index(axis), x.shape[axis]
        size, stride = _pair(self.kernel_size, "kernel_size")[which], _pair(self.stride, "stride")[which]
        side, gap = _pair(self.padding, "padding", 0)[which], _pair(self.dilation, "dilation")[which]
        span = (size - 1) * gap + 1
        count = (length + 2 * side - span + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if (count - 1) * stride >= length + side:
            count -= 1  # No window starts in the padding at the end.
        if count < 1:
            raise ValueError(f"a kernel of {self.kernel_size} does not fit a side of {length}, with its padding")
        reach = (count - 1) * stride + 1
        excess = max(reach + span - 1 - length - 2 * side, 0)
        for margin, value in (((side, side), filling), ((0, excess), beyond)):
            if any(margin):
                x = np.pad(x, [margin if i == axis else (0, 0) for i in range(4)], constant_values=value)
        return reduce(combine, [x[along(axis, slice(i, i + reach, stride))] for i in range(0, span, gap)])

    def _pooled(self, x: Value, combine: Function, filling: float) -> Value:
        rows = self._along(_WIDTH, _inside(x), combine, filling, filling)
        return self._along(_HEIGHT, rows, combine, filling, filling)


class MaxPool2d(_Pool):
    """The largest entry of each window. Of equal ones the first gets the gradient, as in PyTorch."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation = dilation

    def forward(self, x: Value) -> Any:
        x = as_real(x)
        return _outside(self._pooled(x, first_largest, -math.inf), x)


class AvgPool2d(_Pool):
    """The mean of each window."""

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Value) -> Any:
        x = as_real(x)
        totals = self._pooled(x, add, 0)
        tall = self._along(_HEIGHT, np.ones((x.shape[-2], 1, 1, 1), x.dtype), add, self.count_include_pad, 0)
        wide = self._along(_WIDTH, np.ones((1, 1, x.shape[-1], 1), x.dtype), add, self.count_include_pad, 0)
        return _outside(totals / (tall * wide), x)
