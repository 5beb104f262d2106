"""Deformable convolution: a convolution whose taps each move by an offset that the net computes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from planer_core import Array, LayerError, Shape, check_shape, namespace, parameter
from planer_layers_basic.arguments import flag, integer, integers, pairs
from planer_layers_detection._layers.base import DetectionLayer, inputs
from planer_layers_detection._layers.roi_align import gather_budget


class _Sampler:
    """Bilinear reads of one image, which is zero outside, by groups of channels."""

    def __init__(self, image: Array, groups: int) -> None:
        xp = namespace(image)
        channels, self.height, self.width = image.shape
        # With one blank line before and two after, a clipped position has all four neighbours.
        shape = groups, self.height + 3, self.width + 3, channels // groups
        framed = xp.zeros(shape, dtype=image.dtype)
        grouped = image.reshape(groups, shape[3], self.height, self.width)
        framed[:, 1:-2, 1:-2] = grouped.transpose(0, 2, 3, 1)
        self.table, self.pitch = framed.reshape(-1, shape[3]), shape[2]
        self.origins = xp.arange(groups) * (shape[1] * self.pitch) + (self.pitch + 1)
        self.neighbours = xp.asarray([0, 1, self.pitch, self.pitch + 1])

    def read(self, ys: Array, xs: Array, gain: Array | None) -> Array:
        """The values at positions (..., groups) times `gain`, as (position, 1, channel)."""
        xp = namespace(ys)
        (top, down), (left, across) = self._split(ys, self.height), self._split(xs, self.width)
        first = (top * self.pitch + left + self.origins).reshape(-1, 1)
        pixels = xp.take(self.table, (first + self.neighbours).reshape(-1), axis=0)
        rows = [1 - down, down] if gain is None else [(1 - down) * gain, down * gain]
        weights = xp.stack([row * part for row in rows for part in (1 - across, across)], axis=-1)
        weights = weights.astype(pixels.dtype, copy=False).reshape(-1, 1, 4)
        return xp.matmul(weights, pixels.reshape(-1, 4, self.table.shape[1]))

    @staticmethod
    def _split(positions: Array, size: int) -> tuple[Array, Array]:
        """The pixel before each position, and the fraction past it, which keeps any NaN."""
        xp = namespace(positions)
        positions = xp.clip(positions, -1, size)
        before = xp.floor(xp.where(xp.isnan(positions), xp.zeros_like(positions), positions))
        return before.astype("int64"), positions - before


class DeformConv2d(DetectionLayer):
    """torchvision's deformable convolution, on `[x, offset]` or `[x, offset, mask]`.

    x is (N, C, H, W), and `weight` is (out, in / groups, kH, kW). `offset` is (N, 2 * offset
    groups * taps, out H, out W), with each tap's y before its x. `mask` has half as many channels.

    Args:
        in_channels, out_channels, kernel, stride, dilation, groups, bias: As in Conv2d.
        padding: An integer, or an integer or a (before, after) pair for each axis.
    """

    name = "deform_conv"
    family = "convolution"

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        *,
        padding: Any = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        self.in_channels = integer("in_channels", in_channels, 1)
        self.out_channels = integer("out_channels", out_channels, 1)
        self.kernel = integers("kernel", kernel, 1, 2)
        self.stride = integers("stride", stride, 1, 2)
        self.padding = list(pairs("padding", padding, 0, 2))
        self.dilation = integers("dilation", dilation, 1, 2)
        self.groups = integer("groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise LayerError(f"both channel counts must be multiples of groups, {groups}")
        self.weight = parameter(out_channels, in_channels // groups, *self.kernel)
        self.bias = parameter(out_channels) if flag("bias", bias) else None

    def forward(self, x: list[Array]) -> Array:
        images, offset, *mask = inputs(x, "[x, offset] or [x, offset, mask]", 2, 3)
        xp, taps = namespace(images), math.prod(self.kernel)
        batch, channels, height, width = self.output_shape(*(array.shape for array in x))
        places, offset_groups = height * width, offset.shape[1] // (2 * taps)
        # Both become (batch, place, tap, offset group), so that samples come out channels last.
        moves = offset.reshape(batch, offset_groups, taps, 2, places).transpose(3, 0, 4, 2, 1)
        gains = [m.reshape(batch, offset_groups, taps, places).transpose(0, 3, 2, 1) for m in mask]
        ys, xs = self._resting_positions(offset, height, width)
        matrices = self._matrices(images.dtype)
        result = xp.empty((batch, places, channels), dtype=images.dtype)
        at_once = max(gather_budget(images) // (4 * taps * self.in_channels), 64)
        for item in range(batch):
            sampler = _Sampler(images[item], offset_groups)
            for start in range(0, places, at_once):
                band = slice(start, start + at_once)
                moved = ys[band] + moves[0, item, band], xs[band] + moves[1, item, band]
                samples = sampler.read(*moved, gains[0][item, band] if gains else None)
                result[item, band] = self._convolved(samples, matrices)
        if self.bias is not None:
            result += self.bias.astype(images.dtype, copy=False)
        return result.reshape(batch, height, width, channels).transpose(0, 3, 1, 2)

    def _matrices(self, dtype: Any) -> Array:
        """The weights as (group, tap and input channel, output channel)."""
        filters, weight = self.out_channels // self.groups, self.weight.astype(dtype, copy=False)
        weight = weight.reshape(self.groups, filters, -1, math.prod(self.kernel))
        return weight.transpose(0, 3, 2, 1).reshape(self.groups, -1, filters)

    def _convolved(self, samples: Array, matrices: Array) -> Array:
        """From samples in the order (place, tap, channel) to (place, output channel)."""
        groups, taps = self.groups, math.prod(self.kernel)
        samples = samples.reshape(-1, taps, groups, self.in_channels // groups)
        columns = samples.transpose(2, 0, 1, 3).reshape(groups, -1, matrices.shape[1])
        products = namespace(columns).matmul(columns, matrices)
        return products.transpose(1, 0, 2).reshape(-1, self.out_channels)

    def _resting_positions(self, like: Array, height: int, width: int) -> list[Array]:
        """The y and the x that each tap reads before it moves, each as (place, tap, 1)."""
        xp = namespace(like)
        place, tap = xp.arange(height * width)[:, None], xp.arange(math.prod(self.kernel))
        places = place // width, place % width
        taps = tap // self.kernel[1], tap % self.kernel[1]
        dtype = "float64" if like.dtype == "float64" else "float32"
        return [
            (place * stride + tap * dilation - before).astype(dtype)[..., None]
            for place, tap, stride, dilation, (before, _) in zip(
                places, taps, self.stride, self.dilation, self.padding, strict=True
            )
        ]

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (None, self.in_channels, None, None))
        batch, _, *sizes = shapes[0]
        height, width = (
            (size + sum(padding) - dilation * (kernel - 1) - 1) // stride + 1
            for size, padding, dilation, kernel, stride in zip(
                sizes, self.padding, self.dilation, self.kernel, self.stride, strict=True
            )
        )
        check_shape(shapes[1], (batch, None, height, width))
        offset_groups, extra = divmod(shapes[1][1], 2 * math.prod(self.kernel))
        if extra or not offset_groups or self.in_channels % offset_groups:
            raise LayerError("offset needs 2 channels a tap for each equal group of input channels")
        if len(shapes) > 2:
            check_shape(shapes[2], (batch, shapes[1][1] // 2, height, width))
        return batch, self.out_channels, height, width

    def flops(self, *shapes: Shape) -> int:
        batch, _, height, width = self.output_shape(*shapes)
        sampling = 8 * self.in_channels * math.prod(self.kernel)
        return batch * height * width * (2 * int(self.weight.size) + sampling)
