"""Products and convolutions of integers, and the conversions between floats and levels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Node
from planer_layers_basic.engines import View, with_innermost
from planer_layers_basic.fused import FusedInteger
from planer_native._lowering import convolution
from planer_native._lowering.axes import Axes, axes_in_order, image_axes, plain_windows
from planer_native._lowering.builder import NO_VIEW, NOWHERE, Builder, dtype_of, shape_of
from planer_native._lowering.integer_weights import can_stay, column_vector, in_place, pack_integers
from planer_native._lowering.levels import Levels, Rescaling, Rounding
from planer_native._lowering.steps import actions_of, fitted, result
from planer_native._lowering.weights import cache
from planer_native._runtime import records
from planer_native._runtime.memory import block_of
from planer_native._runtime.records import ItemKind

_KINDS = {"f": ItemKind.FLOAT_ITEMS, "i": ItemKind.SUM_ITEMS}
_KINDS |= {"B": ItemKind.BYTE_ITEMS, "h": ItemKind.SHORT_ITEMS, "l": ItemKind.SUM_ITEMS}
_MOST_FLOAT_TAPS = 256  # whose products of bytes float32 sums exactly
_GRID_BYTES, _MOST_PARTS = 16, 64
_FLAT = axes_in_order((0,))


def _ending(
    builder: Builder, node: Node, how: Rescaling, y: View, axes: Axes
) -> tuple[list[Any], View | None]:
    """The actions and the addend, both of which may need a copy first."""
    addend = None
    if how.addend:
        addend = builder.read(how.addend.stored).broadcast(y.shape)
        if not addend.is_dense_along(axes.order[-1]):
            addend = builder.copied(addend, axes.order)
    return fitted(builder, actions_of(builder, how.steps, node), y, axes), addend


def _rescaling(builder: Builder, node: Node, how: Rescaling, addend: Sequence[int]) -> list[int]:
    none = Rounding(1, 0, 0, 0)
    fused, first, last = how.product, how.first or none, how.last or none
    scales = biases = NOWHERE
    if fused and not fused.gives_sums:
        scales = column_vector(builder, fused.scale, np.float32, fused.out_features, 1)
        biases = column_vector(builder, fused.bias, np.float32, fused.out_features, 0)
    source: Levels | Rounding = first if fused else how.source or none
    return records.rescaling(
        scales=scales,
        biases=biases,
        rounds_first=how.first is not None,
        first_low=first.low,
        first_high=first.high,
        first_zero=source.zero,
        first_scale=source.scale,
        addend=addend,
        addend_zero=(how.addend or none).zero,
        addend_scale=(how.addend or none).scale,
        stores=_KINDS[dtype_of(node.outputs[0]).char],
        divisor=last.divisor,
        low=last.low,
        high=last.high,
        zero=last.zero,
    )


def _convert(builder: Builder, node: Node, how: Rescaling) -> None:
    x = builder.read(node.inputs[0])
    y, axes = builder.room_like(x, node.outputs[0])
    x = x if x.is_dense_along(axes.order[-1]) else builder.copied(x, axes.order)
    actions, addend = _ending(builder, node, how, y, axes)
    views = [x, y, addend or x]
    flat: list[Any] = [each.permuted(axes.order).viewed((math.prod(x.shape),)) for each in views]
    if all(each and each.is_dense_along(0) for each in flat) and not any(a[1] for a in actions):
        x, y, addend, axes = flat[0], flat[1], addend and flat[2], _FLAT
    builder.emit(
        records.conversion(
            x=builder.view(x, axes),
            reads=ItemKind.BYTE_ITEMS if how.source else ItemKind.FLOAT_ITEMS,
            how=_rescaling(builder, node, how, builder.view(addend, axes) if addend else NO_VIEW),
            out=result(builder, y, axes, actions),
        )
    )


def _rounded(builder: Builder, x: View, axes: Axes) -> tuple[View, View]:
    """The levels of x, and their grid."""
    key = x.buffer, repr((x, axes.order))
    if key not in builder.levels:
        y = builder.new_rows(x.shape, axes.order, 1)
        grid, partials = (builder.new((n, _GRID_BYTES), None, 1) for n in (1, _MOST_PARTS))
        builder.emit(
            records.rounding(
                x=builder.view(x, axes),
                made=builder.place(grid),
                partials=builder.place(partials),
                out=result(builder, y, axes),
            )
        )
        builder.levels[key] = y, grid
    return builder.levels[key]


def accepts(node: Node, fused: FusedInteger) -> bool:
    return (
        fused.is_dense or max(fused.layer.stride + fused.layer.dilation) <= convolution.LONGEST_STEP
    )


def lower(builder: Builder, node: Node, how: Rescaling) -> None:
    fused, (output,) = how.product, node.outputs
    if fused is None:
        _convert(builder, node, how)
        return
    layer, shape, weight = fused.layer, shape_of(output), fused.weights[0]
    x = builder.read_dense(node.inputs[0], -1 if fused.is_dense else 1)
    if fused.is_dense:
        axes = axes_in_order(with_innermost(x.order(), len(shape) - 1))
        windows = plain_windows(axes.sizes(shape))
    else:
        axes = image_axes(len(shape))
        windows = sum(convolution.windows_of(layer, x.shape, shape), ())
    grid, taps = None, math.prod(weight.shape[2:])
    if how.source is None:
        x, grid = _rounded(builder, x, axes)
    if fused.is_dense:
        y = builder.tensors[output] = builder.new_rows(shape, axes.order, dtype_of(output).itemsize)
    else:
        y = builder.image_for(output)
    actions, addend = _ending(builder, node, how, y, axes)

    found, zero = builder.place(grid) if grid else NOWHERE, how.source.zero if how.source else 0
    common: dict[str, Any] = {
        "x_grid": records.given_grid(found=found, zero=zero),
        "how": _rescaling(builder, node, how, builder.view(addend, axes) if addend else NO_VIEW),
    }
    plain: dict[str, Any] = {
        "x": builder.view(x, axes),
        "windows": windows,
        "out": result(builder, y, axes, actions),
    }
    groups, count = getattr(layer, "groups", 1), fused.out_features
    offset, floats = (None, fused.offset) if fused.has_float_offset else (fused.offset, None)
    is_depthwise = groups > 1 and convolution.is_depthwise(layer) and taps <= _MOST_FLOAT_TAPS
    if is_depthwise and x.itemsize == 1 and floats is None:
        sources = weight, fused.zero_points
        taps_first = cache.get(
            sources, lambda: block_of(fused.in_floats().weight.reshape(count, -1).T)
        )
        bias = column_vector(builder, offset, np.float32, count, 0)
        plain = {"plain": records.depthwise(**plain, weights=builder.fixed(taps_first), bias=bias)}
        builder.emit(records.integer_depthwise(**common, **plain))
        return
    details = groups, x.itemsize == 1
    if stays := builder.is_heavy and groups == 1 and can_stay(fused.weights):
        packed = cache.get(fused.weights, lambda: in_place(fused.weights, details[1]), details[1])
        builder.kept.append(fused.weights)
    else:
        packed = cache.get(fused.weights, lambda: pack_integers(fused.weights, *details), details)
    zero_points, floats = (
        NOWHERE if each is None else column_vector(builder, each, dtype, count, 0)
        for each, dtype in ((fused.zero_points, np.int32), (floats, np.float32))
    )
    builder.emit(
        records.integer_product(
            itemsize=x.itemsize,
            depth=weight.shape[1],
            columns=count // groups,
            groups=groups,
            form=packed.form,
            weights=builder.fixed(packed.panels),
            is_packed=not stays,
            column_sums=builder.fixed(packed.column_sums),
            offsets=column_vector(builder, offset, np.int32, count, 0),
            zero_points=zero_points,
            float_offsets=floats,
            **common,
            **plain,
        )
    )
