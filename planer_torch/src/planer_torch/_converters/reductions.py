"""Reductions and sorting"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    Size,
    Term,
    aten,
    axis_of,
    broadcast,
    cast,
    counting,
    dtype_of,
    integer,
    move_axes,
    op_name,
    picked,
    rank,
    reshaped,
    result_dtype,
    size,
    term,
)

_PLAIN = {"mean": "mean", "amax": "max", "amin": "min", "logsumexp": "logsumexp"}
_PLAIN["special_logsumexp"] = "logsumexp"


def _axes(x: Value, dim: Any) -> Any:
    """To ATen no axes mean all of them, and a 0-d tensor has an axis 0."""
    return None if dim == [] or rank(x) == 0 else dim


def _widened(builder: Builder, x: Scalar) -> Term:
    """The input in the result's type, and then in the type that the layers add up in."""
    narrow = term(builder, x)
    return narrow if result_dtype(builder).kind == "f" else Term(builder, narrow, np.int64)


@aten(*_PLAIN)
def reduce(
    builder: Builder, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return term(builder, input).reduce(_PLAIN[op_name(builder)], _axes(input, dim), keepdim).value


@aten("sum", "prod", "nansum", "nanmean")
def total(
    builder: Builder, input: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    name, x, axes = op_name(builder), _widened(builder, input), _axes(input, dim)
    numbers = x.replaced(x.test("isnan"), 0) if name.startswith("nan") else x
    result = numbers.reduce("prod" if name == "prod" else "sum", axes, keepdim)
    if name == "nanmean":
        result /= term(builder, x.test("eq", x)).reduce("sum", axes, keepdim)
    return term(builder, result.value).value


@aten("any", "all")
def any_or_all(builder: Builder, input: Value, dim: Any = None, keepdim: bool = False) -> Value:
    axes = dim if rank(input) else None  # unlike elsewhere, an empty list reduces nothing
    return term(
        builder, Term(builder, input, bool).reduce(op_name(builder), axes, keepdim).value
    ).value


@aten("count_nonzero")
def count_nonzero(builder: Builder, input: Value, dim: Any) -> Value:
    return integer(builder, cast(builder, input, bool)).reduce("sum", _axes(input, dim)).value


def _position(builder: Builder, extreme: str, x: Value, dim: int | None, keepdim: bool) -> Any:
    layer = layers.ArgMax if extreme == "max" else layers.ArgMin
    return builder.add(layer, x, axis=_axes(x, dim), keepdims=bool(keepdim))


@aten("max", "min")
def extreme(
    builder: Builder,
    input: Value,
    dim: int | None = None,
    keepdim: bool = False,
    other: Scalar | None = None,
) -> Any:
    name, x = op_name(builder), term(builder, input)
    if other is not None:
        return x.call(f"{name}imum", other).value
    values = x.reduce(name, _axes(input, dim), keepdim).value
    return values if dim is None else (values, _position(builder, name, input, dim, keepdim))


@aten("aminmax")
def both_extremes(builder: Builder, input: Value, dim: int | None, keepdim: bool) -> Any:
    x = term(builder, input)
    return [x.reduce(name, _axes(input, dim), keepdim).value for name in ("min", "max")]


@aten("argmax", "argmin")
def position_of_extreme(builder: Builder, input: Value, dim: int | None, keepdim: bool) -> Any:
    return _position(builder, op_name(builder).removeprefix("arg"), input, dim, keepdim)


@aten("var", "std", "var_mean", "std_mean")
def spread(
    builder: Builder,
    input: Value,
    dim: Any = None,
    unbiased: bool = True,
    correction: Scalar | None = None,
    keepdim: bool = False,
) -> Any:
    function, _, with_mean = op_name(builder).partition("_")
    over = {"axes": _axes(input, dim), "keepdims": bool(keepdim)}
    lost = int(unbiased) if correction is None else correction
    result = builder.add(layers.Reduce, input, function=function, correction=lost, **over)
    return (result, builder.add(layers.Reduce("mean", **over), input)) if with_mean else result


def _norm(x: Term, given: Scalar, axes: Any, keepdim: bool) -> Term:
    order = float(x.builder.known(given, "the order of its norm"))
    if order in (1, 2):
        return x.reduce(f"l{int(order)}", axes, keepdim)
    if math.isinf(order):
        return x.call("abs").reduce("max" if order > 0 else "min", axes, keepdim)
    if order == 0:
        return Term(x.builder, x.test("ne", 0), x.value.dtype).reduce("sum", axes, keepdim)
    return (x.call("abs") ** order).reduce("sum", axes, keepdim) ** (1 / order)


@aten("norm", "linalg_vector_norm", "frobenius_norm")
def vector_norm(
    builder: Builder,
    input: Value,
    p: Scalar | None = None,
    ord: Scalar = 2,
    dim: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
) -> Value:
    return _norm(term(builder, input), ord if p is None else p, _axes(input, dim), keepdim).value


@aten("linalg_norm", "linalg_matrix_norm")
def matrix_norm(
    builder: Builder, input: Value, ord: Any, dim: list[int] | None, keepdim: bool, dtype: Any
) -> Value:
    x, axes = term(builder, input), list(range(rank(input))) if dim is None else dim
    if ord in (None, "fro") or len(axes) == 1:
        return _norm(x, 2 if ord in (None, "fro") else ord, axes, keepdim).value
    if ord not in (1, -1, math.inf, -math.inf):
        raise UnsupportedError(f"a matrix norm of order {ord} needs singular values")
    sums = x.reduce("l1", axes[0 if abs(ord) == 1 else 1], True)
    return sums.reduce("max" if ord > 0 else "min", axes, keepdim).value


@aten("cosine_similarity")
def cosine_similarity(builder: Builder, x1: Value, x2: Value, dim: int, eps: float) -> Value:
    a, b = (term(builder, x) for x in broadcast(builder, [x1, x2]))
    a, b = (x / x.reduce("l2", dim, True).call("maximum", eps) for x in (a, b))
    return (a * b).reduce("sum", dim).value


@aten("dist")
def distance(builder: Builder, input: Value, other: Value, p: Scalar) -> Value:
    return _norm(term(builder, input) - other, p, None, False).value


@aten("pairwise_distance")
def pairwise_distance(
    builder: Builder, x1: Value, x2: Value, p: float, eps: float, keepdim: bool
) -> Value:
    return _norm(term(builder, x1) - x2 + eps, p, -1, keepdim).value


@aten("cdist", "_cdist_forward")
def all_distances(builder: Builder, x1: Value, x2: Value, p: float, compute_mode: Any) -> Value:
    if p != 2:
        rows = term(builder, x1).apply(layers.Unsqueeze, axes=-2)
        return _norm(rows - builder.add(layers.Unsqueeze(-3), x2), p, -1, False).value
    # A product needs no array of all differences, and float64 keeps near points from cancelling.
    swap = [*range(rank(x2) - 2), rank(x2) - 1, rank(x2) - 2]
    a, b = (
        Term(builder, x1, np.float64),
        Term(builder, x2, np.float64).apply(layers.Permute, axes=swap),
    )
    squares = (a * a).reduce("sum", -1, True) + (b * b).reduce("sum", -2, True)
    distances = (squares - a.apply(layers.MatMul, b) * 2).call("maximum", 0).call("sqrt")
    return term(builder, distances.value).value


@aten("cumsum", "cumprod", "logcumsumexp")
def accumulate(builder: Builder, input: Value, dim: int, dtype: Any = None) -> Value:
    function = op_name(builder).replace("cum", "")
    totals = _widened(builder, input).apply(layers.Accumulate, function=function, axis=dim)
    return term(builder, totals.value).value


@aten("cummax", "cummin")
def running_extreme(builder: Builder, input: Value, dim: int) -> Any:
    # Each place looks back over a window as long as the axis, which begins with its first value.
    axis, name = axis_of(input, dim), op_name(builder).removeprefix("cum")
    length = integer(builder, size(builder, input, axis))
    reach = length - 1
    x = term(builder, input).apply(layers.Pad, padding=[[reach.value, 0]], mode="edge", axes=[axis])
    windows = x.apply(layers.Windows, axis=axis, size=length.value)
    layer = layers.ArgMax if name == "max" else layers.ArgMin
    starts = integer(builder, counting(builder, length.value)) - reach
    column = starts.apply(layers.Reshape, shape=[-1] + [1] * (rank(input) - 1 - axis))
    places = column + builder.add(layer(-1, last=True), windows.value)
    return windows.reduce(name, -1).value, places.value


@aten("topk")
def top_k(builder: Builder, input: Value, k: Size, dim: int, largest: bool, sorted: bool) -> Any:
    # Sorted is one of the orders that `sorted=False` allows.
    return builder.add(layers.TopK, input, k=k, axis=dim, largest=bool(largest), outputs=2)


@aten("sort", "argsort")
def sort(builder: Builder, input: Value, dim: int, descending: bool, stable: Any = None) -> Any:
    values, indices = builder.add(layers.TopK(None, dim, bool(descending)), input, outputs=2)
    return indices if op_name(builder) == "argsort" else (values, indices)


@aten("kthvalue", "median")
def ranked(
    builder: Builder,
    input: Value,
    k: Size | None = None,
    dim: int | None = None,
    keepdim: bool = False,
) -> Any:
    whole = dim is None or rank(input) == 0
    x, axis = (reshaped(builder, input, [-1]), 0) if whole else (input, axis_of(input, dim or 0))
    values, indices = builder.add(layers.TopK(None, axis, False), x, outputs=2)
    place = (
        integer(builder, k) - 1
        if k is not None
        else (integer(builder, size(builder, x, axis)) - 1) // 2
    )
    entry = [place.value, (place + 1).value, 1] if keepdim and not whole else place.value
    value = Term(builder, picked(builder, values, axis, entry), dtype_of(input))
    index = integer(builder, picked(builder, indices, axis, entry))
    if k is None and dtype_of(input).kind == "f":  # one NaN makes the median NaN
        largest = term(builder, x).reduce("max", axis, keepdim)
        first = builder.add(layers.ArgMax(axis, bool(keepdim)), x)
        value = value.replaced(largest.test("isnan"), largest)
        index = index.replaced(largest.test("isnan"), first)
    return value.value, index.value


@aten("quantile")
def quantile(
    builder: Builder, input: Value, q: Scalar, dim: int | None, keepdim: bool, interpolation: str
) -> Value:
    total = rank(input)
    if dim is None:
        axes, rows = list(range(total)), reshaped(builder, input, [-1])
    else:
        axes = [axis_of(input, dim)]
        rows = builder.add(layers.Permute(move_axes(total, axes, [0])), input)
    ordered = builder.add(layers.TopK(None, 0, False), rows)
    place = Term(builder, term(builder, q), np.float64) * (
        integer(builder, size(builder, rows, 0)) - 1
    )
    roundings = {"lower": ["floor"], "higher": ["ceil"], "nearest": ["round"]}
    low, high = (roundings.get(interpolation, ["floor", "ceil"]) * 2)[:2]
    below, above = (
        term(
            builder, builder.add(layers.Gather(0), ordered, integer(builder, place.call(how)).value)
        )
        for how in (low, high)
    )
    leading = rank(q) if isinstance(q, Value) else 0
    share = (
        term(builder, 0.5)
        if interpolation == "midpoint"
        else term(builder, place.call("frac").value)
    )
    share = share.apply(layers.Reshape, shape=[-1] * leading + [1] * (total - len(axes)))
    last = term(builder, picked(builder, ordered, 0, -1))  # NaN if any value is
    result = (below if low == high else (above - below) * share + below).replaced(
        last.test("isnan"), last
    )
    if keepdim:
        result = result.apply(layers.Unsqueeze, axes=[leading + axis for axis in axes])
    return result.value
