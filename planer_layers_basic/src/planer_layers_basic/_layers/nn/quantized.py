"""Dense layers and convolutions whose weights are integers."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Layer, LayerError, Value, namespace, parameter
from planer_layers_basic._layers.nn.conv import ORDINARY, Conv2d
from planer_layers_basic._layers.nn.dense import Dense
from planer_layers_basic._support.arguments import integer, integers
from planer_layers_basic._support.arrays import cast, listed, narrowed, on_axis, widened

LONGEST_ROW = 46_000
"""Two rows of this Euclidean length, once rounded, have a product that fits an int32."""
MOST_TERMS = 1 << 16
"""Of one sum. With more, rounding could lengthen a row too much, or 8-bit products overflow."""
_SMALLEST_SCALE, _TINY = 2.0**-126, 2.0**-30


def _level_type(bits: Any) -> Any:
    if integer("bits", bits) not in (8, 16):
        raise LayerError(f"bits must be 8 or 16, not {bits}")
    return np.dtype(f"int{bits}")


def is_pointwise(layer: Any) -> bool:
    """Whether each result of a dense layer or a convolution reads one row or pixel."""
    if isinstance(layer, Dense):
        return True
    unpadded = isinstance(layer.padding, str) or not any(map(any, layer.padding))
    return unpadded and set(layer.kernel) == {1}


def rounded_input(layer: Any, x: Array) -> Array:
    """x on the grids that a QuantizedDense or QuantizedConv gives it. Only finite values move."""
    xp, axis = namespace(x), -1 if isinstance(layer, Dense) else 1
    if not x.size:
        return x
    shared = (axis,) if is_pointwise(layer) else tuple(range(1, x.ndim))
    finite = xp.isfinite(x)
    values = xp.where(finite, x, 0)
    low = xp.minimum(xp.min(values, axis=shared, keepdims=True), 0)
    high = xp.maximum(xp.max(values, axis=shared, keepdims=True), 0)
    if layer.bits == 8:
        scale = xp.maximum(high / 255 - low / 255, _SMALLEST_SCALE)
        zero = xp.rint(-low / scale)
        levels = xp.clip(xp.rint(values / scale), -zero, 255 - zero)
    else:
        top = xp.maximum(xp.maximum(high, -low), _SMALLEST_SCALE)
        squares = xp.sum(xp.square(values / top), axis=axis, keepdims=True)
        longest = xp.max(squares, axis=shared, keepdims=True) * math.prod(layer.weight.shape[2:])
        scale = xp.maximum(xp.sqrt(longest) / LONGEST_ROW, 1 / 32767) * top
        scale = xp.maximum(scale, _SMALLEST_SCALE)
        levels = xp.rint(values / scale)
    return xp.where(finite, levels * scale, x)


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
    wide = rounded_input(layer, widened(x))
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


class _AnyRank(Conv2d):
    """A convolution with as many axes as its kernel."""

    def _windows(self, channels: tuple[int, int], kernel: Any, stride: Any, **others: Any) -> None:
        if not isinstance(kernel, Sequence) or not 1 <= len(kernel) <= len(ORDINARY):
            raise LayerError(f"kernel must list one to three sizes, not {kernel!r}")
        vars(self)["_rank"] = len(integers("kernel", kernel, 1))
        super().__init__(*channels, kernel, stride, **others)


class QuantizedDense(Dense):
    """`rounded(x) @ (weight * scale[:, None]).T + bias`, which engines compute in integers.

    Each row of x is rounded on a grid of its own. With 8 bits, its range and 0 span 256 levels.
    With 16, it is scaled to a Euclidean length of 46,000, or to a largest value of 32,767 if that
    is less. NaN and infinity stay as they are.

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

    def forward(self, x: Array) -> Array:
        return _scaled_product(self, x)

    output_shape, footprint = Dense.output_shape, Dense.footprint


class QuantizedConv(_AnyRank):
    """A convolution that rounds its input as QuantizedDense does, with integer weights.

    Each pixel has a grid of its own if the kernel is 1 and there is no padding, and otherwise each
    sample has. With 16 bits, the length is that of a window full of the longest pixel.

    Args:
        in_channels, out_channels, stride, padding, dilation, groups, bias: As in Conv2d.
        kernel: The size of the window along each of one to three axes.
        bits: 8 or 16, for x and for `weight` (out, in / groups, *kernel). `scale` is (out,).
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
        bits: int = 8,
        bias: bool = True,
    ) -> None:
        others = {"padding": padding, "dilation": dilation, "groups": groups, "bias": bias}
        self._windows((in_channels, out_channels), kernel, stride, **others)
        self.weight, self.bits = parameter(self.weight.shape, dtype=_level_type(bits)), bits
        self.scale = parameter(out_channels)

    def forward(self, x: Array) -> Array:
        return _scaled_product(self, x)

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

    def forward(self, x: Any) -> Array:
        return _exact_sums(self, x)

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(np.int32)

    output_shape, footprint = Dense.output_shape, Dense.footprint


class IntegerConv(_AnyRank):
    """From `[x, zero]`, a convolution's exact int32 sums, as in IntegerDense. Padding counts as 0.

    `in_channels`, `out_channels`, `kernel`, `stride`, `padding`, `dilation` and `groups` are as in
    QuantizedConv.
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

    def forward(self, x: Any) -> Array:
        return _exact_sums(self, x)

    def _result_type(self, *inputs: Value) -> Any:
        return np.dtype(np.int32)

    output_shape, footprint = Conv2d.output_shape, Conv2d.footprint


def with_integer_weights(
    layer: Any, bits: int, rounding: Callable[[Array], Array] = np.rint
) -> Layer | None:
    """A QuantizedDense or QuantizedConv for a Dense or an ordinary convolution, or else None.

    `rounding` takes the scaled weights as (out, terms), and rounds each of them up or down.
    """
    if type(layer) not in (Dense, *ORDINARY):
        return None
    rows = layer.weight.reshape(len(layer.weight), -1).astype(np.float32, copy=False)
    tops = np.abs(rows).max(1)
    if rows.shape[1] > MOST_TERMS or not np.isfinite(tops).all():
        return None
    limits = np.iinfo(_level_type(bits))
    scale = tops / (limits.max - 1)
    if bits == 16:
        lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        scale = np.maximum(scale, lengths / LONGEST_ROW)
    scale = np.maximum(scale, _SMALLEST_SCALE).astype(np.float32)
    levels = rounding(np.clip(rows / scale[:, None], 1 - limits.max, limits.max - 1))
    vanished = (levels == 0) & (rows != 0)
    levels[vanished] = limits.min + (rows[vanished] > 0)
    others = {"bits": bits, "bias": layer.bias is not None}
    made: Any
    if type(layer) is Dense:
        made = QuantizedDense(layer.in_features, layer.out_features, **others)
    else:
        others |= {name: getattr(layer, name) for name in ("padding", "dilation", "groups")}
        made = QuantizedConv(
            layer.in_channels, layer.out_channels, layer.kernel, layer.stride, **others
        )
    made.weight = levels.reshape(layer.weight.shape)
    made.scale = scale
    if layer.bias is not None:
        made.bias = layer.bias
    return made  # type: ignore[no-any-return]
