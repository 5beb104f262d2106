"""Fourier transforms, and random numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Builder, Value
from planer_onnx._converters import common
from planer_onnx._converters.common import Rules, cast, index, scalar, size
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
