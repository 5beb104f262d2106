"""Gives the front ends one spelling for each op, and drops the ops that change nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace as changed
from typing import TYPE_CHECKING, Any

import torch

from planer_torch._compat.internals import schema, shares_memory
from planer_torch._record.symbols import Call, Number, Tracked, examples, find

if TYPE_CHECKING:
    from planer_torch._record.recorder import Recorder

aten = torch.ops.aten
_Handler = Callable[["Recorder", Call], Any]
_HANDLERS: dict[str, _Handler] = {}
_RENAMED = {
    "concat": "cat",
    "concatenate": "cat",
    "unsafe_split": "split",
    "unsafe_chunk": "chunk",
    **{f"__{prefix}{op}__": f"bitwise_{op}" for op in ("and", "or", "xor") for prefix in ("", "i")},
}
_END = 2**63 - 1


def respell(recorder: Recorder, call: Call) -> Any:
    """Record a call that writes to none of its arguments."""
    name = call.name.removeprefix("aten::")
    if name in _RENAMED:
        name = _RENAMED[name]
        call = changed(call, name=f"aten::{name}")
    return _HANDLERS[name](recorder, call) if name in _HANDLERS else recorder.apply(call)


def handles(names: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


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
    text = call.args.get("assert_msg") or f"the assertion in {recorder.conditions.place()}"
    test = recorder.numbers.cast(recorder.number(call.args["input"]), bool)
    recorder.conditions.require(test, text, notable=False)


@handles("to _to_copy type_as")
def _cast(recorder: Recorder, call: Call) -> Any:
    source, result = call.args["input"], call.run(examples(call.args))
    if result.dtype == source.example.dtype:
        return _same_contents(recorder, source, result)
    return cast(recorder, source, result.dtype)


def cast(recorder: Recorder, source: Tracked, dtype: torch.dtype) -> Any:
    args = {"input": source, "dtype": dtype}
    return recorder.apply(Call("aten::to", args, lambda given: given["input"].to(dtype)))


@handles("size sym_size")
def _size(recorder: Recorder, call: Call) -> Any:
    if "dim" in call.args:
        return recorder.size(call.args["input"], call.args["dim"])
    return recorder.shape(call.args["input"])


@handles("numel sym_numel")
def _count(recorder: Recorder, call: Call) -> Any:
    sizes = recorder.shape(call.args["input"]) or [1]
    return functools.reduce(functools.partial(recorder.numbers.compute, "mul"), sizes)


@handles("_shape_as_tensor")
def _shape_as_tensor(recorder: Recorder, call: Call) -> Any:
    return recorder.call(aten.stack.default, recorder.shape(call.args["input"]))


@handles("item _local_scalar_dense")
def _item(recorder: Recorder, call: Call) -> Any:
    return recorder.number(call.args["input"])


@handles("dim is_floating_point is_complex is_contiguous is_signed element_size")
def _description(recorder: Recorder, call: Call) -> Any:
    return call.run(examples(call.args))


@handles("stride sym_stride storage_offset sym_storage_offset")
def _stride(recorder: Recorder, call: Call) -> Any:
    site = f"{call.name} in {recorder.conditions.place()}"
    recorder.conditions.pin_shape(call.args["input"], site)
    return call.run(examples(call.args))


@handles("view _unsafe_view view_as reshape_as")
def _reshape(recorder: Recorder, call: Call) -> Any:
    if "dtype" in call.args:
        return recorder.apply(call)
    shape = call.args["size"] if "size" in call.args else recorder.shape(call.args["other"])
    return recorder.call(aten.reshape.default, call.args["input"], shape)


@handles("expand_as")
def _expand_as(recorder: Recorder, call: Call) -> Any:
    return recorder.call(
        aten.expand.default, call.args["input"], recorder.shape(call.args["other"])
    )


@handles("slice")
def _slice(recorder: Recorder, call: Call) -> Any:
    source, dim, start, end, step = call.args.values()
    whole = start in (None, 0) and end in (None, _END, source.dims[dim]) and step == 1
    return source if whole else recorder.apply(call)


@handles("narrow")
def _narrow(recorder: Recorder, call: Call) -> Any:
    source, dim, start, length = call.args.values()
    start, compute = recorder.number(start), recorder.numbers.compute
    if isinstance(start, Number) or start < 0:
        wraps = recorder.numbers.cast(compute("lt", start, 0), int)
        start = compute("add", start, compute("mul", wraps, recorder.size(source, dim)))
    return recorder.call(aten.slice.Tensor, source, dim, start, compute("add", start, length))


@handles("squeeze")
def _squeeze(recorder: Recorder, call: Call) -> Any:
    """The rank of the result depends on the sizes, and a graph has one rank for each value."""
    source, dropped = call.args["input"], []
    rank = len(source.sizes)
    asked = find(call.args.get("dim", list(range(rank))), int) if rank else ()
    for dim in sorted({dim % rank for dim in asked}):
        size, is_one = recorder.size(source, dim), source.example.shape[dim] == 1
        label = size.axis.label if isinstance(size, Number) and size.axis else ""
        text = (
            f"{label or f'axis {dim}'} must {'' if is_one else 'not '}be 1, or squeeze in "
            f"{recorder.conditions.place()} would give another rank"
        )
        test = recorder.numbers.compute("eq" if is_one else "ne", size, 1)
        recorder.conditions.require(test, text, notable=bool(label) and is_one, pinned=True)
        dropped += [dim] * is_one
    if not dropped:
        return source
    return recorder.apply(_call(aten.squeeze.dims, {"input": source, "dim": dropped}))


def _call(op: Any, args: dict[str, Any]) -> Call:
    return Call(schema(op).name, args, lambda given: op(*given.values()), op)


@handles("unbind split chunk")
def _pieces(recorder: Recorder, call: Call) -> Any:
    """The number of pieces depends on the sizes, and a node has a fixed number of outputs."""
    args, compute = call.args, recorder.numbers.compute
    if isinstance(args.get("split_size"), list):
        return recorder.call(aten.split_with_sizes.default, *args.values())
    if "chunks" in args:
        args["chunks"] = recorder.conditions.pin(args["chunks"])
    size = recorder.size(args["input"], args["dim"])
    count, step = len(call.run(examples(args))), args.get("split_size", 1)
    if "chunks" in args:
        step = compute("floor_divide", compute("add", size, args["chunks"] - 1), args["chunks"])
    if call.name == "aten::unbind":
        holds = compute("eq", size, count)
    else:
        holds = compute("gt", size, compute("mul", step, count - 1)) if count > 1 else True
        if count != args.get("chunks"):
            holds = compute("logical_and", holds, compute("le", size, compute("mul", step, count)))
    text = f"{call.name} in {recorder.conditions.place()} must give {count} pieces"
    notable = "chunks" not in args and not isinstance(step, Number)
    recorder.conditions.require(holds if examples(size) else True, text, notable, pinned=True)
    return recorder.apply(call)


@handles("tensor_split")
def _tensor_split(recorder: Recorder, call: Call) -> Any:
    if "sections" in call.args:
        call.args["sections"] = recorder.conditions.pin(call.args["sections"])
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
    return recorder.call(op, **{name: args[name] for name in names})


@handles("_native_batch_norm_legit_no_training")
def _batch_norm(recorder: Recorder, call: Call) -> Any:
    result = recorder.call(
        aten.batch_norm.default, **call.args, training=False, cudnn_enabled=False
    )
    return [result, *[recorder.constant(torch.empty(0))] * 2]


@handles("copy")
def _copy(recorder: Recorder, call: Call) -> Any:
    target, source = call.args["input"], call.args["src"]
    if extra := max(0, len(source.sizes) - len(target.sizes)):
        source = recorder.call(aten.squeeze.dims, source, list(range(extra)))
    if source.dims == target.dims and source.example.dtype == target.example.dtype:
        return _same_contents(recorder, source, source.example.clone())
    return recorder.apply(changed(call, args={**call.args, "src": source}))


@handles("index_put")
def _index_put(recorder: Recorder, call: Call) -> Any:
    target, indices, values = (call.args[name] for name in ("input", "indices", "values"))
    rank = aten.index.Tensor(target.example, examples(indices)).dim() if values.sizes else 0
    if (extra := len(values.sizes) - rank) > 0:
        values = recorder.call(aten.squeeze.dims, values, list(range(extra)))
    return recorder.apply(changed(call, args={**call.args, "values": values}))


@handles("zero")
def _zero(recorder: Recorder, call: Call) -> Any:
    return recorder.call(aten.fill.Scalar, call.args["input"], 0)


@handles("empty empty_like new_empty")
def _empty(recorder: Recorder, call: Call) -> Any:
    """Zeros, so that a model file does not depend on what happened to be in memory."""
    return recorder.apply(changed(call, run=lambda given: call.run(given).zero_()))
