"""Matrix products"""

from __future__ import annotations

import string
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    as_result,
    aten,
    integer,
    literal,
    op_name,
    rank,
    reshaped,
    shared,
    sizes,
    term,
)


def _is_weight(matrix: Value) -> bool:
    return matrix.constant is not None and rank(matrix) == 2 and matrix.dtype == np.float32


def _is_bias_of(weight: Value, bias: Value | None) -> bool:
    if bias is None or bias.constant is None or not _is_weight(weight):
        return False
    return weight.shape is not None and bias.shape == weight.shape[:1]


def _weighted(builder: Builder, x: Value, weight: Value, bias: Value | None) -> Any:
    if weight.constant is None or not _is_weight(weight):
        return builder.add(layers.MatMul, x, builder.add(layers.Permute, weight))
    outgoing, incoming = weight.constant.shape
    layer = layers.Dense(incoming, outgoing, bias=bias is not None)
    return builder.add(layer, x, weights={"weight": weight, "bias": bias})


def dense(builder: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    """`F.linear`, as a Dense layer wherever its weights are constant."""
    result: Value = _weighted(builder, x, weight, bias if _is_bias_of(weight, bias) else None)
    if bias is None or _is_bias_of(weight, bias):
        return result
    total: Value = builder.add(layers.Add, result, bias)
    return total


def _product(builder: Builder, left: Value, right: Value, bias: Value | None = None) -> Any:
    if _is_weight(right):
        weight = shared("transposed", [right], lambda: builder.add(layers.Permute, right))
        return dense(builder, left, weight, bias)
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


@aten("kron")
def kron(builder: Builder, input: Value, other: Value) -> Value:
    total = max(rank(input), rank(other))
    left, right = ([1] * (total - rank(x)) + sizes(builder, x) for x in (input, other))
    coarse = reshaped(builder, input, [n for size in left for n in (size, 1)])
    fine = reshaped(builder, other, [n for size in right for n in (1, size)])
    shape = [(integer(builder, a) * b).value for a, b in zip(left, right, strict=True)]
    return reshaped(builder, (term(builder, coarse) * fine).value, shape)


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


@aten("_trilinear")
def trilinear(
    builder: Builder,
    i1: Value,
    i2: Value,
    i3: Value,
    expand1: list[int],
    expand2: list[int],
    expand3: list[int],
    sumdim: list[int],
    unroll_dim: int,  # only orders the work
) -> Any:
    letters = string.ascii_lowercase[: rank(i1) + len(expand1)]
    *factors, result = (
        "".join(letter for letter in letters if letter not in [letters[axis] for axis in absent])
        for absent in (expand1, expand2, expand3, sumdim)
    )
    return einsum.function(builder, f"{','.join(factors)}->{result}", [i1, i2, i3])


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
