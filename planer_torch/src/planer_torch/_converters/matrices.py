"""Matrix products"""

from __future__ import annotations

import string
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import planer_layers_basic as layers
from planer_core import Builder, UnsupportedError, Value
from planer_torch._converters._values import (
    Scalar,
    as_result,
    aten,
    literal,
    op_name,
    rank,
    sizes,
    term,
)

# One transposed copy for all the uses of a constant matrix, so that it is stored once.
_transposed: WeakKeyDictionary[Value, Value] = WeakKeyDictionary()


def _is_weight(matrix: Value) -> bool:
    return matrix.constant is not None and rank(matrix) == 2 and matrix.dtype == np.float32


def dense(builder: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    """`F.linear`, as a Dense layer wherever its weights are constant."""
    result: Value
    if _is_weight(weight):
        outgoing, incoming = sizes(builder, weight)
        fits = bias is not None and bias.constant is not None and bias.shape == (outgoing,)
        weights = {"weight": weight, "bias": bias if fits else None}
        features = {"in_features": incoming, "out_features": outgoing}
        result = builder.add(layers.Dense, x, bias=fits, weights=weights, **features)
        if fits:
            return result
    else:
        result = builder.add(layers.MatMul, x, builder.add(layers.Permute, weight))
    if bias is not None:
        result = builder.add(layers.Add, result, bias)
    return result


def _product(builder: Builder, left: Value, right: Value, bias: Value | None = None) -> Any:
    if right.constant is not None and _is_weight(right):
        if right not in _transposed:
            _transposed[right] = builder.constant(right.constant.T)
        return dense(builder, left, _transposed[right], bias)
    result = builder.add(layers.MatMul, left, right)
    return result if bias is None else builder.add(layers.Add, result, bias)


@aten("linear")
def linear(builder: Builder, input: Value, weight: Value, bias: Value | None) -> Value:
    return dense(builder, input, weight, bias)


@aten("matmul", "linalg_matmul", "mm", "bmm", "mv", "dot", "vdot")
def matmul(
    builder: Builder,
    input: Value,
    other: Value | None = None,  # each op has its own name for the second factor
    mat2: Value | None = None,
    vec: Value | None = None,
    tensor: Value | None = None,
) -> Any:
    return _product(builder, input, next(filter(None, (other, mat2, vec, tensor))))


@aten("addmm", "addmv", "baddbmm", "addbmm", "addr")
def add_product(
    builder: Builder, input: Value, beta: Scalar, alpha: Scalar, **factors: Value
) -> Any:
    if len(factors) != 2:
        raise UnsupportedError("it does not handle out_dtype")
    name, (left, right) = op_name(builder), factors.values()
    if name == "addmm" and literal(alpha) == literal(beta) == 1:
        return _product(builder, left, right, input)
    multiply = outer.function if name == "addr" else _product
    product = term(builder, multiply(builder, left, right))
    if name == "addbmm":
        product = term(builder, builder.add(layers.Reduce("sum", 0), product.value))
    if literal(beta) == 0:  # the input is then ignored, even where it is NaN
        return product.scaled(alpha).value
    return (product.scaled(alpha) + term(builder, input).scaled(beta)).value


@aten("outer", "ger")
def outer(builder: Builder, input: Value, vec2: Value) -> Value:
    return (term(builder, input).apply(layers.Unsqueeze, axes=1) * vec2).value


@aten("einsum")
def einsum(builder: Builder, equation: str, tensors: list[Value], path: Any = None) -> Any:
    return builder.add(layers.Einsum("".join(equation.split())), *as_result(builder, *tensors))


@aten("tensordot")
def tensordot(
    builder: Builder, input: Value, other: Value, dims_self: list[int], dims_other: list[int]
) -> Any:
    left = list(string.ascii_lowercase[: rank(input)])
    right = list(string.ascii_uppercase[: rank(other)])
    for mine, theirs in zip(dims_self, dims_other, strict=True):
        right[theirs] = left[mine]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    equation = "".join([*left, ",", *right, "->", *kept])
    return einsum.function(builder, equation, [input, other])


@aten("inner")
def inner(builder: Builder, input: Value, other: Value) -> Any:
    last = [-1] if rank(input) and rank(other) else []
    return tensordot.function(builder, input, other, last, last)


@aten("bilinear")
def bilinear(
    builder: Builder, input1: Value, input2: Value, weight: Value, bias: Value | None
) -> Any:
    result = builder.add(layers.Einsum("...i,oij,...j->...o"), input1, weight, input2)
    return result if bias is None else builder.add(layers.Add, result, bias)


@aten("cross", "linalg_cross")
def cross(builder: Builder, input: Value, other: Value, dim: int | None) -> Value:
    if dim is None:
        raise UnsupportedError("its axis would depend on the input's size: give dim")
    a, b = term(builder, input), term(builder, other)
    axis = dim - rank(input) if dim >= 0 else dim
    a1, a2, b1, b2 = (
        x.apply(layers.Roll, shifts=[-n], axes=[axis]) for x in (a, b) for n in (1, 2)
    )
    return (a1 * b2 - a2 * b1).value
