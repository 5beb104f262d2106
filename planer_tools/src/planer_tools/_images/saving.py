"""Writes results by their suffix, a block at a time. A file gets its name once it is complete."""

import contextlib
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, FileError, InputError, PluginError
from planer_tools._errors import option
from planer_tools._files import make_parent
from planer_tools._images.file_types.ome_zarr import is_made_here
from planer_tools._images.formats import FORMATS, Format, Writer, format_of, name_and_suffix
from planer_tools._images.image import UNNAMED, Image, checked
from planer_tools._images.lazy import blocks, everything, part_of
from planer_tools._images.opening import open_image
from planer_tools._replacing import replacing
from planer_tools._tiling.storage import Where

_AXES_BY_RANK = {3: "NYX", 4: "NCYX", 5: "NCZYX"}


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which takes some names as its own arguments."""
    make_parent(path)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def write_image(
    path: str | os.PathLike[str],
    image: Any,
    *,
    axes: str | None = None,
    calibration: Mapping[str, Any] | None = None,
    channels: Sequence[str] | None = None,
    range: Any = None,
) -> None:
    """Write what `read_image` gives, or an array, in the format of the path's suffix.

    Args:
        axes: A letter for each axis, in place of the image's own.
        calibration: A step, or a step and a unit, for some axes: `{"X": (0.2, "um")}`.
        channels: A name for each channel.
        range: The values that become black and white in PNG and JPEG, or "auto".
    """
    if not isinstance(path, (str, os.PathLike)) or isinstance(image, (str, os.PathLike)):
        raise InputError("write_image takes a path, and then an image or an array")
    if not isinstance(image, Image):
        image = open_image(image, as_picture=axes is None)
        is_film = image.shape[3:] in ((3,), (4,))
        axes = axes or image.axes or ("NYXS" if is_film else _AXES_BY_RANK.get(len(image.shape)))
    image = replace(
        image,
        axes=(axes or image.axes).upper(),
        calibration={**image.calibration, **(calibration or {})},
        channels=tuple([channels] if isinstance(channels, str) else channels or image.channels),
    )
    image = checked(replace(image, source_axes=image.source_axes or image.axes.replace("N", "")))
    if len(image.channels) not in (0, image.sizes.get("C", image.sizes.get("S", 1))):
        raise InputError(f"{len(image.channels)} names do not fit the channels of {image.sizes}")
    if absent := set(calibration or ()) - set(image.axes):
        raise InputError(f"`calibration` has {min(absent)!r}, and the axes are {image.axes}")
    with creating(Path(path), image, range) as write:
        for where in blocks(everything(image.shape)):
            write(where, part_of(image.pixels, where))


@contextlib.contextmanager
def creating(path: Path, image: Image, limits: Any = None) -> Iterator[Writer]:
    """Writes a file for an image of this shape, type and meaning. Its pixels are not read."""
    found = format_of(name_and_suffix(path)[1])
    if found is None or not (found.write or found.create):
        known = ", ".join(suffix for suffix in FORMATS if suffix != "npz")
        raise InputError(f"cannot write one image to {path}: use {known}")
    if path.is_dir() and any(path.iterdir()) and not is_made_here(path):
        raise FileError(f"{path} already exists, and is not a result of Planer's: remove it first")
    if "Y" in (found.order or ""):
        if not {"Y", "X"} <= set(image.axes):
            image = replace(image, axes=_AXES_BY_RANK.get(len(image.shape), ""))
        if not image.axes or 0 in image.shape:
            advice = f"write .npy, or use {option('top')}"
            raise InputError(f"a result of shape {image.shape} is no picture: {advice}")
    image = replace(image, metadata={**image.metadata, "range": limits})
    if found.order is None or not image.axes:
        with _file(path, found, image) as write:
            yield write
        return
    image, order = _with_named_stack(image), found.order
    sizes = {**image.stack, **image.sizes, "N": 1}
    kept = (image.source_axes or image.axes).replace("N", "") + "YX"
    axes = "".join(sorted((a for a, n in sizes.items() if n != 1 or a in kept), key=order.find))
    blank = np.broadcast_to(np.zeros((), image.pixels.dtype), [sizes[axis] for axis in axes])
    with _file(path, found, replace(image, pixels=blank, axes=axes, stack={})) as write:
        yield _unfolding(image, axes, write)


@contextlib.contextmanager
def _file(path: Path, found: Format, image: Image) -> Iterator[Writer]:
    """The format works in a scratch folder, since libraries go by the file's suffix."""
    make_parent(path)
    with (
        replacing(path) as scratch,
        tempfile.TemporaryDirectory(".part", ".", scratch.parent) as at,
    ):
        draft = Path(at, path.name)
        if found.create:
            with found.create(draft, image) as write:
                yield write
        elif found.write:
            pixels = np.empty(image.shape, image.pixels.dtype)
            yield pixels.__setitem__
            found.write(draft, replace(image, pixels=pixels))
        if (made := os.listdir(at)) != [draft.name]:
            raise PluginError(f"a format must write {draft.name} alone, and this one wrote {made}")
        draft.rename(scratch)


def _with_named_stack(image: Image) -> Image:
    """The formats have no unnamed axes, so these become Z and then T, as they do in ImageJ."""
    stack = dict(image.stack or {UNNAMED[0]: image.sizes.get("N", 1)})
    stack = {axis: size for axis, size in stack.items() if size > 1 or axis in "TZ"}
    unused = (axis for axis in "ZT" if axis not in stack and axis not in image.axes)
    names = {a: next(unused, a) for a in reversed([*stack, *image.axes]) if a in UNNAMED}
    return replace(
        image,
        axes="".join(names.get(axis, axis) for axis in image.axes),
        stack={names.get(axis, axis): size for axis, size in stack.items()},
    )


def _unfolding(image: Image, letters: str, target: Writer) -> Writer:
    """Hands blocks on with these axes, which leave out none that is longer than 1."""
    axes, own = image.axes, image.axes.replace("N", "")
    moved = sorted(range(len(own)), key=lambda k: [*letters, *own].index(own[k]))

    def write(where: Where, block: Array) -> None:
        places = dict(zip(axes, where, strict=True))
        items = np.moveaxis(block, axes.index("N"), 0) if "N" in axes else block[None]
        for n, item in enumerate(items, places.get("N", slice(0, 1)).start):
            index = np.unravel_index(n, tuple(image.stack.values())) if image.stack else ()
            places |= {
                a: slice(int(k), int(k) + 1) for a, k in zip(image.stack, index, strict=True)
            }
            part = tuple(places.get(axis, slice(0, 1)) for axis in letters)
            target(part, item.transpose(moved).reshape([p.stop - p.start for p in part]))

    return write
