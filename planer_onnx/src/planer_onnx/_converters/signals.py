"""Fourier transforms, and random numbers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Capture, Graph, Node, Op, Value
from planer_layers_basic.graphs import Builder
from planer_onnx._converters import common
from planer_onnx._converters.common import Rules, cast, index, is_constant, number, scalar, size
from planer_onnx._converters.elementwise import element_type
from planer_onnx._types import computed_as

rules = Rules()


@rules("DFT")
def dft(b: Builder, input: Value, dft_length: Any, axis: Any, inverse: int, onesided: int) -> Any:
    return b.add(
        layers.DFT,
        input,
        axis=-2 if axis is None else scalar(b, axis),
        length=scalar(b, dft_length),
        inverse=bool(inverse),
        onesided=bool(onesided),
    )


@rules("STFT")
def stft(
    b: Builder, signal: Value, frame_step: Value, window: Any, frame_length: Any, onesided: int
) -> Any:
    length = scalar(b, frame_length) or (size(b, window, 0) if window else size(b, signal, 1))
    # PyTorch's exporter leaves out the last axis of a real signal, and ONNX Runtime allows that.
    pairs = b.add(layers.Reshape([0, 0, -1], True), signal)
    frames = b.add(layers.Windows, pairs, axis=1, size=length, step=scalar(b, frame_step))
    frames = b.add(layers.Mul(), frames, window) if window else frames
    return b.add(layers.DFT(onesided=bool(onesided)), b.add(layers.Permute([0, 1, 3, 2]), frames))


# What exporters put between a transform and its real or imaginary part.
_KEEP_PARTS = {"planer::SplitAt"} | {
    f"onnx::{op}"
    for op in (
        *("Gather", "Slice", "Split", "Squeeze", "Unsqueeze", "Reshape", "Flatten", "Transpose"),
        *("Cast", "Neg", "Mul", "Div"),
    )
}


def _transform_behind(graph: Graph, part: Value) -> Node | None:
    node = graph.producer(part)
    while node is not None and node.op in _KEEP_PARTS:
        is_product = node.op == "onnx::Mul" and node.inputs[0].constant is not None
        node = graph.producer(node.inputs[1 if is_product else 0])
    return node if node is not None and node.op in ("onnx::STFT", "onnx::DFT") else None


def _spectrum_parts(b: Builder, slope: Node | None) -> list[Value]:
    """If the node is `imag / real` of one transform, those two, with no zero that is negative."""
    if slope is None or slope.op != "onnx::Div":
        return []
    parts = [slope.args["A"], slope.args["B"]]
    first, second = (_transform_behind(b.source, part) for part in parts)
    if first is None or first is not second:
        return []
    zero = number(b, 0, parts[0])
    return [b.add(layers.Where(), b.add(layers.Compare("eq"), x, zero), zero, x) for x in parts]


@rules("Atan")
def phase(b: Builder, input: Value) -> Any:
    """`Atan(imag / real)` of a spectrum, which is 0 in an empty bin.

    ONNX has no atan2. Models with this spelling rely on rounding noise to keep 0 / 0 away, and an
    exact transform of a flat signal has none.
    """
    if not (parts := _spectrum_parts(b, b.source.producer(b.node.args["input"]))):
        return None
    imag, real = parts
    is_empty = b.add(layers.Compare("eq"), b.add(layers.Binary("hypot"), imag, real), 0)
    divisor = b.add(layers.Where(), is_empty, number(b, 1, input), real)
    return b.add(layers.Unary("atan"), b.add(layers.Div(), imag, divisor))


def _near(name: str, wanted: float) -> Capture:
    def is_near(given: Any) -> bool:  # within the rounding of float16
        is_number = is_constant(given) and given.shape in ((), (1,))
        return is_number and math.isclose(given.constant.item(), wanted, rel_tol=1e-3)

    return Capture(name, is_near)


_imag, _real = Capture("imag"), Capture("real")
_atan = Op("onnx::Atan", Op("onnx::Div", _imag, _real).named("slope"))
_turned = Op(
    "onnx::Where",
    Op("onnx::Greater", _imag, _near("imag_bound", 0)),
    Op("onnx::Add", _atan, _near("added", math.pi)).either_order(),
    Op("onnx::Sub", _atan, _near("taken", math.pi)),
)


@rules(Op("onnx::Where", Op("onnx::Less", _real, _near("real_bound", 0)), _turned, _atan))
def angle(b: Builder, slope: Node, **captured: Value) -> Any:
    """PyTorch's `angle` of a spectrum, as its exporters spell it.

    A real signal's first and last bins have no imaginary part. Where they are negative, models
    were trained on pi, and the spelling gives -pi unless rounding noise happens to be positive.
    """
    parts = _spectrum_parts(b, slope)
    return b.add(layers.Binary("atan2"), *parts) if parts else None


def _random(b: Builder, distribution: str, like: Value, seed: float | None) -> Any:
    # ONNX's seed is a float, whose bits tell all seeds apart.
    own = None if seed is None else int(np.float32(seed).view(np.uint32))
    return b.add(layers.Random(distribution, own), like)


def _result_type(code: int | None, like: Any) -> Any:
    return computed_as(element_type(code)) if code else common.dtype(like)


@rules("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
def random(
    b: Builder,
    dtype: int | None,
    seed: float | None,
    input: Any = None,
    shape: list[int] | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    low: float = 0.0,
    high: float = 1.0,
) -> Any:
    wanted = _result_type(dtype, input)
    like = cast(b, input, wanted) if input else b.add(layers.Full(shape or [], 0, wanted.name))
    normal = "Normal" in b.node.op
    y = _random(b, "normal" if normal else "uniform", like, seed)
    factor, offset = (scale, mean) if normal else (high - low, low)
    y = y if factor == 1 else b.add(layers.Mul(), y, b.constant(factor, wanted))
    return y if offset == 0 else b.add(layers.Add(), y, b.constant(offset, wanted))


@rules("Bernoulli")
def bernoulli(b: Builder, input: Value, dtype: int | None, seed: float | None) -> Any:
    drawn = b.add(layers.Compare("lt"), _random(b, "uniform", input, seed), input)
    return cast(b, drawn, _result_type(dtype, input))


@rules("Multinomial")
def multinomial(b: Builder, input: Value, dtype: int, sample_size: int, seed: float | None) -> Any:
    """A sample's class is the number of running totals that a uniform number has reached."""
    totals = b.add(layers.Accumulate(axis=1), b.add(layers.Softmax(), cast(b, input, np.float64)))
    totals = b.add(layers.Div(), totals, index(b, totals, "...", [-1, None, None]))  # ends at 1
    like = b.add(layers.Full, shape=[size(b, input, 0), sample_size, 1], dtype="float64")
    drawn = _random(b, "uniform", like, seed)
    reached = b.add(layers.Compare("le"), b.add(layers.Unsqueeze(1), totals), drawn)
    return cast(b, b.add(layers.Reduce("sum", -1), reached), element_type(dtype))
