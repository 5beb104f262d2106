"""Binds an op's arguments by name, and calls it with them."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import torch

from planer_core import leaves
from planer_torch._compat.internals import schema
from planer_torch._record.symbols import Call

# These say where and how a tensor is stored, which means nothing to a net.
PLACEMENT = frozenset(
    {"device", "layout", "pin_memory", "memory_format", "non_blocking", "copy", "requires_grad"}
    | {"implicit", "cudnn_enable", "cudnn_enabled"}
)
# PyTorch takes a bare number for a tensor in these ops alone.
_TAKE_NUMBERS = frozenset({"add", "sub", "mul", "div", "floor_divide", "true_divide"})
_DTYPE_CODES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16),
    *(torch.float32, torch.float64, torch.complex32, torch.complex64, torch.complex128, torch.bool),
    *(torch.qint8, torch.quint8, torch.qint32, torch.bfloat16),
)


class Parameter(NamedTuple):
    name: str
    kind: str
    keyword_only: bool
    written: bool

    @property
    def is_tensor(self) -> bool:
        return self.kind in ("Tensor", "Optional[Tensor]")


@functools.cache
def parameters(op: Any) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(
            "input" if argument.name == "self" else argument.name,
            str(argument.real_type),
            argument.kwarg_only,
            argument.alias_info is not None and argument.alias_info.is_write,
        )
        for argument in schema(op).arguments
    )


@functools.cache
def defaults(op: Any) -> dict[str, Any]:
    return {
        parameter.name: _decoded(parameter, argument.default_value)
        for parameter, argument in zip(parameters(op), schema(op).arguments, strict=True)
        if argument.has_default_value()
    }


def dtype_code(dtype: torch.dtype) -> int:
    """TorchScript's number for a dtype."""
    return _DTYPE_CODES.index(dtype)


def _decoded(parameter: Parameter, given: Any) -> Any:
    if "ScalarType" in parameter.kind and isinstance(given, int):
        return _DTYPE_CODES[given]
    if parameter.name == "device" and given is not None:
        return torch.device("cpu")
    if parameter.name == "pin_memory" and given:
        return False
    return list(given) if "List[" in parameter.kind and isinstance(given, (list, tuple)) else given


def bind(op: Any, /, *args: Any, **kwargs: Any) -> Call:
    """The call of an overload, with every argument by name and in order, defaults included."""
    names = [parameter.name for parameter in parameters(op)]
    given = {**defaults(op), **dict(zip(names, args, strict=False)), **kwargs}
    if "self" in given:
        given["input"] = given["self"]
    bound = {p.name: _decoded(p, given[p.name]) for p in parameters(op)}
    return Call(schema(op).name, bound, functools.partial(_invoke, op), op)


def _invoke(op: Any, args: dict[str, Any]) -> Any:
    """Run `op` on real tensors and numbers."""
    takes_numbers = schema(op).name.removeprefix("aten::").rstrip("_") in _TAKE_NUMBERS
    positional, named = [], {}
    for parameter in parameters(op):
        given = args[parameter.name]
        if parameter.is_tensor and isinstance(given, (int, float)) and not takes_numbers:
            double = isinstance(given, float) and has_double(args)
            given = torch.tensor(given, dtype=torch.float64 if double else None)
        if parameter.keyword_only:
            named[parameter.name] = given
        else:
            positional.append(given)
    result = op(*positional, **named)
    if isinstance(result, tuple):  # results that were not asked for are None
        return tuple(torch.empty(0) if item is None else item for item in result)
    return result


def has_double(tree: Any) -> bool:
    return any(tensor.dtype == torch.float64 for tensor in leaves(tree, torch.Tensor))
