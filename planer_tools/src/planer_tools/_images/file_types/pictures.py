"""Reads and writes the formats of cameras and the web, upright and at their full depth."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import require
from planer_tools._errors import option
from planer_tools._images.formats import Writer, name_and_suffix, suffixes
from planer_tools._images.image import Image, white_of
from planer_tools._images.lazy import flipped, regrouped

ORIENTATION = 274
STRIP_PIXELS = 1 << 19  # of a part that stays in the cache while it is converted
# A PNG header ends in its bit depth and colour type: grey with alpha, RGB or RGBA.
_PNG_HEADER, _DEEP_PNG_TYPES = 26, (b"\x10\4", b"\x10\2", b"\x10\6")
_KEPT_MODES = ("1", "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16L", "I;16B")
# The further frames of a camera's JPEG are previews and depth maps, and Photoshop's are layers.
_ONE_FRAME = ("MPO", "PSD")


def pillow() -> Any:
    image = require("PIL.Image", "working with pictures", "pillow")
    image.MAX_IMAGE_PIXELS = None  # slides and mosaics are larger than its guard for web uploads
    return image


def read_picture(path: Path) -> Image:
    with path.open("rb") as file:
        header = file.read(_PNG_HEADER)
    library = pillow()
    try:
        opened = library.open(path)
    except library.UnidentifiedImageError:
        if name_and_suffix(path)[1] not in suffixes():
            raise InputError("no format is known for its suffix: see `planer plugins`") from None
        raise InputError("it is not a PNG, JPEG or TIFF picture, or is damaged") from None
    with opened as picture:
        count = 1 if picture.format in _ONE_FRAME else getattr(picture, "n_frames", 1)
        # An animated PNG may begin with a still for programs that cannot play it.
        first = int(count > 1 and bool(picture.info.get("default_image")))
        if picture.format == "PNG" and header.endswith(_DEEP_PNG_TYPES):  # Pillow keeps 8 bits
            imagecodecs = require("imagecodecs", "reading 16-bit colour PNG files")
            decode = imagecodecs.apng_decode if count > 1 else imagecodecs.png_decode
            deep = decode(path.read_bytes())
            planes = deep.reshape(-1, *deep.shape[-3:])[first - count :]
            orientation = picture.getexif().get(ORIENTATION)
            return _joined([upright(from_samples(plane), orientation) for plane in planes], "T")
        if picture.format == "GIF" and not path.read_bytes().rstrip(b"\0\r\n").endswith(b";"):
            raise InputError("it is cut off, as by an unfinished copy")  # perhaps between frames
        if count == 1:
            return from_pillow(picture)
        frames = []
        for frame in range(first, count):
            picture.seek(frame)
            # Pillow gives a GIF's later frames in another mode than its first.
            frames.append(
                from_pillow(picture.convert("RGBA") if picture.format == "GIF" else picture)
            )
        return _joined(frames, "Q" if picture.format == "TIFF" else "T")


def _joined(frames: Sequence[Image], axis: str) -> Image:
    if len(frames) == 1:
        return frames[0]
    indices = [each.indices for each in frames if each.indices]
    return replace(
        frames[0],
        pixels=np.stack([np.asarray(each) for each in frames]),
        axes=axis + frames[0].axes,
        indices=_joined(indices, axis) if len(indices) == len(frames) else None,
    )


def from_pillow(picture: Any) -> Image:
    if "transparency" in picture.info and picture.mode in ("L", "RGB", "P"):
        mode = "LA" if picture.mode == "L" else "RGBA"
    elif picture.mode in _KEPT_MODES:
        mode = picture.mode
    else:
        mode = {"PA": "RGBA", "RGBa": "RGBA", "La": "LA"}.get(picture.mode, "RGB")
    pixels = _pixels(picture if picture.mode == mode else picture.convert(mode))
    if picture.mode == "1":
        pixels = pixels > 0
    elif picture.mode == "I" and picture.format in ("PNG", "PPM"):  # 16-bit grey
        pixels = pixels.astype(np.uint16)
    # Pillow turns a TIFF upright while loading it.
    orientation = None if picture.format == "TIFF" else picture.getexif().get(ORIENTATION)
    image = upright(from_samples(pixels), orientation)
    if picture.mode not in ("P", "PA"):
        return image
    indices = Image(np.atleast_3d(np.asarray(picture))[..., 0], "YX")
    return replace(image, indices=upright(indices, orientation))


def _pixels(picture: Any) -> Array:
    """As `np.asarray`, which would copy the whole of a large picture twice."""
    picture.load()  # which may turn a TIFF, and so change its size
    width, height = picture.size
    if width * height <= 2 * STRIP_PIXELS:
        return np.asarray(picture)
    row, step = np.asarray(picture.crop((0, 0, width, 1))), STRIP_PIXELS // width + 1
    pixels = np.empty((height, *row.shape[1:]), row.dtype)
    for top in range(0, height, step):
        pixels[top : top + step] = picture.crop((0, top, width, min(top + step, height)))
    return pixels


def from_samples(pixels: Any) -> Image:
    """From HW, or from HWC with grey or RGB and perhaps alpha."""
    count = pixels.shape[2] if len(pixels.shape) == 3 else 1
    axes = "YXS"[: len(pixels.shape)]
    return Image(pixels, axes, white=white_of(pixels.dtype), has_alpha=count in (2, 4))


def upright(image: Image, orientation: Any) -> Image:
    """Undo one of EXIF's eight orientations."""
    pixels, calibration = image.pixels, image.calibration
    y, x = image.axes.index("Y"), image.axes.index("X")
    if orientation in (5, 6, 7, 8):
        pixels = regrouped(pixels, [[{y: x, x: y}.get(k, k)] for k in range(len(image.axes))])
        calibration = {{"X": "Y", "Y": "X"}.get(k, k): scale for k, scale in calibration.items()}
    if orientation in (2, 3, 6, 7):
        pixels = flipped(pixels, x)
    if orientation in (3, 4, 7, 8):
        pixels = flipped(pixels, y)
    return replace(image, pixels=pixels, calibration=calibration)


@contextlib.contextmanager
def create_picture(path: Path, image: Image) -> Iterator[Writer]:
    """PNG or JPEG. The metadata's `range` gives the values of black and white, or "auto"."""
    name, sizes = "PNG" if path.suffix.lower() == ".png" else "JPEG", image.sizes
    planes = math.prod(size for axis, size in sizes.items() if axis not in "YXCS")
    count = sizes.get("C", 1) * sizes.get("S", 1)
    if planes > 1 or count not in ((1, 3, 4, 1 + image.has_alpha) if name == "PNG" else (1, 3)):
        advice = f"or use {option('apply', 'argmax')}"
        raise InputError(
            f"a result of shape {image.shape} is no {name} picture: write .npy or .tif, "
            + (f"which hold its {planes} planes" if planes > 1 else advice)
        )
    pixels = np.empty(image.shape, image.pixels.dtype)
    yield pixels.__setitem__
    pixels = pixels.reshape(sizes["Y"], sizes["X"], *[count] * (count > 1))
    deepest = 65535 if name == "PNG" and count == 1 else 255
    levels = as_levels(pixels, image, f"{name} picture", deepest)
    pillow().fromarray(levels).save(path, name, quality=95)


def as_levels(pixels: Array, image: Image, name: str, deepest: int) -> Array:
    """A plane of this image as whole numbers, for a kind of file that holds up to `deepest`."""
    limits = image.metadata.get("range")
    limits = None if pixels.dtype == bool else limits
    if pixels.dtype.kind in "iu" and limits is None:  # labels keep their values
        top = max(pixels.max(), image.white or 0)  # fewer bits would make a dark picture bright
        if pixels.min() < 0 or top > deepest:
            advice = f"write .npy or .tif, or give {option('range')}"
            raise InputError(f"its depth or its labels do not fit a {name}: {advice}")
        return pixels.astype(np.min_scalar_type(top))
    return _to_bytes(pixels.astype(np.float32), limits)


def _to_bytes(pixels: Array, limits: Any) -> Array:
    if np.isnan(pixels).any():
        raise InputError("the result holds NaN, which a picture cannot show: write .npy or .tif")
    low, high = (pixels.min(), pixels.max()) if limits == "auto" else limits or (0, 1)
    # Upscalers overshoot a little; logits and 0-255 values would come out black and white.
    if limits is None and np.mean(np.abs(pixels - 0.5) > 0.75) > 0.02:
        raise InputError(
            f"the result runs from {pixels.min():.3g} to {pixels.max():.3g}, and a picture shows 0 "
            f"to 1: add {option('apply', 'sigmoid')} for logits, {option('range', (0, 255))} or "
            f"{option('range', 'auto')}, or write .tif"
        )
    return (np.clip((pixels - low) / ((high - low) or 1), 0, 1) * 255).round().astype(np.uint8)
