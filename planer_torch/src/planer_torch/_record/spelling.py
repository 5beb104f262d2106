"""Gives the front ends one spelling for each op, and drops the ops that change nothing."""

from __future__ import annotations

from dataclasses import replace as changed
from typing import Any

import torch

from planer_core import leaves, map_leaves
from planer_torch._compat.internals import shares_memory
from planer_torch._record import fixed_sizes, schemas
from planer_torch._record.families import Rules, is_whole_slice
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Call, Number, Tracked, examples

aten = torch.ops.aten
handles = Rules()  # each takes the recorder and the call
_RENAMED = {
    "concat": "cat",
    "concatenate": "cat",
    "unsafe_split": "split",
    "unsafe_chunk": "chunk",
    **{f"__{prefix}{op}__": f"bitwise_{op}" for op in ("and", "or", "xor") for prefix in ("", "i")},
}


def record_pure(recorder: Recorder, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Apply an overload that writes to none of its arguments."""
    return respell(recorder, fitted_to_schema(recorder, schemas.bind(op, *args, **kwargs)))


def fitted_to_schema(recorder: Recorder, call: Call) -> Call:
    """The call with tensors where the op takes no numbers, and with plain numbers for axes."""
    args = dict(call.args)
    for position, parameter in enumerate(schemas.parameters(call.op)):
        given = args[parameter.name]
        if parameter.kind in ("List[Tensor]", "List[Optional[Tensor]]"):
            args[parameter.name] = map_leaves(given, (Number, int, float), recorder.tensor)
        elif parameter.is_tensor and given is not None and not fixed_sizes.is_pointwise(call):
            args[parameter.name] = recorder.tensor(given, exact=position == 0 and "dtype" in args)
        elif parameter.name in ("dim", "dims"):
            args[parameter.name] = map_leaves(given, Number, recorder.pin)
    return changed(call, args=args)


def respell(recorder: Recorder, call: Call) -> Any:
    """Record a call that writes to none of its arguments."""
    name = call.name.removeprefix("aten::")
    if name in _RENAMED:
        name = _RENAMED[name]
        call = changed(call, name=f"aten::{name}")
    return handles[name](recorder, call) if name in handles else recorder.apply(call)


def _same_contents(recorder: Recorder, source: Tracked, result: torch.Tensor) -> Tracked:
    if shares_memory(result, source.example):
        return source
    return Tracked(result, recorder.value(source), source.sizes, source.from_data)


@handles("contiguous clone detach alias lift_fresh lift_fresh_copy resolve_conj resolve_neg")
@handles("detach_copy alias_copy cpu positive")
def _nothing(recorder: Recorder, call: Call) -> Any:
    source = recorder.tensor(call.args["input"])
    return _same_contents(recorder, source, call.run(examples({**call.args, "input": source})))


@handles("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def _dropout(recorder: Recorder, call: Call) -> Any:
    return recorder.apply(call) if call.args["train"] and call.args["p"] else call.args["input"]


@handles("_assert_tensor_metadata sym_constrain_range sym_constrain_range_for_size _print")
def _note(recorder: Recorder, call: Call) -> None:
    return None


@handles("_assert_scalar _assert_async")
def _assertion(recorder: Recorder, call: Call) -> None:
    text = call.args.get("assert_msg") or f"the assertion in {recorder.log.place}"
    test = recorder.numbers.cast(recorder.number(call.args["input"]), bool)
    recorder.conditions.require(test, text, reported=False)


@handles("to _to_copy type_as")
def _cast(recorder: Recorder, call: Call) -> Any:
    source, result = call.args["input"], call.run(examples(call.args))
    if result.dtype == source.example.dtype:
        return _same_contents(recorder, source, result)
    dtype = result.dtype
    args = {"input": source, "dtype": dtype}
    return recorder.apply(Call("aten::to", args, lambda given: given["input"].to(dtype)))


@handles("size sym_size")
def _size(recorder: Recorder, call: Call) -> Any:
    if "dim" in call.args:
        return recorder.size(call.args["input"], call.args["dim"])
    return recorder.shape(call.args["input"])


@handles("numel sym_numel")
def _count(recorder: Recorder, call: Call) -> Any:
    return recorder.numbers.reduce("mul", recorder.shape(call.args["input"]) or [1])


@handles("_shape_as_tensor")
def _shape_as_tensor(recorder: Recorder, call: Call) -> Any:
    return record_pure(recorder, aten.stack.default, recorder.shape(call.args["input"]))


@handles("item _local_scalar_dense")
def _item(recorder: Recorder, call: Call) -> Any:
    return recorder.number(call.args["input"])


@handles("dim is_floating_point is_complex is_contiguous is_signed element_size")
def _description(recorder: Recorder, call: Call) -> Any:
    return call.run(examples(call.args))


@handles("stride sym_stride storage_offset sym_storage_offset")
def _stride(recorder: Recorder, call: Call) -> Any:
    site = f"{call.name} in {recorder.log.place}"
    recorder.pin_shape(call.args["input"], site)
    return call.run(examples(call.args))


@handles("view _unsafe_view view_as reshape_as")
def _reshape(recorder: Recorder, call: Call) -> Any:
    if "dtype" in call.args:
        return recorder.apply(call)
    shape = call.args["size"] if "size" in call.args else recorder.shape(call.args["other"])
    return record_pure(recorder, aten.reshape.default, call.args["input"], shape)


@handles("expand_as")
def _expand_as(recorder: Recorder, call: Call) -> Any:
    return record_pure(
        recorder, aten.expand.default, call.args["input"], recorder.shape(call.args["other"])
    )


@handles("slice")
def _slice(recorder: Recorder, call: Call) -> Any:
    source, dim = call.args["input"], call.args["dim"]
    return source if is_whole_slice(call.args, source.dims[dim]) else recorder.apply(call)


@handles("narrow")
def _narrow(recorder: Recorder, call: Call) -> Any:
    source, dim, start, length = call.args.values()
    start, compute = recorder.number(start), recorder.numbers.compute
    if isinstance(start, Number) or start < 0:
        wraps = recorder.numbers.cast(compute("lt", start, 0), int)
        start = compute("add", start, compute("mul", wraps, recorder.size(source, dim)))
    return record_pure(
        recorder, aten.slice.Tensor, source, dim, start, compute("add", start, length)
    )


@handles("squeeze")
def _squeeze(recorder: Recorder, call: Call) -> Any:
    """The rank of the result depends on the sizes, and a graph has one rank for each value."""
    source, dropped = call.args["input"], []
    rank = len(source.sizes)
    asked = leaves(call.args.get("dim", list(range(rank))), int) if rank else ()
    for dim in sorted({dim % rank for dim in asked}):
        size, is_one = recorder.size(source, dim), source.example.shape[dim] == 1
        label = size.axis.label if isinstance(size, Number) and size.axis else ""
        text = (
            f"{label or f'axis {dim}'} must {'' if is_one else 'not '}be 1, or squeeze in "
            f"{recorder.log.place} would give another rank"
        )
        test = recorder.numbers.compute("eq" if is_one else "ne", size, 1)
        recorder.conditions.require(test, text, reported=bool(label) and is_one, pinned=True)
        dropped += [dim] * is_one
    if not dropped:
        return source
    return recorder.apply(schemas.bind(aten.squeeze.dims, source, dropped))


@handles("unbind split chunk")
def _pieces(recorder: Recorder, call: Call) -> Any:
    """The number of pieces depends on the sizes, and a node has a fixed number of outputs."""
    args, compute = call.args, recorder.numbers.compute
    if isinstance(args.get("split_size"), list):
        return record_pure(recorder, aten.split_with_sizes.default, *args.values())
    if "chunks" in args:
        args["chunks"] = recorder.pin(args["chunks"])
    size = recorder.size(args["input"], args["dim"])
    count, step = len(call.run(examples(args))), args.get("split_size", 1)
    if "chunks" in args:
        step = compute("floor_divide", compute("add", size, args["chunks"] - 1), args["chunks"])
    if call.name == "aten::unbind" or not examples(size):
        holds = compute("eq", size, examples(size))
    else:
        # An empty axis gives one piece by `split`, and as many as were asked for by `chunk`.
        is_limited = max(count, args.get("chunks", 1)) > 1
        holds = compute("gt", size, compute("mul", step, count - 1)) if is_limited else True
        if count != args.get("chunks"):
            holds = compute("logical_and", holds, compute("le", size, compute("mul", step, count)))
    text = f"{call.name} in {recorder.log.place} must give {count} pieces"
    reported = "chunks" not in args and not isinstance(step, Number)
    recorder.conditions.require(holds, text, reported, pinned=True)
    return recorder.apply(call)


@handles("tensor_split")
def _tensor_split(recorder: Recorder, call: Call) -> Any:
    if "sections" in call.args:
        call.args["sections"] = recorder.pin(call.args["sections"])
    return recorder.apply(call)


@handles("_convolution convolution _convolution_mode")
def _convolution(recorder: Recorder, call: Call) -> Any:
    args = call.args
    rank = len(args["weight"].sizes) - 2
    names = ["input", "weight", "bias", "stride", "padding", "dilation", "groups"]
    if args.get("transposed"):
        packet = getattr(aten, f"conv_transpose{rank}d")
        op, names = packet.default if rank == 1 else packet.input, [*names, "output_padding"]
    else:
        packet = getattr(aten, f"conv{rank}d")
        op = packet.padding if isinstance(args["padding"], str) else packet.default
    return record_pure(recorder, op, **{name: args[name] for name in names})


@handles("_native_batch_norm_legit_no_training")
def _batch_norm(recorder: Recorder, call: Call) -> Any:
    result = record_pure(
        recorder, aten.batch_norm.default, **call.args, training=False, cudnn_enabled=False
    )
    return [result, *[recorder.constant(torch.empty(0))] * 2]


@handles("copy")
def _copy(recorder: Recorder, call: Call) -> Any:
    target, source = call.args["input"], call.args["src"]
    if extra := max(0, len(source.sizes) - len(target.sizes)):
        source = record_pure(recorder, aten.squeeze.dims, source, list(range(extra)))
    if source.dims == target.dims and source.example.dtype == target.example.dtype:
        return _same_contents(recorder, source, source.example.clone())
    return recorder.apply(changed(call, args={**call.args, "src": source}))


@handles("index_put")
def _index_put(recorder: Recorder, call: Call) -> Any:
    target, indices, values = (call.args[name] for name in ("input", "indices", "values"))
    rank = aten.index.Tensor(target.example, examples(indices)).dim() if values.sizes else 0
    if (extra := len(values.sizes) - rank) > 0:
        values = record_pure(recorder, aten.squeeze.dims, values, list(range(extra)))
    return recorder.apply(changed(call, args={**call.args, "values": values}))


@handles("zero")
def _zero(recorder: Recorder, call: Call) -> Any:
    return record_pure(recorder, aten.fill.Scalar, call.args["input"], 0)


@handles("empty empty_like new_empty")
def _empty(recorder: Recorder, call: Call) -> Any:
    """Zeros, so that a model file does not depend on what happened to be in memory."""
    return recorder.apply(changed(call, run=lambda given: call.run(given).zero_()))
