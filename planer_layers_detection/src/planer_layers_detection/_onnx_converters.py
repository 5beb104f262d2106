"""Entry point `planer.onnx`: ONNX's detection ops. Argument names are the schemas' own."""

from __future__ import annotations

from typing import Any

from planer_core import Converter, UnsupportedError, Value, converter, hookimpl
from planer_layers_basic import Reshape
from planer_layers_basic.graphs import Builder
from planer_layers_detection._deform_builder import add_deform_conv
from planer_layers_detection._layers.nms import MultiClassNMS
from planer_layers_detection._layers.roi_align import RoiAlign

_ROI_MODES = {"avg": "average", "max": "max"}
_ALIGNED = {"half_pixel": True, "output_half_pixel": False}


def _scalar(builder: Builder, value: Value | None, default: Any) -> Any:
    """An optional number. Exporters also write it as one element, and its absence as none."""
    if value is None or value.shape == (0,):
        return default
    return builder.add(Reshape([]), value)


@converter("onnx::NonMaxSuppression")
def non_max_suppression(
    builder: Builder,
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value | None,
    iou_threshold: Value | None,
    score_threshold: Value | None,
    center_point_box: int,
) -> Any:
    return builder.add(
        MultiClassNMS,
        boxes,
        scores,
        iou_threshold=_scalar(builder, iou_threshold, 0.0),
        score_threshold=_scalar(builder, score_threshold, None),
        max_per_class=_scalar(builder, max_output_boxes_per_class, 0),
        centered=bool(center_point_box),
    )


@converter("onnx::RoiAlign")
def roi_align(
    builder: Builder,
    X: Value,
    rois: Value,
    batch_indices: Value,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",  # the only one before opset 16
) -> Any:
    if mode.lower() not in _ROI_MODES or coordinate_transformation_mode not in _ALIGNED:
        raise UnsupportedError(f"unknown mode {mode!r} or {coordinate_transformation_mode!r}")
    aligned = _ALIGNED[coordinate_transformation_mode]
    layer = RoiAlign(
        [output_height, output_width],
        spatial_scale,
        sampling_ratio,
        aligned,
        _ROI_MODES[mode.lower()],
    )
    return builder.add(layer, X, rois, batch_indices)


@converter("onnx::DeformConv")
def deform_conv(
    builder: Builder,
    X: Value,
    W: Value,
    offset: Value,
    B: Value | None,
    mask: Value | None,
    dilations: list[int] | None,
    group: int,
    kernel_shape: list[int] | None,  # this and offset_group follow from the shapes
    offset_group: int,
    pads: list[int] | None,
    strides: list[int] | None,
) -> Any:
    if W.shape is not None and len(W.shape) != 4:
        raise UnsupportedError("only two spatial axes are implemented")
    top, left, bottom, right = pads or [0] * 4
    return add_deform_conv(
        builder,
        [X, offset] if mask is None else [X, offset, mask],
        W,
        B,
        group,
        stride=strides or 1,
        padding=[[top, bottom], [left, right]],
        dilation=dilations or 1,
    )


@hookimpl
def planer_converters() -> list[Converter]:
    return [non_max_suppression, roi_align, deform_conv]
