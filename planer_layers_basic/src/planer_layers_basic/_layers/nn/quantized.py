"""Dense layers and convolutions whose weights are integers."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Layer, LayerError, Value, namespace, parameter
from planer_layers_basic._layers.nn.conv import ORDINARY, Conv2d
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._support.arguments import integer, integers
from planer_layers_basic._support.arrays import cast, listed, narrowed, on_axis, widened

SLICES = {8: 256, 16: 128}
"""For each width, how many neighbouring values of a row or a pixel share a grid."""
LONGEST_SLICE, _LONGEST_WEIGHTS = 32_700, 65_000
"""Two slices of these Euclidean lengths, once rounded, have a product that fits an int32."""
_BYTE_STEPS = 254  # so that both ends fit a byte, however they round
_SMALLEST_SCALE, _TINY = 2.0**-126, 2.0**-30


def _level_type(bits: Any) -> Any:
    if integer("bits", bits) not in (8, 16):
        raise LayerError(f"bits must be 8 or 16, not {bits}")
    return np.dtype(f"int{bits}")


def rounded_input(x: Array, bits: int, axis: int) -> Array:
    """x with each slice along the axis on its grid. Only finite values move."""
    if not x.size:
        return x
    lead, size = (slice(None),) * (axis % x.ndim), SLICES[bits]
    parts = [
        _on_grid(x[(*lead, slice(first, first + size))], bits, axis)
        for first in range(0, x.shape[axis], size)
    ]
    return namespace(x).concatenate(parts, axis=axis) if parts[1:] else parts[0]


def _on_grid(x: Array, bits: int, axis: int) -> Array:
    xp = namespace(x)
    low = xp.minimum(xp.min(x, axis=axis, keepdims=True), 0)
    high = xp.maximum(xp.max(x, axis=axis, keepdims=True), 0)
    if not xp.all(xp.isfinite(low + high)):
        finite = xp.isfinite(x)
        return xp.where(finite, _on_grid(xp.where(finite, x, 0), bits, axis), x)
    if bits == 8:
        step = high / _BYTE_STEPS - low / _BYTE_STEPS
    else:
        top = xp.maximum(xp.maximum(high, -low), _SMALLEST_SCALE)
        step = xp.sqrt(xp.sum(xp.square(x / top), axis=axis, keepdims=True)) / LONGEST_SLICE * top
    step = xp.maximum(step, _SMALLEST_SCALE)
    levels = xp.rint(x * (1 / step))
    # The largest floats, which often mark missing data, must not round to infinity.
    if xp.all(step < 2.0**100):
        levels *= step
        return levels
    largest = float(np.finfo(x.dtype).max)
    return xp.clip(levels * (step / 2), -largest / 2, largest / 2) * 2


def longest_slices(weight: Array) -> Array:
    """For each filter, the greatest Euclidean length of what one slice of 16 bits meets."""
    by_tap, size = weight.reshape(*weight.shape[:2], -1), SLICES[16]
    parts = (by_tap[:, n : n + size].astype(np.float32) for n in range(0, by_tap.shape[1], size))
    return np.sqrt(np.max([np.einsum("ijk,ijk->ik", x, x).max(1) for x in parts], 0))


def float_product(layer: Any, weight: Array) -> Any:
    """The float layer of the same sizes and windows, with this weight and no bias."""
    twin = copy.copy(layer)
    twin.__class__ = Dense if isinstance(layer, Dense) else ORDINARY[weight.ndim - 3]
    vars(twin).pop("scale", None)
    vars(twin).pop("zero_point", None)
    vars(twin).update(weight=weight, bias=None, _parameters=("weight",))
    return twin


def signed_levels(levels: Array) -> Array:
    """Bytes as read-only int8. Unsigned ones lose 128, as their zero point must too."""
    levels = (levels ^ 128).view(np.int8) if levels.dtype == np.uint8 else levels.view()
    levels.flags.writeable = False
    return levels


def centred(weight: Array, zero_point: Array, dtype: Any = np.float32) -> Array:
    """Integer weights less the zero point of each row, if there is one."""
    values = weight.astype(dtype)
    if zero_point is not None:
        values -= on_axis(zero_point.astype(dtype), 0, weight.ndim)
    return values


def float_levels(weight: Array, dtype: Any = np.float32) -> Array:
    """The weights of a QuantizedDense or QuantizedConv as floats, with tiny ones for the codes."""
    levels, middle = cast(weight, dtype), float(np.iinfo(weight.dtype).min) + 0.5
    return namespace(weight).where(levels < middle + 1, (levels - middle) * _TINY, levels)


def _scaled_product(layer: Any, x: Array) -> Array:
    layer.output_shape(x.shape)
    wide = rounded_input(widened(x), layer.bits, 1 - layer.weight.ndim)
    weight = float_levels(layer.weight, wide.dtype) * on_axis(layer.scale, 0, layer.weight.ndim)
    product = float_product(layer, weight)
    vars(product)["bias"] = layer.bias
    return narrowed(product.forward(wide), x)


def _exact_sums(layer: Any, x: Any) -> Array:
    levels, zero = listed(x, 2, 2)
    if levels.dtype not in (np.uint8, np.int8) or zero.dtype != levels.dtype or zero.size != 1:
        raise LayerError("it takes int8 or uint8 values, and one zero point of the same type")
    product = float_product(layer, centred(layer.weight, layer.zero_point, np.float64))
    sums = product.forward(cast(levels, np.float64) - cast(zero.reshape(()), np.float64))
    return cast(cast(sums, np.int64), np.int32)


def _type_of_sums(layer: Any, *inputs: Value) -> Any:
    return np.dtype(np.int32)


class _AnyRank(Conv2d):
    """A convolution with as many axes as its kernel."""

    def _windows(self, channels: tuple[int, int], kernel: Any, stride: Any, **others: Any) -> None:
        if not isinstance(kernel, Sequence) or not 1 <= len(kernel) <= len(ORDINARY):
            raise LayerError(f"kernel must list one to three sizes, not {kernel!r}")
        vars(self)["_rank"] = len(integers("kernel", kernel, 1))
        super().__init__(*channels, kernel, stride, **others)


class QuantizedDense(Dense):
    """`rounded(x) @ (weight * scale[:, None]).T + bias`, which engines compute in integers.

    Each row of x is cut into slices, and each slice is rounded on a grid of its own. With 8 bits a
    slice has 256 values, whose range and 0 span 254 steps. With 16 it has 128, whose Euclidean
    length is 32,700 steps. NaN and infinity stay as they are.

    The two lowest integers stand for weights that were rounded to zero: the lowest for a negative
    one, and the next for a positive one. So an infinite input keeps the sign of each product.

    Args:
        in_features, out_features, bias: As in Dense.
        bits: 8 or 16, for x and for `weight` (out, in). `scale` is (out,).
    """

    def __init__(
        self, in_features: int, out_features: int, *, bits: int = 8, bias: bool = True
    ) -> None:
        super().__init__(in_features, out_features, bias=bias)
        self.weight, self.bits = parameter(self.weight.shape, dtype=_level_type(bits)), bits
        self.scale = parameter(out_features)

    forward = _scaled_product
    output_shape, footprint = Dense.output_shape, Dense.footprint


class QuantizedConv(_AnyRank):
    """A convolution with integer weights, which rounds each pixel as QuantizedDense does a row.

    Args:
        in_channels, out_channels, stride, padding, dilation, bias: As in Conv2d.
        kernel: The size of the window along each of one to three axes.
        bits: 8 or 16, for x and for `weight` (out, in, *kernel). `scale` is (out,).
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Sequence[int],
        stride: Any = 1,
        *,
        padding: Any = None,
        dilation: Any = 1,
        bits: int = 8,
        bias: bool = True,
    ) -> None:
        others = {"padding": padding, "dilation": dilation, "bias": bias}
        self._windows((in_channels, out_channels), kernel, stride, **others)
        self.weight, self.bits = parameter(self.weight.shape, dtype=_level_type(bits)), bits
        self.scale = parameter(out_channels)

    forward = _scaled_product
    output_shape, footprint = Conv2d.output_shape, Conv2d.footprint


class IntegerDense(Dense):
    """From `[x, zero]`, the exact int32 sums `(x - zero) @ (weight - zero_point[:, None]).T`.

    x is int8 or uint8, and `zero` is one number of its type.

    Args:
        in_features, out_features: `weight` is (out, in) and `zero_point` is (out,), both int8.
    """

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features, bias=False)
        self.weight = parameter(self.weight.shape, dtype="int8")
        self.zero_point = parameter(out_features, dtype="int8")

    forward, _result_type = _exact_sums, _type_of_sums
    output_shape, footprint = Dense.output_shape, Dense.footprint


class IntegerConv(_AnyRank):
    """From `[x, zero]`, a convolution's exact int32 sums, as in IntegerDense. Padding counts as 0.

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding` and `dilation` are as in
    QuantizedConv, and `groups` as in Conv2d.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Sequence[int],
        stride: Any = 1,
        *,
        padding: Any = None,
        dilation: Any = 1,
        groups: int = 1,
    ) -> None:
        others = {"padding": padding, "dilation": dilation, "groups": groups, "bias": False}
        self._windows((in_channels, out_channels), kernel, stride, **others)
        self.weight = parameter(self.weight.shape, dtype="int8")
        self.zero_point = parameter(out_channels, dtype="int8")

    forward, _result_type = _exact_sums, _type_of_sums
    output_shape, footprint = Conv2d.output_shape, Conv2d.footprint


def with_integer_weights(
    layer: Any, bits: int, rounding: Callable[[Array], Array] = np.rint
) -> Layer | None:
    """A QuantizedDense or QuantizedConv for a Dense or an ungrouped convolution, or else None.

    `rounding` takes the scaled weights as (out, terms), and rounds each of them up or down.
    """
    if type(layer) not in (Dense, *ORDINARY) or getattr(layer, "groups", 1) > 1:
        return None
    rows = layer.weight.reshape(len(layer.weight), -1).astype(np.float32, copy=False)
    tops = np.abs(rows).max(1)
    if not np.isfinite(tops).all():
        return None
    limits = np.iinfo(_level_type(bits))
    scale = tops / (limits.max - 1)
    if bits == 16:
        units = (rows / np.maximum(tops, _SMALLEST_SCALE)[:, None]).reshape(layer.weight.shape)
        scale = np.maximum(scale, longest_slices(units) / _LONGEST_WEIGHTS * tops)
    scale = np.maximum(scale, _SMALLEST_SCALE).astype(np.float32)
    levels = rounding(np.clip(rows / scale[:, None], 1 - limits.max, limits.max - 1))
    vanished = (levels == 0) & (rows != 0)
    levels[vanished] = limits.min + (rows[vanished] > 0)
    others: dict[str, Any] = {"bits": bits, "bias": layer.bias is not None}
    made: Any
    if type(layer) is Dense:
        made = QuantizedDense(layer.in_features, layer.out_features, **others)
    else:
        others |= {name: getattr(layer, name) for name in ("padding", "dilation")}
        made = QuantizedConv(
            layer.in_channels, layer.out_channels, layer.kernel, layer.stride, **others
        )
    made.weight = levels.reshape(layer.weight.shape)
    made.scale = scale
    if layer.bias is not None:
        made.bias = layer.bias
    return made  # type: ignore[no-any-return]
