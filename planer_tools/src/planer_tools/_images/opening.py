"""Opens a file, a Pillow image or an array as an Image, and picks its channels."""

import contextlib
import inspect
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, MissingFileError, PlanerError
from planer_core.tools import require
from planer_tools._errors import explain, option
from planer_tools._images.file_types.ome_zarr import is_zarr
from planer_tools._images.file_types.pictures import from_pillow, from_samples
from planer_tools._images.formats import check_single, format_of, name_and_suffix, suffixes
from planer_tools._images.image import Image, checked, white_of
from planer_tools._images.lazy import Lazy, part_of, regrouped, taken
from planer_tools._tiling.storage import Where

_COLOURS = {1: ("grey",), 3: ("red", "green", "blue")}
_MOST_BYTE_LABELS = 64  # a photograph uses most of a palette's 256 colours


def is_image(path: Path) -> bool:
    """Whether this is one input: a file with a known suffix, or a Zarr folder."""
    return is_zarr(path) if path.is_dir() else name_and_suffix(path)[1] in suffixes()


def read_image(
    path: str | os.PathLike[str],
    *,
    axes: str | None = None,
    channels: Sequence[str | int] | str | int | None = None,
    series: int | None = None,
    lazy: bool = False,
) -> Image:
    """A file's `pixels`, with their `axes`, `calibration` and the names of their `channels`.

    Args:
        axes: A letter for each axis, in place of what the file says.
        channels: The channels to keep, by name or by number from 0.
        series: Which image to take from a file that holds several.
        lazy: Whether `pixels` reads only what a start and a stop along every axis ask for.
    """
    if not isinstance(path, (str, os.PathLike)):
        raise InputError(f"read_image takes a path, not {type(path).__name__}")
    try:
        image = open_image(path, axes=axes, channels=channels, series=series)
        return image if lazy else replace(image, pixels=np.asarray(image))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def open_image(
    source: Any,
    *,
    axes: str | None = None,
    channels: Sequence[str | int] | str | int | None = None,
    series: int | None = None,
    as_picture: bool = False,
    label_type: np.dtype[Any] | None = None,
) -> Image:
    """The image in a file, a Pillow image or an array. A large file is read only as it is used.

    Args:
        as_picture: Whether an array is like a picture's pixels, whose integers have a white.
        label_type: The integers of a model that may want a palette's indices, not its colours.
    """
    if isinstance(source, (str, os.PathLike)):
        image = _read(Path(source), series, axes)
    elif isinstance(source, Image):
        image = source
    elif isinstance(source, getattr(sys.modules.get("PIL.Image"), "Image", ())):
        with _reading():
            image = from_pillow(source)
    else:
        image = _from_array(source, as_picture)
    if label_type is not None and image.indices and _holds_labels(image, image.indices, label_type):
        image = image.indices
    if image.pixels.dtype.kind not in "biuf":
        raise InputError(
            f"it must be one picture, or an array of real numbers, and holds {image.pixels.dtype}"
        )
    if axes is not None:
        image = _renamed(image, axes)
    image = _with_one_channel_axis(image)
    if channels is None:
        return image
    return picked(image, [channels] if isinstance(channels, (str, int)) else channels)


def _holds_labels(colours: Image, indices: Image, dtype: np.dtype[Any]) -> bool:
    """Bytes may be brightness too, so for them a palette must look like that of a map."""
    if dtype != np.uint8:
        return True
    is_grey = not np.ptp(np.asarray(colours)[..., :3], axis=-1).any()
    return not is_grey and len(np.unique(np.asarray(indices))) <= _MOST_BYTE_LABELS


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    """Decoders raise errors of every kind for a damaged file."""
    try:
        yield
    except (PlanerError, MemoryError, Warning):
        raise
    except Exception as error:
        if "imagecodecs" in str(error):  # tifffile lacks a decoder, and the file may be sound
            require("imagecodecs", "reading this file")
        raise InputError(f"it cannot be read, and may be damaged: {explain(error)}") from error


def _read(path: Path, series: int | None, axes: str | None) -> Image:
    if not path.exists():
        raise MissingFileError(f"{path}: no such file or folder")
    # Under any other name, a folder may still be Zarr, and a picture is known by its first bytes.
    found = format_of(name_and_suffix(path)[1]) or format_of("zarr" if path.is_dir() else "png")
    if found is None:
        raise InputError("no format is known for its suffix: see `planer plugins`")
    taken = inspect.signature(found.read).parameters
    if "series" not in taken:
        check_single(series)
    options = {name: value for name, value in (("series", series), ("axes", axes)) if name in taken}
    with _reading():
        image = found.read(path, **options)
        return _guarded(checked(image if isinstance(image, Image) else Image(image)))


def _guarded(image: Image) -> Image:
    """Damage may show only when a part is read."""

    def part(where: Where) -> Array:
        with _reading():
            return part_of(image.pixels, where)

    pixels = Lazy(image.shape, image.pixels.dtype, part)
    return replace(image, pixels=pixels, indices=image.indices and _guarded(image.indices))


def _from_array(array: Any, as_picture: bool) -> Image:
    if np.ma.is_masked(array):
        raise InputError("the array has masked values: fill them first")
    if not (isinstance(getattr(array, "dtype", None), np.dtype) and hasattr(array, "__getitem__")):
        try:
            array = np.asarray(array.detach() if hasattr(array, "detach") else array)
        except (TypeError, ValueError) as error:
            raise InputError(f"it is not a path, a picture or an array: {error}") from error
    if as_picture and (
        len(array.shape) == 2 or (len(array.shape) == 3 and array.shape[2] in (1, 3, 4))
    ):
        return from_samples(array)
    return Image(array, white=white_of(array.dtype) if as_picture else None)


def _renamed(image: Image, axes: str) -> Image:
    letters = str(axes).upper().translate(str.maketrans("HWDBN", "YXZRR"))
    is_distinct = letters.isascii() and letters.isalpha() and len(set(letters)) == len(letters)
    if not is_distinct or not {"Y", "X"} <= set(letters):
        raise InputError(
            f"{option('axes')} takes different letters with Y and X, as in TZCYX; got {axes!r}"
        )
    if len(letters) != len(image.shape):
        found = f" ({image.axes})" if image.axes else ""
        raise InputError(f"{option('axes', axes)} does not fit its shape, {image.shape}{found}")
    was = dict(zip(letters, image.axes, strict=False))
    # A step stays with its letter. Time and depth that were mixed up have no calibration.
    calibration = {a: s for a, s in image.calibration.items() if a in "YX" or a in letters}
    count = dict(zip(letters, image.shape, strict=True)).get("S", 1)
    return replace(
        image,
        axes=letters,
        calibration=calibration,
        channels=image.channels if was.get("C") == "C" or "C" not in image.axes else (),
        has_alpha=count in (2, 4),
        metadata=image.metadata if (was.get("Y"), was.get("X")) == ("Y", "X") else {},
    )


def _with_one_channel_axis(image: Image) -> Image:
    """Colour samples within channels are further channels. Names are kept if they fit."""
    if "C" in image.axes and "S" in image.axes:
        both = [image.axes.index("C"), image.axes.index("S")]
        groups = [both if a == "C" else [k] for k, a in enumerate(image.axes) if a != "S"]
        axes = image.axes.replace("S", "")
        image = replace(image, pixels=regrouped(image.pixels, groups), axes=axes, has_alpha=False)
    count = image.sizes.get("C", image.sizes.get("S", 1))
    return image if len(image.channels) == count else replace(image, channels=())


def channel_names(image: Image) -> tuple[str, ...]:
    if "S" not in image.axes:
        return image.channels
    colours = _COLOURS.get(image.sizes["S"] - image.has_alpha)
    return (*colours, *["alpha"] * image.has_alpha) if colours else ()


def picked(image: Image, wanted: Sequence[str | int]) -> Image:
    """These channels in this order. A name, such as 488, goes before a number."""
    if not image.axes:
        raise InputError(f"an array does not say where its channels are: give {option('axes')} too")
    letter = "S" if "S" in image.axes else "C"
    names, count = channel_names(image), image.sizes.get(letter, 1)

    def find(item: str | int) -> int:
        if isinstance(item, str):
            found = [k for k, name in enumerate(names) if name == item] or [
                k for k, name in enumerate(names) if name.strip().lower() == item.strip().lower()
            ]
            if len(found) > 1:
                raise InputError(f"{len(found)} of its channels are named {item!r}: use a number")
            if found:
                return found[0]
        if str(item).strip().isdecimal() and int(item) < count:
            return int(item)
        raise InputError(f"it has no channel {item!r}: it has {listed_channels(names, count)}")

    if not (positions := [find(item) for item in wanted]):
        raise InputError(f"{option('channels')} needs at least one name or number")
    pixels, axes = image.pixels, image.axes
    if letter not in axes:
        pixels, axes = regrouped(pixels, [[], *([k] for k in range(len(axes)))]), letter + axes
    return replace(
        image,
        pixels=taken(pixels, axes.index(letter), positions),
        axes=axes.replace(letter, "C"),
        channels=tuple(names[k] for k in positions if names),
        has_alpha=False,
    )


def listed_channels(names: Sequence[str], count: int) -> str:
    if names:
        return ", ".join(f"{k} {name!r}" for k, name in enumerate(names))
    return "only 0" if count == 1 else f"0 to {count - 1}"
