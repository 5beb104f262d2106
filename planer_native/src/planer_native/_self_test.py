"""A short check of the library, before it is trusted with a net."""

from __future__ import annotations

import functools

import numpy as np

from planer_core import Array, Graph, Node, PluginError, Value
from planer_layers_basic import Conv2d, settings
from planer_layers_basic.fused import Fused, FusedConv, FusedInteger, Step
from planer_native._program import NativeRun
from planer_native._runtime.library import library

_CHANNELS, _FILTERS, _SIDE = 19, 21, 14  # which fill no vector, and suit Winograd's method


def _pattern(*shape: int) -> Array:
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 1.7).reshape(shape)


def _convolved(x: Array, weight: Array) -> Array:
    side = _SIDE - 2
    windows = np.stack([x[0, :, i : i + side, j : j + side] for i, j in np.ndindex(3, 3)], axis=1)
    sums = np.einsum("fk,kp->fp", weight.reshape(_FILTERS, -1), windows.reshape(-1, side**2))
    return sums.reshape(1, _FILTERS, side, side)


def _check(layer: Fused, x: Array, expected: Array) -> None:
    source, target = Value(shape=x.shape), Value(shape=expected.shape, dtype=expected.dtype)
    with settings.use_threads(1):
        run = NativeRun(Graph([source], [Node.of(layer, [source], [target])], [target]))
        (found,) = run.forward(x)
    with np.errstate(all="ignore"):  # a faulty library may leave any bits there
        is_right = np.abs(found.astype(float) - expected).max() < 1e-3
    if not is_right:
        raise PluginError(f"its {library().name} library gives wrong results on this processor")


@functools.cache
def check_library() -> None:
    """Raise a PluginError unless a convolution with an activation is right, by both methods."""
    conv = Conv2d(_CHANNELS, _FILTERS, 3, padding=0, bias=False)
    conv.weight = _pattern(*conv.weight.shape) / 9
    x = _pattern(1, _CHANNELS, _SIDE, _SIDE)
    expected = np.tanh(_convolved(x, conv.weight))
    for direct in True, False:
        _check(FusedConv(conv, steps=(Step("tanh"),), direct=direct), x, expected)


@functools.cache
def check_integers() -> None:
    """The same for sums of bytes, many at the ends of their range, where an instruction saturates.

    Some processors have an instruction of their own for weights of up to 64.
    """
    conv = Conv2d(_CHANNELS, _FILTERS, 3, padding=0, bias=False)
    x = (_pattern(1, _CHANNELS, _SIDE, _SIDE) * 400 + 300).clip(0, 255).round()
    for top in 127, 64:
        weight = (_pattern(*conv.weight.shape) * 400).clip(-top, top).astype(np.int8)
        expected = _convolved(x.astype(np.int32), weight.astype(np.int32))
        _check(FusedInteger(conv, (weight,), 0, gives_sums=True), x, expected)
