"""Convolution from slices and matrix products alone: for devices, and for types but float32."""

from __future__ import annotations

import math
from typing import Any

from planer_core import Array, namespace
from planer_layers_basic._kernels.conv.geometry import Geometry, Taps, phases
from planer_layers_basic._kernels.runtime.bands import Band, bands, inputs_of, length

_PATCH_VALUES = 1 << 26  # bounds the memory of one band; devices want few, large operations
_MOST_GROWTH = 2  # filters for each channel, beyond which `_sums_rows` moves more memory
_ROWS_PER_EXTRA = 8  # output rows that pay for each extra row that `_sums_rows` multiplies


def convolve(x: Array, weight: Array, geometry: Geometry) -> Array:
    """NCHW input and (filters, channels per group, *kernel) weights; no bias."""
    xp = namespace(x)
    groups, spatial = geometry.groups, geometry.outputs[1:]
    matrix = weight.astype(x.dtype, copy=False).reshape(groups, geometry.filters // groups, -1)
    parts = bands(geometry.outputs, _PATCH_VALUES // (geometry.channels * geometry.taps))
    if len(parts) == 1:
        return _convolve_band(xp, x, matrix, geometry, parts[0])
    out = xp.empty((geometry.batch, geometry.filters, *spatial), dtype=x.dtype)
    for band in parts:
        out[(band[0], slice(None), *band[1:])] = _convolve_band(xp, x, matrix, geometry, band)
    return out


def _convolve_band(xp: Any, x: Array, matrix: Array, geometry: Geometry, band: Band) -> Array:
    count, *sizes = map(length, band)
    extents, insides, ranges = inputs_of(band, geometry.axes)
    window = x[(band[0], slice(None), *ranges)]
    padded_shape = (count, geometry.channels, *extents)
    if tuple(window.shape) != padded_shape:
        padded = xp.zeros(padded_shape, dtype=x.dtype)
        padded[(..., *insides)] = window
        window = padded
    # One axis at a time: k + k copies for a k x k kernel. The last axis first keeps taps in order.
    window = window[:, :, None]
    by_rows = _sums_rows(geometry, sizes)
    for position in reversed(range(by_rows, len(sizes))):
        axis, lead = geometry.axes[position], (slice(None),) * (position + 3)
        extent = (sizes[position] - 1) * axis.stride + 1
        starts = range(0, axis.reach, axis.dilation)
        shifted = [window[(*lead, slice(at, at + extent, axis.stride))] for at in starts]
        window = shifted[0] if len(shifted) == 1 else xp.concatenate(shifted, axis=2)
    patches = window.reshape(count, geometry.groups, -1, math.prod(window.shape[3:]))
    if not by_rows:
        return xp.matmul(matrix, patches).reshape(count, geometry.filters, *sizes)
    # One product for all the kernel's rows, whose results are then shifted and added.
    rows, (groups, filters, _) = geometry.axes[0], matrix.shape
    stacked = matrix.reshape(groups, filters, geometry.channels // groups, rows.kernel, -1)
    stacked = stacked.transpose(0, 3, 1, 2, 4).reshape(groups, rows.kernel * filters, -1)
    sums = xp.matmul(stacked, patches).reshape(count, groups, rows.kernel, filters, extents[0], -1)
    first, second, *others = (
        sums[:, :, tap, :, at : at + sizes[0]]
        for tap, at in enumerate(range(0, rows.reach, rows.dilation))
    )
    y = first + second
    for other in others:
        y += other
    return y.reshape(count, geometry.filters, *sizes)


def _sums_rows(geometry: Geometry, sizes: list[int]) -> bool:
    """Whether to leave the first axis out of the patches, which halves the memory traffic at 3x3.

    It does not pay where the results are far larger than the input, or the extra rows are many.
    """
    rows = geometry.axes[0]
    return (
        rows.stride == 1
        and rows.kernel > 1
        and geometry.filters <= _MOST_GROWTH * geometry.channels
        and sizes[0] >= _ROWS_PER_EXTRA * (rows.reach - 1)
    )


def phase_weights(weight: Array, groups: int, taps: Taps) -> Array:
    """From a transposed convolution's weights, those of the ordinary one that has these taps."""
    for position, chosen in enumerate(taps, 2):
        step = chosen[0] - chosen[1] if len(chosen) > 1 else weight.shape[position]
        stop = chosen[-1] - 1 if chosen[-1] else None
        weight = weight[(*[slice(None)] * position, slice(chosen[0], stop, -step))]
    grouped = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def convolve_transposed(x: Array, weight: Array, geometry: Geometry) -> Array:
    """NCHW input and (channels, filters per group, *kernel) weights; no bias."""
    shape = (geometry.batch, geometry.filters, *geometry.outputs[1:])
    out = namespace(x).zeros(shape, dtype=x.dtype)
    for outputs, taps, ordinary in phases(geometry):
        if all(taps):
            own = phase_weights(weight, geometry.groups, taps)
            out[(..., *outputs)] = convolve(x, own, ordinary)
    return out
