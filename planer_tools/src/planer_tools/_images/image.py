"""An array together with what its axes mean."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, InputError, Shape
from planer_tools._images.lazy import everything, part_of
from planer_tools._images.units import is_for_screens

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


@dataclass(frozen=True)
class Image:
    """A picture, a stack or a net's result.

    Attributes:
        pixels: An array, or anything with `shape` and `dtype` that gives parts of itself.
        axes: A letter for each axis: T, Z, Y and X; C for channels, or S for colour; N for a
            net's batch. It is empty for an array whose axes nobody has named.
        calibration: The scale of each axis that has one.
        channels: The channels' names, if they have any.
        white: The value that is scaled to 1, for a picture of 16 unsigned bits or fewer. A
            format may leave it to the type, or give 0 for values that must stay as they are.
        has_alpha: Whether the last channel is opacity.
        stack: The axes that N holds, with their lengths.
        source_axes: For a result, the axes of the image that it came from.
        metadata: What else a format keeps, such as a place on the map. A result inherits it.
        no_data: The value that marks a missing pixel.
        indices: For a picture with a palette, the same one before its colours were looked up.
        keeps_order: Whether a model that names no axes gets the spatial ones in this order, and
            may take T for its channels, as programs that read NIfTI do.
    """

    pixels: Any
    axes: str = ""
    calibration: Mapping[str, Scale] = field(default_factory=dict)
    channels: tuple[str, ...] = ()
    white: int | None = None
    has_alpha: bool = False
    stack: Mapping[str, int] = field(default_factory=dict)
    source_axes: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict)
    no_data: float | None = None
    indices: Image | None = None
    keeps_order: bool = False

    @property
    def shape(self) -> Shape:
        return tuple(self.pixels.shape)

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.shape, strict=False))

    def measured(self, axis: str) -> Scale | None:
        """The calibration of an axis, unless it is only a resolution for screens."""
        scale = self.calibration.get(axis)
        return None if scale and is_for_screens(scale.step, scale.unit) else scale

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        pixels = np.asarray(part_of(self.pixels, everything(self.shape)), dtype)
        return pixels.copy() if copy else pixels

    def to_array(self, axes: str) -> Array:
        """The pixels with exactly these axes. One that is added or left out has length 1."""
        others = [axis for axis in self.axes if axis not in axes]
        if not self.axes or any(self.sizes[axis] > 1 for axis in others):
            found = self.axes or "unnamed"
            raise InputError(f"it must have the axes {axes}, and has {found} of shape {self.shape}")
        order = [self.axes.index(axis) for axis in (*others, *axes) if axis in self.axes]
        return np.asarray(self).transpose(order).reshape([self.sizes.get(a, 1) for a in axes])


def checked(image: Image) -> Image:
    """An image that a user or a plugin made. A scale may be a step, or a step and a unit."""
    axes, count = image.axes, image.sizes.get("C", image.sizes.get("S", 1))
    if axes and not (axes.isupper() and len(set(axes)) == len(axes) == len(image.shape)):
        raise InputError(f"the axes {axes!r} are not one capital for each axis of {image.shape}")
    scales = {
        axis: Scale(*scale) if isinstance(scale, (tuple, list)) else Scale(scale)
        for axis, scale in image.calibration.items()
    }
    if not all(isinstance(s.step, Real) and isinstance(s.unit, str) for s in scales.values()):
        raise InputError(f"a calibration is a step, or a step and a unit; got {scales!r:.200}")
    scales = {axis: Scale(float(s.step), s.unit, float(s.origin)) for axis, s in scales.items()}
    return replace(
        image,
        calibration=scales,
        channels=tuple(image.channels),
        white=white_of(image.pixels.dtype) if axes and image.white is None else image.white,
        has_alpha=image.has_alpha or ("S" in axes and "C" not in axes and count in (2, 4)),
    )


def storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Viewers open neither booleans nor half precision."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))


def white_of(dtype: np.dtype[Any]) -> int | None:
    """Signed and wider integers are measurements or labels, which fill no range."""
    return int(np.iinfo(dtype).max) if dtype.kind == "u" and dtype.itemsize <= 2 else None
