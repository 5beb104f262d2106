"""Integer weights as the kernels read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array
from planer_native._runtime.library import library
from planer_native._runtime.memory import Block, block_of
from planer_native._runtime.records import IntegerForm

_SPARE = 16


class Packed(NamedTuple):
    """Weights in panels, as `integer_multiply.h` describes them, and the sum of each column's."""

    form: IntegerForm
    panels: Block
    column_sums: Block


def by_column(values: Array, dtype: Any) -> Block:
    """C reads whole vectors from any column on."""
    return block_of(np.pad(values, (0, _SPARE)), dtype)


def pack_integers(weights: Sequence[Array], groups: int, has_bytes: bool) -> Packed:
    weight = weights[0] if len(weights) == 1 else np.concatenate(weights)
    lanes, panel, limit = library().lanes, library().panel, library().largest_quad_weight
    form = IntegerForm.SHORT_PAIRS if weight.itemsize == 2 else IntegerForm.BYTE_PAIRS
    if has_bytes and limit and (limit > 127 or -limit <= weight.min() <= weight.max() <= limit):
        form = IntegerForm.QUADS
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
