"""Which sizes of a result are provably fixed. Converters rely on those, so in doubt none is.

Trying other input sizes could not tell: `x[:7]` has seven rows at every size but the smallest.
"""

from __future__ import annotations

import re
from typing import Any

import torch

from planer_core import leaves, map_leaves
from planer_torch._record.formulas import Op, Operand, sizes_of
from planer_torch._record.symbols import SYMBOLS, Axis, Call, Number, Size, Tracked, fix, resolved
from planer_torch._record.terms import Algebra, Term

_SHAPED_BY_DATA = re.compile(
    "nonzero.*|argwhere|masked_select|_?unique.*|bincount|repeat_interleave|one_hot|where"
)


def result_sizes(call: Call, result: torch.Tensor) -> tuple[Size, ...]:
    """The sizes of one result of `call`: each a number, an axis that it was given, or a new one."""
    algebra = Algebra({})
    axes: dict[Term, Size] = {}

    def size_term(size: Size) -> Any:
        if isinstance(size, int):
            return size
        axes[term := algebra.term("axis", size, kind=int)] = size
        return term

    def as_term(symbol: Tracked | Number) -> Any:
        if isinstance(symbol, Tracked):
            return Operand(algebra.term("input", symbol), tuple(map(size_term, symbol.dims)))
        if symbol.axis is None:
            return algebra.term("item", symbol, kind=type(symbol.example))
        return size_term(resolved(symbol.axis))

    def on_required(term: Any, required: int) -> None:
        if term in axes and _example(axes[term]) == required:
            fix(axes[term])

    op = Op(call.name, map_leaves(call.args, SYMBOLS, as_term), result.shape, algebra, on_required)
    formulas = sizes_of(op, is_pointwise(call))
    found = [size if isinstance(size, int) else axes.get(size) for size in formulas]
    from_data = None in found and _may_follow_data(call, result)
    return tuple(
        resolved(size) if size is not None and _example(size) == n else Axis(n, from_data)
        for size, n in zip(found, result.shape, strict=True)
    )


def is_pointwise(call: Call) -> bool:
    tagged = call.op is not None and torch.Tag.pointwise in call.op.tags
    return tagged or call.name in ("aten::floor_divide", "aten::rsub", "aten::masked_fill")


def _example(size: Size) -> int:
    return size.example if isinstance(size, Axis) else size


def _may_follow_data(call: Call, result: torch.Tensor) -> bool:
    """A wrong no is harmless here: a refusal while converting becomes one at run time."""
    name, tensors = call.name.removeprefix("aten::"), list(leaves(call.args, Tracked))
    masks = name == "index" and any(t.example.dtype == torch.bool for t in tensors[1:])
    picks = "::" in name and not result.is_floating_point()  # a custom op such as NMS
    if masks or picks or _SHAPED_BY_DATA.fullmatch(name):
        return any(tensor.from_data for tensor in tensors)
    axes = leaves([tensor.sizes for tensor in tensors], Axis)
    return any(item.from_data for item in (*axes, *leaves(call.args, Number)))
