"""Comparison and logic"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value, converter
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    DType,
    Scalar,
    Term,
    aten,
    cast,
    dtype_of,
    op_name,
    rank,
    result_dtype,
    term,
)

_RELATIONS = {
    **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}


def _common(first: Scalar, second: Scalar) -> DType:
    """`torch.result_type`, which a boolean result does not give away."""

    def standing(item: Scalar) -> tuple[int, int, DType]:
        if isinstance(item, Value):
            return _CATEGORIES[dtype_of(item).kind], 2 if rank(item) else 1, dtype_of(item)
        # Beside a 0-d integer, which may well be a size, a float keeps Python's precision.
        wide = not any(isinstance(x, Value) and rank(x) for x in (first, second))
        dtype = np.dtype(np.float32 if isinstance(item, float) and not wide else type(item))
        return _CATEGORIES[dtype.kind], 0, np.dtype(np.int64) if dtype.kind == "i" else dtype

    both = standing(first), standing(second)
    highest = max(entry[:2] for entry in both)
    return functools.reduce(np.promote_types, [e[2] for e in both if e[:2] == highest])


@converter("planer::require")
def require(builder: Builder, condition: Value, message: str) -> Any:
    return builder.add(layers.Require, condition, message=message, outputs=0)


@aten(*_RELATIONS)
def compare(builder: Builder, input: Scalar, other: Scalar) -> Value:
    return Term(builder, input, _common(input, other)).test(_RELATIONS[op_name(builder)], other)


@aten("isnan", "isinf", "isposinf", "isneginf", "isfinite")
def classify(builder: Builder, input: Value) -> Any:
    return builder.add(layers.Unary(op_name(builder)), input)


@aten("signbit")
def signbit(builder: Builder, input: Value) -> Value:
    return Term(builder, 1, np.float64).call("copysign", input).test("lt", 0)


@aten("logical_not")
def logical_not(builder: Builder, input: Scalar) -> Value:
    return Term(builder, input, bool).call("not").value


@aten("logical_and", "logical_or", "logical_xor")
def logical(builder: Builder, input: Scalar, other: Scalar) -> Value:
    return Term(builder, input, bool).call(op_name(builder).removeprefix("logical_"), other).value


@aten("where")
def where(
    builder: Builder, condition: Value, input: Scalar | None = None, other: Scalar | None = None
) -> Value | None:
    if input is None or other is None:
        return None  # the form that lists positions
    return term(builder, other).replaced(cast(builder, condition, bool), input).value


@aten("masked_fill")
def masked_fill(builder: Builder, input: Value, mask: Value, value: Scalar) -> Any:
    return where.function(builder, mask, value, input)


@aten("isclose")
def isclose(
    builder: Builder, input: Value, other: Value, rtol: float, atol: float, equal_nan: bool
) -> Value:
    dtype = dtype_of(input) if dtype_of(input).kind == "f" else np.float32
    a, b = Term(builder, input, dtype), Term(builder, other, dtype)
    gap = (a - b).call("abs")
    near = term(builder, gap.test("le", b.call("abs") * rtol + atol))
    close = near.call("and", gap.test("isfinite")).call("or", a.test("eq", b))
    if equal_nan:
        close = close.call("or", term(builder, a.test("isnan")).call("and", b.test("isnan")))
    return close.value


@aten("isin")
def isin(
    builder: Builder, elements: Value, test_elements: Value, assume_unique: bool, invert: bool
) -> Value:
    column = Term(builder, elements, _common(elements, test_elements))
    row = builder.add(layers.Reshape([-1]), test_elements)
    equal = term(builder, column.apply(layers.Unsqueeze, axes=-1).test("eq", row))
    found = equal.reduce("any", -1)
    return (found.call("not") if invert else found).value


@aten("bucketize", "searchsorted")
def bucketize(
    builder: Builder,
    input: Scalar,
    right: bool,
    out_int32: bool,
    boundaries: Value | None = None,
    sorted_sequence: Value | None = None,
    side: str | None = None,
) -> Value:
    edges = boundaries or sorted_sequence
    if edges is None:
        raise UnsupportedError("it has no boundaries")
    column = Term(builder, input, _common(input, edges)).apply(layers.Unsqueeze, axes=-1)
    row = builder.add(layers.Unsqueeze(-2), edges) if rank(edges) > 1 else edges
    # Counting the edges that are not beyond a value puts NaN last, as PyTorch does.
    beyond = Term(builder, column.test("lt" if right or side == "right" else "le", row), bool)
    count = Term(builder, beyond.call("not"), np.int64).reduce("sum", -1)
    return cast(builder, count.value, result_dtype(builder))
