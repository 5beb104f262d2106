"""Pictures as people pass them, and fitting them to a net's input."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Array, InputError, Shape, core
from planer_core.tools import require
from planer_layers_detection._conventions import Convention

_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_FLOAT_SLACK = 0.5  # resampling overshoots 0..1 a little; another scale overshoots it by far
_ONE = 2048  # in the fixed point of OpenCV's weights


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


def with_height(picture: Array, height: int, align_corners: bool) -> Array:
    """Linear resampling, which converts only the rows that it reads: photographs are large."""
    if height == len(picture):
        return picture
    last = len(picture) - 1
    centres = ((np.arange(height) + 0.5) * (len(picture) / height) - 0.5).clip(0, last)
    positions = np.linspace(0, last, height) if align_corners else centres
    low = positions.astype(np.intp)
    above, below = (
        picture[rows].astype(np.float32, "C", copy=False)
        for rows in (low, np.minimum(low + 1, last))
    )
    return above + (below - above) * (positions - low).astype(np.float32)[:, None, None]


def _opencv_taps(old: int, new: int) -> tuple[Array, Array, Array]:
    """For each new position, the two old ones around it and the weight of the second."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    low = np.floor(centres)
    weights, first = np.rint((centres - low) * _ONE).astype(np.int32), low.astype(np.intp)
    return first.clip(0, old - 1), (first + 1).clip(0, old - 1), weights


def _resized_bytes(picture: Array, height: int, width: int) -> Array:
    """What OpenCV's linear resizing gives for uint8, with the bits that it drops on the way."""
    top, bottom, down = _opencv_taps(picture.shape[0], height)
    left, right, across = _opencv_taps(picture.shape[1], width)
    across, total = across[:, None], 2
    for rows, weights in (picture[top], _ONE - down), (picture[bottom], down):
        sums = rows.take(left, 1) * (_ONE - across) + rows.take(right, 1) * across
        total = total + ((sums >> 4) * weights[:, None, None] >> 16)
    return total >> 2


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
    resized = picture
    if convention.uses_opencv and picture.dtype == np.uint8 and (filled != own).any():
        resized = _resized_bytes(picture, height, width)
    keeps_corners = stretch and not convention.uses_opencv  # as Darknet's stretching does
    for length in height, width:
        resized = with_height(resized, length, keeps_corners).swapaxes(0, 1)
    resized = np.divide(resized, white(picture), dtype=np.float32)
    if resized.shape[2] > channels:
        resized = (resized @ _LUMINANCE)[..., None]
    canvas = np.full((*room, channels), convention.grey, np.float32)
    canvas[top : top + height, left : left + width] = resized
    return canvas.transpose(2, 0, 1)[None], np.array([left, top]), (filled / own)[::-1]
