"""Threaded matrix products and blockwise functions for layers. Other backends pass through."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from planer_core import Array, namespace
from planer_layers_basic._kernels.runtime import memory, workers
from planer_layers_basic._kernels.runtime.bands import split
from planer_layers_basic._support import settings
from planer_layers_basic._support.arrays import along

_WORTH_A_THREAD = 1 << 22  # multiplications


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` on our threads. BLAS's own would go on spinning, and slow the next layer."""
    if type(a) is not np.ndarray or type(b) is not np.ndarray or min(a.ndim, b.ndim) < 2:
        return namespace([a, b]).matmul(a, b)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    out = np.empty((*batch, a.shape[-2], b.shape[-1]), np.result_type(a, b))
    if a.shape[-1] != b.shape[-2] or not out.size:
        return np.matmul(a, b)
    a, b = (np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (_for_blas(a), _for_blas(b)))
    threads = settings.current().threads if out.size * a.shape[-1] > _WORTH_A_THREAD else 1
    sizes = batch if max(batch, default=0) >= threads else out.shape
    axis = sizes.index(max(sizes))

    def multiply(part: slice) -> None:
        at = along(axis, part)
        left, right = a if axis == out.ndim - 1 else a[at], b if axis == out.ndim - 2 else b[at]
        np.matmul(left, right, out[at])

    workers.run(multiply, split(sizes[axis], sizes[axis], threads))
    return out


def _for_blas(x: Array) -> Array:
    """Before 2.3, NumPy falls back to a slow loop unless rows or columns are contiguous."""
    rows, columns = x.strides[-2:]
    by_rows = columns == x.itemsize and rows >= x.shape[-1] * x.itemsize
    by_columns = rows == x.itemsize and columns >= x.shape[-2] * x.itemsize
    return x if by_rows or by_columns else np.ascontiguousarray(x)


def blockwise(function: Callable[[Array], Array], x: Array, inner: int = 0) -> Array:
    """`function(x)`, in cache-sized blocks that keep the last `inner` axes whole."""
    if type(x) is not np.ndarray or x.size < 2 * memory.CACHED or inner >= x.ndim:
        return function(x)
    outer = x.ndim - inner
    order = [*sorted(range(outer), key=lambda axis: -abs(x.strides[axis])), *range(outer, x.ndim)]
    in_memory_order = x.transpose(order)
    rows = in_memory_order.reshape(-1, *x.shape[outer:])
    out = np.empty(rows.shape, x.dtype)

    def compute(part: slice) -> None:
        out[part] = function(rows[part])

    largest = memory.CACHED // math.prod(rows.shape[1:])
    workers.run(compute, split(len(rows), largest, settings.current().threads))
    return out.reshape(in_memory_order.shape).transpose(np.argsort(order))
