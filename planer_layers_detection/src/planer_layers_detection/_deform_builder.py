"""The part of converting a deformable convolution that PyTorch and ONNX share."""

from __future__ import annotations

from typing import Any

from planer_core import Value
from planer_layers_basic import Mul, Size
from planer_layers_basic.graphs import Builder
from planer_layers_detection._layers.deform_conv import DeformConv2d


def add_deform_conv(
    builder: Builder,
    inputs: list[Value],
    weight: Value,
    bias: Value | None,
    groups: Any,
    **arguments: Any,
) -> Any:
    # For a constant weight, these sizes fold to plain numbers.
    filters, group_width, *kernel = (builder.add(Size(axis), weight) for axis in range(4))
    return builder.add(
        DeformConv2d,
        *inputs,
        weights={"weight": weight, "bias": bias},
        in_channels=builder.add(Mul(), group_width, groups),
        out_channels=filters,
        kernel=kernel,
        groups=groups,
        bias=bias is not None,
        **arguments,
    )
