"""Reads arrays, and reads PNG, JPEG and TIFF files upright and at their full depth."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import require

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".webp", *TIFF_SUFFIXES)
_ORIENTATION = 274
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# A PNG header ends in its bit depth and colour type: grey with alpha, RGB or RGBA.
_PNG_HEADER, _DEEP_PNG_TYPES = 26, (b"\x10\4", b"\x10\2", b"\x10\6")
_KEPT_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")


def pillow() -> Any:
    image = require("PIL.Image", "working with pictures", "pillow")
    image.MAX_IMAGE_PIXELS = None  # slides and mosaics are larger than its guard for web uploads
    return image


def read_array(path: Path) -> Array:
    """A `.npy` file, mapped into memory so that it may be larger than memory."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"it is not a .npy file of plain numbers, or is damaged ({error})"
        ) from None


def read_picture(path: Path) -> tuple[Array, bool]:
    """(planes, channels, height, width) in the file's type, and whether it ends in alpha."""
    with path.open("rb") as file:
        header = file.read(_PNG_HEADER)
    if header.startswith(_TIFF_STARTS):
        return _read_tiff(path)
    if header.startswith(b"\x89PNG") and header.endswith(_DEEP_PNG_TYPES):
        return _read_deep_png(path)
    return _read_with_pillow(path)


def _read_deep_png(path: Path) -> tuple[Array, bool]:
    """A colour PNG of 16 bits, of which Pillow would keep only 8."""
    imagecodecs = require("imagecodecs", "reading 16-bit colour PNG files")
    pixels = np.moveaxis(imagecodecs.png_decode(path.read_bytes()), -1, 0)
    with pillow().open(path) as image:
        return _upright(pixels[None], image.getexif().get(_ORIENTATION, 1)), len(pixels) != 3


def _read_with_pillow(path: Path, every_page: bool = False) -> tuple[Array, bool]:
    library = pillow()
    try:
        opened = library.open(path)
    except library.UnidentifiedImageError:
        raise InputError("it is not a PNG, JPEG or TIFF picture, or is damaged") from None
    with opened as image:
        planes = []
        for page in range(getattr(image, "n_frames", 1) if every_page else 1):
            image.seek(page)
            mode = "RGBA" if "transparency" in image.info or image.mode == "PA" else "RGB"
            plain = image if image.mode in _KEPT_MODES else image.convert(mode)
            pixels = np.asarray(plain)
            planes.append(pixels > 0 if plain.mode == "1" else pixels)
        pixels = np.stack([np.atleast_3d(plane) for plane in planes])
        if image.format == "PNG" and image.mode == "I":  # as older Pillows open 16-bit grey
            pixels = pixels.astype(np.uint16)
        # Pillow turns a TIFF upright while loading it.
        orientation = 1 if image.format == "TIFF" else image.getexif().get(_ORIENTATION, 1)
        return _upright(np.moveaxis(pixels, -1, 1), orientation), plain.mode in ("LA", "RGBA")


def _read_tiff(path: Path) -> tuple[Array, bool]:
    tifffile = require("tifffile", "reading TIFF files")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # one line a bad file is enough
    with tifffile.TiffFile(path) as tiff:
        if not tiff.series:
            raise InputError("it is a TIFF file without a picture, or is damaged")
        series = tiff.series[0]
        page = series.keyframe
        photometric = getattr(page.photometric, "name", "")
        if photometric not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE"):
            return _read_with_pillow(path, every_page=True)
        pixels, axes = series.asarray(), series.axes
        if photometric == "PALETTE":
            pixels, axes = page.colormap.T[pixels.astype(np.intp)], f"{axes}S"
            # An 8-bit palette is stored as 256 or 257 times its values.
            pixels = (pixels >> 8 if page.colormap.max() > 255 else pixels).astype(np.uint8)
        elif photometric == "MINISWHITE" and pixels.dtype.kind in "bu":
            pixels = ~pixels
        has_alpha = any(int(meaning) in (1, 2) for meaning in page.extrasamples[-1:])
        orientation = page.tags.valueof(_ORIENTATION, 1)
    channels = [position for position, axis in enumerate(axes) if axis in "CS"]
    plane = [axes.index("Y"), axes.index("X")]
    others = [position for position in range(len(axes)) if position not in channels + plane]
    shape = [math.prod(pixels.shape[axis] for axis in group) for group in (others, channels)]
    pixels = pixels.transpose(*others, *channels, *plane)
    return _upright(pixels.reshape(*shape, *pixels.shape[-2:]), orientation), has_alpha


def _upright(pixels: Array, orientation: Any) -> Array:
    """Undo one of EXIF's eight orientations."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(-1, -2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[..., ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[..., ::-1, :]
    return pixels
