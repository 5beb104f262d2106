"""The kernels for the fused layers that multiply: convolutions, products, gates and attention."""

from __future__ import annotations

import functools
import math
from typing import Any

from planer_core import Node, Shape
from planer_layers_basic._engine.builder import Builder, channels_last, result_shape
from planer_layers_basic._engine.formulas import Later
from planer_layers_basic._engine.views import View, with_innermost
from planer_layers_basic._fusion.layers import FusedAttention, FusedConv, FusedDense, FusedGate
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv.choice import Form, choose
from planer_layers_basic._kernels.conv.convolution import Weights, packed
from planer_layers_basic._kernels.conv.geometry import Geometry
from planer_layers_basic._kernels.ops.attention import Attention


def convolution(builder: Builder, layer: FusedConv, node: Node) -> View:
    conv, first = layer.layer, builder.view(node.inputs[0]).shape
    if layer.is_pointwise and layer.parts == math.prod(conv.stride) == 1:
        order = channels_last(len(first))
        x, operands = builder.image(node.inputs[0]), builder.operands(node, order)
        return builder.project(x, layer.arrays, layer.steps, operands).restored(order)
    geometry = conv._geometry((first[0], conv.in_channels, *first[2:]))
    form: Form = "transposed" if conv._transposed else "ordinary"
    return convolved(builder, node, geometry, form, Weights(*layer.arrays))


def convolved(builder: Builder, node: Node, whole: Geometry, form: Form, weights: Weights) -> View:
    """For a fused layer whose first inputs are the parts of the channels of `whole`."""
    layer: Any = node.layer
    parts = [builder.with_runs(builder.image(value)) for value in node.inputs[: layer.parts]]
    geometry = whole._replace(parts=tuple([part.shape[-1] for part in parts]))
    winograd = builder.settings.winograd and not getattr(layer, "direct", False)
    kernel = Later(choose, geometry, form, layer.steps, winograd, builder.dense_blocks.get(node))
    order, shape = channels_last(len(parts[0].shape)), (*geometry.outputs, geometry.filters)
    reads = [*parts, *builder.operands(node, order)]
    return builder.add(kernel, reads, shape, functools.partial(packed, weights)).restored(order)


def dense(builder: Builder, layer: FusedDense, node: Node) -> View:
    x = builder.view(node.inputs[0])
    order = with_innermost(x.order(), len(x.shape) - 1)
    operands = builder.operands(node, order)
    arrays = *layer.stored, layer.scale, layer.bias
    return builder.project(x.permuted(order), arrays, layer.steps, operands).restored(order)


def gate(builder: Builder, layer: FusedGate, node: Node) -> View:
    x = builder.with_runs(builder.image(node.inputs[0]))
    order, factors = channels_last(len(x.shape)), builder.average(x)
    for product in layer.squeeze, layer.excite:
        factors = builder.project(factors, product.arrays, product.steps, [])
    operands = [builder.by_channel(factors, x.shape), *builder.operands(node, order)]
    return builder.steps(x, (Step("mul"), *layer.steps), operands).restored(order)


def attention(builder: Builder, layer: FusedAttention, node: Node) -> View:
    q, k, v, *masks = map(builder.view, node.inputs)
    result = result_shape(node)
    if layer.heads is None:
        heads: Shape = result[:-2] or (1,)
    else:
        heads, counts = (*result[:-2], layer.heads[0]), (*layer.heads, layer.heads[1])
        q, k, v = map(View.by_head, map(builder.with_runs, (q, k, v)), layer.columns, counts)
    q, k, v = map(builder.with_runs, (q, k, v))
    # Query heads that share their keys and values get an axis of their own.
    groups = max(_head_count(k), _head_count(v))
    split = (*heads[:-1], groups, heads[-1] // groups)
    sizes = q.shape[-2], k.shape[-2], q.shape[-1], v.shape[-1]
    masks = [mask.broadcast((*heads, *sizes[:2])) for mask in masks]
    reads = [_grouped(builder, x, split) for x in (q, k, v, *masks)]
    rank = len(split)
    order = tuple(range(rank + 2))
    if layer.heads is not None:  # the heads of each query follow each other
        order = (*order[: rank - 2], rank, rank - 2, rank - 1, rank + 1)
    options = float(layer.scale), layer.causal, layer.empty == 0, layer.clears
    shape = tuple((*split, sizes[0], sizes[3])[axis] for axis in order)
    y = builder.add(Later(Attention, split, sizes, order, options), reads, shape)
    return builder.reshaped(y, result)


def attention_fits(layer: FusedAttention, node: Node) -> bool:
    """Whether keys and values have the same number of heads, or one of them has a single one."""
    k, v = ((1, 1, 1, *(value.shape or ()))[-3] for value in node.inputs[1:3])
    return layer.heads is not None or k == v or 1 in (k, v)


def _head_count(x: View) -> int:
    return x.shape[-3] if len(x.shape) > 2 else 1


def _grouped(builder: Builder, x: View, split: Shape) -> View:
    """With the leading axes `split`, from 1 head, one for each group, or all of them."""
    count = _head_count(x)
    groups = min(count, split[-2])
    x = builder.reshaped(x, (*x.shape[:-3], groups, count // groups, *x.shape[-2:]))
    return x.broadcast((*split, *x.shape[-2:]))
