"""Float32 buffers and views, laid out as the kernels want them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import team
from planer_layers_basic._kernels.runtime.geometry import bands
from planer_layers_basic._support import settings as _settings

FLOAT = np.dtype(np.float32)
LINE = 16  # values in a cache line
HUGE_PAGE = 1 << 19
CACHED = 1 << 16  # values that stay in a core's cache beside a few temporaries


def empty(shape: Shape, alignment: int = LINE) -> Array:
    """An array that starts on a cache line: products of misaligned ones run at half the speed."""
    raw = np.empty(math.prod(shape) + alignment, FLOAT)
    return np.ndarray(shape, FLOAT, raw, -raw.__array_interface__["data"][0] % (4 * alignment))


def whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE


def shaped(flat: Array, *shape: int) -> Array:
    """The start of a flat buffer as an array of this shape."""
    return flat[: math.prod(shape)].reshape(shape)


def offset_in(root: Array, view: Array) -> int:
    return int(view.__array_interface__["data"][0] - root.__array_interface__["data"][0])


def strided(view: Array, shape: Sequence[int], strides: Sequence[int], dtype: Any = FLOAT) -> Array:
    """Like `as_strided`, but checked against the bounds of the buffer, which stays its base."""
    root = view.base if isinstance(view.base, np.ndarray) else view
    return np.ndarray(tuple(shape), dtype, root, offset_in(root, view), tuple(strides))


def split_axis(view: Array, axis: int, size: int, step: int | None = None) -> Array:
    """An axis as two: windows of `size` that are `step` apart. Never a copy, unlike `reshape`."""
    axis, step = axis % view.ndim, step or size
    shape, strides = list(view.shape), list(view.strides)
    shape[axis : axis + 1] = (shape[axis] - size) // step + 1, size
    strides.insert(axis, strides[axis] * step)
    return strided(view, shape, strides)


def channels_last(x: Array) -> Array:
    """NCHW data as a contiguous NHWC array; the kernels' own results need no copy."""
    moved = channels_at_end(x)
    if moved.flags.c_contiguous and moved.flags.aligned:
        return moved
    out = empty(moved.shape)

    def copy(box: tuple[slice, ...]) -> None:
        for part in quick_to_copy(box, out.shape[-1]):
            out[part] = moved[part]

    team.run(copy, copy_bands(out.shape, _settings.current.threads if out.size > 4 * CACHED else 1))
    return out


def copy_bands(shape: Shape, threads: int) -> list[tuple[slice, ...]]:
    return bands(shape[:-1], 4 * CACHED // shape[-1], threads)


def quick_to_copy(box: tuple[slice, ...], channels: int) -> list[tuple[Any, ...]]:
    """NumPy's inner loop follows the output, which for a picture is only three values long."""
    return [(*box, channel) for channel in range(channels)] if channels <= 4 else [box]


def channels_at_end(x: Array) -> Array:
    return x.transpose(0, *range(2, x.ndim), 1)


def channels_first(y: Array) -> Array:
    return y.transpose(0, -1, *range(1, y.ndim - 1))
