"""Convolution from slices and matrix products alone: for devices, and for types but float32."""

from __future__ import annotations

import itertools
import math
from typing import Any

from planer_core import Array, namespace
from planer_layers_basic._kernels.runtime.geometry import Geometry, bands, length, overlap, phases

_PATCH_VALUES = 1 << 26  # bounds the memory of one band; devices want few, large operations


def convolve(x: Array, weight: Array, geometry: Geometry) -> Array:
    """NCHW input and (filters, channels per group, *kernel) weights; no bias."""
    xp = namespace(x)
    groups, spatial = geometry.groups, geometry.outputs[1:]
    matrix = weight.astype(x.dtype, copy=False).reshape(groups, geometry.filters // groups, -1)
    boxes = bands(geometry.outputs, _PATCH_VALUES // (geometry.channels * geometry.taps))
    if len(boxes) == 1:
        return _band(xp, x, matrix, geometry, boxes[0])
    out = xp.empty((geometry.batch, geometry.filters, *spatial), dtype=x.dtype)
    for box in boxes:
        out[(box[0], slice(None), *box[1:])] = _band(xp, x, matrix, geometry, box)
    return out


def _band(xp: Any, x: Array, matrix: Array, geometry: Geometry, box: tuple[slice, ...]) -> Array:
    count, *sizes = map(length, box)
    spans = [axis.span(part) for axis, part in zip(geometry.axes, box[1:], strict=True)]
    meets = [overlap(*span, axis.size) for span, axis in zip(spans, geometry.axes, strict=True)]
    window = x[(box[0], slice(None), *(source for _, source in meets))]
    padded_shape = (count, geometry.channels, *(extent for _, extent in spans))
    if tuple(window.shape) != padded_shape:
        padded = xp.zeros(padded_shape, dtype=x.dtype)
        padded[(..., *(inside for inside, _ in meets))] = window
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
    sums = xp.matmul(stacked, patches).reshape(count, groups, rows.kernel, filters, spans[0][1], -1)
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
        and geometry.filters <= 2 * geometry.channels
        and sizes[0] >= 8 * (rows.reach - 1)
    )


def phase_weights(weight: Array, groups: int, taps: list[list[int]]) -> Array:
    """From a transposed convolution's weights, those of the ordinary one that has these taps."""
    for position, chosen in enumerate(taps, 2):
        step = chosen[0] - chosen[1] if len(chosen) > 1 else weight.shape[position]
        stop = chosen[-1] - 1 if chosen[-1] else None
        weight = weight[(*[slice(None)] * position, slice(chosen[0], stop, -step))]
    grouped = weight.reshape(groups, weight.shape[0] // groups, *weight.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])


def convolve_transposed(x: Array, weight: Array, geometry: Geometry) -> Array:
    """NCHW input and (channels, filters per group, *kernel) weights; no bias."""
    out = namespace(x).zeros(
        (geometry.batch, geometry.filters, *geometry.outputs[1:]), dtype=x.dtype
    )
    for phase in itertools.product(*map(phases, geometry.axes)):
        if all(part.taps for part in phase):
            taps = phase_weights(weight, geometry.groups, [part.taps for part in phase])
            ordinary = geometry._replace(axes=tuple(part.axis for part in phase))
            out[(..., *(part.outputs for part in phase))] = convolve(x, taps, ordinary)
    return out
