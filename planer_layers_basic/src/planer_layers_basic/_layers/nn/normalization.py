"""Normalisation layers."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Footprint, LayerError, Shape, namespace, parameter
from planer_layers_basic._kernels.runtime.threads import blockwise
from planer_layers_basic._layers.elementwise import ShapeKeeping
from planer_layers_basic._support.arguments import flag, integer, is_list, number, optional_sizes
from planer_layers_basic._support.arrays import (
    cast,
    centred,
    mean,
    mean_square,
    narrowed,
    on_axis,
    widened,
)
from planer_layers_basic._support.windows import Axis, reduce_windows


class _Norm(ShapeKeeping):
    family = "normalization"
    _cost = 7


def _check_channels(shape: Shape, channels: int | None) -> None:
    if len(shape) < 2 or channels not in (None, shape[1]):
        raise LayerError(f"it expects {channels or 'its'} channels on axis 1")


class BatchNorm(_Norm):
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, on x of shape (N, C, ...).

    Args:
        channels: C, the length of the stored `weight`, `bias`, `mean` and `variance`.
        eps: What is added to the variance.
    """

    _cost = 2

    def __init__(self, channels: int, eps: float = 1e-5) -> None:
        self.channels, self.eps = integer("channels", channels, 1), number("eps", eps)
        self.weight = parameter(channels)
        self.bias = parameter(channels)
        self.mean = parameter(channels)
        self.variance = parameter(channels)

    def _mixed(self, rank: int) -> Sequence[int]:
        return (1,)

    def forward(self, x: Array) -> Array:
        _check_channels(x.shape, self.channels)
        wide = widened(x)
        scale = self.weight / namespace(x).sqrt(cast(self.variance, wide.dtype) + self.eps)
        y = wide * on_axis(scale, 1, x.ndim)
        y += on_axis(self.bias - self.mean * scale, 1, x.ndim)
        return narrowed(y, x)

    def output_shape(self, *shapes: Shape) -> Shape:
        _check_channels(shapes[0], self.channels)
        return shapes[0]


class _GroupedNorm(_Norm):
    """Normalises each sample over its spatial axes and over each group of channels."""

    groups: int | None = None  # None puts each channel in a group of its own

    def __init__(self, channels: int | None, eps: float = 1e-5, affine: bool = True) -> None:
        self.eps, self.affine = number("eps", eps), flag("affine", affine)
        self.channels = channels
        if affine or channels is not None:
            self.channels = integer("channels", channels, 1)
            if affine:
                self.weight = parameter(self.channels)
                self.bias = parameter(self.channels)

    def _mixed(self, rank: int) -> Sequence[int]:
        return range(1, rank)

    def _shared(self, xp: Any, statistic: Array) -> Array:
        """A statistic of each channel, averaged within its group."""
        if self.groups is None:
            return statistic
        samples, channels = statistic.shape[:2]
        grouped = statistic.reshape(samples, self.groups, channels // self.groups)
        return xp.broadcast_to(mean(grouped, (2,)), grouped.shape).reshape(statistic.shape)

    def forward(self, x: Array) -> Array:
        _check_channels(x.shape, self.channels)
        if x.shape[1] % (self.groups or 1):
            raise LayerError(f"{x.shape[1]} channels do not form {self.groups} groups")
        xp, wide, spatial = namespace(x), widened(x), tuple(range(2, x.ndim))
        if not x.size:
            return narrowed(wide, x)
        y, _ = centred(wide, lambda values: self._shared(xp, mean(values, spatial)))
        scale = 1 / xp.sqrt(self._shared(xp, mean_square(y, spatial)) + self.eps)
        y *= scale * on_axis(self.weight, 1, x.ndim) if self.affine else scale
        if self.affine:
            y += on_axis(self.bias, 1, x.ndim)
        return narrowed(y, x)

    def output_shape(self, *shapes: Shape) -> Shape:
        _check_channels(shapes[0], self.channels)
        return shapes[0]


class InstanceNorm(_GroupedNorm):
    """Normalises each channel of each sample of (N, C, ...) over its spatial axes.

    Args:
        channels: C. Without `affine` it may be None, for any number.
        eps: What is added to the variance.
        affine: Whether `weight` and `bias`, both (C,), then scale and shift the result.
    """


class GroupNorm(_GroupedNorm):
    """Normalises each sample of (N, C, ...) over its spatial axes and each group of channels.

    Args:
        groups: How many equal runs the channels form.
        channels: C. Without `affine` it may be None, for any number.
        eps: What is added to the variance.
        affine: Whether `weight` and `bias`, both (C,), then scale and shift the result.
    """

    def __init__(
        self, groups: int, channels: int | None, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__(channels, eps, affine)
        self.groups = integer("groups", groups, 1)
        if (self.channels or 0) % self.groups:
            raise LayerError(f"{channels} channels do not form {groups} groups")


class _TrailingNorm(_Norm):
    """Normalises over the last axes, whose sizes are `shape`."""

    def __init__(self, shape: Any, affine: bool) -> None:
        self.shape = optional_sizes("shape", shape if is_list(shape) else [shape])
        self.affine = flag("affine", affine)
        if not self.shape:
            raise LayerError("shape must have at least one entry")
        if affine:
            self.weight = parameter(*(integer("shape", size) for size in self.shape))

    def _mixed(self, rank: int) -> Sequence[int]:
        return range(rank - len(self.shape), rank)

    def _checked(self, x: Array) -> Array:
        self.output_shape(x.shape)
        return widened(x)

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape]:
        found = shapes[0][-len(self.shape) :]
        if len(found) < len(self.shape) or any(
            wanted not in (None, size) for wanted, size in zip(self.shape, found, strict=True)
        ):
            raise LayerError(f"it expects the last axes to have sizes {self.shape}")
        return shapes[0]


class LayerNorm(_TrailingNorm):
    """Normalises x of shape (..., *shape) over its last axes.

    Args:
        shape: One size or a list of them. Without `affine`, None stands for any size.
        eps: What is added to the variance.
        affine: Whether `weight`, of that shape, scales the result.
        bias: Whether, with `affine`, a bias of that shape is added.
        statistics: Whether to give (y, mean, 1 / deviation), with size 1 on the normalised axes.
    """

    def __init__(
        self,
        shape: Any,
        eps: float = 1e-5,
        affine: bool = True,
        bias: bool = True,
        statistics: bool = False,
    ) -> None:
        super().__init__(shape, affine)
        self.eps, self.statistics = number("eps", eps), flag("statistics", statistics)
        self.result_count = 3 if statistics else 1
        self.bias = parameter(*self.weight.shape) if flag("bias", bias) and affine else None

    def _normalize(self, xp: Any, x: Array) -> tuple[Array, Array, Array]:
        axes = self._mixed(x.ndim)
        y, centre = centred(x, lambda values: mean(values, axes))
        scale = 1 / xp.sqrt(mean_square(y, axes) + self.eps)
        y *= scale
        if self.affine:
            y *= self.weight
        if self.bias is not None:
            y += self.bias
        return y, centre, scale

    def forward(self, x: Array) -> Any:
        xp, wide = namespace(x), self._checked(x)
        if self.statistics:
            y, centre, scale = self._normalize(xp, wide)
            return narrowed(y, x), centre, scale
        y = blockwise(lambda block: self._normalize(xp, block)[0], wide, inner=len(self.shape))
        return narrowed(y, x)

    def output_shape(self, *shapes: Shape) -> Shape | list[Shape]:
        super().output_shape(*shapes)
        reduced = (*shapes[0][: -len(self.shape)], *[1] * len(self.shape))
        return [shapes[0], reduced, reduced] if self.statistics else shapes[0]


class RMSNorm(_TrailingNorm):
    """Divides x of shape (..., *shape) by the root mean square of its last axes.

    Args:
        shape: One size or a list of them. Without `affine`, None stands for any size.
        eps: What is added to the mean square. The default is the epsilon of float32 or float64.
        affine: Whether `weight`, of that shape, scales the result.
    """

    _cost = 4

    def __init__(self, shape: Any, eps: float | None = None, affine: bool = True) -> None:
        super().__init__(shape, affine)
        self.eps = None if eps is None else number("eps", eps)

    def _normalize(self, xp: Any, x: Array) -> Array:
        eps = float(np.finfo(x.dtype).eps) if self.eps is None else self.eps
        y = x * (1 / xp.sqrt(mean_square(x, self._mixed(x.ndim)) + eps))
        if self.affine:
            y *= self.weight
        return y

    def forward(self, x: Array) -> Array:
        normalize = functools.partial(self._normalize, namespace(x))
        return narrowed(blockwise(normalize, self._checked(x), inner=len(self.shape)), x)


class LRN(_Norm):
    """Local response normalisation of (N, C, ...): `x / (k + alpha * mean(x ** 2)) ** beta`.

    Args:
        size: How many neighbouring channels the mean covers.
        before: How many of them come before a channel's own. The default is `size // 2`.
    """

    def __init__(
        self,
        size: int,
        alpha: float = 1e-4,
        beta: float = 0.75,
        k: float = 1.0,
        before: int | None = None,
    ) -> None:
        self.size = integer("size", size, 1)
        self.alpha, self.beta, self.k = number("alpha", alpha), number("beta", beta), number("k", k)
        self.before = size // 2 if before is None else integer("before", before, 0)
        if self.before >= size:
            raise LayerError(f"before must be less than size, and is {before}")

    def forward(self, x: Array) -> Array:
        _check_channels(x.shape, None)
        wide, channels = widened(x), x.shape[1]
        window = Axis(channels, self.size, before=self.before, out=channels)
        energy = reduce_windows(wide * wide, 1, window, "sum")
        return narrowed(wide * (energy * (self.alpha / self.size) + self.k) ** -self.beta, x)

    def footprint(self, axis: int, *shapes: Shape) -> Footprint:
        if axis + len(shapes[0]) == 1:
            return Footprint(1, self.before, self.size - 1 - self.before)
        return Footprint()
