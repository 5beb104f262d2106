"""Float32 buffers and views, laid out as the kernels want them."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Shape

FLOAT = np.dtype(np.float32)
ITEM = FLOAT.itemsize  # bytes
LINE = 16  # values in a cache line
HUGE_PAGE = 1 << 19  # values in 2 MB
CACHED = 1 << 16  # values that stay in a core's cache beside a few temporaries
ROW = 4096  # NumPy is fast only on long inner loops, so values by channel are repeated to this
_pointer_at, _HEADER = ctypes.c_size_t.from_address, object.__basicsize__


def address_of(array: Array) -> int:
    """It follows the object's header in NumPy's ABI. Each call needs many, and the public ways to
    get one take ten times as long."""
    if type(array) is np.ndarray and sys.implementation.name == "cpython":
        return _pointer_at(id(array) + _HEADER).value
    return int(array.__array_interface__["data"][0])


def empty(shape: Shape, alignment: int = LINE) -> Array:
    """An array that starts on a cache line: products of misaligned ones run at half the speed."""
    raw = np.empty(math.prod(shape) + alignment, FLOAT)
    return np.ndarray(shape, FLOAT, raw, -address_of(raw) % (ITEM * alignment))


class PerThread(threading.local):
    """A buffer for each thread that grows on demand, with the `views` that users keep into it."""

    def __init__(self, slack: int = 0, alignment: int = LINE) -> None:
        self._slack, self._alignment, self._buffer = slack, alignment, empty((0,))
        self.views = weakref.WeakKeyDictionary[Any, Any]()

    def reserve(self, count: int) -> Array:
        if len(self._buffer) < count:
            self.views.clear()
            self._buffer = empty((0,))  # freed before its successor is made
            self._buffer = empty((count + self._slack,), self._alignment)
        return self._buffer


def constant(array: Array) -> Array:
    """The array, made read-only. A recording may keep such an array, which is no operand."""
    array.flags.writeable = False
    return array


def whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def shaped(flat: Array, *shape: int) -> Array:
    """The start of a flat buffer as an array of this shape."""
    return flat[: math.prod(shape)].reshape(shape)


def strided(view: Array, shape: Sequence[int], strides: Sequence[int], dtype: Any = FLOAT) -> Array:
    """Like `as_strided`, but checked against the bounds of the buffer, which stays its base."""
    if view.flags.c_contiguous:
        return np.ndarray(shape, dtype, view, 0, strides)
    root = view.base if isinstance(view.base, np.ndarray) else view
    return np.ndarray(shape, dtype, root, address_of(view) - address_of(root), strides)


def split_axis(view: Array, axis: int, size: int, step: int | None = None) -> Array:
    """An axis as two: windows of `size` that are `step` apart. Never a copy, unlike `reshape`."""
    axis, step = axis % view.ndim, step or size
    shape, strides = list(view.shape), list(view.strides)
    shape[axis : axis + 1] = (shape[axis] - size) // step + 1, size
    strides.insert(axis, strides[axis] * step)
    return strided(view, shape, strides)


def repeated(values: Array) -> Array:
    """Values by channel as a constant (pixels, channels), for as many pixels as fill a row."""
    out = empty((max(1, ROW // len(values)), len(values)))
    out[:] = values
    return constant(out)


@functools.lru_cache(maxsize=1024)
def _pixels_in_row(pixels: int, channels: int) -> int:
    return next(n for n in range(max(1, ROW // channels), 0, -1) if pixels % n == 0)


def in_rows(y: Array) -> Array:
    """A band as (..., pixels, channels), with as many pixels in a row as fit and divide it."""
    channels = y.shape[-1]
    if y.flags.c_contiguous:
        return y.reshape(-1, _pixels_in_row(y.size // channels, channels), channels)
    if y.ndim < 2 or y.strides[-2] != channels * y.itemsize:
        return y[..., None, :]
    return split_axis(y, -2, _pixels_in_row(y.shape[-2], channels))
