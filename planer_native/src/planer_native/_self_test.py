"""A short check of the library, before it is trusted with a net."""

from __future__ import annotations

import functools

import numpy as np

from planer_core import Array, Graph, Node, PluginError, Value
from planer_layers_basic import Conv2d, settings
from planer_layers_basic.fused import FusedConv, Step
from planer_native._program import NativeRun
from planer_native._runtime.library import library

_CHANNELS, _FILTERS, _SIDE = 19, 21, 14  # which fill no vector, and suit Winograd's method


def _pattern(*shape: int) -> Array:
    return np.sin(np.arange(np.prod(shape), dtype=np.float32) * 1.7).reshape(shape)


@functools.cache
def check_library() -> None:
    """Raise a PluginError unless a convolution with an activation is right, by both methods."""
    conv = Conv2d(_CHANNELS, _FILTERS, 3, padding=0, bias=False)
    conv.weight = _pattern(*conv.weight.shape) / 9
    x = _pattern(1, _CHANNELS, _SIDE, _SIDE)
    side = _SIDE - 2
    windows = np.stack([x[0, :, i : i + side, j : j + side] for i, j in np.ndindex(3, 3)], axis=1)
    sums = np.einsum("fk,kp->fp", conv.weight.reshape(_FILTERS, -1), windows.reshape(-1, side**2))
    expected = np.tanh(sums).reshape(_FILTERS, side, side)
    source, target = Value(shape=x.shape), Value(shape=(1, *expected.shape))
    for direct in True, False:
        node = Node.of(FusedConv(conv, steps=(Step("tanh"),), direct=direct), [source], [target])
        with settings.use_threads(1):
            (found,) = NativeRun(Graph([source], [node], [target])).forward(x)
        with np.errstate(all="ignore"):  # a faulty library may leave any bits there
            is_right = np.abs(found - expected).max() < 1e-3
        if not is_right:
            raise PluginError(f"its {library().name} library gives wrong results on this processor")
