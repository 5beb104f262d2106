"""The layers that change an array's shape: views where possible, and else copies or resampling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Layer, Node, Shape
from planer_layers_basic._engine.builder import Builder
from planer_layers_basic._fusion.layers import FusedShuffle
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.ops.pixelwise import Joining
from planer_layers_basic._kernels.ops.resampling import Pooling, Resizing
from planer_layers_basic._kernels.runtime.kernel import shared
from planer_layers_basic._kernels.runtime.places import Place, channels_last
from planer_layers_basic._layers.nn.pooling import Avgpool, GlobalPool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.shapes import Permute
from planer_layers_basic._layers.tensor.slicing import Concatenate, Index, Split
from planer_layers_basic._support.axes import spread


def result_shape(node: Node) -> Shape:
    shape: Any = node.outputs[0].shape
    return tuple(shape)


def reshape(builder: Builder, layer: Layer, node: Node) -> Place:
    return builder.reshaped(builder.place(node.inputs[0]), result_shape(node))


def permute(builder: Builder, layer: Permute, node: Node) -> Place:
    x = builder.place(node.inputs[0])
    return x.transposed(layer._order(len(x.shape)))


def index(builder: Builder, layer: Index, node: Node) -> Place:
    x = builder.place(node.inputs[0])
    entries = [entry for entry in layer._expanded(len(x.shape)) if entry is not None]
    for axis, entry in enumerate(entries):
        x = x.sliced(axis, entry if isinstance(entry, slice) else slice(entry, entry + 1 or None))
    return builder.reshaped(x, result_shape(node))


def index_fits(layer: Index, node: Node) -> bool:
    return all((entry.step or 1) > 0 for entry in layer._entries() if isinstance(entry, slice))


def split(builder: Builder, layer: Split, node: Node) -> list[Place]:
    x = builder.place(node.inputs[0])
    return _pieces(x, layer.axis, layer._pieces(x.shape[layer.axis])[: len(node.outputs)])


def _ranges(sizes: Sequence[int]) -> list[range]:
    return [range(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def _pieces(x: Place, axis: int, sizes: Sequence[int]) -> list[Place]:
    return [x.sliced(axis, slice(part.start, part.stop)) for part in _ranges(sizes)]


def _join(builder: Builder, parts: list[Place], axis: int, ranges: Sequence[range]) -> Place:
    """In the layout of the largest part."""
    largest = max(parts, key=lambda part: part.size)
    order = largest.order(last=axis if ranges[0].step > 1 else None)
    sizes = [sum(map(len, ranges)) if n == axis else largest.shape[n] for n in order]
    threads = builder.threads(2 * math.prod(sizes), largest)
    kernel = shared(Joining, tuple(sizes), order.index(axis), tuple(ranges), threads)
    return builder.add(kernel, [part.transposed(order) for part in parts]).restored(order)


def concatenate(builder: Builder, layer: Concatenate, node: Node) -> Place:
    parts = [builder.place(value) for value in node.inputs]
    axis = layer.axis % len(parts[0].shape)
    return _join(builder, parts, axis, _ranges([part.shape[axis] for part in parts]))


def shuffle(builder: Builder, layer: FusedShuffle, node: Node) -> list[Place]:
    """Channel `j` of group `g` goes to `j * groups + g`, in one copy for each part of a group."""
    parts, groups = [builder.place(value) for value in node.inputs], layer.groups
    channels = sum(layer.sizes)
    pieces, targets, each = [], [], channels // groups
    for part, own in zip(parts, _ranges([part.shape[1] for part in parts]), strict=True):
        for group in range(own.start // each, (own.stop - 1) // each + 1):
            first, last = max(own.start, group * each), min(own.stop, (group + 1) * each)
            pieces.append(part.sliced(1, slice(first - own.start, last - own.start)))
            targets.append(range(group, channels, groups)[first - group * each :][: last - first])
    return _pieces(_join(builder, pieces, 1, targets), 1, layer.sizes[: len(node.outputs)])


def pool(builder: Builder, layer: Maxpool | Avgpool, node: Node) -> Place:
    x = builder.contiguous(builder.image(node.inputs[0]))
    axes = tuple(layer._geometry(builder.place(node.inputs[0]).shape).values())
    function = np.maximum if isinstance(layer, Maxpool) else np.add
    y = builder.add(shared(Pooling, x.shape, axes, function, builder.settings.threads), [x])
    if isinstance(layer, Avgpool):
        counts = list(map(layer._counts, axes, spread("padding", layer.padding, len(axes))))
        if layer.divisor or all(len(set(each)) == 1 for each in counts):
            divisor = layer.divisor or math.prod(each[0] for each in counts)
            y = builder.steps(y, (Step("div", (divisor,)),))
        else:
            divisors = functools.reduce(np.multiply.outer, counts, np.ones(()))[..., None]
            operand = builder.schedule.constant(divisors).broadcast(y.shape)
            y = builder.steps(y, (Step("div"),), [operand])
    return y.restored(channels_last(len(y.shape)))


def pool_fits(layer: Maxpool | Avgpool, node: Node) -> bool:
    """Whether it slides along all spatial axes and no others, and gives no indices."""
    rank = len(node.inputs[0].shape or ())
    sliding = len(layer.kernel) if isinstance(layer.kernel, tuple) else rank - 2
    return not layer.indices and 0 < sliding == rank - 2


def global_pool(builder: Builder, layer: GlobalPool, node: Node) -> Place:
    return builder.reshaped(builder.average(builder.image(node.inputs[0])), result_shape(node))


def resize(builder: Builder, layer: UpSample, node: Node) -> Place:
    x = builder.contiguous(builder.image(node.inputs[0]))
    taps: Any = layer._taps(builder.place(node.inputs[0]).shape)
    y = builder.add(Resizing(x.shape, taps, builder.settings.threads), [x])
    return y.restored(channels_last(len(y.shape)))


def resize_fits(layer: UpSample, node: Node) -> bool:
    shape: Any = node.inputs[0].shape
    return len(node.inputs) == 1 and len(shape) > 2 and layer._has_taps(shape)
