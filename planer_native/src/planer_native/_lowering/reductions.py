"""Sums, means, maxima and minima along whole axes."""

from __future__ import annotations

import math
from collections.abc import Collection

from planer_core import Node
from planer_core.sizes import is_symbolic
from planer_layers_basic import GlobalPool, Reduce
from planer_layers_basic.engines import View, dense_strides
from planer_native._lowering.axes import axes_in_order
from planer_native._lowering.builder import Builder, shape_of
from planer_native._runtime import records
from planer_native._runtime.records import Function

_FUNCTIONS = {
    "sum": Function.ADD,
    "mean": Function.ADD,
    "max": Function.MAXIMUM,
    "min": Function.MINIMUM,
}
POOLING_MODES = {"average": "mean", "max": "max"}
# A long axis is reduced in pieces, which threads share and which keep rounding errors small.
_PIECE_ROWS, _PIECE_FLOATS = 256, 2048


def reduced(builder: Builder, x: View, function: str, axes: Collection[int]) -> View:
    """The function along `axes`, which stay with size 1."""
    order = x.order()
    x = builder.dense_along(x, order[-1])
    kept = [axis for axis in order if axis not in axes]
    inner = [kept.pop()] if order[-1] not in axes else []
    along = [axis for axis in order if axis in axes]
    outer, count, columns = (math.prod([x.shape[a] for a in run]) for run in (kept, along, inner))
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(x.shape)])
    x = builder.reshaped(x.permuted((*kept, *along, *inner)), (outer, count, columns))
    divisor, three = count if function == "mean" else 1, axes_in_order((0, 1, 2))
    piece = _PIECE_ROWS if inner else _PIECE_FLOATS
    # A symbolic length takes two passes, even if it is short, since one plan then serves both.
    may_end = not is_symbolic(count)
    while True:
        y = builder.new((outer, -(-x.shape[1] // piece), columns))
        is_last = may_end and y.shape[1] == 1
        builder.emit(
            records.reduction(
                sizes=three.sizes(x.shape),
                piece_length=piece,
                function=_FUNCTIONS[function],
                divisor=divisor if is_last else 1,
                x=builder.view(x, three),
                y=builder.view(y, three),
            )
        )
        if is_last:
            return View(y.buffer, 0, shape, dense_strides(shape, (*kept, *along, *inner)))
        x, may_end = y, True


def _axes(layer: Reduce, rank: int) -> Collection[int]:
    return range(rank) if layer.axes is None else {axis % rank for axis in layer.axes}


def accepts_reduce(node: Node, layer: Reduce) -> bool:
    return layer.function in _FUNCTIONS and len(shape_of(node.inputs[0])) > 0


def lower_reduce(builder: Builder, node: Node, layer: Reduce) -> None:
    x, (output,) = builder.read(node.inputs[0]), node.outputs
    y = reduced(builder, x, layer.function, _axes(layer, len(x.shape)))
    builder.tensors[output] = builder.reshaped(y, shape_of(output))


def lower_global_pool(builder: Builder, node: Node, layer: GlobalPool) -> None:
    x = builder.read(node.inputs[0])
    y = reduced(builder, x, POOLING_MODES[layer.mode], range(2, len(x.shape)))
    builder.tensors[node.outputs[0]] = y
