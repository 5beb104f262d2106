"""Convolution and transposed convolution, in one to three dimensions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from planer_core import (
    Array,
    Footprint,
    InputError,
    LayerError,
    Shape,
    check_shape,
    namespace,
    parameter,
)
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._layers.nn.dense import Biased
from planer_layers_basic._support.arguments import SAME, choice, flag, integer, integers, pairs
from planer_layers_basic._support.arrays import narrowed, widened
from planer_layers_basic._support.exactness import directly, has_plain_weights
from planer_layers_basic._support.windows import Axis

_Sizes = int | Sequence[int]
_Padding = int | str | Sequence[int | Sequence[int]]


class Convolution(Biased):
    """What ordinary and transposed convolutions share."""

    family = "convolution"
    _rank: ClassVar[int]
    _transposed: ClassVar[bool] = False
    padding: Any
    output_padding: Shape = ()

    def _declare(
        self,
        channels: tuple[int, int],
        kernel: _Sizes,
        stride: _Sizes,
        dilation: _Sizes,
        groups: int,
        bias: bool,
    ) -> None:
        self.in_channels = integer("in_channels", channels[0], 1)
        self.out_channels = integer("out_channels", channels[1], 1)
        self.groups = integer("groups", groups, 1)
        if self.in_channels % groups or self.out_channels % groups:
            raise LayerError(f"groups={groups} must divide both channel counts, {channels}")
        self.kernel = integers("kernel", kernel, 1, self._rank)
        self.stride = integers("stride", stride, 1, self._rank)
        self.dilation = integers("dilation", dilation, 1, self._rank)
        whole, grouped = channels if self._transposed else channels[::-1]
        self.weight = parameter(whole, grouped // groups, *self.kernel)
        self.bias = parameter(self.out_channels) if flag("bias", bias) else None

    def _geometry(self, shape: Shape) -> Geometry:
        axes = self._axes(shape)
        return Geometry(shape[0], (self.in_channels,), self.out_channels, self.groups, axes)

    def _axes(self, shape: Shape) -> tuple[Axis, ...]:
        if len(shape) != self._rank + 2 or shape[1] != self.in_channels:
            check_shape(shape, (None, self.in_channels, *[None] * self._rank))
        axes, padding, extra = [], self.padding, self.output_padding
        for at, axis in enumerate(map(Axis, shape[2:], self.kernel, self.stride, self.dilation)):
            if self._transposed:
                full = (axis.size - 1) * axis.stride + axis.reach + extra[at]
                axes.append(axis._replace(before=padding[at][0], out=full - sum(padding[at])))
            else:
                axes.append(axis.padded(padding if padding in SAME else padding[at]))
        if any(axis.out < 1 or axis.size < 1 for axis in axes):
            sizes, kernel = tuple(shape[2:]), tuple(self.kernel)
            raise InputError(f"size {sizes} is too small for the kernel {kernel}")
        return tuple(axes)

    def forward(self, x: Array) -> Array:
        # Not at the top, since a net whose convolutions are fused may never need these modules.
        from planer_layers_basic._kernels.conv.convolution import convolve

        wide, geometry = widened(x), self._geometry(x.shape)
        if not geometry.batch:
            return narrowed(namespace(x).zeros(self.output_shape(x.shape), dtype=wide.dtype), x)
        arguments = wide, self.weight, self.bias, geometry, self._transposed
        exact = type(self.weight) is np.ndarray and has_plain_weights(self.weight)
        return narrowed(directly(convolve, *arguments) if exact else convolve(*arguments), x)

    def output_shape(self, *shapes: Shape) -> Shape:
        sizes = [axis.out for axis in self._axes(shapes[0])]
        return (shapes[0][0], self.out_channels, *sizes)

    def flops(self, *shapes: Shape) -> int:
        counted = shapes[0] if self._transposed else self.output_shape(*shapes)
        return 2 * int(self.weight.size) * counted[0] * math.prod(counted[2:])

    def footprint(self, axis: int, *shapes: Shape) -> Footprint | None:
        if axis < -self._rank:
            return None if axis == -self._rank - 1 else Footprint()
        along = self._geometry(shapes[0]).axes[axis]
        far = along.reach - 1 - along.before
        if not self._transposed:
            return Footprint(along.stride, along.before, max(far, 0))
        before, after = (max(0, -(-n // along.stride)) for n in (far, along.before))
        return Footprint(Fraction(1, along.stride), before, after)


class _Ordinary(Convolution):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: _Sizes,
        stride: _Sizes = 1,
        *,
        padding: _Padding | None = None,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._declare((in_channels, out_channels), kernel, stride, dilation, groups, bias)
        if padding is None:
            padding = [d * (k // 2) for d, k in zip(self.dilation, self.kernel, strict=True)]
        if isinstance(padding, str):
            self.padding = choice("padding", padding, SAME)
        else:
            self.padding = pairs("padding", padding, 0, self._rank)


class _Transposed(Convolution):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: _Sizes,
        stride: _Sizes = 1,
        *,
        padding: _Padding = 0,
        output_padding: _Sizes = 0,
        dilation: _Sizes = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self._declare((in_channels, out_channels), kernel, stride, dilation, groups, bias)
        self.padding = pairs("padding", padding, count=self._rank)
        self.output_padding = integers("output_padding", output_padding, 0, self._rank)


class Conv1d(_Ordinary):
    """Convolves (N, C, L) with `weight` (out, in / groups, kL), and adds `bias` (out,).

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding`, `dilation`, `groups` and `bias`
    are as in Conv2d, for one axis.
    """

    _rank = 1


class Conv2d(_Ordinary):
    """Convolves (N, C, H, W) with `weight` (out, in / groups, kH, kW), and adds `bias` (out,).

    Args:
        in_channels, out_channels: The channels of the input and of the result.
        kernel: The size of the window: one integer, or one for each axis.
        stride, dilation: The distance between windows, and between the taps of one window.
        padding: The zeros around the input: an integer, an integer or a (before, after) pair for
            each axis, "same_upper" or "same_lower". The default is `dilation * (kernel // 2)`.
        groups: How many equal runs of channels are convolved separately.
        bias: Whether there is a bias.
    """

    name = "conv"
    _rank = 2


class Conv3d(_Ordinary):
    """Convolves (N, C, D, H, W) with `weight` (out, in / groups, kD, kH, kW), and adds `bias`.

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding`, `dilation`, `groups` and `bias`
    are as in Conv2d, for three axes.
    """

    _rank = 3


class ConvTranspose1d(_Transposed):
    """The transposed convolution of (N, C, L), with `weight` (in, out / groups, kL).

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding`, `output_padding`, `dilation`,
    `groups` and `bias` are as in ConvTranspose2d, for one axis.
    """

    _rank = 1


class ConvTranspose2d(_Transposed):
    """The transposed convolution of (N, C, H, W), with `weight` (in, out / groups, kH, kW).

    Args:
        in_channels, out_channels: The channels of the input and of the result.
        kernel: The size of the window: one integer, or one for each axis.
        stride, dilation: The distance in the result between windows, and between their taps.
        padding: What is cut off the result: an integer, or an integer or a (before, after) pair
            for each axis. A negative amount extends the result.
        output_padding: What is added at the end of each axis.
        groups: How many equal runs of channels are convolved separately.
        bias: Whether `bias`, of shape (out,), is added.
    """

    _rank = 2


class ConvTranspose3d(_Transposed):
    """The transposed convolution of (N, C, D, H, W), with `weight` (in, out / groups, kD, kH, kW).

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding`, `output_padding`, `dilation`,
    `groups` and `bias` are as in ConvTranspose2d, for three axes.
    """

    _rank = 3


ORDINARY = (Conv1d, Conv2d, Conv3d)
CONVOLUTIONS = (*ORDINARY, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d)
