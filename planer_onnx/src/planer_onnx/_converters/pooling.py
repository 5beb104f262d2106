"""Pools over windows and over whole planes, and their inverse."""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import Rules, dtype, number, padding, reshape, sizes

rules = Rules()


def _root_of_powers(b: Builder, x: Value, p: int, total: Any) -> Any:
    powers = b.add(layers.Pow(), b.add(layers.Unary("abs"), x), number(b, p, x))
    return b.add(layers.Pow(), total(powers), number(b, 1 / p, x))


@rules("MaxPool", "AveragePool", "LpPool")
def pool(
    b: Builder,
    X: Value,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    pads: list[int] | None = None,
    strides: list[int] | None = None,
    ceil_mode: int = 0,
    dilations: list[int] | None = None,
    storage_order: int = 0,
    count_include_pad: int = 0,
    p: int = 2,
) -> Any:
    window: dict[str, Any] = {
        "kernel": kernel_shape,
        "stride": strides or 1,
        "padding": padding(auto_pad, pads),
        "dilation": dilations or 1,
        "ceil_mode": bool(ceil_mode),
        # ONNX Runtime pools an axis that is a little shorter than the window. Models rely on it.
        "partial": max(strides or [1]) > 1 and not (ceil_mode or count_include_pad),
    }
    if b.node.op.endswith("AveragePool"):
        if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
            raise UnsupportedError(
                "ONNX's tests and ONNX Runtime divide differently where dilations, ceil_mode and "
                "count_include_pad are all set"
            )
        return b.add(layers.Avgpool(**window, count_include_pad=bool(count_include_pad)), X)
    if b.node.op == "onnx::LpPool":
        return _root_of_powers(b, X, p, lambda x: b.add(layers.Avgpool(**window, divisor=1), x))
    if len(b.node.outputs) == 1 or not b.source.consumers(b.node.outputs[1]):
        return b.add(layers.Maxpool(**window), X)
    order = "global_column_major" if storage_order else "global"
    return b.add(layers.Maxpool(**window, indices=order), X, outputs=2)


@rules("GlobalAveragePool", "GlobalMaxPool")
def global_pool(b: Builder, X: Value) -> Any:
    return b.add(layers.GlobalPool("max" if "Max" in b.node.op else "average"), X)


@rules("GlobalLpPool")
def global_lp_pool(b: Builder, X: Value, p: int) -> Any:
    def total(powers: Value) -> Any:
        area = b.add(layers.Reduce("prod"), sizes(b, X, 2))
        return b.add(layers.Mul(), b.add(layers.GlobalPool(), powers), area)

    return _root_of_powers(b, X, p, total)


@rules("MaxUnpool")
def max_unpool(
    b: Builder,
    X: Value,
    I: Value,  # noqa: E741 - ONNX's name
    output_shape: Value | None,
    kernel_shape: list[int],
    pads: list[int] | None,
    strides: list[int] | None,
) -> Any:
    if output_shape is None:
        count = len(kernel_shape)
        strides, pads = strides or [1] * count, pads or [0] * 2 * count
        growth = [kernel_shape[i] - strides[i] - pads[i] - pads[count + i] for i in range(count)]
        spread = b.add(layers.Mul(), sizes(b, X), b.constant([1, 1, *strides]))
        output_shape = b.add(layers.Add(), spread, b.constant([0, 0, *growth]))
    zeros = b.add(layers.Full, shape=output_shape, dtype=dtype(X).name)
    flat = b.add(layers.Scatter(), *(reshape(b, value, [-1]) for value in (zeros, I, X)))
    return reshape(b, flat, output_shape)
