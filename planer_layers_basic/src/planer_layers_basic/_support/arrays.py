"""Array helpers that give the same result on every backend, and keep the order in memory."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, namespace

_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2}
# Beyond this many terms, a running float32 sum loses digits that matter.
_LONG_SUM = 4096


def listed(x: Any, least: int = 1, most: int | None = None) -> list[Array]:
    """A layer's inputs as a list, of an allowed length."""
    arrays = list(x) if isinstance(x, (list, tuple)) else [x]
    if len(arrays) < least or (most is not None and len(arrays) > most):
        wanted = (
            least if least == most else f"{least} or more" if not most else f"{least} to {most}"
        )
        raise LayerError(f"it takes {wanted} inputs, and was given {len(arrays)}")
    return [np.asarray(a) if isinstance(a, (int, float, np.generic)) else a for a in arrays]


def _common_dtype(arrays: Sequence[Array]) -> Any:
    """PyTorch's promotion: the highest category wins, and within it 0-d arrays count last."""

    def priority(array: Array) -> tuple[int, bool]:
        return _CATEGORIES[array.dtype.kind], array.ndim > 0

    top = max(map(priority, arrays))
    return functools.reduce(np.promote_types, [a.dtype for a in arrays if priority(a) == top])


def cast(x: Array, dtype: Any) -> Array:
    return x if x.dtype == dtype else x.astype(dtype)


def promoted(arrays: Sequence[Array]) -> list[Array]:
    if all(array.dtype == arrays[0].dtype for array in arrays):
        return list(arrays)
    dtype = _common_dtype(arrays)
    return [cast(array, dtype) for array in arrays]


def widened(x: Array) -> Array:
    """The array in a type fit for computing: float64 stays, and all else becomes float32."""
    return cast(x, np.float64 if x.dtype.kind == "f" and x.dtype.itemsize > 4 else np.float32)


def narrowed(y: Array, like: Array) -> Array:
    """Undo `widened` for float input."""
    return cast(y, like.dtype.type) if like.dtype.kind == "f" else y


def extreme(dtype: Any, highest: bool) -> Any:
    """The highest or the lowest value of a type."""
    if dtype.kind == "f":
        return math.inf if highest else -math.inf
    if dtype.kind == "b":
        return highest
    return np.iinfo(dtype).max if highest else np.iinfo(dtype).min


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The index that applies `part` to one axis."""
    return (*[slice(None)] * axis, part)


def on_axis(vector: Array, axis: int, rank: int) -> Array:
    """A vector shaped to broadcast along one axis."""
    return vector.reshape(resized((1,) * rank, axis, vector.size))


def resized(shape: Sequence[int], axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def memory_order(x: Array) -> list[int]:
    """The axes from the outermost in memory to the innermost."""
    return sorted(range(x.ndim), key=lambda axis: (x.shape[axis] > 1, -abs(x.strides[axis])))


def empty_as(x: Array, shape: Sequence[int]) -> Array:
    """A new array of the same rank and type, laid out like `x` on the host."""
    xp = namespace(x)
    return np.empty_like(x, shape=shape) if xp is np else xp.empty(tuple(shape), dtype=x.dtype)


def take(x: Array, indices: Array, axis: int) -> Array:
    """Pick along an axis by a host vector of valid indices."""
    xp = namespace(x)
    if xp is not np:
        return xp.take(x, xp.asarray(np.ascontiguousarray(indices)), axis=axis)
    # np.take works in C order, so give it the axes in their order in memory.
    order = sorted(range(x.ndim), key=lambda other: -abs(x.strides[other]))
    return np.take(x.transpose(order), indices, order.index(axis)).transpose(np.argsort(order))


def total(x: Array, axes: Sequence[int]) -> Array:
    """The sum of floats over axes, which are kept."""
    xp = namespace(x)
    order = memory_order(x)
    long_axes = [axis for axis in order if axis in axes and x.shape[axis] != 1]
    if xp is not np or order[len(order) - len(long_axes) :] == long_axes:
        return xp.sum(x, axis=tuple(axes), keepdims=True)
    # NumPy sums pairwise only along the innermost axis. Across it, short sums keep the digits.
    for axis in long_axes:
        wide = np.float64 if x.shape[axis] > _LONG_SUM else x.dtype
        x = cast(x.sum(axis, dtype=wide, keepdims=True), x.dtype)
    return x


def mean(x: Array, axes: Sequence[int]) -> Array:
    result = total(x, axes)
    result /= math.prod(x.shape[axis] for axis in axes)
    return result


def centred(x: Array, average: Callable[[Array], Array]) -> tuple[Array, Array]:
    """x less its average, and that average.

    A second pass takes out the rounding of the first, which would leave noise where x is constant
    and an offset where it is far from zero.
    """
    rough = average(x)
    deviations = x - rough
    rest = average(deviations)
    deviations -= rest
    return deviations, rough + rest


def mean_square(x: Array, axes: Sequence[int]) -> Array:
    if isinstance(x, np.ndarray) and tuple(axes) == (x.ndim - 1,) and x.shape[-1] <= _LONG_SUM:
        result = np.einsum("...i,...i->...", x, x)[..., None]  # one pass, and no temporary
        result /= x.shape[-1]
        return result
    return mean(x * x, axes)
