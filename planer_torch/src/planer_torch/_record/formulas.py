"""The sizes of each op's result, as formulas of the sizes and options that it is given.

A rule gets an `Op` whose numbers are terms or plain numbers. It gives a term or a number for each
axis, or None where it has no formula. `fixed_sizes` and `paths` both read this one table.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from planer_core import leaves
from planer_torch._record.families import END, FACTORIES, PADS, POOLS, RESIZES, Rules, family
from planer_torch._record.terms import Algebra, Term


class Operand(NamedTuple):
    """A tensor, with each of its sizes."""

    term: Term
    sizes: tuple[Any, ...]

    @property
    def is_zero(self) -> bool:
        return self.term.op == "zero constant"


class Op(NamedTuple):
    """`example` is the result's shape, as far as it is known. `on_required` is told of each size
    that the op takes at one value only."""

    name: str
    args: dict[str, Any]
    example: Sequence[int | None]
    algebra: Algebra
    on_required: Callable[[Any, int], None] = lambda size, required: None

    @property
    def rank(self) -> int:
        return len(self.example)

    @property
    def operands(self) -> list[Operand]:
        lists = [given if isinstance(given, list) else [given] for given in self.args.values()]
        return [item for items in lists for item in items if isinstance(item, Operand)]

    @property
    def sizes(self) -> list[Any]:
        return list(self.operands[0].sizes)

    def matched(self, size: Any, other: Any) -> Any:
        """A size that must equal another. That is the better one to know, if it is a number."""
        if not isinstance(other, int):
            return size
        self.on_required(size, other)
        return other

    def if_fixed(self, axis: int, *causes: Any) -> int | None:
        """For a size without a formula: the example's, if none of its causes can change."""
        return None if any(leaves(causes, Term)) else self.example[axis]

    def following(self, count: int) -> list[Any]:
        """The sizes, where each of the last `count` follows from the input's and the options."""
        options = [given for given in self.args.values() if not isinstance(given, Operand)]
        sizes = self.sizes
        return sizes[:-count] + [self.if_fixed(i, sizes[i], options) for i in range(-count, 0)]

    def floor_divide(self, number: Any, divisor: Any) -> Any:
        return self.algebra.compute("floor_divide", number, divisor)

    def plus(self, *numbers: Any) -> Any:
        return self.algebra.total(*[(1, number) for number in numbers])

    def per_axis(self, name: str, count: int, default: Any = None) -> list[Any]:
        given = self.args.get(name) or default
        given = list(given) if isinstance(given, (list, tuple)) else [given]
        return given * count if len(given) == 1 else given


_rule = Rules()


def sizes_of(op: Op, pointwise: bool) -> Sequence[Any]:
    """The result's sizes, with None for each that has no formula."""
    rule = broadcast if pointwise else _rule.get(family(op.name))
    found = rule(op) if rule else None
    return found if found is not None and len(found) == op.rank else [None] * op.rank


def pad_amounts(op: Op) -> Sequence[Any]:
    amounts: Sequence[Any] = op.args["pad" if "pad" in op.args else "padding"]
    return amounts


@_rule(PADS)
def _padded(op: Op) -> list[Any]:
    sizes = op.sizes
    for position, amount in enumerate(pad_amounts(op)):
        sizes[-1 - position // 2] = op.plus(sizes[-1 - position // 2], amount)
    return sizes


def _batch_and_channels(op: Op) -> list[Any]:
    """The sizes of a convolution's result before its spatial ones."""
    weight, groups = op.args["weight"].sizes, op.args["groups"]
    *batch, channels = op.sizes[: 2 - len(weight)]
    if "transpose" in op.name:
        op.matched(channels, weight[0])
        return [*batch, op.algebra.product(weight[1], groups)]
    op.matched(channels, op.algebra.product(weight[1], groups))
    return [*batch, weight[0]]


@_rule("convNd", POOLS)
def _windows(op: Op) -> list[Any]:
    count, algebra = int(re.findall(r"(\d)d", op.name)[0]), op.algebra
    weight = op.args.get("weight")
    kernel = weight.sizes[2:] if weight else op.per_axis("kernel_size", count)
    sizes = _batch_and_channels(op) if weight else op.sizes[:-count]
    if op.args["padding"] == "same":
        return [*sizes, *op.sizes[-count:]]
    if op.args.get("ceil_mode"):
        return op.following(count)
    if op.args["padding"] == "valid":
        op = op._replace(args={**op.args, "padding": 0})
    defaults = {"stride": kernel, "padding": 0, "dilation": 1}
    options = [op.per_axis(name, count, default) for name, default in defaults.items()]
    for size, k, stride, pad, dilation in zip(op.sizes[-count:], kernel, *options, strict=True):
        reach = algebra.product(dilation, op.plus(k, -1))
        room = algebra.total((1, size), (2, pad), (-1, reach), (1, -1))
        sizes.append(op.plus(op.floor_divide(room, stride), 1))
    return sizes


@_rule("conv_transposeNd")
def _spread(op: Op) -> list[Any]:
    kernel, algebra = op.args["weight"].sizes[2:], op.algebra
    count = len(kernel)
    names = "stride", "padding", "dilation", "output_padding"
    options = [op.per_axis(name, count, 0) for name in names]
    sizes = _batch_and_channels(op)
    for size, k, step, pad, gap, extra in zip(op.sizes[-count:], kernel, *options, strict=True):
        spans = algebra.product(op.plus(size, -1), step), algebra.product(op.plus(k, -1), gap)
        sizes.append(op.plus(*spans, algebra.product(-2, pad), extra, 1))
    return sizes


@_rule(RESIZES, "adaptive_max_poolNd")
def _resized(op: Op) -> list[Any]:
    if (wanted := op.args["output_size"]) is not None:
        return [*op.sizes[: -len(wanted)], *wanted]
    scales = op.args["scale_factors"]
    if not all(isinstance(scale, (int, float)) and scale == int(scale) for scale in scales):
        return op.following(len(scales))
    return [*op.sizes[:2], *map(op.algebra.product, op.sizes[2:], map(int, scales))]


@_rule("pixel_shuffle pixel_unshuffle")
def _shuffled(op: Op) -> list[Any]:
    factor = op.args.get("upscale_factor", op.args.get("downscale_factor"))
    change = op.algebra.product if "upscale_factor" in op.args else op.floor_divide
    return [*op.following(3)[:-2], *[change(size, factor) for size in op.sizes[-2:]]]


@_rule("slice")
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


@_rule("split split_with_sizes chunk")
def _split(op: Op) -> list[Any]:
    sizes, axis = op.sizes, op.args["dim"]
    causes = op.args.get("split_sizes") or [sizes[axis], *list(op.args.values())[1:]]
    sizes[axis] = op.if_fixed(axis, causes)
    return sizes


@_rule("cat stack")
def _joined(op: Op) -> list[Any] | None:
    shapes, axis = [tensor.sizes for tensor in op.operands], op.args["dim"] % op.rank
    if len(set(map(len, shapes))) > 1:
        return None
    columns = list(zip(*shapes, strict=True))
    sizes = [min(column, key=lambda size: isinstance(size, Term)) for column in columns]
    if len(sizes) < op.rank:
        sizes.insert(axis, len(shapes))
    else:
        sizes[axis] = op.plus(*columns[axis])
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


@_rule("reshape")
def _reshaped(op: Op) -> list[Any]:
    return _regrouped(op, op.sizes, op.args["shape"])


@_rule("unflatten")
def _unflattened(op: Op) -> list[Any]:
    sizes, axis = op.sizes, op.args["dim"] % len(op.sizes)
    return [*sizes[:axis], *_regrouped(op, [sizes[axis]], op.args["sizes"]), *sizes[axis + 1 :]]


@_rule("flatten")
def _flattened(op: Op) -> list[Any]:
    sizes = op.sizes or [1]
    start, end = op.args["start_dim"] % len(sizes), op.args["end_dim"] % len(sizes) + 1
    return [*sizes[:start], op.algebra.product(*sizes[start:end]), *sizes[end:]]


@_rule("expand repeat")
def _expanded(op: Op) -> list[Any]:
    old = [1] * (op.rank - len(op.sizes)) + op.sizes
    if "repeats" in op.args:
        return list(map(op.algebra.product, old, op.args["repeats"]))
    return [was if new == -1 else new for was, new in zip(old, op.args["size"], strict=True)]


@_rule(FACTORIES)
def _stated(op: Op) -> list[Any]:
    return list(op.args["size"])


@_rule("arange")
def _counted(op: Op) -> list[Any] | None:
    end = op.args["end"]
    plain = op.args.get("start", 0) == 0 and op.args.get("step", 1) == 1
    return [end] if plain and getattr(end, "kind", type(end)) is int else None


@_rule("index")
def _looked_up(op: Op) -> list[Any] | None:
    """`table[positions]`. The result's rank tells that from a mask, unless it has one axis."""
    rows, *others = op.args["indices"]
    if others or rows is None or len(rows.sizes) < 2:
        return None
    return [*rows.sizes, *op.sizes[1:]]


@_rule("matmul mm bmm")
def _multiplied(op: Op) -> list[Any] | None:
    left, right = (tensor.sizes for tensor in op.operands)
    if min(len(left), len(right)) < 2:
        return None
    return [*_common(op, left[:-2], right[:-2]), left[-2], right[-1]]


@_rule("linear")
def _linear(op: Op) -> list[Any]:
    weight = op.args["weight"].sizes
    op.matched(op.sizes[-1], weight[-1])
    return [*op.sizes[:-1], *weight[:-1]]


@_rule("scaled_dot_product_attention")
def _attention(op: Op) -> list[Any]:
    query, key, value = (tensor.sizes for tensor in op.operands[:3])
    own = -3 if op.args.get("enable_gqa") else -2
    return [*_common(op, query[:own], key[:own], value[:own]), *query[own:-1], value[-1]]


@_rule("embedding")
def _embedding(op: Op) -> list[Any]:
    return [*op.args["indices"].sizes, *op.args["weight"].sizes[1:]]


@_rule("grid_sampler")
def _sampled(op: Op) -> list[Any]:
    return [*op.sizes[:2], *op.args["grid"].sizes[1:-1]]


@_rule(
    "to copy fill softmax _softmax log_softmax _log_softmax flip roll cumsum cumprod tril triu "
    "sort argsort prelu gelu silu mish elu selu celu relu6 hardtanh hardswish hardsigmoid "
    "leaky_relu softplus log_sigmoid threshold slice_scatter select_scatter index_put scatter "
    "zeros_like ones_like full_like empty_like channel_shuffle"
)
def _unchanged(op: Op) -> list[Any]:
    return op.sizes


@_rule("batch_norm group_norm instance_norm")
def _per_channel(op: Op) -> list[Any]:
    sizes = op.sizes
    for vector in op.operands[1:]:
        sizes[1] = op.matched(sizes[1], vector.sizes[0])
    return sizes


@_rule("layer_norm rms_norm")
def _layer_norm(op: Op) -> list[Any]:
    stated = op.args["normalized_shape"]
    return [*op.sizes[: -len(stated)], *map(op.matched, op.sizes[-len(stated) :], stated)]


@_rule("lstm gru rnn_tanh rnn_relu")
def _recurrent(op: Op) -> list[Any]:
    """Only the last axis is the same in the output and in the states."""
    weights = [weight.sizes for weight in op.args["params"]]
    op.matched(op.sizes[-1], weights[0][-1])
    return [None, None, op.if_fixed(-1, weights)]


@_rule("select unbind squeeze sum mean prod amax amin argmax argmin any all var std logsumexp")
@_rule("max min norm linalg_vector_norm var_mean std_mean")
def _reduced(op: Op) -> list[Any]:
    if "other" in op.args:
        return broadcast(op)
    sizes, given = op.sizes, op.args.get("dim")
    if not sizes or given in (None, []):
        return [1] * op.rank
    axes = {axis % len(sizes) for axis in leaves(given, int)}
    if op.rank == len(sizes):
        return [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return [size for axis, size in enumerate(sizes) if axis not in axes]


@_rule("unsqueeze")
def _unsqueezed(op: Op) -> list[Any]:
    sizes = op.sizes
    sizes.insert(op.args["dim"] % op.rank, 1)
    return sizes


@_rule("permute")
def _permuted(op: Op) -> list[Any]:
    return [op.sizes[axis] for axis in op.args["dims"]]


@_rule("transpose t")
def _transposed(op: Op) -> list[Any]:
    sizes, one, other = op.sizes, op.args.get("dim0", 0), op.args.get("dim1", -1)
    if sizes:
        sizes[one], sizes[other] = sizes[other], sizes[one]
    return sizes


@_rule("nonzero")
def _nonzero(op: Op) -> list[Any]:
    return [None, len(op.sizes)]


@_rule("where")
def _where(op: Op) -> list[Any] | None:
    return broadcast(op) if len(op.args) > 1 else None


def broadcast(op: Op) -> list[Any]:
    return _common(op, *[tensor.sizes for tensor in op.operands])


def _common(op: Op, *shapes: Sequence[Any]) -> list[Any]:
    def both(one: Any, other: Any) -> Any:
        if one == 1 or other == 1 or one == other:
            return other if one == 1 else one
        if isinstance(one, int) or isinstance(other, int):
            return op.matched(other, one) if isinstance(one, int) else op.matched(one, other)
        is_one = op.algebra.compute("to", op.algebra.compute("eq", one, 1, kind=bool))
        return op.plus(one, op.algebra.product(is_one, op.plus(other, -1)))

    return [
        functools.reduce(both, [shape[axis] for shape in shapes if len(shape) >= -axis], 1)
        for axis in range(-max(map(len, shapes), default=0), 0)
    ]
