"""Complex numbers and Fourier transforms

The layers compute with real numbers, so a complex tensor travels as `view_as_real` shows it: with
a last axis of two. Only the converters here know that, and the others decline complex tensors.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any, TypeAlias

import numpy as np

import planer_layers_basic as layers
from planer_core import UnsupportedError, Value, converter
from planer_layers_basic.graphs import Builder
from planer_torch._converters import factories, indexing, joining, reductions, shapes
from planer_torch._converters.common import (
    Size,
    Term,
    counting,
    integer,
    is_complex,
    move_axes,
    on_complex,
    op_name,
    per_axis,
    picked,
    rank,
    result_dtype,
    size,
    stacked,
)

_Parts: TypeAlias = tuple[Term, Term]
# Linear ops, which treat the two parts alike.
_LINEAR = {
    str(op): rule
    for rule in (
        shapes.reshape, shapes.flatten, shapes.unflatten, shapes.squeeze, shapes.unsqueeze,
        shapes.permute, shapes.expand, shapes.flip, shapes.roll, shapes.repeat, shapes.movedim,
        shapes.transpose, shapes.fftshift, joining.concatenate, joining.stack, indexing.slice_axis,
        indexing.select, indexing.assign_part, indexing.index_select, indexing.index_by_arrays,
    )
    for op in rule.targets
    if op not in ("aten::mH", "aten::adjoint", "aten::matrix_H")  # these also conjugate
} | {
    "aten::copy": factories.overwrite,
    "aten::sum": reductions.total,
    "aten::mean": reductions.reduce,
    **dict.fromkeys(("aten::zeros", "aten::zeros_like", "aten::new_zeros"), factories.full),
}  # fmt: skip
_TRANSFORMS = [f"{kind}fft{axes}" for kind in ("", "i", "r", "ir") for axes in ("", "2", "n")]


def _ops(*names: str) -> list[str]:
    return [f"aten::{name}" for name in names]


def _component_type(builder: Builder) -> np.dtype[Any]:
    return np.finfo(result_dtype(builder)).dtype


def _split(builder: Builder, source: Any, item: Any, dtype: Any) -> _Parts:
    """The real and imaginary parts of `item`, which stands for the source's argument."""
    if not isinstance(source, Value):
        return Term(builder, source.real, dtype), Term(builder, source.imag, dtype)
    parts: list[Any]
    if not is_complex(source):
        parts = [item, builder.add(layers.Expand, 0.0, shape=builder.add(layers.Size, item))]
    elif source.constant is not None:
        parts = [builder.constant(part) for part in (source.constant.real, source.constant.imag)]
    elif source in builder.source.inputs:
        raise UnsupportedError("a net's inputs are real: pass torch.view_as_real of it")
    else:
        parts = [picked(builder, item, rank(source), part) for part in (0, 1)]
    real, imaginary = (Term(builder, part, dtype) for part in parts)
    real.value.shape = imaginary.value.shape = source.shape
    return real, imaginary


def _parts(builder: Builder, name: str, item: Any) -> _Parts:
    return _split(builder, builder.node.args[name], item, _component_type(builder))


def _paired(builder: Builder, pair: Value) -> Value:
    """Declare a real tensor with a last axis of two to be the node's complex result."""
    result = builder.node.outputs[0]
    if None in builder.source.consumers(result):
        raise UnsupportedError("a net's results are real: return torch.view_as_real of it")
    if pair.constant is not None:  # constants pass for the source's own, so they stay complex
        both = pair.constant[..., 0] + 1j * pair.constant[..., 1]
        return builder.constant(both, result.dtype)
    pair.shape, pair.dtype = pair.shape or (*(result.shape or ()), 2), _component_type(builder)
    return pair


def _joined(builder: Builder, real: Term, imaginary: Term) -> Value:
    return _paired(builder, stacked(builder, [real.value, imaginary.value], -1))


@converter("aten::view_as_complex")
def view_as_complex(builder: Builder, input: Value) -> Value:
    return _paired(builder, input)


@converter("aten::complex", "aten::polar")
def make_complex(builder: Builder, **given: Value) -> Value:
    first, second = (Term(builder, item, _component_type(builder)) for item in given.values())
    if op_name(builder) == "polar":
        return _joined(builder, first * second.call("cos"), first * second.call("sin"))
    real = first.apply(layers.Expand, shape=builder.add(layers.Size, second.value))
    return _joined(
        builder, real, second.apply(layers.Expand, shape=builder.add(layers.Size, real.value))
    )


@converter(*_ops("view_as_real", "real", "imag", "abs", "angle", "conj", "_conj", "neg", "to"))
def complex_unary(builder: Builder, input: Value, dtype: Any = None) -> Value | None:
    name = op_name(builder)
    if not on_complex(builder) or result_dtype(builder).kind not in "fc":
        return None
    real, imaginary = _parts(builder, "input", input)
    if is_complex(builder.node.outputs[0]):
        return _joined(
            builder,
            real.scaled(-1 if name == "neg" else 1),
            imaginary.scaled(1 if name == "to" else -1),
        )
    if name == "view_as_real":
        return stacked(builder, [real.value, imaginary.value], -1)
    if name in ("abs", "angle"):
        return imaginary.call("hypot" if name == "abs" else "atan2", real).value
    return (imaginary if name == "imag" else real).value


@converter(*_ops("add", "sub", "mul", "div"))
def complex_arithmetic(builder: Builder, input: Any, other: Any) -> Value | None:
    if not on_complex(builder):
        return None
    (a, b), (c, d) = _parts(builder, "input", input), _parts(builder, "other", other)
    name = op_name(builder)
    if name in ("add", "sub"):
        return _joined(builder, *((a + c, b + d) if name == "add" else (a - c, b - d)))
    if name == "div":
        square = c * c + d * d
        c, d = c / square, (0 - d) / square
    return _joined(builder, a * c - b * d, a * d + b * c)


@converter(*_ops("einsum", "matmul", "mm", "bmm"))
def complex_product(
    builder: Builder,
    equation: str = "",
    tensors: list[Value] | None = None,
    path: Any = None,
    input: Value | None = None,
    other: Value | None = None,
    mat2: Value | None = None,
) -> Value | None:
    sources, factors = builder.node.inputs, tensors or (input, other or mat2)
    if not on_complex(builder) or len(sources) != 2:
        return None
    (a, b), (c, d) = (
        _split(builder, source, factor, _component_type(builder))
        for source, factor in zip(sources, factors, strict=True)
    )

    def product(left: Term, right: Term) -> Term:
        if not equation:
            return left.apply(layers.MatMul, right)
        return left.apply(layers.Einsum, right, equation="".join(equation.split()))

    return _joined(builder, product(a, c) - product(b, d), product(a, d) + product(b, c))


@converter("aten::size")
def complex_size(builder: Builder, input: Value, dim: int) -> Any:
    return builder.add(layers.Size, input, axis=dim) if on_complex(builder) else None


@converter(*_LINEAR)
def complex_linear(builder: Builder, **arguments: Any) -> Value | None:
    node = builder.node
    if not is_complex(node.outputs[0]):
        return None
    dtype = _component_type(builder)

    def part(number: int, source: Any, item: Any) -> Any:
        if isinstance(item, list):
            return [part(number, *pair) for pair in zip(source, item, strict=True)]
        return _split(builder, source, item, dtype)[number].value

    results = []
    for number in 0, 1:
        tensors = arguments.keys() & {"input", "src", "tensors"}
        args = {**arguments, **{n: part(number, node.args[n], arguments[n]) for n in tensors}}
        builder.node = dataclasses.replace(node, args=args, outputs=(Value(dtype=dtype),))
        try:
            moved = _LINEAR[node.op].function(builder, **args)
        finally:
            builder.node = node
        results.append(Term(builder, moved, dtype))
    return _joined(builder, *results)


def _transformed(
    builder: Builder, parts: _Parts, total: int, axis: int, length: Term, kind: str
) -> _Parts:
    """An unscaled transform of `length` points along one axis, as a matrix product.

    `kind` is the prefix in PyTorch's name: "" or "i", or "r" or "ir" for half a spectrum.
    """
    dtype, half = parts[0].value.dtype, length // 2 + 1
    # Rows that a shorter input lacks would only meet zeros.
    rows = (half if kind == "ir" else length).call("minimum", size(builder, parts[0].value, axis))
    down = integer(builder, counting(builder, rows.value)).apply(layers.Unsqueeze, axes=1)
    turns = down * counting(builder, (half if kind == "r" else length).value) % length
    angle = Term(builder, turns, np.float64) / length * (2 * math.pi * (1 if "i" in kind else -1))
    cosine, sine = (Term(builder, angle.call(name), dtype) for name in ("cos", "sin"))
    if kind == "ir":  # each row also stands for its mirror image, unless it is its own
        count = Term(builder, 2, dtype).replaced((down * 2 % length).test("eq", 0), 1)
        cosine, sine = cosine * count, sine * count
    a, b = (
        part.apply(layers.Index, index=[*[[None] * 3] * axis, [0, rows.value, 1]]).apply(
            layers.Permute, axes=move_axes(total, [axis], [-1])
        )
        for part in parts
    )
    real, imaginary = a.apply(layers.MatMul, cosine), a.apply(layers.MatMul, sine)
    if kind != "r":
        real -= b.apply(layers.MatMul, sine)
        imaginary += b.apply(layers.MatMul, cosine)
    back = move_axes(total, [-1], [axis])
    return real.apply(layers.Permute, axes=back), imaginary.apply(layers.Permute, axes=back)


def _fourier(
    builder: Builder, x: Value, kind: str, axes: list[int], lengths: list[Any], power: float
) -> Value:
    """A transform over several axes, divided by the number of points to this power."""
    total, parts = rank(builder.node.args["input"]), _parts(builder, "input", x)
    steps, points = [], Term(builder, 1, np.float64)
    for position, (axis, wanted) in enumerate(zip(axes, lengths, strict=True)):
        own = kind if position == len(axes) - 1 else kind.removesuffix("r")
        length = integer(builder, size(builder, parts[0].value, axis))
        if wanted not in (None, -1):
            length = integer(builder, wanted)
        elif own == "ir":
            length = (length - 1) * 2
        steps.append((axis % total, length, own))
        points *= length
    # The halved axis is the one that meets the real tensor: first forwards, and last backwards.
    for step in steps[::-1] if kind == "r" else steps:
        parts = _transformed(builder, parts, total, *step)
    real, imaginary = (part / points**power if power else part for part in parts)
    return real.value if kind == "ir" else _joined(builder, real, imaginary)


@converter(*_ops(*(f"fft_{name}" for name in _TRANSFORMS)))
def fourier(
    builder: Builder,
    input: Value,
    dim: Any,
    norm: str | None,
    n: Size | None = None,
    s: list[Size] | None = None,
) -> Value:
    kind = op_name(builder).removeprefix("fft_").partition("fft")[0]
    every = range(-len(s) if s else -rank(builder.node.args["input"]), 0)
    axes = list(every) if dim is None else per_axis(dim, 1)
    scaled = (norm == "forward") != ("i" in kind)
    power = 0.5 if norm == "ortho" else float(scaled)
    return _fourier(builder, input, kind, axes, s or [n] * len(axes), power)


@converter(*_ops("_fft_r2c", "_fft_c2r", "_fft_c2c"))
def fourier_kernel(
    builder: Builder,
    input: Value,
    dim: list[int],
    normalization: int,
    onesided: bool = False,
    forward: bool = True,
    last_dim_size: Size | None = None,
) -> Value:
    kind = "ir" if last_dim_size is not None else "r" if onesided else "" if forward else "i"
    lengths = [*[None] * (len(dim) - 1), last_dim_size]
    return _fourier(builder, input, kind, dim, lengths, normalization / 2)
