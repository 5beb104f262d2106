"""Matrix products. One with a constant matrix becomes Dense, which has the fast kernels."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Op, Value, WeightCache
from planer_layers_basic.graphs import Builder
from planer_onnx._converters.common import (
    Rules,
    capturing,
    dtype,
    is_constant,
    keep_integers,
    swapped_last_axes,
)

rules = Rules()

# A weight that several ops share, as in ALBERT, is transposed, held and saved once.
_transposes = WeightCache(weak=True)


def _transposed(b: Builder, weight: Value) -> Any:
    array = b.known(weight)
    return _transposes.get([array], lambda: b.constant(array.T).constant)


def _dense(b: Builder, x: Value, weight: Any, bias: Any) -> Any:
    """Dense for a weight in (out, in) layout; None unless the bias is one row."""
    if weight.ndim != 2 or not weight.size or weight.dtype != np.float32:
        return None
    if bias is not None:
        if bias.size not in (1, len(weight)) or bias.shape[-1:] not in ((), (bias.size,)):
            return None
        bias = np.broadcast_to(bias.reshape(-1), len(weight))
    layer = layers.Dense(weight.shape[1], weight.shape[0], bias=bias is not None)
    return b.add(layer, x, weights={"weight": weight, "bias": bias})


@rules("MatMul")
def matmul(b: Builder, A: Value, B: Value) -> Any:
    dense = None if B.constant is None else _dense(b, A, _transposed(b, B), None)
    return dense or b.add(layers.MatMul(), A, B)


@rules(Op("onnx::Add", capturing("MatMul", "A", "B"), Capture("C", is_constant)).either_order())
def matmul_with_bias(b: Builder, A: Value, B: Value, C: Value) -> Any:
    bias = b.known(C)
    if B.constant is None or bias.ndim > len(A.shape or (None,)):
        return None
    return _dense(b, A, _transposed(b, B), bias)


@rules("Gemm")
def gemm(
    b: Builder,
    A: Value,
    B: Value,
    C: Any,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    def scaled(value: Value, factor: float) -> Any:
        if factor == 1:
            return value
        whole = factor.is_integer() or dtype(A).kind == "f"
        return b.add(layers.Mul(), value, b.constant(factor, dtype(A) if whole else np.float64))

    left = swapped_last_axes(b, A) if transA else A
    added = None if C is None or beta == 0 else scaled(C, beta)
    if B.constant is not None and (added is None or added.constant is not None):
        weight = B.constant if transB else _transposed(b, B)
        weight = weight if alpha == 1 else weight * alpha
        if dense := _dense(b, left, weight, added and added.constant):
            return dense
    right = b.add(layers.Permute([1, 0]), B) if transB else B
    result = scaled(b.add(layers.MatMul(), left, right), alpha)
    result = result if added is None else b.add(layers.Add(), result, added)
    return keep_integers(b, result, B if A.dtype is None else A)


@rules("Einsum")
def einsum(b: Builder, Inputs: list[Value], equation: str) -> Any:
    return b.add(layers.Einsum(equation.replace(" ", "")), *Inputs)
