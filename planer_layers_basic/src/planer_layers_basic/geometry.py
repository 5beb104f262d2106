"""What standard layers read of an input of a given shape, for a plugin with kernels of its own."""

from typing import Any

from planer_core import Array, Shape
from planer_layers_basic._layers.nn.pooling import Avgpool, Maxpool
from planer_layers_basic._layers.nn.resize import UpSample
from planer_layers_basic._layers.tensor.padding import Pad
from planer_layers_basic._layers.tensor.slicing import Index
from planer_layers_basic._support.windows import Axis

__all__ = ["Axis", "has_resize_taps", "index_key", "pad_amounts", "pool_windows", "resize_taps"]


def pool_windows(layer: Maxpool | Avgpool, shape: Shape) -> dict[int, Axis]:
    """How the window slides, for each axis along which it does."""
    return layer._geometry(shape)


def resize_taps(layer: UpSample, shape: Shape) -> list[tuple[Array, Array]] | None:
    """For each axis after the second, the inputs that each output blends, and their weights.

    Both are (outputs, taps). The result is None if the layer does more than such a blend.
    """
    return layer._taps(shape)


def has_resize_taps(layer: UpSample, shape: Shape) -> bool:
    """Whether `resize_taps` gives any. Unlike that, it pins no symbolic size."""
    return layer._has_taps(shape)


def index_key(layer: Index, shape: Shape) -> tuple[Any, ...]:
    """An integer or a slice for each axis of the input, and None for each new axis."""
    return tuple(layer._expanded(len(shape)))


def pad_amounts(layer: Pad, shape: Shape) -> list[tuple[int, ...]]:
    """The (before, after) of every axis. A negative amount crops."""
    return layer._amounts(len(shape))
