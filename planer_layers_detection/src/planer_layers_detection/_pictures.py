"""Pictures as people pass them, and fitting them to a net's input."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Array, InputError, Shape, core

_BAR_GREY = 0.5
_LUMINANCE = np.array([0.299, 0.587, 0.114], np.float32)
_FLOAT_SLACK = 0.5  # resampling overshoots 0..1 a little; another scale overshoots it by far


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


def _with_height(picture: Array, height: int, align_corners: bool) -> Array:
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


def fitted(picture: Array, size: Shape, channels: int, stretch: bool) -> tuple[Array, Array, Array]:
    """The picture as (1, channels, *size) in 0..1: undistorted between grey bars, or stretched.

    Also gives the (x, y) of its corner there, and how much it was scaled along each.
    """
    own, room = np.array(picture.shape[:2]), np.array(size)
    filled = room if stretch else np.maximum((own * (room / own).min()).round().astype(int), 1)
    (top, left), (height, width) = (room - filled) // 2, filled
    resized = picture
    for length in height, width:  # Darknet's own stretching keeps the corner pixels
        resized = _with_height(resized, length, align_corners=stretch).swapaxes(0, 1)
    resized = np.divide(resized, white(picture), dtype=np.float32)
    if resized.shape[2] > channels:
        resized = (resized @ _LUMINANCE)[..., None]
    canvas = np.full((*size, channels), _BAR_GREY, np.float32)
    canvas[top : top + height, left : left + width] = resized
    return canvas.transpose(2, 0, 1)[None], np.array([left, top]), (filled / own)[::-1]
