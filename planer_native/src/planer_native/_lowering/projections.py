"""Dense layers whose weights C reads as they are stored, so that no packed copy is kept."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Graph, Node
from planer_core.tools import LARGE, as_halves
from planer_layers_basic import RoundBlocks
from planer_layers_basic.engines import Blocks, View, is_narrow, with_innermost
from planer_layers_basic.fused import FusedConv, FusedDense, FusedInteger
from planer_native._lowering.axes import axes_in_order
from planer_native._lowering.builder import NOWHERE, Builder
from planer_native._lowering.steps import Action, fitted, result, with_operand
from planer_native._lowering.weights import cache
from planer_native._runtime import records
from planer_native._runtime.records import Function, WeightForm

_FEW_ROWS, _FEW_ROUNDED_ROWS = 12, 6  # beyond these, it pays to pack each panel before it is used
_MOST_PACKED = 24_000_000  # weights in a net
_LEVELS = np.arange(16, dtype=np.float32)
_NIBBLE_SPAN = 32


def is_heavy(graph: Graph) -> bool:
    """Whether packed copies of its matrices would cost more than the 5% that they gain."""
    layers: list[Any] = [n.layer for n in graph.nodes if not getattr(n.layer, "bits", 0)]
    dense = sum(x.in_features * x.out_features for x in layers if type(x) is FusedDense)
    dense += sum(
        w.size for x in layers if type(x) is FusedInteger and x.is_dense for w in x.weights
    )
    return bool(dense + sum(x.layer.weight.size for x in layers if is_matrix(x)) > _MOST_PACKED)


def is_matrix(fused: Any) -> bool:
    """Whether this is a convolution that multiplies each pixel by one large matrix."""
    if type(fused) is not FusedConv or fused.bits or not fused.is_pointwise:
        return False
    return {*fused.layer.stride} == {1} and fused.layer.weight.size >= LARGE


def reads_in_place(builder: Builder, layer: FusedDense) -> bool:
    """A weight that could be narrow counts as narrow, so that its width never changes a result."""

    def could_be_narrow(weight: Any) -> bool:
        if is_narrow(weight) or weight.size < LARGE:
            return is_narrow(weight)
        return builder.is_heavy or cache.get([weight], lambda: is_narrow(as_halves(weight)), "half")

    return any(map(could_be_narrow, layer.stored))


def stored_fields(builder: Builder, matrix: Any) -> dict[str, Any]:
    """The fields that describe a matrix as C's `stored` does."""

    def place(array: Any) -> tuple[int, int]:
        array = np.require(array, requirements=["C", "A"])
        return builder.place(builder.constant(array, array.dtype))

    fields: dict[str, Any] = {"depth": matrix.shape[1]}
    if type(matrix) is not Blocks:
        names = matrix.dtype.names
        return fields | {
            "form": WeightForm[names[0].upper() if names else "FLOAT32"],
            "row_bytes": matrix[0].nbytes,
            "values": place(matrix[names[0]] if names else matrix),
            **dict.fromkeys(("block_shift", "blocks", "zero_mask"), 0),
            **dict.fromkeys(("scales", "zeros", "codes"), NOWHERE),
        }
    _, blocks, octets = matrix.octets.shape
    size = octets * 8 // matrix.bits
    form = WeightForm.NIBBLES if matrix.codes is None and size >= _NIBBLE_SPAN else WeightForm.CODES
    return fields | {
        "form": WeightForm.OCTETS if matrix.bits == 8 else form,
        "row_bytes": blocks * octets,
        "block_shift": size.bit_length() - 1,
        "blocks": blocks,
        "zero_mask": -1 if matrix.zeros.ndim else 0,
        "values": place(matrix.octets),
        "scales": place(matrix.scales),
        "zeros": place(matrix.zeros),
        "codes": place(_LEVELS if matrix.codes is None else matrix.codes),
    }


def accepts_rounding(node: Node, layer: RoundBlocks) -> bool:
    return layer.block % _NIBBLE_SPAN == 0


def lower_rounding(builder: Builder, node: Node, layer: RoundBlocks) -> None:
    """Each row is followed by its integers, as `rounded.h` has them."""
    x = builder.read_dense(node.inputs[0], -1)
    *rows, depth = x.shape
    axes = axes_in_order(with_innermost(x.order(), len(rows)))
    room = builder.new_rows((*rows, (depth + 127) // 128 * 192), axes.order)
    y = builder.tensors[node.outputs[0]] = room._replace(shape=x.shape)
    builder.rounded.add(node.outputs[0])
    views = {"x": builder.view(x, axes), "y": builder.view(y, axes)}
    builder.emit(records.block_rounding(sizes=axes.sizes(x.shape), **views, block=layer.block))


def project(
    builder: Builder, x: View, layer: FusedDense, actions: list[Action], is_rounded: bool
) -> View:
    """The product of x, whose rows are dense, as one operation for each of the weights."""
    last = len(x.shape) - 1
    axes = axes_in_order(with_innermost(x.order(), last))
    y = builder.new_rows((*x.shape[:-1], layer.out_features), axes.order)
    bias = None if layer.bias is None else builder.constant(np.ascontiguousarray(layer.bias))
    if layer.scale is not None:
        scaling = with_operand(Function.MULTIPLY, builder.constant(layer.scale))
        shifting = [with_operand(Function.ADD, bias)] if bias else []
        actions, bias = [scaling, *shifting, *actions], None
    actions, start = fitted(builder, actions, y, axes), 0
    for weight in layer.stored:
        columns = last, start, len(weight)
        own = [(code, operand and operand.sliced(*columns)) for code, operand in actions]
        fields = stored_fields(builder, weight)
        in_integers = is_rounded and fields["form"] == WeightForm.NIBBLES
        builder.emit(
            records.projection(
                x=builder.view(x, axes),
                few_rows=_FEW_ROUNDED_ROWS if in_integers else _FEW_ROWS,
                is_rounded=in_integers,
                **fields,
                bias=builder.place(bias.sliced(0, *columns[1:])) if bias else NOWHERE,
                out=result(builder, y.sliced(*columns), axes, own),
            )
        )
        start += len(weight)
    return y
