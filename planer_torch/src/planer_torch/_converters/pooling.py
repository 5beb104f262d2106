"""Pooling"""

from __future__ import annotations

from typing import Any

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Size,
    aten,
    filled,
    integer,
    is_used,
    op_name,
    per_axis,
    rank,
    reshaped,
    result_dtype,
    sizes,
    spatial_rank,
)


def _window(builder: Builder, **arguments: Any) -> dict[str, Any]:
    """The arguments with one entry for each axis. An empty stride means the kernel's size."""
    count = spatial_rank(builder)
    return {name: per_axis(given, count) for name, given in arguments.items() if given != []}


@aten("max_pool{n}d", "max_pool{n}d_with_indices")
def max_pool(
    builder: Builder,
    input: Value,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    ceil_mode: bool,
) -> Any:
    window = _window(builder, kernel=kernel_size, stride=stride, padding=padding, dilation=dilation)
    if is_used(builder, 1):
        window.update(indices="spatial", outputs=2)
    return builder.add(layers.Maxpool, input, ceil_mode=bool(ceil_mode), **window)


@aten("avg_pool{n}d")
def average_pool(
    builder: Builder,
    input: Value,
    kernel_size: list[Size],
    stride: list[Size],
    padding: list[Size],
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Size | None = None,
) -> Any:
    return builder.add(
        layers.Avgpool,
        input,
        **_window(builder, kernel=kernel_size, stride=stride, padding=padding),
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
        divisor=divisor_override,
    )


@aten(
    "adaptive_avg_pool{n}d", "adaptive_max_pool{n}d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d"
)
def adaptive_pool(builder: Builder, input: Value, output_size: list[Size]) -> Any:
    mode = "max" if "max" in op_name(builder) else "average"
    target = per_axis(output_size, spatial_rank(builder))
    if is_used(builder, 1):
        return builder.add(
            layers.AdaptivePool, input, size=target, mode=mode, indices=True, outputs=2
        )
    if target == [1] * (rank(input) - 2):
        return builder.add(layers.GlobalPool, input, mode=mode)
    return builder.add(layers.AdaptivePool, input, size=target, mode=mode)


@aten("max_unpool2d", "max_unpool3d")
def max_unpool(
    builder: Builder,
    input: Value,
    indices: Value,
    output_size: list[Size],
    stride: Any = None,  # ATen only validates these two: `output_size` already follows from them
    padding: Any = None,
) -> Value:
    first = rank(input) - len(output_size)
    leading = sizes(builder, input)[:first]
    area = integer(builder, 1).apply(layers.Mul, *output_size).value
    planes = filled(builder, [*leading, area], 0, result_dtype(builder))
    places, values = (builder.add(layers.Flatten, x, start=first) for x in (indices, input))
    planes = builder.add(layers.Scatter, planes, places, values, axis=-1)
    return reshaped(builder, planes, [*leading, *output_size])
