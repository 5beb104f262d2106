"""The part of TorchScript that is Python: lists, tuples, dicts, strings and conversions."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch

from planer_torch._compat.torchscript import script_type
from planer_torch._record.calls import record_call
from planer_torch._record.recorder import Recorder
from planer_torch._record.schemas import dtype_code
from planer_torch._record.symbols import Number, Tracked, examples

aten = torch.ops.aten
NOT_BUILTIN = object()


def _returning_first(change: Callable[..., Any]) -> Callable[..., Any]:
    def changing(container: Any, *args: Any) -> Any:
        change(container, *args)
        return container

    return changing


_ALWAYS: dict[str, Callable[..., Any]] = {
    "prim::ListConstruct": lambda *items: list(items),
    "prim::TupleConstruct": lambda *items: items,
    "prim::DictConstruct": lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    "prim::NumToTensor": lambda number: number,
    "prim::unchecked_cast": lambda item: item,
    "prim::unchecked_unwrap_optional": lambda item: item,
    "aten::_unwrap_optional": lambda item: item,
    "prim::data": lambda tensor: tensor,
    "prim::device": lambda tensor: torch.device("cpu"),
    "prim::dtype": lambda tensor: dtype_code(torch.as_tensor(examples(tensor)).dtype),
    "prim::layout": lambda tensor: 0,
    "prim::type": lambda device: device.type,
    "prim::is_cpu": lambda tensor: True,
    **dict.fromkeys(
        ("prim::is_cuda", "prim::is_nested", "prim::is_quantized", "prim::requires_grad"),
        lambda tensor: False,
    ),
    "aten::is_grad_enabled": lambda: False,
    "aten::__is__": operator.is_,
    "aten::__isnot__": operator.is_not,
    "aten::format": lambda text, *items: text.format(*examples(items)),
    "aten::str": lambda item: str(examples(item)),
    "aten::dict": dict,
}
# These apply where the first operand is a list, a tuple or a dict. Keys and positions are pinned.
_ON_CONTAINERS: dict[str, Callable[..., Any]] = {
    "aten::len": len,
    "aten::list": list,
    "aten::copy": lambda container: container.copy(),
    "aten::add": operator.add,
    "aten::add_": operator.iadd,
    "aten::append": _returning_first(list.append),
    "aten::extend": list.extend,
    "aten::reverse": list.reverse,
    "aten::keys": lambda table: list(table),
    "aten::values": lambda table: list(table.values()),
    "aten::items": lambda table: list(table.items()),
    "aten::update": dict.update,
}
_BY_KEY: dict[str, Callable[..., Any]] = {
    "aten::__getitem__": operator.getitem,
    "prim::TupleIndex": operator.getitem,
    "aten::_set_item": _returning_first(operator.setitem),
    "aten::Delete": operator.delitem,
    "aten::insert": list.insert,
    "aten::mul": operator.mul,
    "aten::pop": lambda container, *args: container.pop(*args),
    "aten::get": dict.get,
}
_CONVERSIONS: dict[str, type | None] = {
    **dict.fromkeys(("aten::Int", "aten::IntImplicit"), int),
    **dict.fromkeys(("aten::Float", "aten::FloatImplicit"), float),
    "aten::Bool": bool,
    "aten::ScalarImplicit": None,
}


def builtin(recorder: Recorder, node: Any, inputs: list[Any]) -> Any:
    """The node's result, or NOT_BUILTIN for an op on tensors or numbers."""
    kind, first = node.kind(), inputs[0] if inputs else None
    if kind in _ALWAYS:
        return _ALWAYS[kind](*inputs)
    if kind in _CONVERSIONS:
        number, wanted = recorder.number(first), _CONVERSIONS[kind]
        return number if wanted is None else recorder.numbers.cast(number, wanted)
    if kind == "prim::isinstance":
        actual = script_type(examples(first))
        return any(actual.isSubtypeOf(option) for option in node.tys("types"))
    if kind == "prim::tolist":
        return recorder.pin(first).tolist()
    if kind == "aten::len" and isinstance(first, Tracked):
        return recorder.size(first, 0)
    if kind in ("prim::min", "prim::max"):
        return recorder.numbers.reduce(kind[6:], inputs[0] if len(inputs) == 1 else inputs)
    if kind in ("aten::tensor", "aten::as_tensor") and not isinstance(first, Tracked):
        return _tensor(recorder, first, inputs[1])
    if isinstance(first, (list, tuple, dict)):
        return _on_container(recorder, kind, inputs)
    return NOT_BUILTIN


def _on_container(recorder: Recorder, kind: str, inputs: list[Any]) -> Any:
    container, pin, compute = inputs[0], recorder.pin, recorder.numbers.compute
    if kind in _ON_CONTAINERS:
        return _ON_CONTAINERS[kind](*inputs)
    if kind in _BY_KEY:
        return _BY_KEY[kind](container, *map(pin, inputs[1:2]), *inputs[2:])
    if kind == "aten::slice":
        return container[slice(*map(pin, inputs[1:]))]
    if kind == "aten::__contains__":
        return pin(inputs[1]) in [pin(item) for item in container]
    if kind in ("aten::eq", "aten::ne"):
        same: Any = len(container) == len(inputs[1])
        for one, other in zip(container, inputs[1], strict=False):
            symbolic = isinstance(one, Number) or isinstance(other, Number)
            same = compute(
                "logical_and", same, compute("eq", one, other) if symbolic else one == other
            )
        return same if kind == "aten::eq" else compute("logical_not", same)
    return NOT_BUILTIN


def _tensor(recorder: Recorder, items: Any, dtype: int | None) -> Any:
    """`torch.tensor` of nested lists, in which sizes stay dynamic."""
    if dtype is None:
        dtype = dtype_code(torch.tensor(examples(items)).dtype)
    if not isinstance(items, list):
        return record_call(recorder, aten.to.dtype, items, dtype)
    if not items:
        return record_call(recorder, aten.zeros.default, [0], dtype=dtype)
    return record_call(recorder, aten.stack.default, [_tensor(recorder, i, dtype) for i in items])
