"""Softmax, and attention whose scores never leave the cache."""

from __future__ import annotations

import functools
import math

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 2 * memory.CACHED  # scores
_WORTH_A_THREAD = 1 << 20  # multiplications
_FEWEST_QUERIES = 64  # that a fetch of the keys and values should serve
# Where a row's exponentials have a sum in this range, none overflowed and none of note was lost.
_LEAST_SUM, _LARGEST_SUM = 2.0**-24, 2.0**80
_LOWEST = np.finfo(np.float32).min


def _exponentials(
    ones: Array, least: float, clears: bool, scores: Array, sums: Array, *masks: Array, out: Array
) -> None:
    """Values in proportion to the softmax of each row, and their sums.

    Subtracting each row's maximum first takes over half as long again, and few rows need it.
    `masks` is empty, or FusedAttention's `mask`, which has been added, and its `hidden`.
    `least` is the sum for a row of minus infinities, so 1 makes its softmax 0, and 0 makes it NaN.
    """
    np.exp(scores, out=out)
    np.matmul(out, ones, out=sums)
    if np.minimum.reduce(sums) > _LEAST_SUM and np.maximum.reduce(sums) < _LARGEST_SUM:
        return
    if masks:  # adding the mask hid all scores but the huge ones and the NaNs
        np.copyto(scores.reshape(masks[0].shape), masks[0], where=masks[1] != 0)
    np.subtract(scores, np.max(scores, axis=1, keepdims=True, initial=_LOWEST), out=out)
    np.exp(out, out=out)
    np.maximum(np.matmul(out, ones), least, out=sums)
    if clears:
        spoilt = np.isnan(sums)
        out[spoilt], sums[spoilt] = 0, 1


def _for_rows_of(length: int, least: float, clears: bool = False) -> functools.partial[None]:
    return functools.partial(_exponentials, np.ones(length, np.float32), least, clears)


class RowSoftmax(Banded):
    """The softmax of each row of a matrix."""

    def __init__(self, shape: Shape, threads: int) -> None:
        self._exponentials = _for_rows_of(shape[1], least=0.0)
        self.divide(shape[:1], _BAND // shape[1], threads, pixelwise=True)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        y = io.out[band]
        sums = tape.scratch(len(y))[0][: len(y)]
        tape(self._exponentials, io.x[band], sums, y)
        tape(np.divide, y, sums[:, None], y)


class Attention(Banded):
    """Its inputs are q, k and v, (..., length, size), and any masks, (..., queries, keys).

    They may have any strides that leave their last axis contiguous, and all have the leading axes
    `heads`. The result is (..., queries, size) with its axes in memory in this `order`.
    `sizes` counts the queries, the keys, and the features of a key and of a value.
    """

    def __init__(
        self,
        heads: Shape,
        sizes: tuple[int, int, int, int],
        order: Shape,
        options: tuple[float, bool, bool, bool],
        threads: int,
    ) -> None:
        (queries, keys, *widths), (self._scale, causal, empty_is_zero, clears) = sizes, options
        work = math.prod(heads) * queries * keys * sum(widths)
        threads = threads if work > _WORTH_A_THREAD else 1
        self._back = [order.index(axis) for axis in range(len(order))]
        self._exponentials = _for_rows_of(keys, float(empty_is_zero), clears)
        self._future = _future(queries, keys) if causal else None
        self.bands = bands((*heads, queries), max(_BAND // keys, _FEWEST_QUERIES), threads)

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        q, k, v, *masks = io.inputs
        q, k, v, y = q[band], k[band[:-1]], v[band[:-1]], io.out.transpose(self._back)[band]
        rows, keys = math.prod(q.shape[:-1]), k.shape[-2]
        buffers = tape.scratch(q.size, rows * keys, rows * keys, rows, y.size)
        scaled, scores, weights, sums, blend = (
            memory.shaped(flat, *q.shape[:-1], last)
            for flat, last in zip(buffers, (q.shape[-1], keys, keys, 1, y.shape[-1]), strict=True)
        )
        tape(np.multiply, q, self._scale, scaled)
        tape(np.matmul, scaled, k.swapaxes(-1, -2), scores)
        masks = [mask[band] for mask in masks]
        if masks:
            tape(np.add, scores, masks[0], scores)
        if self._future is not None:
            tape(_hide, self._future[band[-1]], scores)
        flat, hiding = (scores.reshape(rows, keys), sums.reshape(rows)), masks[1:] and masks
        tape(self._exponentials, *flat, *hiding, weights.reshape(rows, keys))
        tape(np.matmul, weights, v, blend)
        tape(np.divide, blend, sums, y)


def _future(queries: int, keys: int) -> Array:
    """Whether each key comes after each query, as a view of one line."""
    line = np.arange(1 - queries, keys) > 0
    return np.lib.stride_tricks.sliding_window_view(line, keys)[::-1]


def _hide(hidden: Array, out: Array) -> None:
    np.copyto(out, -np.inf, where=hidden)
