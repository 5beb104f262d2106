"""What converters share: the source node's facts, types, sizes and arithmetic on values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

import planer_layers_basic as layers
from planer_core import Converter, Layer, Op, UnsupportedError, Value, converter
from planer_layers_basic.graphs import Builder

DType: TypeAlias = np.dtype[Any]
Scalar: TypeAlias = Value | bool | int | float
"""A tensor or a Python number. ATen's scalars and sizes may be either."""
Size: TypeAlias = Value | int

_rearranged: WeakKeyDictionary[Value, dict[Any, Value]] = WeakKeyDictionary()


def is_complex(item: Any) -> bool:
    return isinstance(item, Value) and item.dtype is not None and item.dtype.kind == "c"


def on_complex(builder: Builder) -> bool:
    """Whether the op takes or gives a complex tensor."""
    return any(map(is_complex, (*builder.node.inputs, *builder.node.outputs)))


def on_real_numbers(*targets: str | Op) -> Callable[[Callable[..., Any]], Converter]:
    """`converter`, for a function that must not be given complex tensors."""

    def register(function: Callable[..., Any]) -> Converter:
        @functools.wraps(function)
        def guarded(builder: Builder, /, *args: Any, **named: Any) -> Any:
            if on_complex(builder):
                raise UnsupportedError("does not take complex numbers")
            return function(builder, *args, **named)

        return converter(*targets)(guarded)

    return register


def aten(*names: str) -> Callable[[Callable[..., Any]], Converter]:
    """`on_real_numbers` for ATen ops. `{n}` in a name stands for each of 1, 2 and 3."""
    ops = dict.fromkeys(f"aten::{name.format(n=n)}" for name in names for n in (1, 2, 3))
    return on_real_numbers(*ops)


def op_name(builder: Builder) -> str:
    return builder.node.op.removeprefix("aten::")


def spatial_rank(builder: Builder) -> int:
    """The 2 of `max_pool2d`."""
    return next(n for n in (1, 2, 3) if f"{n}d" in builder.node.op)


def result_dtype(builder: Builder) -> DType:
    """PyTorch's type for the op's result, which already follows its rules of promotion."""
    return dtype_of(builder.node.outputs[0])


def is_used(builder: Builder, output: int) -> bool:
    outputs = builder.node.outputs
    return output < len(outputs) and bool(builder.source.consumers(outputs[output]))


def dtype_of(x: Value) -> DType:
    if x.dtype is None:
        raise UnsupportedError("the type of a tensor is unknown")
    return x.dtype


def rank(x: Value) -> int:
    if x.shape is None:
        raise UnsupportedError("the rank of a tensor is unknown")
    return len(x.shape)


def literal(item: Any) -> Any:
    """The number in a 0-d constant; anything else as it is."""
    if isinstance(item, Value) and item.constant is not None and item.shape == ():
        return item.constant.item()
    return item


def axis_of(x: Value, dim: int, added: int = 0) -> int:
    """`dim` counted from the front, in a result that has `added` more axes than `x`."""
    return dim % max(rank(x) + added, 1)


def per_axis(argument: Any, count: int) -> list[Any]:
    """An `int[n]` argument, which ATen lets be one number for all axes."""
    items = list(argument) if isinstance(argument, (list, tuple)) else [argument]
    return items * count if len(items) == 1 else items


def typed(value: Value, dtype: Any) -> Value:
    """A new value, with its type noted for the converters that follow."""
    value.dtype = None if dtype is None else np.dtype(dtype)
    return value


def cast(builder: Builder, item: Scalar, dtype: Any) -> Value:
    dtype = np.dtype(dtype)
    if not isinstance(item, Value):
        with np.errstate(all="ignore"):
            return builder.constant(np.asarray(item).astype(dtype))
    if item.dtype is not None and item.dtype == dtype:
        return item
    result: Value = builder.add(layers.Cast, item, dtype=dtype.name)
    result.shape, result.dtype = item.shape, dtype
    return result


def as_result(builder: Builder, *items: Scalar) -> list[Value]:
    """The operands in the type of the op's result."""
    return [cast(builder, item, result_dtype(builder)) for item in items]


def size(builder: Builder, x: Value, axis: int) -> Size:
    """A number where the axis is fixed, and otherwise a value that follows the input."""
    fixed = None if x.shape is None else x.shape[axis]
    if fixed is not None:
        return fixed
    result: Value = builder.add(layers.Size, x, axis=axis)
    result.shape, result.dtype = (), np.dtype(np.int64)
    return result


def sizes(builder: Builder, x: Value) -> list[Size]:
    return [size(builder, x, axis) for axis in range(rank(x))]


def reshaped(builder: Builder, x: Value, shape: Sequence[Size]) -> Value:
    return typed(builder.add(layers.Reshape, x, shape=shape), x.dtype)


def filled(builder: Builder, shape: Sequence[Size], value: Scalar, dtype: Any) -> Value:
    result: Value = builder.add(layers.Full, shape=shape, value=value, dtype=np.dtype(dtype).name)
    return result


def counting(builder: Builder, count: Size) -> Value:
    """0, 1, ... up to `count`."""
    return typed(builder.add(layers.Arange, start=0, stop=count), np.int64)


def along(axis: int, entry: Any) -> list[Any]:
    """The index that applies `entry` to a non-negative axis."""
    return [*([None, None, None] for _ in range(axis)), entry]


def picked(builder: Builder, x: Value, axis: int, entry: Any) -> Value:
    """`x` at a position or a `[start, stop, step]` along a non-negative axis."""
    return typed(builder.add(layers.Index, x, index=along(axis, entry)), x.dtype)


def stacked(builder: Builder, items: Sequence[Value], axis: int = 0) -> Value:
    parts = [builder.add(layers.Unsqueeze, item, axes=axis) for item in items]
    result: Value = builder.add(layers.Concatenate, *parts, axis=axis) if parts[1:] else parts[0]
    return result


def shared(purpose: str, weights: Sequence[Value], rearrange: Callable[[], Value]) -> Value:
    """One rearranged copy for all the uses of these weights, so that it is stored once."""
    if any(weight.constant is None for weight in weights):
        return rearrange()
    copies, key = _rearranged.setdefault(weights[0], {}), (purpose, *weights[1:])
    if key not in copies:
        copies[key] = rearrange()
    return copies[key]


def broadcast(builder: Builder, items: Sequence[Value]) -> list[Value]:
    """The tensors at their common shape."""
    widest = items[0]
    for item in items[1:]:
        widest = builder.add(layers.Expand, widest, shape=sizes(builder, item))
    shape = builder.add(layers.Size, widest)
    return [widest, *(builder.add(layers.Expand, item, shape=shape) for item in items[1:])]


def move_axes(total: int, source: Sequence[int], destination: Sequence[int]) -> list[int]:
    """The permutation of `torch.movedim`."""
    placed = {to % total: axis % total for axis, to in zip(source, destination, strict=True)}
    rest = (axis for axis in range(total) if axis not in placed.values())
    return [placed[to] if to in placed else next(rest) for to in range(total)]


class Term:
    """A value with Python's operators, for ops that are a formula. All of it has one type."""

    def __init__(self, builder: Builder, item: Scalar | Term, dtype: Any) -> None:
        self.builder = builder
        self.value: Value = cast(builder, item.value if isinstance(item, Term) else item, dtype)

    def _operands(self, items: Sequence[Scalar | Term]) -> list[Value]:
        return [Term(self.builder, item, self.value.dtype).value for item in items]

    def apply(self, layer: type[Layer], *others: Scalar | Term, **arguments: Any) -> Term:
        """A layer's result for this term and the others. The layer must keep the type."""
        result = self.builder.add(layer, self.value, *self._operands(others), **arguments)
        return Term(self.builder, typed(result, self.value.dtype), self.value.dtype)

    def call(self, function: str, *others: Scalar | Term) -> Term:
        return self.apply(layers.Binary if others else layers.Unary, *others, function=function)

    def reduce(self, function: str, axes: Any, keepdims: bool = False) -> Term:
        return self.apply(layers.Reduce, function=function, axes=axes, keepdims=keepdims)

    def test(self, relation: str, other: Scalar | Term | None = None) -> Value:
        """The booleans of a comparison such as "lt", or of a property such as "isnan"."""
        layer = layers.Unary(relation) if other is None else layers.Compare(relation)
        operands = self._operands([self] if other is None else [self, other])
        return typed(self.builder.add(layer, *operands), bool)

    def replaced(self, condition: Value, other: Scalar | Term) -> Term:
        """`other` where the condition holds, and this term elsewhere."""
        result = self.builder.add(layers.Where, condition, *self._operands([other, self]))
        return Term(self.builder, typed(result, self.value.dtype), self.value.dtype)

    def scaled(self, factor: Scalar) -> Term:
        return self if literal(factor) == 1 else self * factor

    def __add__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Add, other)

    def __sub__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Sub, other)

    def __rsub__(self, other: Scalar) -> Term:
        return Term(self.builder, other, self.value.dtype) - self

    def __mul__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Mul, other)

    def __truediv__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Div, other)

    def __floordiv__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Div, other, rounding="floor")

    def __mod__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Mod, other)

    def __pow__(self, other: Scalar | Term) -> Term:
        return self.apply(layers.Pow, other)


def term(builder: Builder, item: Scalar) -> Term:
    """A term in the type of the op's result."""
    return Term(builder, item, result_dtype(builder))


def integer(builder: Builder, item: Scalar | Term) -> Term:
    """A term for arithmetic on sizes and indices."""
    return Term(builder, item, np.int64)
