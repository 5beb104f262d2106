"""Turns writes in place into new values: for the tensor, and for all that it is a view of."""

from __future__ import annotations

import functools
from typing import Any

import torch

from planer_core import UnsupportedError
from planer_torch._compat.internals import schema
from planer_torch._record import schemas, spelling
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Call, Tracked, View

aten = torch.ops.aten
_RESHAPES = ("reshape", "flatten", "unflatten", "squeeze", "unsqueeze")


def in_place(recorder: Recorder, call: Call) -> Any:
    """Record an op that writes to one of its arguments, and return that argument."""
    written = [p for p in schemas.parameters(call.op) if p.written]
    name, target = written[0].name, call.args[written[0].name]
    if len(written) > 1 or not isinstance(target, Tracked):
        raise UnsupportedError(f"{call.name} in {recorder.log.place} writes to several tensors")
    plain = call.name if call.name.endswith("__") else call.name.removesuffix("_")
    if changes_shape(call.op):
        return _reshaped(recorder, call, plain)
    if plain == "aten::requires_grad":
        return target
    is_out = written[0].keyword_only
    args = {key: given for key, given in call.args.items() if not (is_out and key == name)}
    dtype = target.example.dtype

    def run(given: dict[str, Any]) -> torch.Tensor:
        scratch = torch.empty(0, dtype=dtype) if is_out else given[name].clone()
        call.run({**given, name: scratch})
        return scratch

    new = spelling.respell(recorder, Call(plain, args, run, call.op))
    if is_out and new.example.shape != target.example.shape:
        vars(target).update(vars(new))  # PyTorch gives a resized `out` new memory
    elif new is not target:
        _write(recorder, target, new)
    return target


def changes_shape(op: Any) -> bool:
    """Whether an op such as `unsqueeze_` changes what a tensor looks like, not its memory."""
    return torch.Tag.inplace_view in op.tags


def _reshaped(recorder: Recorder, call: Call, plain: str) -> Any:
    packet = getattr(aten, plain.removeprefix("aten::"), None)
    if packet is None or plain in ("aten::resize", "aten::resize_as", "aten::set"):
        raise UnsupportedError(f"{call.name} in {recorder.log.place} is not supported")
    overload = schema(call.op).overload_name or "default"
    overload = overload if overload in packet.overloads() else "int"
    return spelling.record_pure(recorder, getattr(packet, overload), **call.args)


def _write(recorder: Recorder, target: Tracked, new: Tracked) -> None:
    updates = [(target, new)]
    while (view := updates[-1][0].view) is not None:
        updates.append((view.parent, _through(recorder, view, updates[-1][1])))
    contents = [(tensor, recorder.value(update), update.from_data) for tensor, update in updates]
    root = target.root
    if not root.writes and root.value.constant is not None and recorder.holds(root):
        recorder.overwritten[root] = root.example.clone()
    target.example.copy_(new.example)
    writes = root.writes + 1
    for tensor, value, from_data in contents:
        tensor.value, tensor.from_data, tensor.writes = value, from_data, writes


def _through(recorder: Recorder, view: View, new: Tracked) -> Any:
    """The parent's contents once its view holds `new`."""
    parent, args = view.parent, view.call.args
    call = functools.partial(spelling.record_pure, recorder)
    name = view.call.name.removeprefix("aten::")
    options = list(args.values())[1:]
    if name == "slice":
        return call(aten.slice_scatter.default, parent, new, *options)
    if name == "select":
        return call(aten.select_scatter.default, parent, new, *options)
    if name == "unbind":
        return call(aten.select_scatter.default, parent, new, args["dim"], view.position)
    if name in ("transpose", "t"):
        return call(view.call.op, new, *options)
    if name == "permute":
        order = [axis % len(parent.sizes) for axis in args["dims"]]
        return call(aten.permute.default, new, [order.index(axis) for axis in range(len(order))])
    if name in _RESHAPES:
        return call(aten.reshape.default, new, recorder.shape(parent))
    if new.example.dtype != parent.example.dtype:
        raise UnsupportedError(f"{recorder.log.place} writes to a view of another type")

    # Any other view: take it of the elements' positions, which then say where each one goes.
    def flat(tensor: Tracked) -> Any:
        return call(aten.reshape.default, tensor, [-1])

    shape = recorder.shape(parent)
    positions = call(aten.arange.default, call(aten.numel.default, parent))
    of_positions = {**args, "input": call(aten.reshape.default, positions, shape)}
    chosen = recorder.apply(Call(view.call.name, of_positions, view.call.run, view.call.op))
    chosen = chosen[view.position] if isinstance(chosen, list) else chosen
    updated = call(aten.index_put.default, flat(parent), [flat(chosen)], flat(new))
    return call(aten.reshape.default, updated, shape)
