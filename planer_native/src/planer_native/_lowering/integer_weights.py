"""Integer weights as the kernels read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array
from planer_native._lowering.builder import Builder
from planer_native._lowering.weights import cache
from planer_native._runtime.library import library
from planer_native._runtime.memory import Block, address_of, block_of
from planer_native._runtime.records import IntegerForm

_SPARE = 16


class Packed(NamedTuple):
    """Weights in panels, as `integer_multiply.h` describes them, and the sum of each column's.

    For weights that are read in place, `panels` has the address of each panel's first row.
    """

    form: IntegerForm
    panels: Block
    column_sums: Block


def by_column(values: Array, dtype: Any) -> Block:
    """C reads whole vectors from any column on."""
    return block_of(np.pad(values, (0, _SPARE)), dtype)


def column_vector(
    builder: Builder, values: Array, dtype: Any, count: int, default: int, factor: float = 1
) -> tuple[int, int]:
    """The place of `values * factor`, where None stands for `count` times the default."""
    if values is None:
        return builder.fixed(by_column(np.full(count, default * factor), dtype))
    details = np.dtype(dtype).char, factor
    return builder.fixed(cache.get([values], lambda: by_column(values * factor, dtype), details))


def row_addresses(weights: Sequence[Array], step: int = 1) -> Block:
    """Those of every `step`th row of each contiguous weight."""
    starts = [address_of(w) + w[0].nbytes * np.arange(0, len(w), step, dtype="i8") for w in weights]
    return block_of(np.concatenate(starts), np.int64)


def _form(weights: Sequence[Array], has_bytes: bool) -> IntegerForm:
    limit = library().largest_quad_weight
    fits = (-limit <= weight.min() <= weight.max() <= limit for weight in weights)
    if has_bytes and limit and (limit > 127 or all(fits)):
        return IntegerForm.QUADS
    return IntegerForm.SHORT_PAIRS if weights[0].itemsize == 2 else IntegerForm.BYTE_PAIRS


def can_stay(weights: Sequence[Array]) -> bool:
    """Whether these are matrices that `integer_rows.h` can read."""
    depth, panel = weights[0][0].size, library().panel
    has_words = depth == weights[0].shape[1] and depth >= 4 * library().lanes and depth % 4 == 0
    are_bytes = all(each.itemsize == 1 and each.flags.c_contiguous for each in weights)
    return has_words and are_bytes and not any(len(each) % panel for each in weights[:-1])


def in_place(weights: Sequence[Array], has_bytes: bool) -> Packed:
    sums = np.concatenate([w.reshape(len(w), -1).sum(1, np.int32) for w in weights])
    addresses = row_addresses(weights, library().panel)
    return Packed(_form(weights, has_bytes), addresses, by_column(sums, np.int32))


def pack_integers(weights: Sequence[Array], groups: int, has_bytes: bool) -> Packed:
    weight = weights[0] if len(weights) == 1 else np.concatenate(weights)
    lanes, panel, form = library().lanes, library().panel, _form([weight], has_bytes)
    columns, count, each = len(weight) // groups, weight[0].size, 4 if form == 0 else 2
    rows = np.zeros((groups, columns + -columns % lanes, count + -count % each), weight.dtype)
    by_tap = np.moveaxis(weight.reshape(groups, columns, weight.shape[1], -1), 2, 3)
    rows[:, :columns, :count].reshape(by_tap.shape)[...] = by_tap
    words = rows.view(f"u{each * rows.itemsize}")
    panels, depth = Block(words.size, words.dtype), words.shape[2]
    whole, target = words.shape[1] // panel * panel, panels.values.reshape(groups, -1, depth)
    for part, width in (np.s_[:whole], panel), (np.s_[whole:], words.shape[1] - whole):
        if width:
            turned = words[:, part].reshape(groups, -1, width, depth).swapaxes(2, 3)
            target[:, part].reshape(turned.shape)[...] = turned
    sums = rows[:, :columns].sum(2, np.int32).reshape(-1)
    return Packed(form, panels, by_column(sums, np.int32))
