"""Reductions, running totals and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import Rules, is_empty, keep_integers, rank, scalar, size

rules = Rules()

_FUNCTIONS = {
    **{op: op.lower() for op in ("Sum", "Mean", "Prod", "Max", "Min", "L1", "L2", "LogSumExp")},
    "SumSquare": "sum",
    "LogSum": "sum",
}


@rules(*(f"Reduce{op}" for op in _FUNCTIONS))
def reduce(b: Builder, data: Value, axes: Any, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
    op = b.node.op.removeprefix("onnx::Reduce")
    if is_empty(axes):
        axes = [] if noop_with_empty_axes else None
    elif op == "Mean" and keepdims and _is_every_spatial_axis(data, axes):
        return b.add(layers.GlobalPool(), data)
    elif isinstance(axes, Value) and None in (axes.shape or [None]) and not noop_with_empty_axes:
        # If the list turns out to be empty, it stands for all axes.
        count = b.add(layers.Mul(), rank(b, data), b.add(layers.Compare("eq"), size(b, axes, 0), 0))
        axes = b.add(layers.Concatenate(0), axes, b.add(layers.Arange, start=0, stop=count))
    x = b.add(layers.Unary("square"), data) if op == "SumSquare" else data
    y = b.add(layers.Reduce, x, function=_FUNCTIONS[op], axes=axes, keepdims=bool(keepdims))
    if op in ("Max", "Min"):
        return y
    return keep_integers(b, b.add(layers.Unary("log"), y) if op == "LogSum" else y, data)


def _is_every_spatial_axis(data: Value, axes: Any) -> bool:
    listed = axes.constant if isinstance(axes, Value) else axes
    if listed is None or data.dtype != np.float32 or len(data.shape or ()) != 4:
        return False
    return sorted(np.ravel(listed).tolist()) in ([2, 3], [-2, -1])


@rules("ArgMax", "ArgMin")
def arg_extreme(
    b: Builder, data: Value, axis: int, keepdims: int, select_last_index: int = 0
) -> Any:
    layer = layers.ArgMax if b.node.op == "onnx::ArgMax" else layers.ArgMin
    return b.add(layer(axis, bool(keepdims), bool(select_last_index)), data)


@rules("CumSum", "CumProd")
def accumulate(b: Builder, x: Value, axis: Value, exclusive: int, reverse: int) -> Any:
    y = b.add(
        layers.Accumulate,
        x,
        function=b.node.op.removeprefix("onnx::Cum").lower(),
        axis=scalar(b, axis),
        exclusive=bool(exclusive),
        reverse=bool(reverse),
    )
    return keep_integers(b, y, x)


@rules("LogCumSumExp")
def running_logsumexp(b: Builder, X: Value, axis: int) -> Any:
    return b.add(layers.Accumulate("logsumexp", axis), X)


@rules("TopK")
def topk(
    b: Builder, X: Value, axis: int, K: Any = None, k: Any = None, largest: int = 1, sorted: int = 1
) -> Any:
    # With sorted=0 any order is right, and the layer's sorted one is among them.
    count = k if K is None else scalar(b, K)
    return b.add(layers.TopK, X, outputs=2, k=count, axis=axis, largest=bool(largest))
