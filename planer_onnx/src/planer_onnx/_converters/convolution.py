"""Conv and ConvTranspose, also where an Add after them holds the bias."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Op, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    capturing,
    choice,
    index,
    is_constant,
    padding,
    rank,
    reshape,
    size,
    sizes,
    weight_size,
)

rules = Rules()

WINDOW = ("auto_pad", "dilations", "group", "kernel_shape", "pads", "strides")
_ARGUMENTS = ("X", "W", "B", *WINDOW)
_CONV = {1: layers.Conv1d, 2: layers.Conv2d, 3: layers.Conv3d}
_TRANSPOSED = {1: layers.ConvTranspose1d, 2: layers.ConvTranspose2d, 3: layers.ConvTranspose3d}


@rules("Conv", "ConvTranspose")
def conv(
    b: Builder,
    X: Value,
    W: Value,
    B: Value | None,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    transposed: bool | None = None,
) -> Any:
    lists = kernel_shape, strides, dilations, (pads or [])[::2], output_padding, output_shape
    count = len(next(filter(None, [(W.shape or X.shape or ())[2:], *lists]), ()))
    if not count:  # nothing shows the rank before the net runs, and three axes serve for any
        x, w = (_with_five_axes(b, value) for value in (X, W))
        y = conv(b, x, w, B, auto_pad, group=group, strides=[1] * 3, transposed=transposed)
        return reshape(b, y, index(b, sizes(b, y), [None, rank(b, X), None]))
    kernel = kernel_shape or [weight_size(b, W, 2 + axis) for axis in range(count)]
    strides, dilations = strides or [1] * len(kernel), dilations or [1] * len(kernel)
    whole, grouped = weight_size(b, W, 0), b.add(layers.Mul(), weight_size(b, W, 1), group)
    options = {"in_channels": grouped, "out_channels": whole, "padding": padding(auto_pad, pads)}
    classes: dict[int, Any] = _CONV
    if transposed or b.node.op == "onnx::ConvTranspose":
        extra = output_padding or [0] * len(kernel)
        options.update(in_channels=whole, out_channels=grouped, output_padding=extra)
        classes = _TRANSPOSED
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[-len(kernel) :] if output_shape else [None] * len(kernel)
            options["padding"] = [
                _trimming(b, X, axis, auto_pad == "SAME_UPPER", *window)
                for axis, window in enumerate(
                    zip(kernel, strides, dilations, extra, wanted, strict=True), 2
                )
            ]
    return b.add(
        choice(classes, len(kernel), "spatial axes"),
        X,
        weights={"weight": W, "bias": B},
        kernel=kernel,
        stride=strides,
        dilation=dilations,
        groups=group,
        bias=B is not None,
        **options,
    )


def _with_five_axes(b: Builder, x: Value) -> Any:
    return b.add(layers.Unsqueeze, x, axes=b.add(layers.Arange, start=rank(b, x), stop=5))


def _trimming(
    b: Builder,
    X: Value,
    axis: int,
    upper: bool,
    kernel: Any,
    stride: int,
    dilation: int,
    extra: int,
    wanted: int | None,
) -> list[Value]:
    """What to cut from each end of a transposed convolution: to `wanted`, or to size * stride."""
    # The uncut result has size * stride + (kernel - 1) * dilation + 1 + extra - stride values.
    reach = b.add(layers.Mul(), kernel, dilation)
    excess = b.add(layers.Add(), reach, 1 + extra - stride - dilation)
    if wanted is not None:
        excess = b.add(layers.Add(), excess, b.add(layers.Mul(), size(b, X, axis), stride), -wanted)
    cut = b.add(layers.Clip(0), excess)
    before = b.add(layers.Div("floor"), b.add(layers.Add(), cut, int(not upper)), 2)
    # As in ONNX Runtime, a result that is too short grows, at its end, only to a stated shape.
    return [before, b.add(layers.Sub(), cut if wanted is None else excess, before)]


def _plus_constant(convolution: Op) -> Op:
    return Op("onnx::Add", convolution.named("inner"), Capture("added", is_constant)).either_order()


@rules(
    _plus_constant(capturing("Conv", *_ARGUMENTS)),
    _plus_constant(capturing("ConvTranspose", *_ARGUMENTS, "output_padding", "output_shape")),
)
def conv_with_bias(b: Builder, inner: Any, added: Value, **arguments: Any) -> Any:
    weight, bias, shift = arguments["W"].constant, arguments.pop("B"), b.known(added)
    if weight is None or not (bias is None or is_constant(bias)) or shift.ndim > weight.ndim:
        return None
    transposed = inner.op == "onnx::ConvTranspose"
    channels = weight.shape[1] * arguments["group"] if transposed else weight.shape[0]
    aligned = (1,) * (weight.ndim - shift.ndim) + shift.shape
    if shift.size not in (1, channels) or aligned[1] != shift.size:
        return None
    total = np.broadcast_to(shift.reshape(-1), channels) + (0 if bias is None else bias.constant)
    return conv(b, B=b.constant(total), transposed=transposed, **arguments)
