"""Brings a picture to the pixel size that a model was trained at, and its result back."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_tools._errors import option
from planer_tools._images import units
from planer_tools._images.arranging import spatial_letters
from planer_tools._images.image import Image
from planer_tools._images.lazy import Lazy, part_of
from planer_tools._tiling.storage import Where

MOST_ZOOM = 32
"""Beyond this, a stated pixel size is more likely a resolution for printing."""


@dataclass(frozen=True)
class Zoom:
    """A factor, or else a pixel size in micrometres: one number, or one for each spatial axis."""

    factor: Any = None
    pixel_size: Any = None

    @property
    def name(self) -> str:
        return "zoom" if self.factor else "pixel_size"

    def factors(self, image: Image) -> dict[str, float]:
        """For the spatial axes whose lengths change, as the ratios of whole numbers."""
        axes, given = spatial_letters(image.axes), np.ravel(self.factor or self.pixel_size)
        if len(given) not in (1, len(axes)):
            raise InputError(f"{option(self.name)} takes one number, or one for each of {axes}")
        factors = np.resize(given, len(axes))
        if not self.factor:
            factors = self._needed(image, axes, factors)
        old = np.array([image.sizes[axis] for axis in axes])
        exact = np.maximum(np.round(old * factors), 1) / old
        return {a: f for a, f in zip(axes, exact.tolist(), strict=True) if f != 1}

    def _needed(self, image: Image, axes: str, wanted: Array) -> Array:
        scales = list(map(image.measured, axes))
        steps = np.abs([s.step * (units.ratio(s.unit, "um") or 0) if s else 0 for s in scales])
        factors = np.where(steps > 0, steps / wanted, 1)
        if max(factors.max(), 1 / factors.min()) > MOST_ZOOM:
            raise InputError(
                f"its pixels measure {steps[-1]:.3g} micrometres, and the model's {wanted[-1]:g}. "
                f"If that is a resolution for printing, give {option('zoom')}, such as 1"
            )
        if not steps.all():
            warnings.warn(
                f"the model is for pixels of {wanted[-1]:g} micrometres, and a picture that states "
                f"no size is taken as it is: {option('zoom')} rescales it",
                stacklevel=1,
            )
        return factors


def resized(image: Image, factors: Mapping[str, float]) -> Image:
    """With these axes that many times as long."""
    for letter in filter(factors.__contains__, image.axes):
        old = image.sizes[letter]
        if (new := max(1, round(old * factors[letter]))) != old:
            step, scales = old / new, dict(image.calibration)
            if letter in scales:
                scales[letter] = scales[letter].resampled(step)
            pixels = _sampled(image.pixels, image.axes.index(letter), new, step, (step - 1) / 2)
            image = replace(image, pixels=pixels, calibration=scales)
    return image


def on_grid(image: Image, other: Image) -> Image:
    """At the other's pixels, by the calibration of both. It is 0 where it does not reach."""
    for letter in spatial_letters(image.axes):
        ours, its, size = image.calibration[letter], other.calibration[letter], other.sizes[letter]
        step, first = its.step / ours.step, (its.origin - ours.origin) / ours.step
        if size != image.sizes[letter] or not np.allclose((step, first), (1, 0), atol=1e-6):
            pixels = _sampled(image.pixels, image.axes.index(letter), size, step, first)
            image = replace(image, pixels=pixels)
    return image


def _sampled(x: Any, axis: int, size: int, step: float, first: float) -> Lazy:
    """Floats are interpolated linearly, with antialiasing. Labels take the nearest value."""
    is_float, radius, old = x.dtype.kind == "f", max(step, 1), x.shape[axis]

    def part(where: Where) -> Array:
        at = first + step * np.arange(where[axis].start, where[axis].stop)
        taps = np.floor(at + 0.5).astype(int)[None]
        weights = is_inside = (taps >= 0) & (taps < old)
        if is_float:
            taps = np.floor(at - radius) + np.arange(1, np.ceil(2 * radius) + 1)[:, None]
            weights = np.maximum(radius - np.abs(taps - at), 0) * (taps >= 0) * (taps < old)
            weights = (weights * is_inside / np.maximum(weights.sum(0), 1e-9)).astype(x.dtype)
        taps = taps.astype(int).clip(0, old - 1)
        span = slice(int(taps.min()), int(taps.max()) + 1)
        source = part_of(x, (*where[:axis], span, *where[axis + 1 :]))
        weights = weights.reshape(*taps.shape, *[1] * (len(where) - axis - 1))
        pairs = zip(taps - span.start, weights, strict=True)
        return np.asarray(sum(source.take(k, axis) * weight for k, weight in pairs), x.dtype)

    return Lazy((*x.shape[:axis], size, *x.shape[axis + 1 :]), x.dtype, part)
