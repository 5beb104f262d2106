"""Layers that read or write rows at the places that integers give."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Node
from planer_core.tools import HALVES
from planer_layers_basic import Embedding, Gather
from planer_layers_basic.engines import View
from planer_native._caches import Append
from planer_native._lowering.axes import MOST_AXES, axes_in_order
from planer_native._lowering.builder import FLOAT32, Builder, shape_of
from planer_native._runtime import records

INDICES = np.dtype(np.int64), np.dtype(np.int32)
_TABLES = FLOAT32, HALVES["bfloat16"]


def _emit(builder: Builder, x: View, y: View, indices: View, count: int, **steps: int) -> None:
    """x, y and the indices have one shape, whose last axis is that of a row."""
    axes = axes_in_order(tuple(range(len(y.shape))))
    builder.emit(
        records.lookup(
            sizes=axes.sizes(y.shape),
            x=builder.view(x, axes),
            y=builder.view(y, axes),
            indices=builder.view(indices, axes),
            index_bytes=indices.itemsize,
            widens=x.itemsize == 2,
            count=count,
            fault=builder.fault(),
            **steps,
        )
    )


def accepts_rows(node: Node, layer: Embedding | Gather) -> bool:
    """Whether it picks rows of a matrix of float32 or bfloat16."""
    if isinstance(layer, Embedding):
        table = vars(layer)["weight"]
        is_matrix = (
            type(table) is np.ndarray and table.flags.c_contiguous and table.dtype in _TABLES
        )
    else:
        is_matrix = len(shape_of(node.inputs[0])) == 2 and layer.axis in (0, -2)
    return is_matrix and len(shape_of(node.outputs[0])) <= MOST_AXES


def lower_rows(builder: Builder, node: Node, layer: Any) -> None:
    *given, indices = map(builder.read, node.inputs)
    stored: Any = vars(layer).get("weight")
    if not given and stored.dtype.names:
        stored = stored["bfloat16"]
    table = given[0] if given else builder.constant(stored, stored.dtype)
    y = builder.tensors[node.outputs[0]] = builder.new(shape_of(node.outputs[0]))
    indices = indices.indexed([*[slice(None)] * len(indices.shape), None]).broadcast(y.shape)
    first = table.indexed([0, slice(None)]).broadcast(y.shape)
    _emit(builder, first, y, indices, table.shape[0], x_step=table.strides[0], y_step=0)


def lower_append(builder: Builder, node: Node, layer: Append) -> None:
    stack, new, *places = map(builder.read, node.inputs)
    y = stack.indexed([layer.position, *[slice(None)] * len(new.shape)])
    builder.tensors[node.outputs[0]], axis = y, layer.axis
    if places:
        first = y.sliced(axis, 0, new.shape[axis], step=0)
        indices = places[0].broadcast(new.shape)
        _emit(builder, new, first, indices, y.shape[axis], x_step=0, y_step=y.strides[axis])
    else:
        builder.copy(new, y.sliced(axis, y.shape[axis] - new.shape[axis], new.shape[axis]))
