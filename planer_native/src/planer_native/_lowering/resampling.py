"""Pooling in windows, and resizing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Node, named_leaves
from planer_core.sizes import Binding
from planer_layers_basic import AdaptivePool, Avgpool, Maxpool, UpSample
from planer_layers_basic.geometry import Axis, has_resize_taps, pool_windows, resize_taps
from planer_native._lowering.axes import image_axes
from planer_native._lowering.binding import Operations
from planer_native._lowering.builder import Builder, shape_of
from planer_native._lowering.convolution import FLAT, LONGEST_STEP, is_large_and_grey
from planer_native._lowering.reductions import POOLING_MODES, reduced
from planer_native._lowering.steps import result
from planer_native._runtime import records
from planer_native._runtime.records import Function

_SAME_PLACE = np.zeros((1, 1), np.int32), np.ones((1, 1), np.float32)


def _pool(
    builder: Builder,
    node: Node,
    windows: Sequence[Axis],
    function: Function,
    divisor: int = 0,
    padding: Sequence[tuple[int, int]] = (),
) -> None:
    """A mean counts the given `padding` of the last axes."""
    x, y = builder.read_dense(node.inputs[0], 1), builder.image_for(node.outputs[0])
    axes, windows = image_axes(len(x.shape)), (FLAT, FLAT, *windows)[-3:]
    source, geometry = builder.view(x, axes), sum(windows, ())
    if x.itemsize == 1:
        builder.emit(records.byte_pooling(x=source, windows=geometry, out=result(builder, y, axes)))
        return
    ends = [(0, 0), (0, 0), (0, 0), *padding][-3:]
    counted = [
        n for w, pair in zip(windows, ends, strict=True) for n in (-pair[0], w.size + pair[1])
    ]
    builder.emit(
        records.pooling(
            x=source,
            windows=geometry,
            function=function,
            divisor=divisor,
            counted=counted,
            out=result(builder, y, axes),
        )
    )


def accepts_pool(node: Node, layer: Maxpool | Avgpool) -> bool:
    rank = len(shape_of(node.inputs[0]))
    if is_large_and_grey(shape_of(node.inputs[0])):
        return False
    spatial = rank > 2 and (not isinstance(layer.kernel, tuple) or len(layer.kernel) == rank - 2)
    steps = named_leaves([layer.kernel, layer.stride, layer.dilation])
    return spatial and not layer.indices and all(step <= LONGEST_STEP for _, step in steps)


def lower_pool(builder: Builder, node: Node, layer: Maxpool | Avgpool) -> None:
    windows = list(pool_windows(layer, shape_of(node.inputs[0])).values())
    if isinstance(layer, Maxpool):
        _pool(builder, node, windows, Function.MAXIMUM)
        return
    given = layer.padding if isinstance(layer.padding, tuple) else (layer.padding,)
    given *= len(windows) // len(given)
    ends = list(map(Axis.ends, windows, given)) if layer.count_include_pad else []
    _pool(builder, node, windows, Function.ADD, layer.divisor or 0, ends)


def accepts_adaptive_pool(node: Node, layer: AdaptivePool) -> bool:
    """Whether the windows are all alike."""
    x, y = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    even = all(size % outputs == 0 for size, outputs in zip(x, y, strict=True))
    return even and len(x) > 2 and x[:2] == y[:2] and not layer.indices


def lower_adaptive_pool(builder: Builder, node: Node, layer: AdaptivePool) -> None:
    x, (output,) = builder.read(node.inputs[0]), node.outputs
    counts = shape_of(output)[2:]
    if all(count == 1 for count in counts):
        spatial = range(2, len(x.shape))
        builder.tensors[output] = reduced(builder, x, POOLING_MODES[layer.mode], spatial)
        return
    pairs = zip(x.shape[2:], counts, strict=True)
    windows = [Axis(size, size // count, size // count, out=count) for size, count in pairs]
    _pool(builder, node, windows, Function.MAXIMUM if layer.mode == "max" else Function.ADD)


def accepts_resize(node: Node, layer: UpSample) -> bool:
    shape = shape_of(node.inputs[0])
    return len(shape) > 2 and all(n < 1 << 31 for n in shape) and has_resize_taps(layer, shape)


def lower_resize(builder: Builder, node: Node, layer: UpSample) -> None:
    x, y = builder.read_dense(node.inputs[0], 1), builder.image_for(node.outputs[0])
    axes = image_axes(len(x.shape))

    def write(
        binding: Binding, shape: list[int], source: list[int], target: list[int]
    ) -> Operations:
        sized: Any = layer.bound(binding)
        taps = []
        for indices, weights in [_SAME_PLACE] * (5 - len(shape)) + resize_taps(sized, tuple(shape)):  # type: ignore[operator]
            tables = np.ascontiguousarray(indices, np.int32), np.ascontiguousarray(weights)
            taps += records.taps(
                taps=indices.shape[1], indices=(0, tables[0]), weights=(0, tables[1])
            )
        return [records.resampling(x=source, width=shape[-1], axes=taps, out=target)]

    builder.emit_for_each_size(write, x.shape, builder.view(x, axes), result(builder, y, axes))
