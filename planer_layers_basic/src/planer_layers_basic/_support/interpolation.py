"""Which inputs each output of a resize reads along one axis, and with what weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._support.windows import adaptive_spans

_RADII = {"linear": 1, "cubic": 2, "lanczos": 3}


class Rule(NamedTuple):
    """A way to resize. `coordinates` is one of ONNX's rules, or None for PyTorch's."""

    mode: str
    coordinates: str | None
    align_corners: bool
    antialias: bool
    rounding: str
    cubic_coefficient: float
    exclude_outside: bool


class Stretch(NamedTuple):
    """One axis of a resize. `scale` is None where it follows from the sizes."""

    size: int
    outputs: int
    scale: float | None
    region: tuple[float, float] = (0.0, 1.0)


class Taps(NamedTuple):
    """Arrays of shape (outputs, taps). Indices beyond an end stand for that end."""

    indices: Array
    weights: Array
    outside: Array = None  # marks the outputs that take the fill value


def cubic_near(distance: Array, a: float) -> Array:
    """Keys' cubic kernel at distances up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Array, a: float) -> Array:
    """Keys' cubic kernel at distances from 1 to 2."""
    return ((distance - 5) * distance + 8) * distance * a - 4 * a


@functools.lru_cache(maxsize=128)
def taps(rule: Rule, axis: Stretch, precision: str) -> Taps:
    """`precision` is that of the coordinates: both frameworks round them as they go."""
    if rule.mode == "area":
        return _area(axis)
    if rule.coordinates is None:
        return _pytorch(rule, axis, np.dtype(precision).type)
    centres = _onnx_coordinates(rule.coordinates, axis, np.dtype(precision).type)
    if rule.mode.startswith("nearest"):
        found = _single(_ROUNDINGS[rule.rounding](centres.astype(np.float64)))
    else:
        width = 1 / (axis.scale or axis.outputs / axis.size) if rule.antialias else 1
        found = _filtered(rule, axis.size, centres, width)
    if rule.coordinates == "tf_crop_and_resize":
        return found._replace(outside=(centres < 0) | (centres > axis.size - 1))
    return found


_TIE = 1e-6  # ONNX Runtime takes a coordinate this near to a half as a tie
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda centres: np.ceil(centres - 0.5 - _TIE),
    "round_prefer_ceil": lambda centres: np.floor(centres + 0.5 + _TIE),
    "floor": np.floor,
    "ceil": np.ceil,
}
ROUNDINGS = tuple(_ROUNDINGS)


def _single(indices: Array) -> Taps:
    return Taps(indices.astype(np.int64)[:, None], np.ones((len(indices), 1)))


def _area(axis: Stretch) -> Taps:
    starts, stops = np.array(
        [(span.start, span.stop) for span in adaptive_spans(axis.size, axis.outputs)]
    ).T[:, :, None]
    indices = starts + np.arange((stops - starts).max())
    return Taps(np.minimum(indices, stops - 1), (indices < stops) / (stops - starts))


def _pytorch(rule: Rule, axis: Stretch, real: type) -> Taps:
    if rule.mode.startswith("nearest"):
        real = np.float32
    if rule.align_corners:
        step = real(axis.size - 1) / real(axis.outputs - 1) if axis.outputs > 1 else real(0)
    else:
        step = real(1 / axis.scale) if axis.scale else real(axis.size) / real(axis.outputs)
    places: Array = np.arange(axis.outputs, dtype=real)
    if rule.mode.startswith("nearest"):
        return _single(np.floor((places + (0.5 if rule.mode == "nearest-exact" else 0)) * step))
    if rule.antialias:  # Pillow's filters, which ignore what is outside the image
        pillow = rule._replace(cubic_coefficient=-0.5, exclude_outside=True)
        return _filtered(pillow, axis.size, (places + 0.5) * step - 0.5, float(step))
    centres = places * step if rule.align_corners else (places + 0.5) * step - 0.5
    return _filtered(rule, axis.size, centres, 1)


def _onnx_coordinates(name: str, axis: Stretch, real: type) -> Array:
    size, outputs = axis.size, axis.outputs
    scale = real(axis.scale) if axis.scale else real(outputs) / real(size)
    places: Array = np.arange(outputs, dtype=real)
    if name in ("align_corners", "pytorch_half_pixel") and outputs == 1:
        return places
    if name == "align_corners":
        return places * real(size - 1) / real(outputs - 1)
    if name == "tf_crop_and_resize":
        start, end, last = (real(each) for each in (*axis.region, size - 1))
        if outputs == 1:
            return places + (start + end) * last / real(2)
        return start * last + places * (end - start) * last / real(outputs - 1)
    if name == "asymmetric":
        return places / scale
    if name == "tf_half_pixel_for_nn":
        return (places + 0.5) / scale
    if name == "half_pixel_symmetric":  # in ONNX Runtime's precisions, which decide near ties
        offset = real(size / 2) * (real(1) - real(outputs) / (scale * real(size)))
        return (float(offset) + (np.arange(outputs) + 0.5) / float(scale) - 0.5).astype(real)
    return (places + 0.5) / scale - 0.5


def _filtered(rule: Rule, size: int, centres: Array, width: float) -> Taps:
    """The mode's kernel around each centre, widened where that averages several inputs."""
    centres, width = centres.astype(np.float64)[:, None], max(width, 1)
    radius = _RADII[rule.mode]
    first = np.floor(centres - radius * width).astype(np.int64) + 1
    indices = first + np.arange(math.ceil(2 * radius * width))
    distance = np.abs(indices - centres) / width
    if rule.mode == "cubic":
        a = rule.cubic_coefficient
        weights = np.where(distance <= 1, cubic_near(distance, a), cubic_far(distance, a))
    else:
        weights = 1 - distance if radius == 1 else np.sinc(distance) * np.sinc(distance / radius)
    weights *= distance < radius
    if rule.exclude_outside:
        weights *= (indices >= 0) & (indices < size)
    sums = weights.sum(axis=1, keepdims=True)
    return Taps(indices, weights / np.where(sums == 0, 1, sums))
