"""Entry point `planer.converters`: torchvision's detection ops, and the YOLO decode."""

from __future__ import annotations

from typing import Any

from planer_core import Converter, Value, converter, hookimpl
from planer_layers_basic.graphs import Builder
from planer_layers_detection._decode_patterns import yolo_v3_decode, yolo_v5_decode
from planer_layers_detection._deform_builder import add_deform_conv
from planer_layers_detection._layers.nms import NMS
from planer_layers_detection._layers.roi_align import RoiAlign


@converter("torchvision::nms")
def nms(builder: Builder, dets: Value, scores: Value, iou_threshold: Any) -> Any:
    return builder.add(NMS, dets, scores, iou_threshold=iou_threshold)


@converter("torchvision::roi_align")
def roi_align(
    builder: Builder,
    input: Value,
    rois: Value,
    spatial_scale: Any,
    pooled_height: Any,
    pooled_width: Any,
    sampling_ratio: Any,
    aligned: bool,
) -> Any:
    return builder.add(
        RoiAlign,
        input,
        rois,
        output_size=[pooled_height, pooled_width],
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        aligned=aligned,
    )


@converter("torchvision::deform_conv2d")
def deform_conv2d(
    builder: Builder,
    input: Value,
    weight: Value,
    offset: Value,
    mask: Value,
    bias: Value,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: Any,
    offset_groups: Any,  # the layer reads it from the offset's shape, as torchvision did
    use_mask: bool,
) -> Any:
    if input.shape and weight.shape and input.shape[1] and weight.shape[1]:
        groups = input.shape[1] // weight.shape[1]  # spares the net torchvision's own division
    return add_deform_conv(
        builder,
        [input, offset, mask] if use_mask else [input, offset],
        weight,
        bias,
        groups,
        stride=[stride_h, stride_w],
        padding=[pad_h, pad_w],
        dilation=[dilation_h, dilation_w],
    )


@hookimpl
def planer_converters() -> list[Converter]:
    return [nms, roi_align, deform_conv2d, yolo_v3_decode, yolo_v5_decode]
