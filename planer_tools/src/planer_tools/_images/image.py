"""An array together with what its axes mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Shape
from planer_tools._images.lazy import everything, part_of

UNNAMED = "QIUVW"
"""The letters for axes that a file leaves without a meaning."""


class Scale(NamedTuple):
    """The distance between the pixels along one axis, and where the first one's centre is."""

    step: float
    unit: str = ""
    origin: float = 0.0

    def resampled(self, factor: float, skipped: float = 0) -> Scale:
        """For pixels `factor` times as large, which begin after `skipped` of these."""
        shift = skipped + (factor - 1) / 2
        return Scale(self.step * factor, self.unit, self.origin + self.step * shift)


class Place(NamedTuple):
    """A GeoTIFF's tags, and the scales of the pixels that they describe."""

    tags: Mapping[int, Any]
    x: Scale
    y: Scale


@dataclass(frozen=True)
class Image:
    """A picture, a stack or a net's result.

    Attributes:
        pixels: An array, or anything with `shape` and `dtype` that gives parts of itself.
        axes: A letter for each axis: T, Z, Y and X; C for channels, or S for colour; N for a
            net's batch. It is empty for an array whose axes nobody has named.
        calibration: The scale of each axis that has one.
        channels: The channels' names, if they have any.
        white: The value that is scaled to 1, for a picture of 16 unsigned bits or fewer.
        has_alpha: Whether the last channel is opacity.
        stack: The axes that N holds, with their lengths.
        source_axes: For a result, the axes of the image that it came from.
        ngff: The version of OME-Zarr that it came from, and is written in.
        place: Where on the map it lies.
        no_data: The value that marks a missing pixel.
        indices: For a picture with a palette, the same one before its colours were looked up.
    """

    pixels: Any
    axes: str = ""
    calibration: Mapping[str, Scale] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    white: int | None = None
    has_alpha: bool = False
    stack: Mapping[str, int] = field(default_factory=dict)
    source_axes: str = ""
    ngff: str = "0.4"
    place: Place | None = None
    no_data: float | None = None
    indices: Image | None = None

    @property
    def shape(self) -> Shape:
        return tuple(self.pixels.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=False))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        pixels = np.asarray(part_of(self.pixels, everything(self.shape)), dtype)
        return pixels.copy() if copy else pixels


def white_of(dtype: np.dtype[Any]) -> int | None:
    """Signed and wider integers are measurements or labels, which fill no range."""
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else None
