"""Resampling and padding"""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    Size,
    aten,
    cast,
    integer,
    literal,
    op_name,
    per_axis,
    rank,
    result_dtype,
    size,
    spatial_rank,
)

_INTERPOLATIONS = {
    "upsample_nearest1d": "nearest",
    "upsample_nearest2d": "nearest",
    "upsample_nearest3d": "nearest",
    "_upsample_nearest_exact1d": "nearest-exact",
    "_upsample_nearest_exact2d": "nearest-exact",
    "_upsample_nearest_exact3d": "nearest-exact",
    "upsample_linear1d": "linear",
    "upsample_bilinear2d": "bilinear",
    "upsample_trilinear3d": "trilinear",
    "upsample_bicubic2d": "bicubic",
    "_upsample_bilinear2d_aa": "bilinear",
    "_upsample_bicubic2d_aa": "bicubic",
    "_upsample_lanczos2d_aa": "lanczos",
}


@aten("__interpolate")
def interpolate(
    builder: Builder,
    input: Value,
    size: Any,
    scale_factor: Any,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
    antialias: bool,
) -> Any:
    if result_dtype(builder).kind != "f" and not mode.startswith("nearest"):
        raise UnsupportedError("PyTorch rounds integer images in its own way: convert to float")
    name, target = ("scale", scale_factor) if size is None else ("size", size)
    options: dict[str, Any] = {name: per_axis(target, rank(input) - 2), "mode": mode}
    flags = {
        "align_corners": align_corners,
        "recompute_scale": recompute_scale_factor,
        "antialias": antialias,
    }
    options.update({flag: True for flag, given in flags.items() if given})
    return builder.add(layers.UpSample, input, **options)


@aten(*_INTERPOLATIONS)
def upsample(
    builder: Builder,
    input: Value,
    output_size: list[Size] | None,
    align_corners: bool = False,
    scale_factors: list[Scalar] | None = None,
    scales: Scalar | None = None,
    scales_d: Scalar | None = None,
    scales_h: Scalar | None = None,
    scales_w: Scalar | None = None,
) -> Any:
    name = op_name(builder)
    options = _INTERPOLATIONS[name], align_corners, False, name.endswith("_aa")
    hints = [scale for scale in (scales, scales_d, scales_h, scales_w) if scale is not None]
    if not hints or output_size is None:
        return interpolate.function(builder, input, output_size, scale_factors, *options)
    if len(hints) != spatial_rank(builder):
        raise UnsupportedError("it has a scale for only some axes")
    # With both, the scales place the samples. That is scaling, if the sizes follow from them.
    result = interpolate.function(builder, input, None, hints, *options)
    for axis, wanted in enumerate(output_size, 2):
        agrees = integer(builder, size(builder, result, axis)).test("eq", wanted)
        message = f"{name} needs an output size that follows from its scales"
        builder.add(layers.Require, agrees, message=message, outputs=0)
    return result


@aten("pad", "constant_pad_nd")
def pad(
    builder: Builder,
    input: Value,
    pad: list[Size],
    mode: str = "constant",
    value: Scalar | None = None,
) -> Any:
    pairs = [list(pad[start : start + 2]) for start in reversed(range(0, len(pad), 2))]
    if not pairs:
        return input
    fill = literal(cast(builder, 0 if value is None else value, result_dtype(builder)))
    return builder.add(layers.Pad, input, padding=pairs, mode=mode, value=fill)


@aten("reflection_pad{n}d", "replication_pad{n}d")
def pad_from_input(builder: Builder, input: Value, padding: list[Size]) -> Any:
    mode = "reflect" if op_name(builder).startswith("reflection") else "replicate"
    return pad.function(builder, input, per_axis(padding, 2 * spatial_rank(builder)), mode)


@aten("pixel_shuffle")
def pixel_shuffle(builder: Builder, input: Value, upscale_factor: Size) -> Any:
    return builder.add(layers.PixelShuffle, input, factor=upscale_factor)


@aten("pixel_unshuffle")
def pixel_unshuffle(builder: Builder, input: Value, downscale_factor: Size) -> Any:
    return builder.add(layers.PixelUnshuffle, input, factor=downscale_factor)


@aten("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(builder: Builder, input: Value, groups: Size) -> Any:
    return builder.add(layers.ChannelShuffle, input, groups=groups)


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(
    builder: Builder,
    input: Value,
    grid: Value,
    interpolation_mode: int,
    padding_mode: int,
    align_corners: bool,
) -> Any:
    mode = ("linear", "nearest", "cubic")[interpolation_mode]
    padding = ("zeros", "border", "reflection")[padding_mode]
    return builder.add(layers.GridSample(mode, padding, bool(align_corners)), input, grid)


@aten("affine_grid_generator")
def affine_grid(builder: Builder, theta: Value, size: list[Size], align_corners: bool) -> Any:
    return builder.add(layers.AffineGrid, theta, size=size, align_corners=bool(align_corners))
