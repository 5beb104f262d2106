"""What the converters share. Each helper works on constants and on run-time values alike."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Converter, Op, UnsupportedError, Value, converter
from planer_layers_basic.graphs import Builder

_F = TypeVar("_F", bound=Callable[..., Any])
WHOLE = [None, None, None]  # the entry of an index that takes all of an axis


class Rules(list[Converter]):
    """A family's converters. `@rules("Conv")` adds one, for ONNX op names or patterns."""

    def __call__(self, *targets: str | Op, name: str | None = None) -> Callable[[_F], _F]:
        ops = [f"onnx::{t}" if isinstance(t, str) and "::" not in t else t for t in targets]

        def add(function: _F) -> _F:
            self.append(converter(*ops, name=name)(function))
            return function

        return add

    def by_position(self, *ops: str, name: str | None = None, **fixed: Any) -> Callable[[_F], _F]:
        """Adds one for ONNX Runtime's own ops, which have no schema to name their inputs.

        The function gets the inputs in order, and the attributes that the node states. `fixed`
        gives further attributes, each with the value, or the tuple of values, that it may have.
        """
        targets = [op if "::" in op else f"com.microsoft::{op}" for op in ops]
        allowed = {key: v if isinstance(v, tuple) else (v,) for key, v in fixed.items()}

        def add(function: _F) -> _F:
            def convert(b: Builder, inputs: list[Any], opset: int, **attributes: Any) -> Any:
                inputs = list(inputs)
                while inputs and inputs[-1] is None:
                    inputs.pop()
                stated = {k: v for k, v in attributes.items() if v not in allowed.get(k, ())}
                if refused := sorted(stated.keys() & allowed.keys()):
                    raise UnsupportedError(f"does not handle {refused[0]}={stated[refused[0]]!r}")
                return call(function, b, *inputs, **stated)

            self(*targets, name=name or function.__name__)(convert)
            return function

        return add


def call(function: Callable[..., Any], *inputs: Any, **attributes: Any) -> Any:
    """Calls a function with what a node gave, and declines if the function does not take that."""
    try:
        inspect.signature(function).bind(*inputs, **attributes)
    except TypeError as error:
        raise UnsupportedError(f"does not handle this form of the op: {error}") from None
    return function(*inputs, **attributes)


def capturing(op: str, *names: str) -> Op:
    """The pattern for an op, with these arguments captured under their own names."""
    return Op(f"onnx::{op}", **{name: Capture(name) for name in names})


def is_constant(value: Any) -> bool:
    return isinstance(value, Value) and value.constant is not None


def rank(b: Builder, value: Value) -> Value:
    """The number of axes: a constant where the file shows it, and otherwise read at run time."""
    if value.shape is not None:
        return b.constant(len(value.shape))
    count: Value = size(b, sizes(b, value), 0)
    return count


def assumed_rank(b: Builder, value: Value, usual: int) -> int:
    """For an op whose meaning depends on a rank. An unknown one is checked to be the usual one."""
    if value.shape is not None:
        return len(value.shape)
    message = f"{b.node.name!r} takes {usual} axes for {value.name!r}, unless the file has its rank"
    b.add(layers.Require(message), b.add(layers.Compare("eq"), rank(b, value), usual), outputs=0)
    return usual


def axes_after(b: Builder, value: Value, axis: int) -> Any:
    """How many axes follow this one."""
    return -1 - axis if axis < 0 else b.add(layers.Sub(), rank(b, value), axis + 1)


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


def weight_size(b: Builder, weight: Value, axis: int) -> Any:
    """Like `size`, and an int for a quantised weight too. Its layer checks the weight's shape."""
    return (weight.shape and weight.shape[axis]) or size(b, weight, axis)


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


def on_axis(b: Builder, vector: Value, trailing_axes: Any) -> Value:
    """A vector along an axis that has this many others after it."""
    ones = b.add(layers.Full, shape=[trailing_axes], value=1, dtype="int64")
    return reshape(b, vector, b.add(layers.Concatenate(0), [-1], ones))


def positions(b: Builder, length: Any, trailing_axes: Any) -> Value:
    """0 to `length`, along an axis that has this many others after it."""
    return on_axis(b, b.add(layers.Arange, start=0, stop=length), trailing_axes)


def moved_axes(b: Builder, value: Value, *runs: tuple[int, int | None]) -> Value:
    """The value with its axes in a new order, given as the (start, stop) of each run of them."""
    axes = b.add(layers.Arange, start=0, stop=rank(b, value))
    order = b.add(layers.Concatenate(0), *(index(b, axes, [*run, None]) for run in runs))
    result: Value = b.add(layers.Permute, value, axes=order)
    if result.shape is None and value.shape is not None:
        result.shape = (None,) * len(value.shape)
    return result


def swapped_last_axes(b: Builder, value: Value) -> Value:
    return moved_axes(b, value, (0, -2), (-1, None), (-2, -1))


def from_channels_last(b: Builder, value: Value) -> Value:
    return moved_axes(b, value, (0, 1), (-1, None), (1, -1))


def to_channels_last(b: Builder, value: Value) -> Value:
    return moved_axes(b, value, (0, 1), (2, None), (1, 2))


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
