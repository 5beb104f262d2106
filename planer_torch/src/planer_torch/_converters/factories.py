"""New tensors"""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Value
from planer_layers_basic.graphs import Builder
from planer_torch._converters.common import (
    Scalar,
    Size,
    Term,
    aten,
    counting,
    filled,
    integer,
    literal,
    op_name,
    result_dtype,
    sizes,
    stacked,
    term,
)

_CONTENTS = ("zeros", "ones", "full", "empty")


@aten(
    *_CONTENTS,
    *(f"new_{kind}" for kind in _CONTENTS),
    *(f"{kind}_like" for kind in _CONTENTS),
    "empty_strided",
    "new_empty_strided",
    "empty_permuted",
)
def full(
    builder: Builder,
    input: Value | None = None,
    size: list[Size] | None = None,
    fill_value: Scalar = 0,
    dtype: Any = None,
    stride: Any = None,  # these two only lay out memory
    physical_layout: Any = None,
) -> Value:
    """An empty tensor may hold anything, so it holds zeros."""
    value = term(builder, 1 if "ones" in op_name(builder) else fill_value).value
    shape = sizes(builder, input) if size is None and input is not None else size
    return filled(builder, shape or [], literal(value), result_dtype(builder))


@aten("fill", "zero", "copy")
def overwrite(builder: Builder, input: Value, value: Scalar = 0, src: Scalar | None = None) -> Any:
    contents = term(builder, value if src is None else src).value
    return builder.add(layers.Expand, contents, shape=sizes(builder, input))


@aten("scalar_tensor", "tensor", "as_tensor")
def from_numbers(builder: Builder, dtype: Any, **data: Any) -> Value:
    def gathered(item: Any) -> Value:
        if isinstance(item, list):
            return stacked(builder, [gathered(entry) for entry in item])
        return term(builder, item).value

    (contents,) = data.values()  # its name differs from overload to overload
    return gathered(contents)


@aten("arange")
def arange(builder: Builder, end: Scalar, dtype: Any, start: Scalar = 0, step: Scalar = 1) -> Any:
    kind = result_dtype(builder).name
    return builder.add(layers.Arange, start=start, stop=end, step=step, dtype=kind)


@aten("linspace")
def linspace(builder: Builder, start: Scalar, end: Scalar, steps: Size, dtype: Any) -> Value:
    # As in PyTorch, each half counts from its own end, so that both ends are exact.
    first, last = (Term(builder, term(builder, bound), np.float64) for bound in (start, end))
    place, gaps = Term(builder, counting(builder, steps), np.float64), integer(builder, steps) - 1
    step = (last - first) / gaps.call("maximum", 1)
    in_first_half = place.test("lt", (integer(builder, steps) // 2).call("maximum", 1))
    values = ((place - gaps) * step + last).replaced(in_first_half, place * step + first)
    return term(builder, values.value).value


@aten("eye")
def eye(builder: Builder, n: Size, dtype: Any, m: Size | None = None) -> Value:
    rows = integer(builder, counting(builder, n)).apply(layers.Unsqueeze, axes=1)
    return term(builder, rows.test("eq", counting(builder, n if m is None else m))).value
