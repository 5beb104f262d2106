"""Pictures as people pass them, and fitting them to a net's input."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from planer_core import Array, InputError, Shape, core
from planer_core.tools import require
from planer_layers_detection._detecting.conventions import Convention

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_FLOAT_SLACK = 0.5  # resampling overshoots 0..1 a little; another scale overshoots it by far
_ONE = 2048  # in the fixed point of OpenCV's weights
_BAND = 16  # rows whose sums stay in the cache

# For each new position, the two old ones around it and the weight of the second.
_Taps = tuple[Array, Array, Array]


def pixels(image: Any) -> Array:
    """The upright picture as (height, width, 1 or 3), in its own type. Alpha is dropped."""
    if hasattr(image, "getbands"):
        from PIL.ImageOps import exif_transpose

        image = exif_transpose(image)
        if not image.mode.startswith(("I", "F")):
            image = image.convert("RGB")  # palettes and CMYK would pass for grey and RGBA
    array = core().asnumpy(image)
    if array.ndim not in (2, 3) or not array.size or np.atleast_3d(array).shape[2] > 4:
        got = f"shape {array.shape}" if array.ndim else f"a {type(image).__name__}"
        raise InputError(f"expected one picture as (height, width[, channels]), and got {got}")
    if array.dtype.kind == "f":
        low, high = array.min(), array.max()
        if not (low >= -_FLOAT_SLACK and high <= 1 + _FLOAT_SLACK):
            raise InputError(f"a float picture must lie in 0..1, and this one spans {low}..{high}")
    elif array.dtype.name not in ("bool", "uint8", "uint16"):
        raise InputError(f"a picture of {array.dtype} has no known white: cast it to uint8")
    array = np.atleast_3d(array)
    return array[..., : 3 if array.shape[2] >= 3 else 1]


def white(picture: Array) -> int:
    return int(np.iinfo(picture.dtype).max) if picture.dtype.kind == "u" else 1


def _linear_taps(old: int, new: int, align_corners: bool = False) -> _Taps:
    centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).clip(0, old - 1)
    positions = np.linspace(0, old - 1, new) if align_corners else centres
    low = positions.astype(np.intp)
    return low, np.minimum(low + 1, old - 1), (positions - low).astype(np.float32)


def _opencv_taps(old: int, new: int) -> _Taps:
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    low = np.floor(centres)
    weights, first = np.rint((centres - low) * _ONE).astype(np.int32), low.astype(np.intp)
    return first.clip(0, old - 1), (first + 1).clip(0, old - 1), weights


def _between(a: Array, b: Array, weights: Array) -> Array:
    a = a.astype(np.float32, copy=False)
    return a + (b.astype(np.float32, copy=False) - a) * weights


def _opencv_across(a: Array, b: Array, weights: Array) -> Array:
    """OpenCV's linear resizing of uint8 drops bits on the way, here and in `_opencv_down`."""
    return (a * (_ONE - weights) + b * weights) >> 4


def _opencv_down(a: Array, b: Array, weights: Array) -> Array:
    return ((a * (_ONE - weights) >> 16) + (b * weights >> 16) + 2) >> 2


def with_height(matrix: Array, height: int) -> Array:
    """Linear resampling of a matrix's rows."""
    top, bottom, down = _linear_taps(len(matrix), height)
    return _between(matrix[top], matrix[bottom], down[:, None])


def _resized(picture: Array, size: Shape, as_opencv: bool, align_corners: bool) -> Array:
    """Linear resampling, which converts only the pixels that it reads: photographs are large."""
    taps = _opencv_taps if as_opencv else partial(_linear_taps, align_corners=align_corners)
    mix_across, mix_down = (_opencv_across, _opencv_down) if as_opencv else (_between, _between)
    (top, bottom, down), (left, right, across) = map(taps, picture.shape, size)
    channels = picture.shape[2]  # they join the columns, since NumPy is slow along a short axis
    left, right = ((x[:, None] * channels + np.arange(channels)).ravel() for x in (left, right))
    across = across.repeat(channels)
    resized = np.empty((len(down), len(across)), np.uint8 if as_opencv else np.float32)
    for start in range(0, len(down), _BAND):
        band = slice(start, start + _BAND)
        rows = picture[np.stack([top[band], bottom[band]])].reshape(2, len(top[band]), -1)
        above, below = mix_across(rows.take(left, 2), rows.take(right, 2), across)
        resized[band] = mix_down(above, below, down[band, None])
    return resized.reshape(*size, channels)


def _with_pillow(picture: Array, height: int, width: int) -> Array:
    """Linear resizing with antialiasing. Bytes stay bytes."""
    library = require("PIL.Image", "resizing for this detector", "pillow")
    scaled = picture if picture.dtype == np.uint8 else np.divide(picture, white(picture), dtype="f")
    planes = (library.fromarray(np.ascontiguousarray(x)) for x in np.moveaxis(scaled, 2, 0))
    return np.dstack([x.resize((width, height), library.Resampling.BILINEAR) for x in planes])


def _within(own: Array, shorter: int, longer: int) -> Array:
    """The size that DETR's processor gives: the shorter side is rounded, and the other cut."""
    least, most = int(own.min()), int(own.max())
    side = longer * least / most if most / least * shorter > longer else shorter
    if round(side) == least:
        return own
    return np.where(own == least, max(round(side), 1), int(side * most / least))


def fitted(
    picture: Array,
    size: Shape,
    channels: int,
    stretch: bool,
    convention: Convention,
    stride: int | None,
) -> tuple[Array, Array, Array]:
    """The picture as (1, channels, *size) in 0..1: undistorted between grey bars, or stretched.

    With `stride`, the bars lose whole multiples of it. Also gives the (x, y) of the picture's
    corner there, and how much it was scaled along each.
    """
    own, room = np.array(picture.shape[:2]), np.array(size)
    filled = room if stretch else np.maximum((own * (room / own).min()).round().astype(int), 1)
    if convention.uses_pillow:
        filled = room = room if stretch else _within(own, *sorted(size))
        picture = _with_pillow(picture, *filled.tolist())
    room = filled + (room - filled) % stride if stride else room
    (top, left), (height, width) = (room - filled) // 2, filled
    level = white(picture)
    if (filled != picture.shape[:2]).any():
        as_opencv = convention.uses_opencv and picture.dtype == np.uint8
        keeps_corners = stretch and not convention.uses_opencv  # as Darknet's stretching does
        picture = _resized(picture, (height, width), as_opencv, keeps_corners)
    if picture.shape[2] > channels:
        picture, level = (np.divide(picture, level, dtype=np.float32) @ _LUMINANCE)[..., None], 1
    canvas = np.full((*room, channels), convention.grey, np.float32)
    np.divide(picture, level, canvas[top : top + height, left : left + width], dtype=np.float32)
    return canvas.transpose(2, 0, 1)[None], np.array([left, top]), (filled / own)[::-1]
