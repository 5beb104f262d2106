"""Convolution"""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Capture, Layer, OneOf, Op, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Size,
    aten,
    integer,
    literal,
    on_real_numbers,
    per_axis,
    rank,
    sizes,
    spatial_rank,
)

_CONVOLUTIONS = {1: layers.Conv1d, 2: layers.Conv2d, 3: layers.Conv3d}
_TRANSPOSED = {1: layers.ConvTranspose1d, 2: layers.ConvTranspose2d, 3: layers.ConvTranspose3d}


def _batched(builder: Builder, layer: type[Layer], x: Value, axes: int, **arguments: Any) -> Any:
    """Apply a layer that needs a batch axis, which PyTorch lets its input leave out."""
    if rank(x) == axes:
        return builder.add(layer, x, **arguments)
    batch = builder.add(layers.Unsqueeze, x, axes=0)
    return builder.add(layers.Squeeze, builder.add(layer, batch, **arguments), axes=[0])


def _filters(
    builder: Builder, layer: type[Layer], x: Value, weight: Value, bias: Value | None, **rest: Any
) -> Any:
    """Apply either kind of convolution, taking its channels and kernel from the weight."""
    count = spatial_rank(builder)
    whole, per_group, *kernel = sizes(builder, weight)
    grouped = (integer(builder, per_group) * rest["groups"]).value
    incoming, outgoing = (whole, grouped) if "output_padding" in rest else (grouped, whole)
    for name in rest.keys() - {"groups"}:
        if not isinstance(rest[name], str):
            rest[name] = per_axis(rest[name], count)
    return _batched(
        builder,
        layer,
        x,
        count + 2,
        weights={"weight": weight, "bias": bias},
        in_channels=incoming,
        out_channels=outgoing,
        kernel=kernel,
        bias=bias is not None,
        **rest,
    )


@aten("conv{n}d")
def convolution(
    builder: Builder,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: list[Size],
    padding: Any,
    dilation: list[Size],
    groups: Size,
) -> Any:
    if isinstance(padding, str):
        padding = {"same": "same_upper", "valid": 0}[padding]
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _filters(builder, _CONVOLUTIONS[spatial_rank(builder)], input, weight, bias, **options)


@aten("conv_transpose{n}d")
def transposed_convolution(
    builder: Builder, input: Value, weight: Value, bias: Value | None, **options: Any
) -> Any:
    return _filters(builder, _TRANSPOSED[spatial_rank(builder)], input, weight, bias, **options)


_PADDED, _AMOUNTS, _ZERO = Capture("input"), Capture("pad"), OneOf(None, 0)


@on_real_numbers(
    Op(
        ("aten::conv1d", "aten::conv2d", "aten::conv3d"),
        OneOf(
            Op("aten::pad", _PADDED, _AMOUNTS, "constant", _ZERO),
            Op("aten::constant_pad_nd", _PADDED, _AMOUNTS, _ZERO),
        ),
        *map(Capture, ("weight", "bias", "stride", "padding", "dilation", "groups")),
    )
)
def padded_convolution(builder: Builder, pad: list[Size], padding: Any, **arguments: Any) -> Any:
    """Zero padding of fixed, non-negative spatial amounts before a convolution."""
    count = spatial_rank(builder)
    own = per_axis(0 if padding == "valid" else padding, count)
    amounts = [*map(literal, pad), *[0] * (2 * count - len(pad))]
    if not all(isinstance(n, int) and n >= 0 for n in amounts + own) or any(amounts[2 * count :]):
        return None
    pairs = [amounts[2 * axis : 2 * axis + 2] for axis in reversed(range(count))]
    total = [[before + n, after + n] for (before, after), n in zip(pairs, own, strict=True)]
    return convolution.function(builder, padding=total, **arguments)


@aten("im2col", "col2im")
def patches(
    builder: Builder,
    input: Value,
    kernel_size: list[Size],
    dilation: list[Size],
    padding: list[Size],
    stride: list[Size],
    output_size: list[Size] | None = None,
) -> Any:
    window = {"kernel": kernel_size, "stride": stride, "padding": padding, "dilation": dilation}
    window = {name: per_axis(given, 2) for name, given in window.items()}
    if output_size is None:
        return _batched(builder, layers.Unfold, input, 4, **window)
    return _batched(builder, layers.Fold, input, 3, size=per_axis(output_size, 2), **window)
