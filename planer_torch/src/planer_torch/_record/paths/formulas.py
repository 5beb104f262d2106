"""What is known of ops by their definition: the sizes that they give, and when they do nothing.

A rule gets an `Op` whose numbers are terms or plain numbers.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from planer_torch._record.families import (
    END,
    FACTORIES,
    PADS,
    POOLS,
    RESIZES,
    Rules,
    family,
    is_whole_slice,
)
from planer_torch._record.paths.terms import Algebra, Term


class Operand(NamedTuple):
    """A tensor, with each of its sizes."""

    term: Term
    sizes: tuple[Any, ...]

    @property
    def is_zero(self) -> bool:
        return self.term.op == "zero constant"


class Op(NamedTuple):
    name: str
    args: dict[str, Any]
    rank: int
    algebra: Algebra

    @property
    def sizes(self) -> list[Any]:
        return list(self.args["input"].sizes)

    def floor_divide(self, number: Any, divisor: Any) -> Any:
        return self.algebra.compute("floor_divide", number, divisor)

    def plus(self, *numbers: Any) -> Any:
        return self.algebra.total(*[(1, number) for number in numbers])

    def per_axis(self, name: str, count: int, default: Any = None) -> list[Any]:
        given = self.args.get(name) or default
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        return given * count if len(given) == 1 else given


_size_rule = Rules()  # each gives the result's sizes, or None
_identity_rule = Rules()  # each tells whether the result is the input


def sizes_of(op: Op, pointwise: bool) -> Sequence[Any]:
    """The result's sizes, with None for each that has no formula."""
    rule = _broadcast if pointwise else _size_rule.get(family(op.name))
    found = rule(op) if rule else None
    return found if found is not None and len(found) == op.rank else [None] * op.rank


def unchanged(op: Op) -> Operand | None:
    """The operand that is also the result, whatever its values, provided that it has its type."""
    if family(op.name) == "cat":
        axis = op.args["dim"]
        parts = [t for t in op.args["tensors"] if len(t.sizes) != op.rank or t.sizes[axis] != 0]
        return parts[0] if [len(part.sizes) for part in parts] == [op.rank] else None
    rule, operand = _identity_rule.get(family(op.name)), op.args.get("input")
    if rule and isinstance(operand, Operand) and len(operand.sizes) == op.rank and rule(op):
        return operand
    return None


def respelled(op: Op) -> dict[str, Any]:
    """The arguments, with one spelling for options that make no difference here."""
    if family(op.name) == "scaled_dot_product_attention" and op.args["key"].sizes[-2] == 1:
        return {**op.args, "is_causal": False}  # every query may see the first key
    return op.args


def _amounts(op: Op) -> Sequence[Any]:
    amounts: Sequence[Any] = op.args["pad" if "pad" in op.args else "padding"]
    return amounts


@_identity_rule(PADS)
def _pads_nothing(op: Op) -> bool:
    return all(amount == 0 for amount in _amounts(op))


@_identity_rule("slice")
def _takes_all(op: Op) -> bool:
    return is_whole_slice(op.args, op.sizes[op.args["dim"]])


@_identity_rule("reshape expand repeat")
def _keeps_its_shape(op: Op) -> bool:
    return list(sizes_of(op, False)) == op.sizes


@_identity_rule(RESIZES)
def _keeps_its_grid(op: Op) -> bool:
    """A scale that is stated moves the samples, even where the size stays."""
    scales = [given for name, given in op.args.items() if name.startswith("scale")]
    return all(scale is None for scale in scales) and _keeps_its_shape(op)


@_identity_rule("roll")
def _rolls_nothing(op: Op) -> bool:
    return all(shift == 0 for shift in op.per_axis("shifts", 1, 0))


@_identity_rule("add sub mul div")
def _has_a_neutral_operand(op: Op) -> bool:
    other, neutral = op.args["other"], 0 if family(op.name) in ("add", "sub") else 1
    if isinstance(other, Operand):
        return neutral == 0 and other.is_zero and _broadcast(op) == op.sizes
    return other == neutral and op.args.get("rounding_mode") is None


@_size_rule(PADS)
def _padded(op: Op) -> list[Any]:
    sizes = op.sizes
    for position, amount in enumerate(_amounts(op)):
        sizes[-1 - position // 2] = op.plus(sizes[-1 - position // 2], amount)
    return sizes


@_size_rule("convNd", POOLS)
def _windows(op: Op) -> list[Any] | None:
    count, algebra = int(re.findall(r"(\d)d", op.name)[0]), op.algebra
    weight = op.args.get("weight")
    kernel = weight.sizes[2:] if weight else op.per_axis("kernel_size", count)
    if op.args["padding"] == "same":
        return [*[None] * (op.rank - count), *op.sizes[-count:]]
    if op.args.get("ceil_mode") or op.args["padding"] == "valid":
        return None
    defaults = {"stride": kernel, "padding": 0, "dilation": 1}
    options = [op.per_axis(name, count, default) for name, default in defaults.items()]
    sizes = [None] * (op.rank - count) if weight else op.sizes[:-count]
    for size, k, stride, pad, dilation in zip(op.sizes[-count:], kernel, *options, strict=True):
        reach = algebra.product(dilation, op.plus(k, -1))
        room = algebra.total((1, size), (2, pad), (-1, reach), (1, -1))
        sizes.append(op.plus(op.floor_divide(room, stride), 1))
    return sizes


@_size_rule("conv_transposeNd")
def _spread(op: Op) -> list[Any]:
    kernel, algebra = op.args["weight"].sizes[2:], op.algebra
    count = len(kernel)
    names = "stride", "padding", "dilation", "output_padding"
    options = [op.per_axis(name, count, 0) for name in names]
    sizes = [None] * (op.rank - count)
    for size, k, step, pad, gap, extra in zip(op.sizes[-count:], kernel, *options, strict=True):
        spans = algebra.product(op.plus(size, -1), step), algebra.product(op.plus(k, -1), gap)
        sizes.append(op.plus(*spans, algebra.product(-2, pad), extra, 1))
    return sizes


@_size_rule(RESIZES)
def _resized(op: Op) -> list[Any] | None:
    if (wanted := op.args["output_size"]) is not None:
        return [*op.sizes[: -len(wanted)], *wanted]
    scales = op.args["scale_factors"]
    if not all(isinstance(scale, (int, float)) and scale == int(scale) for scale in scales):
        return None
    return [*op.sizes[:2], *map(op.algebra.product, op.sizes[2:], map(int, scales))]


@_size_rule("pixel_shuffle pixel_unshuffle")
def _shuffled(op: Op) -> list[Any]:
    factor = op.args.get("upscale_factor", op.args.get("downscale_factor"))
    change = op.algebra.product if "upscale_factor" in op.args else op.floor_divide
    return [*[None] * (op.rank - 2), *[change(size, factor) for size in op.sizes[-2:]]]


@_size_rule("slice")
def _sliced(op: Op) -> list[Any]:
    sizes, algebra = op.sizes, op.algebra
    size, step = sizes[op.args["dim"]], op.args["step"]

    def position(given: Any) -> Any:
        if given == 0 or given == size:
            return given
        if isinstance(given, int) and given > 0:
            return size if given == END else algebra.compute("minimum", given, size)
        wraps = algebra.compute("to", algebra.compute("lt", given, 0, kind=bool))
        inside = algebra.compute("maximum", op.plus(given, algebra.product(wraps, size)), 0)
        return algebra.compute("minimum", inside, size)

    start, end = op.args["start"] or 0, END if op.args["end"] is None else op.args["end"]
    length = algebra.total((1, position(end)), (-1, position(start)))
    if start != 0 and end != END:
        length = algebra.compute("maximum", length, 0)
    sizes[op.args["dim"]] = op.floor_divide(op.plus(length, step, -1), step)
    return sizes


@_size_rule("cat")
def _joined(op: Op) -> list[Any] | None:
    shapes, axis = [tensor.sizes for tensor in op.args["tensors"]], op.args["dim"]
    if any(len(shape) != op.rank for shape in shapes):
        return None
    sizes = list(shapes[0])
    sizes[axis] = op.plus(*[shape[axis] for shape in shapes])
    return sizes


def _regrouped(op: Op, old: Sequence[Any], wanted: Sequence[Any]) -> list[Any]:
    if -1 not in wanted:
        return list(wanted)
    left, stated = list(old), []
    for size in wanted:
        if size in left:
            left.remove(size)
        elif size != -1:
            stated.append(size)
    rest = op.floor_divide(op.algebra.product(*left), op.algebra.product(*stated))
    return [rest if size == -1 else size for size in wanted]


@_size_rule("reshape")
def _reshaped(op: Op) -> list[Any]:
    return _regrouped(op, op.sizes, op.args["shape"])


@_size_rule("unflatten")
def _unflattened(op: Op) -> list[Any]:
    sizes, axis = op.sizes, op.args["dim"] % len(op.sizes)
    return [*sizes[:axis], *_regrouped(op, [sizes[axis]], op.args["sizes"]), *sizes[axis + 1 :]]


@_size_rule("flatten")
def _flattened(op: Op) -> list[Any]:
    sizes = op.sizes or [1]
    start, end = op.args["start_dim"] % len(sizes), op.args["end_dim"] % len(sizes) + 1
    return [*sizes[:start], op.algebra.product(*sizes[start:end]), *sizes[end:]]


@_size_rule("expand repeat")
def _expanded(op: Op) -> list[Any]:
    old = [1] * (op.rank - len(op.sizes)) + op.sizes
    if "repeats" in op.args:
        return list(map(op.algebra.product, old, op.args["repeats"]))
    return [was if new == -1 else new for was, new in zip(old, op.args["size"], strict=True)]


@_size_rule(FACTORIES)
def _stated(op: Op) -> list[Any]:
    return list(op.args["size"])


@_size_rule("arange")
def _counted(op: Op) -> list[Any] | None:
    end = op.args["end"]
    plain = op.args.get("start", 0) == 0 and op.args.get("step", 1) == 1
    return [end] if plain and getattr(end, "kind", type(end)) is int else None


@_size_rule("index")
def _looked_up(op: Op) -> list[Any] | None:
    """`table[positions]`. The result's rank tells that from a mask, unless it has one axis."""
    rows, *others = op.args["indices"]
    if others or rows is None or len(rows.sizes) < 2:
        return None
    return [*rows.sizes, *op.sizes[1:]]


@_size_rule("matmul")
def _multiplied(op: Op) -> list[Any] | None:
    if min(len(tensor.sizes) for tensor in op.args.values()) < 2:
        return None
    return [*_broadcast(op, skipped=2), None, None]


def _broadcast(op: Op, skipped: int = 0) -> list[Any]:
    def both(one: Any, other: Any) -> Any:
        if one == 1 or other == 1 or one == other:
            return other if one == 1 else one
        is_one = op.algebra.compute("to", op.algebra.compute("eq", one, 1, kind=bool))
        return op.plus(one, op.algebra.product(is_one, op.plus(other, -1)))

    shapes = [given.sizes for given in op.args.values() if isinstance(given, Operand)]
    return [
        functools.reduce(both, [shape[axis] for shape in shapes if len(shape) >= -axis], 1)
        for axis in range(-op.rank, -skipped)
    ]
