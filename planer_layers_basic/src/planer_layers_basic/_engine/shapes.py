"""The layers that change an array's shape: views where possible, and else copies or resampling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from planer_core import Layer, Node, Shape
from planer_core.sizes import derived, is_symbolic, same
from planer_layers_basic._engine.builder import (
    Builder,
    channels_last,
    result_shape,
    with_plain_sizes,
)
from planer_layers_basic._engine.formulas import Later
from planer_layers_basic._engine.views import View, with_innermost
from planer_layers_basic._fusion.layers import FusedShuffle
from planer_layers_basic._kernels.ops.pixelwise import Concatenation
from planer_layers_basic._kernels.ops.resampling import Pooling, Resizing
from planer_layers_basic._layers.nn.pooling import Avgpool, GlobalPool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.padding import Pad
from planer_layers_basic._layers.tensor.shapes import Permute
from planer_layers_basic._layers.tensor.slicing import Concatenate, Index, Split
from planer_layers_basic._support.arrays import resized
from planer_layers_basic._support.axes import spread


def reshape(builder: Builder, layer: Layer, node: Node) -> View:
    return builder.reshaped(builder.view(node.inputs[0]), result_shape(node))


def permute(builder: Builder, layer: Permute, node: Node) -> View:
    x = builder.view(node.inputs[0])
    return x.permuted(layer._order(len(x.shape)))


def index(builder: Builder, layer: Index, node: Node) -> View:
    x = builder.view(node.inputs[0])
    return builder.reshaped(x.indexed(layer._expanded(len(x.shape))), result_shape(node))


def index_fits(layer: Index, node: Node) -> bool:
    return all((entry.step or 1) > 0 for entry in layer._entries() if isinstance(entry, slice))


def split(builder: Builder, layer: Split, node: Node) -> list[View]:
    return builder.view(node.inputs[0]).split(layer.axis, (y.shape for y in node.outputs))


def _spans(shapes: Sequence[Any], axis: int) -> Iterator[tuple[int, int]]:
    """The start and the stop of each, where they follow each other along the axis."""
    return itertools.pairwise(itertools.accumulate((shape[axis] for shape in shapes), initial=0))


def _join(builder: Builder, parts: list[View], axis: int, ranges: Any, step: int = 1) -> View:
    """In the layout of the largest part. `ranges` has each part's start and stop in the result."""
    stored = [part for part in parts if not all(same(step, 0) for step in part.strides)] or parts
    growing = [part for part in stored if is_symbolic(part.shape[axis])]
    largest = growing[0] if growing else max(stored, key=lambda part: part.shape[axis])
    order = with_innermost(largest.order(), axis) if step > 1 else largest.order()
    total = sum(part.shape[axis] for part in parts)
    shape = tuple(total if n == axis else largest.shape[n] for n in order)
    targets = tuple(Later(range, *ends, step) for ends in ranges)
    kernel = Later(Concatenation, shape, order.index(axis), targets)
    reads = [part.permuted(order) for part in parts]
    return builder.add(kernel, reads, shape, work=2 * math.prod(shape)).restored(order)


def concatenate(builder: Builder, layer: Concatenate, node: Node) -> View:
    parts = list(map(builder.view, node.inputs))
    axis = layer.axis % len(parts[0].shape)
    return _join(builder, parts, axis, _spans([part.shape for part in parts], axis))


def pad(builder: Builder, layer: Pad, node: Node) -> View:
    """Margins that follow from sizes, as in a U-Net, are mostly 0, which is worth one guard."""
    x, fill = builder.view(node.inputs[0]), builder.constant(np.array(layer.value))
    amounts = layer._amounts(len(x.shape))
    if not derived(_has_margins, *itertools.chain(*amounts)):
        return x
    for axis, pair in enumerate(amounts):
        if not same(sum(pair), 0):
            shapes = (resized(x.shape, axis, count) for count in pair)
            before, after = (View(fill.buffer, 0, shape, (0,) * len(shape)) for shape in shapes)
            parts = [before, x, after]
            x = _join(builder, parts, axis, _spans([part.shape for part in parts], axis))
    return x


def _has_margins(*amounts: int) -> int:
    return int(any(amounts))


def pad_fits(layer: Pad, node: Node) -> bool:
    amounts = layer._amounts(len(result_shape(node)))
    return layer.mode == "constant" and all(count >= 0 for pair in amounts for count in pair)


def shuffle(builder: Builder, layer: FusedShuffle, node: Node) -> list[View]:
    """Channel `j` of group `g` goes to `j * groups + g`, in one copy for each part of a group."""
    parts, groups = list(map(builder.view, node.inputs)), layer.groups
    pieces, targets, each = [], [], sum(layer.sizes) // groups
    for part, (start, stop) in zip(parts, _spans([x.shape for x in parts], 1), strict=True):
        for group in range(start // each, (stop - 1) // each + 1):
            first, last = max(start, group * each), min(stop, (group + 1) * each)
            pieces.append(part.sliced(1, first - start, last - first))
            targets.append([(end - group * each) * groups + group for end in (first, last)])
    return _join(builder, pieces, 1, targets, groups).split(1, (y.shape for y in node.outputs))


def resample(builder: Builder, layer: Maxpool | Avgpool | UpSample, node: Node) -> View:
    x, order = builder.view(node.inputs[0]), channels_last(len(result_shape(node)))
    kernel = Later(_resampling, with_plain_sizes(layer), x.shape)
    shape = tuple(result_shape(node)[axis] for axis in order)
    return builder.add(kernel, [builder.contiguous(x.permuted(order))], shape).restored(order)


def _resampling(layer: Any, shape: Shape, threads: int) -> Pooling | Resizing:
    image = shape[0], *shape[2:], shape[1]
    if isinstance(layer, UpSample):
        return Resizing(image, layer._taps(shape) or (), threads)
    axes = tuple(layer._geometry(shape).values())
    divisors: Any = None
    if isinstance(layer, Avgpool):
        counts = list(map(layer._counts, axes, spread("padding", layer.padding, len(axes))))
        if layer.divisor or all(len(set(each)) == 1 for each in counts):
            divisors = layer.divisor or math.prod(each[0] for each in counts)
        else:
            divisors = functools.reduce(np.multiply.outer, counts, np.ones(()))[..., None]
    return Pooling(image, axes, divisors, threads)


def pool_fits(layer: Maxpool | Avgpool, node: Node) -> bool:
    """Whether it slides along all spatial axes and no others, and gives no indices."""
    rank = len(node.inputs[0].shape or ())
    sliding = len(layer.kernel) if isinstance(layer.kernel, tuple) else rank - 2
    return not layer.indices and 0 < sliding == rank - 2


def global_pool(builder: Builder, layer: GlobalPool, node: Node) -> View:
    return builder.reshaped(builder.average(builder.image(node.inputs[0])), result_shape(node))


def resize_fits(layer: UpSample, node: Node) -> bool:
    shape: Any = node.inputs[0].shape
    return len(node.inputs) == 1 and len(shape) > 2 and layer._has_taps(shape)
