"""Pads only the tiles that reach past an array's ends, so that it is never copied whole."""

from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_tools._tiling.storage import Where


class Padding:
    """For a part of an array of this shape, which may start below 0.

    `inside` is what has to be read for it.
    """

    def __init__(self, shape: Shape, where: Where, mode: str | None) -> None:
        inside = list(where)
        repeating: Any = "edge" if mode == "constant" else mode or "reflect"
        self._positions, self._outside = {}, {}
        for axis, (part, length) in enumerate(zip(where, shape, strict=True)):
            before, after = max(0, -part.start), max(0, part.stop - length)
            if before or after:
                wanted = np.arange(part.start, part.stop)
                found = np.pad(np.arange(length), (before, after), repeating)[wanted + before]
                inside[axis] = slice(int(found.min()), int(found.max()) + 1)
                self._positions[axis] = found - found.min()
                if mode == "constant":
                    self._outside[axis] = found != wanted
        self.inside = tuple(inside)

    def added(self, block: Array, fill: Any = 0) -> Array:
        """The whole part, from what was read. `fill` is the constant, and may be an array."""
        for axis, positions in self._positions.items():
            block = np.asarray(block).take(positions, axis)
        for axis, outside in self._outside.items():
            block[(*[slice(None)] * axis, outside)] = fill
        return block
