"""Finds the values that Winograd's method would spread: NaN, infinities and marks for no data.

Its rounding error in each output is in proportion to the largest input of the whole tile.
"""

from __future__ import annotations

import numpy as np

from planer_core import Array

# Where to take a sample: multiples of the golden ratio, which keep step with no row or channel.
_SPREAD = np.arange(1024) * ((5**0.5 - 1) / 2) % 1
_PIECE = 1 << 16  # values that stay in the cache from one pass to the next
_LARGE = 256  # from here on, a value is not a picture's white or a mask's true
_GAP = 16  # a mark is at least this many times as large as the data
_DWARFS = 1024  # so many times as large, a value need not stand apart to do harm


def is_wild(x: Array) -> bool:
    """Whether the floats hold a NaN, an infinity, or values that are far larger than the rest.

    Those either stand apart, with nothing between half and a sixteenth of the largest magnitude,
    or they are large and dwarf a quarter of the values that are not zero.
    """
    if not x.size:
        return False
    flat = x.ravel(order="K")
    pieces = [flat[start : start + _PIECE] for start in range(0, len(flat), _PIECE)]
    top = float(np.max([(piece.max(), -piece.min()) for piece in pieces]))
    if not 0 < top < np.inf:
        return top != 0
    sample = np.abs(flat[(_SPREAD * len(flat)).astype(np.intp)])
    sample = sample[sample > 0]
    if top >= _LARGE and 4 * np.count_nonzero(sample < top / _DWARFS) > len(sample):
        return True
    if _fills_gap(sample, top):  # as in nearly all ordinary data
        return False
    dwarfed = False
    for piece in map(np.abs, pieces):
        if _fills_gap(piece, top):
            return False
        dwarfed = dwarfed or bool(((piece < top / _GAP) & ((piece > 0) | (top >= _LARGE))).any())
    return dwarfed


def _fills_gap(magnitudes: Array, top: float) -> bool:
    return bool(((magnitudes >= top / _GAP) & (magnitudes < top / 2)).any())
