"""Writes results by their suffix, a block at a time. A file gets its name once it is complete."""

import contextlib
import math
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from planer_core import Array, FileError, InputError
from planer_core.tools import replacing
from planer_tools._files import make_parent
from planer_tools._images.image import UNNAMED, Image
from planer_tools._images.lazy import blocks, everything, part_of
from planer_tools._images.ome_zarr import new_zarr
from planer_tools._images.pictures import write_picture
from planer_tools._images.tiff_writing import new_tiff
from planer_tools._tiling.storage import FileArray, Where, check_space, new_npy

Writer: TypeAlias = Callable[[Where, Array], None]
"""Takes a block and its place, in the axes of the image that is being written."""

_PICTURES = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG"}
_TIFFS, _ZARRS = ("tif", "tiff", "btf", "ome.tif", "ome.tiff"), ("zarr", "ome.zarr")
FORMATS = ("npy", "npz", *_PICTURES, *_TIFFS, *_ZARRS)
_AXES_BY_RANK = {3: "NYX", 4: "NCYX", 5: "NCZYX"}


def name_and_suffix(path: Path) -> tuple[str, str]:
    """("a", "ome.tif") for a.OME.TIF, and ("a.b", "png") for a.b.png."""
    name, suffix = path.stem, path.suffix.lower()[1:]
    if name.lower().endswith(".ome") and len(name) > 4 and f"ome.{suffix}" in FORMATS:
        return name[:-4], f"ome.{suffix}"
    return name, suffix


def write_npz(path: Path, arrays: Mapping[str, Array]) -> None:
    """As `np.savez`, which takes some names as its own arguments."""
    make_parent(path)
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def write_image(path: Path, image: Image, limits: Any = None) -> None:
    """`limits` are the values that become black and white in PNG and JPEG, or "auto"."""
    with creating(path, image, limits) as write:
        _copy(image.pixels, write)


def _copy(pixels: Any, write: Writer) -> None:
    for where in blocks(everything(pixels.shape)):
        write(where, part_of(pixels, where))


@contextlib.contextmanager
def creating(path: Path, image: Image, limits: Any = None) -> Iterator[Writer]:
    """Writes a file for an image of this shape, type and meaning. Its pixels are not read."""
    suffix, dtype = name_and_suffix(path)[1], image.pixels.dtype
    if suffix not in FORMATS or suffix == "npz":
        raise InputError(f"cannot write one image to {path}: use {', '.join(FORMATS)}")
    make_parent(path)
    if suffix == "npy":
        with new_npy(path, image.shape, dtype) as array:
            yield array.__setitem__
        return
    if not {"Y", "X"} <= set(image.axes):
        image = replace(image, axes=_AXES_BY_RANK.get(len(image.shape), ""))
    if not image.axes or 0 in image.shape:
        kind = f"{_PICTURES[suffix]} picture" if suffix in _PICTURES else "picture"
        raise InputError(f"a result of shape {image.shape} is no {kind}: write .npy, or use --top")
    image = _with_named_stack(image)
    if suffix in _PICTURES:
        manager = _picture(path, image, _PICTURES[suffix], limits)
    elif suffix in _ZARRS:
        manager = _zarr(path, image)
    else:
        manager = _tiff(path, image, suffix)
    with manager as write:
        yield write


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


def _in_order(image: Image, order: str) -> dict[str, int]:
    """The lengths of the image's own axes, in a file's order. Those that it does not list lead."""
    found = {**image.stack, **{"C" if a == "S" else a: n for a, n in image.sizes.items()}}
    found.pop("N", None)
    return dict(sorted(found.items(), key=lambda item: order.find(item[0])))


def _unfolding(image: Image, order: Mapping[str, int], array: Any) -> Writer:
    """Writes to an array with these axes, which leave out none that is longer than 1."""
    axes = image.axes.replace("S", "C")
    own = axes.replace("N", "")
    letters = ["C" if axis == "S" else axis for axis in order]
    moved = sorted(range(len(own)), key=lambda k: [*letters, *own].index(own[k]))

    def write(where: Where, block: Array) -> None:
        places = dict(zip(axes, where, strict=True))
        items = np.moveaxis(block, axes.index("N"), 0) if "N" in axes else block[None]
        for n, item in enumerate(items, places.get("N", slice(0, 1)).start):
            index = np.unravel_index(n, tuple(image.stack.values())) if image.stack else ()
            places |= {
                a: slice(int(k), int(k) + 1) for a, k in zip(image.stack, index, strict=True)
            }
            target = tuple(places.get(axis, slice(0, 1)) for axis in letters)
            shape = [part.stop - part.start for part in target]
            array[target] = item.transpose(moved).reshape(shape).astype(array.dtype, copy=False)

    return write


def _storable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Viewers open neither booleans nor half precision."""
    return np.dtype({"bool": "uint8", "float16": "float32"}.get(dtype.name, dtype.name))


@contextlib.contextmanager
def _picture(path: Path, image: Image, file_format: str, limits: Any) -> Iterator[Writer]:
    found = _in_order(image, "YXC")
    sizes = {axis: found.pop(axis, 1) for axis in "YXC"}
    counts = (1, 3, 4) if file_format == "PNG" else (1, 3)
    if (planes := math.prod(found.values())) > 1 or sizes["C"] not in counts:
        advice = f"which hold its {planes} planes" if planes > 1 else "or use --apply argmax"
        raise InputError(
            f"a result of shape {image.shape} is no {file_format} picture: write .npy or .tif, "
            + advice
        )
    pixels = np.empty(tuple(sizes.values()), image.pixels.dtype)
    yield _unfolding(image, sizes, pixels)
    with replacing(path) as scratch, scratch.open("wb") as file:
        write_picture(file, pixels, file_format, limits)


@contextlib.contextmanager
def _zarr(path: Path, image: Image) -> Iterator[Writer]:
    sizes = _in_order(image, "TCZYX")
    kept = {
        a: n for a, n in sizes.items() if n > 1 or a in (image.source_axes or image.axes) + "YX"
    }
    with new_zarr(path, image, kept, _storable(image.pixels.dtype)) as array:
        yield _unfolding(image, kept, array)


@contextlib.contextmanager
def _tiff(path: Path, image: Image, suffix: str) -> Iterator[Writer]:
    def of_type(dtype: np.dtype[Any]) -> Iterator[Writer]:
        sizes = _in_order(image, "TZCYX")
        # Only bytes are colour to ImageJ, and stains are never colour.
        are_stains = image.channels or ("C" in image.source_axes and "S" not in image.axes)
        if image.pixels.dtype == np.uint8 and sizes.get("C") == 3 and not are_stains:
            sizes["S"] = sizes.pop("C")
        with new_tiff(path, image, sizes, dtype, suffix) as array:
            write = _unfolding(image, sizes, array)
            # To ImageJ, only an image of 0 and 255 is binary.
            yield lambda where, x: write(where, x * np.uint8(255) if x.dtype == bool else x)

    new, dtype = contextlib.contextmanager(of_type), _storable(image.pixels.dtype)
    if dtype.kind == "f" or dtype.itemsize < 4:
        with new(dtype) as write:
            yield write
        return
    # Labels get the narrowest type that holds them, which is known only once all are there.
    with contextlib.ExitStack() as stack:
        try:
            check_space(path.parent, image.shape, dtype)
            file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))
        except OSError as error:
            raise FileError(f"{path} was not written: {error.strerror or error}") from error
        held, extremes = FileArray(file, 0, image.shape, dtype), [0, 0]

        def hold(where: Where, block: Array) -> None:
            held[where] = block
            extremes[:] = min(extremes[0], int(block.min())), max(extremes[1], int(block.max()))

        yield hold
        types = map(np.dtype, ("uint8", "uint16", "int16", "uint32", "int32", dtype.name))
        low, high = extremes
        with new(
            next(t for t in types if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        ) as write:
            _copy(held, write)
