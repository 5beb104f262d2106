"""The products of QuantizedDense and QuantizedConv, which round their input slice by slice."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic.engines import LONGEST_SLICE, SLICES, View, longest_slices
from planer_layers_basic.fused import FusedConv, FusedDense
from planer_native._lowering.axes import Axes
from planer_native._lowering.builder import NO_VIEW, Builder
from planer_native._lowering.integer_weights import column_vector, pack_integers, row_addresses
from planer_native._lowering.steps import Action, result
from planer_native._lowering.weights import cache
from planer_native._runtime import records
from planer_native._runtime.library import library
from planer_native._runtime.memory import Block, block_of
from planer_native._runtime.records import IntegerForm

_GRID_BYTES, _LINE_BYTES = 8, 64
_MOST_ROUNDING = 6  # what it adds to the length of a slice


class _Packed(NamedTuple):
    """`longest` is the length of x's slices with which no sum overflows."""

    form: IntegerForm
    panels: Block
    column_sums: Block | None
    longest: float


def _pack(weights: Sequence[Array], bits: int) -> _Packed:
    panel, has_quads = library().panel, bits == 8 and library().largest_quad_weight > 127
    weight = weights[0] if len(weights) == 1 else np.concatenate(weights)
    weight = weight.reshape(*weight.shape[:2], -1)
    weight = weight * (weight > np.iinfo(weight.dtype).min + 1)  # less the two codes for zeros
    columns, depth, _ = weight.shape
    if missing := -depth % (4 if has_quads else 2):  # each tap has whole words
        weight = np.pad(weight, ((0, 0), (0, missing), (0, 0)))
    form, panels, *_ = pack_integers([weight], 1, has_quads)
    sums, longest = None, float(LONGEST_SLICE)
    if has_quads:
        parts = [weight[:, n : n + SLICES[8]].sum(1, np.int32) for n in range(0, depth, SLICES[8])]
        each = np.pad(np.stack(parts, 2), ((0, -columns % panel), (0, 0), (0, 0)))
        sums = block_of(each.reshape(-1, panel, each[0].size).swapaxes(1, 2), np.int32)
    elif bits == 16:  # the weights of `with_integer_weights` never ask for less
        longest = min(longest, 0.999 * 2**31 / (longest_slices(weight).max() + 1) - _MOST_ROUNDING)
    return _Packed(form, panels, sums, float(longest))


def multiply_slices(
    builder: Builder,
    fused: FusedConv | FusedDense,
    x: View,
    windows: Sequence[int],
    y: View,
    axes: Axes,
    actions: list[Action],
    rounds_first: bool = False,
) -> None:
    """Unless it `rounds_first`, each row of y reads the same row of x alone."""
    weights, bits, channel = fused.arrays[:-2], fused.bits, axes.order[-1]
    packed = cache.get(weights, lambda: _pack(weights, bits), "slices")
    depth, columns = weights[0].shape[1], sum(map(len, weights))
    size = (depth + -depth % library().lanes) * (1 if packed.form == IntegerForm.QUADS else 2)
    size += -(-depth // SLICES[bits]) * _GRID_BYTES
    size += -size % (_LINE_BYTES if size > 2 * _LINE_BYTES else 16)
    rounded: Sequence[int] = (*NO_VIEW[:-2], size // 4, 0)
    if rounds_first:
        shape = *x.shape[:channel], size // 4, *x.shape[channel + 1 :]
        rounded = builder.view(builder.new(shape, axes.order), axes)
    filters = list(map(np.ascontiguousarray, weights))  # for the rare inputs that are infinite
    builder.kept += filters
    headroom = 2.0 ** -(bits + 4)
    builder.emit(
        records.sliced_product(
            x=builder.view(x, axes),
            windows=windows,
            rows=records.slicing(
                form=packed.form,
                depth=depth,
                slice=SLICES[bits],
                longest=packed.longest,
                headroom=headroom,
            ),
            rounded=rounded,
            weights=builder.fixed(packed.panels),
            column_sums=builder.fixed(packed.column_sums),
            scales=column_vector(builder, fused.scale, np.float32, columns, 1, 1 / headroom),
            biases=column_vector(builder, fused.bias, np.float32, columns, 0),
            filters=builder.fixed(row_addresses(filters)),
            out=result(builder, y, axes, actions),
        )
    )
