"""Which sizes of a result are provably fixed. Converters rely on those, so in doubt none is.

Trying other input sizes could not tell: `x[:7]` has seven rows at every size but the smallest.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import torch

from planer_core import leaves
from planer_torch._record.families import FACTORIES, PADS, POOLS, RESIZES, Rules, family
from planer_torch._record.symbols import Axis, Call, Number, Size, Tracked, contains, fix, resolved

# A rule takes the arguments and the example's shape. It gives None for a size that may change.
_Sizes = Sequence[Size | None]
_rule = Rules()
_SHAPED_BY_DATA = re.compile(
    "nonzero.*|argwhere|masked_select|_?unique.*|bincount|repeat_interleave|one_hot|where"
)


def result_sizes(call: Call, result: torch.Tensor) -> tuple[Size, ...]:
    """The sizes of one result of `call`."""
    name, shape = call.name.removeprefix("aten::"), result.shape
    rule = _broadcast if is_pointwise(call) else _rule.get(family(name))
    found = rule(call.args, shape) if rule else None
    if found is None or len(found) != len(shape):
        found = [None] * len(shape)
    from_data = None in found and _may_follow_data(call, name, result)
    return tuple(
        size if size is not None and _example(size) == example else Axis(example, from_data)
        for size, example in zip(found, shape, strict=True)
    )


def is_pointwise(call: Call) -> bool:
    tagged = call.op is not None and torch.Tag.pointwise in call.op.tags
    return tagged or call.name in ("aten::floor_divide", "aten::rsub", "aten::masked_fill")


def _example(size: Size) -> int:
    return size.example if isinstance(size, Axis) else size


def _may_follow_data(call: Call, name: str, result: torch.Tensor) -> bool:
    """A wrong no is harmless here: a refusal while converting becomes one at run time."""
    tensors = list(leaves(call.args, Tracked))
    masks = name == "index" and any(t.example.dtype == torch.bool for t in tensors[1:])
    picks = "::" in name and not result.is_floating_point()  # a custom op such as NMS
    if masks or picks or _SHAPED_BY_DATA.fullmatch(name):
        return any(tensor.from_data for tensor in tensors)
    axes = leaves([tensor.sizes for tensor in tensors], Axis)
    return any(item.from_data for item in (*axes, *leaves(call.args, Number)))


def _first(args: dict[str, Any]) -> list[Size]:
    tensor: Tracked = next(leaves(args, Tracked))
    return tensor.dims


def _stated(size: Any) -> Size | None:
    """The size that an argument asks for."""
    if isinstance(size, Number):
        return None if size.axis is None else resolved(size.axis)
    return size if size >= 0 else None


def _if_fixed(example: int, *causes: Any) -> int | None:
    """The example's size, if nothing that it follows from can change."""
    return None if contains(causes, (Axis, Number, Tracked)) else example


def _common(shapes: Sequence[Sequence[Size]]) -> list[Size | None]:
    rank = max(map(len, shapes), default=0)
    sizes: list[Size | None] = []
    for axis in range(-rank, 0):
        column = {shape[axis] for shape in shapes if len(shape) >= -axis} - {1}
        fixed = [size for size in column if isinstance(size, int)]
        for size in column:
            if fixed and _example(size) == fixed[0]:
                fix(size)
        sizes.append(fixed[0] if fixed else None if len(column) > 1 else next(iter(column), 1))
    return sizes


def _broadcast(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return _common([tensor.dims for tensor in leaves(args, Tracked)])


@_rule("where")
def _where(args: dict[str, Any], shape: Sequence[int]) -> _Sizes | None:
    return _broadcast(args, shape) if len(args) > 1 else None


@_rule(
    "to copy fill softmax _softmax log_softmax _log_softmax flip roll cumsum cumprod tril triu "
    "sort argsort prelu gelu silu mish elu selu celu relu6 hardtanh hardswish hardsigmoid "
    "leaky_relu softplus log_sigmoid threshold slice_scatter select_scatter index_put scatter "
    "zeros_like ones_like full_like empty_like channel_shuffle"
)
def _unchanged(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return _first(args)


@_rule("batch_norm group_norm instance_norm")
def _per_channel(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes = _first(args)
    for vector in list(leaves(args, Tracked))[1:]:
        if isinstance(vector.dims[0], int):
            fix(sizes[1])
            sizes[1] = shape[1]
    return sizes


@_rule("layer_norm rms_norm")
def _layer_norm(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    for size, stated in zip(_first(args)[::-1], args["normalized_shape"][::-1], strict=False):
        if isinstance(stated, int):
            fix(size)
    return _first(args)


@_rule("lstm gru rnn_tanh rnn_relu")
def _recurrent(args: dict[str, Any], shape: Sequence[int]) -> _Sizes | None:
    """Only the last axis is the same in the output and in the states."""
    if any(_if_fixed(0, w.dims) is None for w in args["params"]):
        return None
    fix(_first(args)[-1])
    return [None, None, shape[-1]]


@_rule("convNd conv_transposeNd")
def _convolution(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes, weight = _first(args), args["weight"].dims
    channel = len(sizes) - len(weight) + 1
    options = [given for given in args.values() if not isinstance(given, Tracked)]
    if _if_fixed(0, weight, options) is None:
        return [*sizes[:channel], *[None] * (len(sizes) - channel)]
    fix(sizes[channel])
    spatial = [_if_fixed(shape[axis], sizes[axis]) for axis in range(channel + 1, len(sizes))]
    return [*sizes[:channel], shape[channel], *spatial]


@_rule("linear")
def _linear(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes, weight = _first(args), args["weight"].dims
    if isinstance(weight[-1], int):
        fix(sizes[-1])
    return [*sizes[:-1], *weight[:-1]]


@_rule("matmul mm bmm")
def _matmul(args: dict[str, Any], shape: Sequence[int]) -> _Sizes | None:
    left, right = (tensor.dims for tensor in args.values())
    if min(len(left), len(right)) < 2:
        return None
    return [*_common([left[:-2], right[:-2]]), left[-2], right[-1]]


@_rule("scaled_dot_product_attention")
def _attention(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    query, key, value = (args[name].dims for name in ("query", "key", "value"))
    if args.get("enable_gqa"):
        return [*_common([query[:-3], key[:-3], value[:-3]]), *query[-3:-1], value[-1]]
    return [*_common([query[:-2], key[:-2], value[:-2]]), query[-2], value[-1]]


@_rule("embedding")
def _embedding(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [*args["indices"].dims, *args["weight"].dims[1:]]


@_rule(POOLS)
def _pool(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes = _first(args)
    kept = min(2, len(sizes) - len(args["kernel_size"])) if len(args["kernel_size"]) > 1 else 1
    # With one kernel size the number of pooled axes is unclear, but the first is never one.
    return [*sizes[:kept], *_recomputed(args, shape)[kept:]]


def _recomputed(args: dict[str, Any], shape: Sequence[int]) -> list[int | None]:
    """For ops in which each size follows from the same axis of the input and from the options."""
    options = list(leaves(args, Number))
    return [_if_fixed(n, size, options) for n, size in zip(shape, _first(args), strict=True)]


@_rule(RESIZES, "adaptive_max_poolNd")
def _resize(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes, wanted = _first(args), args["output_size"]
    if wanted is None:
        return [*sizes[:2], *_recomputed(args, shape)[2:]]
    return [*sizes[: -len(wanted)], *map(_stated, wanted)]


@_rule("grid_sampler")
def _grid_sampler(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [*_first(args)[:2], *args["grid"].dims[1:-1]]


@_rule(PADS)
def _pad(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    kept = len(shape) - len(args.get("pad", args.get("padding", ()))) // 2
    return [*_first(args)[:kept], *_recomputed(args, shape)[kept:]]


@_rule("pixel_shuffle pixel_unshuffle")
def _pixel_shuffle(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [*_first(args)[:-3], *_recomputed(args, shape)[-3:]]


@_rule("slice split split_with_sizes chunk")
def _along_axis(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes: list[Size | None] = [*_first(args)]
    stated = "split_sizes" in args and not any(leaves(args, Number))
    sizes[args["dim"]] = shape[args["dim"]] if stated else _recomputed(args, shape)[args["dim"]]
    return sizes


@_rule("cat stack")
def _join(args: dict[str, Any], shape: Sequence[int]) -> _Sizes | None:
    shapes, axis = [tensor.dims for tensor in args["tensors"]], args["dim"] % len(shape)
    if len(set(map(len, shapes))) > 1:
        return None
    columns = list(zip(*shapes, strict=True))
    sizes: list[Size | None] = [min(c, key=lambda size: isinstance(size, Axis)) for c in columns]
    if len(sizes) < len(shape):
        sizes.insert(axis, len(shapes))
    else:
        sizes[axis] = _if_fixed(shape[axis], columns[axis])
    return sizes


@_rule("select unbind squeeze sum mean prod amax amin argmax argmin any all var std logsumexp")
@_rule("max min norm linalg_vector_norm var_mean std_mean")
def _reduce(args: dict[str, Any], shape: Sequence[int]) -> _Sizes | None:
    if "other" in args:
        return _broadcast(args, shape)
    sizes, given = _first(args), args.get("dim")
    if not sizes or given in (None, []):
        return [1] * len(shape)
    axes = {axis % len(sizes) for axis in leaves(given, int)}
    if len(shape) == len(sizes):
        return [1 if axis in axes else size for axis, size in enumerate(sizes)]
    return [size for axis, size in enumerate(sizes) if axis not in axes]


@_rule("unsqueeze")
def _unsqueeze(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes = _first(args)
    sizes.insert(args["dim"] % len(shape), 1)
    return sizes


@_rule("permute")
def _permute(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [_first(args)[axis] for axis in args["dims"]]


@_rule("transpose t")
def _transpose(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes, one, other = _first(args), args.get("dim0", 0), args.get("dim1", -1)
    if sizes:
        sizes[one], sizes[other] = sizes[other], sizes[one]
    return sizes


@_rule("flatten")
def _flatten(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes = _first(args) or [1]
    start, end = args["start_dim"] % len(sizes), args["end_dim"] % len(sizes) + 1
    merged = sizes[start] if end == start + 1 else _if_fixed(shape[start], sizes[start:end])
    return [*sizes[:start], merged, *sizes[end:]]


def _regrouped(old: list[Size], wanted: Sequence[Any], shape: Sequence[int]) -> _Sizes:
    sizes = [_stated(size) for size in wanted]
    if -1 in wanted and sizes.count(None) == 1:
        left = [size for size in old if isinstance(size, Axis)]
        stated = [size for size in sizes if isinstance(size, Axis)]
        position = wanted.index(-1)
        if sorted(map(id, left)) == sorted(map(id, stated)):
            sizes[position] = shape[position]
        elif len(left) == 1 and not stated and left[0].example == shape[position] > 0:
            sizes[position] = left[0]
    return sizes


@_rule("reshape")
def _reshape(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return _regrouped(_first(args), args["shape"], shape)


@_rule("unflatten")
def _unflatten(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    sizes = _first(args)
    axis = args["dim"] % len(sizes)
    parts = _regrouped([sizes[axis]], args["sizes"], shape[axis:])
    return [*sizes[:axis], *parts, *sizes[axis + 1 :]]


@_rule("expand")
def _expand(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    old = [1] * (len(shape) - len(_first(args))) + _first(args)
    return [was if new == -1 else _stated(new) for was, new in zip(old, args["size"], strict=True)]


@_rule(FACTORIES)
def _factory(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [_stated(size) for size in args["size"]]


@_rule("nonzero")
def _nonzero(args: dict[str, Any], shape: Sequence[int]) -> _Sizes:
    return [None, shape[1]]
