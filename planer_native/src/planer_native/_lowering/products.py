"""Dense layers, products of two arrays, and attention."""

from __future__ import annotations

import math

from planer_core import Node
from planer_core.sizes import derived, is_symbolic, same, smaller
from planer_layers_basic import MatMul
from planer_layers_basic.engines import View, with_innermost
from planer_layers_basic.fused import FusedAttention, FusedDense
from planer_native._lowering.axes import Axes, axes_in_order, plain_windows
from planer_native._lowering.builder import NO_VIEW, NOWHERE, Builder, shape_of
from planer_native._lowering.projections import project, reads_in_place
from planer_native._lowering.slices import multiply_slices
from planer_native._lowering.steps import Action, actions_of, fitted, result
from planer_native._lowering.weights import Weights, cache, emit_packing, pack, packed_size
from planer_native._runtime import records

_MATRIX = axes_in_order((0, 1))
_FEW_QUERIES, _PIECE = 6, 128  # for which attention reads the keys in place, and how many at once


def packed(layer: FusedDense) -> Weights:
    def make() -> Weights:
        return pack([weight[None, :, :, None] for weight in layer.weights], layer.scale, layer.bias)

    return cache.get(layer.arrays, make)


def _rows_like(
    builder: Builder, x: View, columns: int, actions: list[Action]
) -> tuple[View, Axes, list[Action]]:
    axes = axes_in_order(with_innermost(x.order(), len(x.shape) - 1))
    y = builder.new_rows((*x.shape[:-1], columns), axes.order)
    return y, axes, fitted(builder, actions, y, axes)


def multiply(
    builder: Builder, x: View, weights: Weights, columns: int, actions: list[Action]
) -> View:
    """The product of x, whose rows are dense. The result's rows are in the same order as x's."""
    y, axes, actions = _rows_like(builder, x, columns, actions)
    builder.emit(
        records.product(
            x=builder.view(x, axes),
            windows=plain_windows(axes.sizes(y.shape)),
            depth=x.shape[-1],
            columns=columns,
            groups=1,
            x_group_stride=0,
            y_group_stride=0,
            weights=builder.fixed(weights.packed),
            bias=builder.fixed(weights.bias),
            out=result(builder, y, axes, actions),
        )
    )
    return y


def lower_dense(builder: Builder, node: Node, layer: FusedDense) -> None:
    x = builder.read_dense(node.inputs[0], -1)
    actions = actions_of(builder, layer.steps, node)
    if layer.bits:
        y, axes, actions = _rows_like(builder, x, layer.out_features, actions)
        multiply_slices(builder, layer, x, plain_windows(axes.sizes(y.shape)), y, axes, actions)
    elif reads_in_place(builder, layer):
        y = project(builder, x, layer, actions, node.inputs[0] in builder.rounded)
    else:
        y = multiply(builder, x, packed(layer), layer.out_features, actions)
    builder.tensors[node.outputs[0]] = y


def accepts_matmul(node: Node, layer: MatMul) -> bool:
    # Packing the second array pays only if several rows then use it.
    a, b = map(shape_of, node.inputs)
    return min(len(a), len(b)) > 1 and (is_symbolic(a[-2]) or a[-2] >= 4 or math.prod(b) <= 1 << 16)


def lower_matmul(builder: Builder, node: Node, layer: MatMul) -> None:
    """A product with one group for each matrix of the second array."""
    a, b = map(builder.read, node.inputs)
    shape, depth = shape_of(node.outputs[0]), a.shape[-1]
    *batch, rows, columns = shape
    if math.prod(b.shape[:-2]) == 1:
        groups, rows = 1, math.prod(shape[:-1])
    else:
        groups = math.prod(batch)
        a, b = a.broadcast((*batch, rows, depth)), b.broadcast((*batch, depth, columns))
    a = builder.dense_along(builder.reshaped(a, (groups, rows, depth)), -1)
    b = builder.reshaped(b, (groups, depth, columns, 1))
    packed = builder.new((packed_size(groups, columns, depth),))
    emit_packing(builder, b.permuted((0, 2, 1, 3)), builder.place(packed))
    y = builder.tensors[node.outputs[0]] = builder.new(shape)
    first = View(y.buffer, 0, (rows, columns), (columns, 1))
    builder.emit(
        records.product(
            x=builder.view(a._replace(strides=a.strides[1:]), _MATRIX),
            windows=plain_windows(_MATRIX.sizes(first.shape)),
            depth=depth,
            columns=columns,
            groups=groups,
            x_group_stride=a.strides[0],
            y_group_stride=rows * columns,
            weights=builder.place(packed),
            bias=NOWHERE,
            out=result(builder, first, _MATRIX),
        )
    )


def accepts_attention(node: Node, layer: FusedAttention) -> bool:
    """C has three axes for the heads. Those that share their keys take two."""
    (k, v), y = map(shape_of, node.inputs[1:3]), shape_of(node.outputs[0])
    heads, shared = layer.heads or ((1, *y)[-3], (1, *k)[-3])
    sizes = *y[: -2 if layer.heads else -3], shared, heads // shared
    return 0 < layer.scale < 1e30 and k[:-2] == v[:-2] and sum(n > 1 for n in sizes) <= 3


def _piece_length(queries: int) -> int:
    return _PIECE * (queries <= _FEW_QUERIES)


def lower_attention(builder: Builder, node: Node, layer: FusedAttention) -> None:
    (output,), shape = node.outputs, shape_of(node.outputs[0])
    rank = len(shape)
    q, k, v = builder.read_dense(node.inputs[0], -1), *map(builder.read, node.inputs[1:3])
    if layer.heads:
        q, k, v = map(View.by_head, (q, k, v), layer.columns, (*layer.heads, layer.heads[1]))
        builder.tensors[output] = builder.new(shape)
        y = builder.tensors[output].by_head((0, shape[-1]), layer.heads[0])
    else:  # the heads of one query lie together, as the layers that follow want them
        order = (*range(rank - 3), rank - 2, rank - 3, rank - 1) if rank > 2 else None
        y = builder.tensors[output] = builder.new(shape, order)

    batch, (heads, queries, _) = y.shape[:-3], (1, *y.shape)[-3:]
    keys, shared = k.shape[-2], (1, *k.shape)[-3]
    grouped = *batch, shared, heads // shared

    def spread(x: View, own_heads: int, rows: int, columns: int) -> View:
        x = x.broadcast((*batch, own_heads, rows, columns))
        split = builder.reshaped(x, (*batch, shared, own_heads // shared, rows, columns))
        return split.broadcast((*grouped, rows, columns))

    q, y = (spread(x, heads, queries, x.shape[-1]) for x in (q, y))
    k, v = (spread(x, shared, keys, x.shape[-1]) for x in (k, v))
    masks: list[View | None] = []
    for given in node.inputs[3:]:
        mask = builder.read(given)
        mask = builder.dense_along(mask, -1) if mask.shape and given.dtype != bool else mask
        masks.append(spread(mask, heads, queries, keys))
    masks += [None] * (2 - len(masks))
    axes = axes_in_order(tuple([a for a, n in enumerate(y.shape) if n > 1 or a >= len(grouped)]))
    has_rows = all(same(x.strides[-1], 1) or same(x.shape[-1], 1) for x in (k, v))
    piece = derived(_piece_length, queries) if has_rows else 0
    pieces = smaller(piece, 1) * -(-keys // _PIECE)
    partials = builder.new((*y.shape[:-1], pieces, 2 + v.shape[-1]))
    added, hidden = (builder.view(x, axes) if x else NO_VIEW for x in masks)
    builder.emit(
        records.attention(
            heads=axes.sizes(y.shape)[:3],
            queries=queries,
            keys=keys,
            key_size=q.shape[-1],
            value_size=v.shape[-1],
            q=builder.view(q, axes),
            k=builder.view(k, axes),
            v=builder.view(v, axes),
            mask=added,
            hidden=hidden,
            y=builder.view(y, axes),
            scale=layer.scale,
            empty=layer.empty,
            causal=layer.causal,
            clears=layer.clears,
            mask_is_boolean=any(given.dtype == bool for given in node.inputs),
            piece_length=piece,
            partials=builder.place(partials),
        )
    )
