"""Resizing, sampling and padding."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import Rules, is_empty, reshape, scalar

rules = Rules()


@rules("Resize", "Upsample")
def resize(
    b: Builder,
    X: Value,
    scales: Any,
    mode: str,
    opset: int,
    roi: Value | None = None,
    sizes: Value | None = None,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "floor",
) -> Any:
    if is_empty(scales) == is_empty(sizes):
        raise UnsupportedError("it needs either scales or sizes")
    if opset < 11 and mode == "nearest":
        return _first_nearest(b, X, scales if isinstance(scales, Value) else b.constant(scales))
    options: dict[str, Any] = {"scale": scales} if is_empty(sizes) else {"size": sizes}
    if coordinate_transformation_mode == "tf_crop_and_resize":
        options.update(roi=None if is_empty(roi) else roi, fill=extrapolation_value)
    if mode == "nearest":
        options["rounding"] = nearest_mode
    return b.add(
        layers.UpSample,
        X,
        mode=mode,
        axes=axes,
        antialias=bool(antialias),
        coordinates=coordinate_transformation_mode,
        cubic_coefficient=cubic_coeff_a,
        exclude_outside=bool(exclude_outside),
        aspect=keep_aspect_ratio_policy,
        **options,
    )


def _first_nearest(b: Builder, x: Value, scales: Value) -> Value:
    """Before opset 11, the nearest index is rounded up where an axis shrinks, and else down."""
    for part, rounding in ((layers.Clip(high=1.0), "ceil"), (layers.Clip(low=1.0), "floor")):
        scale = b.add(part, scales)
        if scale.constant is None or (scale.constant != 1).any():
            x = b.add(layers.UpSample, x, scale=scale, coordinates="asymmetric", rounding=rounding)
    return x


@rules("GridSample")
def grid_sample(
    b: Builder, X: Value, grid: Value, align_corners: int, mode: str, padding_mode: str
) -> Any:
    return b.add(layers.GridSample(mode, padding_mode, bool(align_corners)), X, grid)


@rules("AffineGrid")
def affine_grid(b: Builder, theta: Value, size: Value, align_corners: int) -> Any:
    return b.add(layers.AffineGrid, theta, size=size, align_corners=bool(align_corners))


@rules("Pad")
def pad(
    b: Builder,
    data: Value,
    pads: Any,
    mode: str,
    value: float = 0,
    constant_value: Value | None = None,
    axes: Value | None = None,
) -> Any:
    ends = reshape(b, pads if isinstance(pads, Value) else b.constant(pads, np.int64), [2, -1])
    pairs = b.add(layers.Permute([1, 0]), ends)
    if pairs.constant is not None:
        padded = np.flatnonzero(pairs.constant.any(axis=1))
        if not padded.size:
            return data
        if axes is None:
            pairs = pairs.constant[padded[0] :].tolist()
    fill = value if is_empty(constant_value) else scalar(b, constant_value)
    options: dict[str, Any] = {"value": fill} if mode == "constant" else {}
    return b.add(layers.Pad, data, padding=pairs, mode=mode, axes=axes, **options)
