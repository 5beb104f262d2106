"""When an op, by its definition, gives its input back."""

from __future__ import annotations

from typing import Any

from planer_torch._record.families import PADS, RESIZES, Rules, family, is_whole_slice
from planer_torch._record.formulas import Op, Operand, broadcast, pad_amounts, sizes_of

_rule = Rules()  # each tells whether the result is the input


def unchanged(op: Op) -> Operand | None:
    """The operand that is also the result, whatever its values, provided that it has its type."""
    if family(op.name) == "cat":
        axis = op.args["dim"]
        parts = [t for t in op.args["tensors"] if len(t.sizes) != op.rank or t.sizes[axis] != 0]
        return parts[0] if [len(part.sizes) for part in parts] == [op.rank] else None
    rule, operand = _rule.get(family(op.name)), op.args.get("input")
    if rule and isinstance(operand, Operand) and len(operand.sizes) == op.rank and rule(op):
        return operand
    return None


def respelled(op: Op) -> dict[str, Any]:
    """The arguments, with one spelling for options that make no difference here."""
    if family(op.name) == "scaled_dot_product_attention" and op.args["key"].sizes[-2] == 1:
        return {**op.args, "is_causal": False}  # every query may see the first key
    return op.args


@_rule(PADS)
def _pads_nothing(op: Op) -> bool:
    return all(amount == 0 for amount in pad_amounts(op))


@_rule("slice")
def _takes_all(op: Op) -> bool:
    return is_whole_slice(op.args, op.sizes[op.args["dim"]])


@_rule("reshape expand repeat")
def _keeps_its_shape(op: Op) -> bool:
    return list(sizes_of(op, False)) == op.sizes


@_rule(RESIZES)
def _keeps_its_grid(op: Op) -> bool:
    """A scale that is stated moves the samples, even where the size stays."""
    scales = [given for name, given in op.args.items() if name.startswith("scale")]
    return all(scale is None for scale in scales) and _keeps_its_shape(op)


@_rule("roll")
def _rolls_nothing(op: Op) -> bool:
    return all(shift == 0 for shift in op.per_axis("shifts", 1, 0))


@_rule("add sub mul div")
def _has_a_neutral_operand(op: Op) -> bool:
    other, neutral = op.args["other"], 0 if family(op.name) in ("add", "sub") else 1
    if isinstance(other, Operand):
        return neutral == 0 and other.is_zero and broadcast(op) == op.sizes
    return other == neutral and op.args.get("rounding_mode") is None
