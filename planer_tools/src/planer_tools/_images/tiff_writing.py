"""Creates ImageJ hyperstacks and OME-TIFF files, to be filled a block at a time."""

import contextlib
import math
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from planer_core.tools import replacing, require
from planer_tools._images import units
from planer_tools._images.geotiff import geotiff_tags
from planer_tools._images.image import Image
from planer_tools._tiling.storage import FileArray, check_space

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_OME_AXES = "TZCAPRHE"  # angles, phases, tiles and spectra take the place of an unused T, Z or C
_CLASSIC_TIFF_BYTES = 2**32 - 2**25


@contextlib.contextmanager
def new_tiff(
    path: Path, image: Image, sizes: Mapping[str, int], dtype: np.dtype[Any], suffix: str
) -> Iterator[FileArray]:
    """An uncompressed file with these axes. It is OME-TIFF by its suffix, or where ImageJ's own
    format cannot hold it, and a plain TIFF that lists its axes where neither can."""
    tifffile = require("tifffile", "writing TIFF files")
    kept = {axis: size for axis, size in sizes.items() if size > 1 or axis in "YX"}
    shape, dtype = tuple(sizes.values()), dtype.newbyteorder("<")
    is_big = math.prod(shape) * dtype.itemsize > _CLASSIC_TIFF_BYTES
    options: dict[str, Any] = {"bigtiff": is_big or suffix == "btf", "ome": False}
    metadata = {"axes": "".join(kept)}
    resolution, others = _resolution(image), set(kept) - set("YXS")
    # ImageJ would take a missing resolution for 1 of its unit.
    keeps_size = resolution or not image.calibration.keys() & set("YX")
    fits_imagej = others <= set("TZC") and dtype.name in _IMAGEJ_TYPES and keeps_size
    if image.place and others == {"C"} and not suffix.startswith("ome"):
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
            f"neither ImageJ nor OME holds {dtype} with the axes {metadata['axes']}, so {path} "
            "lacks its units and spacing: see --series and --axes",
            stacklevel=1,
        )
    with replacing(path) as scratch:
        check_space(scratch.parent, shape, dtype)
        offset, _ = tifffile.imwrite(
            scratch,
            shape=tuple(kept.values()),
            dtype=dtype,
            byteorder="<",
            photometric="rgb" if "S" in kept else "minisblack",
            metadata=metadata,
            extratags=geotiff_tags(image),
            returnoffset=True,
            **options,
            **resolution,
        )
        with scratch.open("r+b") as file:
            yield FileArray(file, offset, shape, dtype)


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
        elif axis in sizes and scale.step != 1 and not (image.place and axis in "YX"):
            warnings.warn(
                f"the step of {scale.step:g} along {axis} is left out, since OME-TIFF needs a unit "
                f"that it knows, and this has {scale.unit or None!r}: write .zarr to keep it",
                stacklevel=1,
            )
    if image.channels and "S" not in sizes:
        fields["Channel"] = {"Name": list(image.channels)}
    return fields
