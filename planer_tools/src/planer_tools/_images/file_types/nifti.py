"""NIfTI volumes, by nibabel. A result keeps its source's place in the scanner."""

import gzip
import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured

from planer_core import Array, InputError
from planer_tools._images.formats import Format, reader_library
from planer_tools._images.image import Image, Scale, storable
from planer_tools._images.lazy import Lazy, everything
from planer_tools._images.units import for_ngff
from planer_tools._tiling.storage import Where

_AXES = "XYZTCUV"
_CHANNELS = "channels"  # the name of the intent, where a fourth axis holds them
_LONGEST_IN_NIFTI_1 = 32767
_READ_UNITS = {"meter": "m", "micron": "um", "sec": "s", "msec": "ms", "usec": "us"}
# NIfTI's unit for each of ours, and how many of it that is.
_LENGTHS = {
    "angstrom": ("micron", 1e-4),
    "nanometer": ("micron", 1e-3),
    "micrometer": ("micron", 1),
    "millimeter": ("mm", 1),
    "centimeter": ("mm", 10),
    "inch": ("mm", 25.4),
    "meter": ("meter", 1),
}
_TIMES = {
    "microsecond": ("usec", 1),
    "millisecond": ("msec", 1),
    "second": ("sec", 1),
    "minute": ("sec", 60),
    "hour": ("sec", 3600),
}


def _read(path: Path) -> Image:
    nibabel = reader_library("nibabel", "reading NIfTI")
    volume = nibabel.load(path, mmap=False)
    if not isinstance(volume, nibabel.Nifti1Image) or len(volume.shape) < 2:
        raise InputError("this NIfTI file holds no picture or volume")
    header, stored = volume.header, volume.dataobj
    axes = _AXES[: len(stored.shape)]
    if header.get_intent()[2] == _CHANNELS and len(axes) == 4:
        axes = "XYZC"
    dtype = stored.dtype.newbyteorder("=")
    if (stored.slope, stored.inter) != (1, 0):
        dtype = np.promote_types(dtype, np.float32)

    def part(where: Where) -> Array:
        return stored[where].astype(dtype, copy=False)

    pixels: Any = Lazy(stored.shape, dtype, part)
    if path.suffix.lower() == ".gz":  # which can only be read from its start
        with gzip.open(path) as stream:
            pixels = type(volume).from_stream(stream).dataobj[...].astype(dtype, copy=False)
            stream.seek(0, io.SEEK_END)  # nibabel stops short of the checksum
    elif dtype.names:
        pixels = part(everything(stored.shape))
    length, time = (_READ_UNITS.get(unit, unit) for unit in header.get_xyzt_units())
    units = dict.fromkeys("XYZ", length.replace("unknown", "mm"))
    units |= {} if time == "unknown" else {"T": time}
    calibration = {
        axis: Scale(float(str(step)), units[axis])  # the shortest decimal of a float32
        for axis, step in zip(axes, header.get_zooms(), strict=True)
        if axis in units and 0 < step < np.inf
    }
    return Image(
        structured_to_unstructured(pixels) if dtype.names else pixels,
        axes + "S" * bool(dtype.names),
        calibration,
        white=None if dtype.names else 0,
        metadata={"nifti": (header, calibration)},
        keeps_order=True,
    )


def _write(path: Path, image: Image) -> None:
    nibabel = reader_library("nibabel", "writing NIfTI")
    further = [a for a, n in image.sizes.items() if a not in "XYZ" and (n > 1 or a == "T")]
    axes = "XYZ" + "".join(further) if further or "Z" in image.axes else "XY"
    pixels = image.to_array(axes)
    pixels = pixels.astype(storable(pixels.dtype), copy=False)
    if pixels.dtype.kind in "iu" and pixels.itemsize == 8:  # which few programs open
        limits = pixels.min(), pixels.max()
        narrow = next(
            t
            for t in ("u1", "i2", "i4", pixels.dtype)
            if (np.array(limits).astype(t) == limits).all()
        )
        pixels = pixels.astype(narrow)
    kind = nibabel.Nifti1Image if max(pixels.shape) <= _LONGEST_IN_NIFTI_1 else nibabel.Nifti2Image
    volume = kind(pixels, None, dtype=pixels.dtype)
    header = volume.header
    length, steps = _in_units(image, "XYZ", _LENGTHS)
    time, interval = _in_units(image, "T", _TIMES)
    if "nifti" in image.metadata:
        source, before = image.metadata["nifti"]
        length, change = source.get_xyzt_units()[0], _change(before, image)
        steps = list(source["pixdim"][1:4] * change.diagonal()[:3])
        # Only the place carries over. The rest may name the patient, or describe the old values.
        for form in "qform", "sform":
            affine, code = getattr(source, f"get_{form}")(coded=True)
            if code:
                getattr(header, f"set_{form}")(affine @ change, code)
    else:
        affine = np.diag([*steps, 1])
        for k, axis in enumerate("XYZ"):
            scale = image.calibration.get(axis, Scale(1))
            affine[k, 3] = scale.origin / scale.step * steps[k]
        header.set_sform(affine, "aligned")
    header["pixdim"][1:5] = *steps, *(interval if further[:1] == ["T"] else [1])
    header.set_xyzt_units(length, time)
    if further in (["C"], ["S"]):
        header.set_intent("none", name=_CHANNELS)
    volume.to_filename(path)


def _in_units(
    image: Image, axes: str, known: dict[str, tuple[str, Any]]
) -> tuple[str, list[float]]:
    """NIfTI's name for the unit of these axes, and their steps in it."""
    scales = [image.calibration.get(axis, Scale(1)) for axis in axes]
    units = [known.get(for_ngff(scale.unit), ("unknown", 1)) for scale in scales]
    name, sizes = units[0][0], {"micron": 1e-3, "meter": 1e3}
    return name, [
        scale.step * count * (1 if own == "unknown" else sizes.get(own, 1) / sizes.get(name, 1))
        for scale, (own, count) in zip(scales, units, strict=True)
    ]


def _change(before: dict[str, Scale], image: Image) -> Array:
    """The matrix from a voxel of the image to its position among those that were read."""
    change = np.eye(4)
    for k, axis in enumerate("XYZ"):
        if (old := before.get(axis)) and (new := image.calibration.get(axis)):
            change[k, k], change[k, 3] = new.step / old.step, (new.origin - old.origin) / old.step
    return change


NIFTI = Format(_read, _write, order="XYZTCS")
