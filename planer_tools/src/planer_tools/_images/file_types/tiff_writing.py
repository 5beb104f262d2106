"""Creates ImageJ hyperstacks and OME-TIFF files, to be filled a block at a time."""

import contextlib
import math
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array
from planer_core.tools import require
from planer_tools._errors import option
from planer_tools._images import units
from planer_tools._images.file_types.geotiff import geotiff_tags
from planer_tools._images.formats import Writer, name_and_suffix
from planer_tools._images.image import Image, storable
from planer_tools._images.lazy import blocks, everything
from planer_tools._tiling.storage import FileArray, Where, check_space

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_OME_AXES = "TZCAPRHE"  # angles, phases, tiles and spectra take the place of an unused T, Z or C
_CLASSIC_TIFF_BYTES = 2**32 - 2**25


@contextlib.contextmanager
def create_tiff(path: Path, image: Image) -> Iterator[Writer]:
    dtype = storable(image.pixels.dtype)
    if dtype.kind == "f" or dtype.itemsize < 4:
        with _of_type(path, image, dtype) as write:
            yield write
        return
    # Labels get the narrowest type that holds them, which is known only once all are there.
    check_space(path.parent, image.shape, dtype)
    with tempfile.TemporaryFile(dir=path.parent) as file:
        held = FileArray(file, 0, image.shape, dtype)
        yield held.__setitem__
        parts = list(blocks(everything(image.shape)))
        ends = [int(end) for x in map(held.__getitem__, parts) for end in (x.min(), x.max())]
        types = map(np.dtype, ("uint8", "uint16", "int16", "uint32", "int32", dtype.name))
        low, high = min(ends), max(ends)
        fitting = next(t for t in types if np.iinfo(t).min <= low and high <= np.iinfo(t).max)
        with _of_type(path, image, fitting) as write:
            for where in parts:
                write(where, held[where])


@contextlib.contextmanager
def _of_type(path: Path, image: Image, dtype: np.dtype[Any]) -> Iterator[Writer]:
    """An uncompressed file with these axes. It is OME-TIFF by its suffix, or where ImageJ's own
    format cannot hold it, and a plain TIFF that lists its axes where neither can."""
    tifffile = require("tifffile", "writing TIFF files")
    sizes, axis = image.sizes, max(map(image.axes.find, "CS"))
    # Only bytes are colour to ImageJ, and stains are never colour.
    are_stains = image.channels or "C" in image.source_axes
    is_rgb = image.pixels.dtype == np.uint8 and sizes.get("C") == 3 and not are_stains
    moved = list(range(len(sizes)))
    if is_rgb or sizes.get("S") in (3, 4):
        sizes["S"] = sizes.pop(image.axes[axis])
        moved.append(moved.pop(axis))
    else:
        sizes = {"C" if a == "S" else a: size for a, size in sizes.items()}
    kept = {axis: size for axis, size in sizes.items() if size > 1 or axis in "YX"}
    shape, dtype = tuple(sizes.values()), dtype.newbyteorder("<")
    suffix = name_and_suffix(path)[1]
    is_big = math.prod(shape) * dtype.itemsize > _CLASSIC_TIFF_BYTES
    options: dict[str, Any] = {"bigtiff": is_big or suffix == "btf", "ome": False}
    metadata = {"axes": "".join(kept)}
    resolution, others = _resolution(image), set(kept) - set("YXS")
    # ImageJ would take a missing resolution for 1 of its unit.
    keeps_size = resolution or not image.calibration.keys() & set("YX")
    fits_imagej = others <= set("TZC") and dtype.name in _IMAGEJ_TYPES and keeps_size
    fits_imagej = fits_imagej and not 255 < (image.white or 0) < 65535  # OME states a depth
    fits_imagej = fits_imagej and ("S" not in kept or (dtype.name, kept["S"]) == ("uint8", 3))
    if "geotiff" in image.metadata and others == {"C"} and not suffix.startswith("ome"):
        options["planarconfig"] = "separate"  # map programs take further pages for other maps
    elif suffix in ("tif", "tiff") and fits_imagej:
        # Past 4 GB, ImageJ's own files list only their first plane.
        options = {"imagej": True, "truncate": is_big}
        metadata |= _imagej_fields(image, kept)
    elif others <= set(_OME_AXES) and len(others) <= 3 and dtype.name not in ("int64", "uint64"):
        options["ome"] = True
        metadata |= _ome_fields(image, kept)
    elif image.calibration:
        warnings.warn(
            f"neither ImageJ nor OME holds {dtype} with the axes {metadata['axes']}, so "
            f"{path.name} lacks its units and spacing: see {option('series')} and "
            + option("axes"),
            stacklevel=1,
        )
    check_space(path.parent, shape, dtype)
    options |= {"shape": tuple(kept.values()), "dtype": dtype, "byteorder": "<", **resolution}
    options |= {"photometric": "rgb" if "S" in kept else "minisblack", "metadata": metadata}
    offset, _ = tifffile.imwrite(path, extratags=geotiff_tags(image), returnoffset=True, **options)

    def write(where: Where, block: Array) -> None:
        # To ImageJ, only an image of 0 and 255 is binary.
        block = block * np.uint8(255) if block.dtype == bool else block
        array[tuple(where[k] for k in moved)] = block.transpose(moved)

    with path.open("r+b") as file:
        array = FileArray(file, offset, shape, dtype)
        yield write


def _resolution(image: Image) -> dict[str, Any]:
    x, y = (image.calibration.get(axis) for axis in "XY")
    if x is None or y is None or not all(1e-9 < scale.step < 1e9 for scale in (x, y)):
        return {}
    unit = units.for_ngff(x.unit)
    named = unit if unit in ("inch", "centimeter") else "none"
    return {"resolution": (1 / x.step, 1 / y.step), "resolutionunit": named.upper()}


def _imagej_fields(image: Image, sizes: Mapping[str, int]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for axis, key in ("X", "unit"), ("Y", "yunit"), ("Z", "zunit"), ("T", "tunit"):
        scale = image.calibration.get(axis)
        if scale and scale.unit and units.for_imagej(scale.unit) != fields.get("unit"):
            fields[key] = units.for_imagej(scale.unit)
    for axis, key in ("Z", "spacing"), ("T", "finterval"):
        if axis in image.calibration:
            fields[key] = image.calibration[axis].step
    if image.channels and "S" not in sizes:
        fields["Labels"] = list(image.channels) * (sizes.get("T", 1) * sizes.get("Z", 1))
    return fields


def _ome_fields(image: Image, sizes: Mapping[str, int]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for axis, scale in image.calibration.items():
        if axis in "TZYX" and (unit := units.for_ome(scale.unit)):
            key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
            fields |= {key: scale.step, f"{key}Unit": unit}
        elif (
            axis in sizes and scale.step != 1 and not ("geotiff" in image.metadata and axis in "YX")
        ):
            warnings.warn(
                f"the step of {scale.step:g} along {axis} is left out, since OME-TIFF needs a unit "
                f"that it knows, and this has {scale.unit or None!r}: write .zarr to keep it",
                stacklevel=1,
            )
    if image.channels and "S" not in sizes:
        fields["Channel"] = {"Name": list(image.channels)}
    if image.white and 255 < image.white < 65535:
        fields["SignificantBits"] = image.white.bit_length()
    return fields
