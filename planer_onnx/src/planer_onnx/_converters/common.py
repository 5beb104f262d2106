"""What the converters share. Each helper works on constants and on run-time values alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import planer_layers_basic as layers
from planer_core import Builder, Capture, Converter, Op, UnsupportedError, Value, converter

_F = TypeVar("_F", bound=Callable[..., Any])


class Rules(list[Converter]):
    """A family's converters. `@rules("Conv")` adds one, for ONNX op names or patterns."""

    def __call__(self, *targets: str | Op, name: str | None = None) -> Callable[[_F], _F]:
        ops = [f"onnx::{t}" if isinstance(t, str) and "::" not in t else t for t in targets]

        def add(function: _F) -> _F:
            self.append(converter(*ops, name=name)(function))
            return function

        return add


def capturing(op: str, *names: str) -> Op:
    """The pattern for an op, with these arguments captured under their own names."""
    return Op(f"onnx::{op}", **{name: Capture(name) for name in names})


def is_constant(value: Any) -> bool:
    return isinstance(value, Value) and value.constant is not None


def rank(value: Value) -> int:
    if value.shape is None:
        raise UnsupportedError("the rank of its input is unknown: state it in the file")
    return len(value.shape)


def dtype(value: Value) -> np.dtype[Any]:
    if value.dtype is None:
        raise UnsupportedError("the type of its input is unknown: state it in the file")
    return value.dtype


def is_empty(argument: Any) -> bool:
    """Whether an optional list is left out, which exporters also do with an empty tensor."""
    if isinstance(argument, Value):
        return argument.shape is not None and 0 in argument.shape
    return argument is None or len(argument) == 0


def size(b: Builder, value: Value, axis: int) -> Any:
    """A size: an int for a constant, and otherwise read when the input shapes are known."""
    if value.constant is not None:
        return value.constant.shape[axis]
    return b.add(layers.Size(axis), value)


def sizes(b: Builder, value: Value, start: int | None = None, stop: int | None = None) -> Value:
    """Part of a shape, as a vector."""
    shape: Value = b.add(layers.Size(), value)
    return shape if not start and stop is None else index(b, shape, [start, stop, None])


def index(b: Builder, value: Value, *entries: Any) -> Value:
    result: Value = b.add(layers.Index, value, index=list(entries))
    return result


def reshape(b: Builder, value: Value, shape: Any) -> Value:
    result: Value = b.add(layers.Reshape, value, shape=shape)
    return result


def scalar(b: Builder, argument: Any) -> Any:
    """A number, which ONNX files also give as a vector of one."""
    if isinstance(argument, Value) and argument.shape != ():
        return reshape(b, argument, [])
    return argument


def cast(b: Builder, value: Value, wanted: Any) -> Value:
    if value.dtype is not None and value.dtype == wanted:
        return value
    result: Value = b.add(layers.Cast(np.dtype(wanted).name), value)
    if result.constant is None:
        result.shape, result.dtype = value.shape, np.dtype(wanted)
    return result


def keep_integers(b: Builder, result: Value, source: Value) -> Value:
    """ONNX ops keep an integer type where layers, like PyTorch, widen it."""
    return result if dtype(source).kind == "f" else cast(b, result, source.dtype)


def number(b: Builder, amount: float, like: Value) -> Value:
    return b.constant(amount, dtype(like))


def padding(auto_pad: str, pads: list[int] | None) -> Any:
    """A window's padding as the layers take it."""
    if auto_pad in ("SAME_UPPER", "SAME_LOWER"):
        return auto_pad.lower()
    if auto_pad not in ("NOTSET", "VALID", ""):
        raise UnsupportedError(f"auto_pad is {auto_pad!r}")
    if auto_pad == "VALID" or not pads:
        return 0
    half = len(pads) // 2
    pairs = zip(pads[:half], pads[half:], strict=True)
    return [before if before == after else [before, after] for before, after in pairs]


def choice(options: dict[Any, Any], given: Any, what: str) -> Any:
    if given not in options:
        raise UnsupportedError(f"does not handle {what}={given!r}")
    return options[given]
