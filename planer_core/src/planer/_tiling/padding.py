"""Pads only the tiles that reach past an array's far ends, so that it is never copied whole."""

from typing import Any

import numpy as np

from planer._tiling.storage import Where
from planer_core import Array, Shape


class Padding:
    """For a part of an array of this shape. `inside` is what has to be read for it."""

    def __init__(self, shape: Shape, where: Where, mode: str | None) -> None:
        inside = list(where)
        repeating: Any = "edge" if mode == "constant" else mode or "reflect"
        self._positions, self._blank_from = {}, {}
        for axis, (part, length) in enumerate(zip(where, shape, strict=True)):
            if part.stop > length:
                found = np.pad(np.arange(length), (0, part.stop - length), repeating)[part.start :]
                inside[axis] = slice(int(found.min()), int(found.max()) + 1)
                self._positions[axis] = found - found.min()
                if mode == "constant":
                    self._blank_from[axis] = max(0, length - part.start)
        self.inside = tuple(inside)

    def added(self, block: Array) -> Array:
        """The whole part, from what was read."""
        for axis, positions in self._positions.items():
            block = np.asarray(block).take(positions, axis)
        for axis, start in self._blank_from.items():
            np.moveaxis(block, axis, 0)[start:] = 0
        return block
