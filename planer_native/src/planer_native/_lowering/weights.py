"""Weights as the kernels read them. Each serves every size, and lasts as long as its source."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array, WeightCache
from planer_core.sizes import Guards
from planer_layers_basic import settings
from planer_layers_basic.engines import View
from planer_native._lowering.axes import axes_in_order
from planer_native._lowering.builder import NOWHERE, Builder
from planer_native._runtime import records
from planer_native._runtime.library import library
from planer_native._runtime.memory import Block, block_of

cache = WeightCache()
_MATRICES = axes_in_order((0, 1, 2, 3))


class Weights(NamedTuple):
    """A product's packed weights, with any scale multiplied in, and its bias."""

    packed: Block
    bias: Block | None


def vector(values: Array) -> Block | None:
    return None if values is None else cache.get([values], lambda: block_of(values), "vector")


def packed_size(groups: int, columns: int, depth: int) -> int:
    return groups * (columns + -columns % library().lanes) * depth


def emit_packing(
    builder: Builder, matrices: View, target: tuple[int, int], scale: tuple[int, int] = NOWHERE
) -> None:
    """Pack `matrices` of shape (groups, columns, channels, taps) at `target`."""
    sizes, view = _MATRICES.sizes(matrices.shape), builder.view(matrices, _MATRICES)
    builder.emit(records.pack(sizes=sizes, weights=view, scale=scale, packed=target))


def pack(parts: Sequence[Array], scale: Array, bias: Array) -> Weights:
    """Parts of shape (groups, columns, channels, taps), side by side. Several have one group."""
    if any(part.shape[1] % library().panel for part in parts[:-1]):
        parts = [np.concatenate(parts, axis=1)]
    groups, _, channels, taps = parts[0].shape
    packed = Block(packed_size(groups, sum(part.shape[1] for part in parts), channels * taps))
    builder, column = Builder(winograd=False), 0
    factors = None if scale is None else block_of(scale)
    for part in parts:
        target = 0, packed.address + 4 * column * channels * taps
        own_factors = NOWHERE if factors is None else (0, factors.address + 4 * column)
        emit_packing(builder, builder.constant(part), target, own_factors)
        column += part.shape[1]
    builder.table([]).bound(Guards(()).example).run(settings.current().threads)
    return Weights(packed, None if bias is None else block_of(bias))


def pack_depthwise(weight: Array, scale: Array, bias: Array) -> Weights:
    """A weight of shape (channels, taps), as (taps, channels)."""
    packed = block_of(weight.T if scale is None else weight.T * scale)
    return Weights(packed, None if bias is None else block_of(bias))
