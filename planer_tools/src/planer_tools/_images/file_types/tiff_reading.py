"""Reads TIFF, OME-TIFF and ImageJ files with the axes and calibration that they state."""

import contextlib
import functools
import importlib.util
import logging
import math
import re
import struct
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import require
from planer_tools._errors import option
from planer_tools._images.alpha import unpremultiplied
from planer_tools._images.file_types.geotiff import with_geotiff_tags
from planer_tools._images.file_types.pictures import ORIENTATION, read_picture, upright
from planer_tools._images.formats import check_single
from planer_tools._images.image import UNNAMED, Image, Scale, white_of
from planer_tools._images.lazy import Lazy, each_value, mapped, part_of, regrouped
from planer_tools._tiling.storage import Where

_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_READ_AT_ONCE = 1 << 25  # bytes
_RAMP_ROUGHNESS = 20  # the deviation of the steps between neighbouring colours
_CUT_OFF = "it is cut off, as by an unfinished copy"
_PREVIEWS = ("thumbnail", "label", "macro", "overview", "preview")
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_OME_STEPS = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}


def read_tiff_or_picture(path: Path, series: int | None, axes: str | None) -> Image:
    """By its first bytes, as pictures are often misnamed. With `axes` it needs no description."""
    with path.open("rb") as file:
        if file.read(4) not in _STARTS:
            check_single(series)
            return read_picture(path)
    tifffile = require("tifffile", "reading TIFF files")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # one line a bad file is enough
    with contextlib.ExitStack() as stack:
        tiff = stack.enter_context(tifffile.TiffFile(path))
        _check_complete(tiff)
        if _describes_one_of_many(tiff):
            tiff = stack.enter_context(tifffile.TiffFile(path, is_imagej=False))
        if problem := _fault_of_description(tiff):
            tiff = stack.enter_context(tifffile.TiffFile(path, is_imagej=False, is_ome=False))
        chosen = _chosen(tiff.series, _among_present(tiff, series))
        page = chosen[0].keyframe
        photometric = getattr(page.photometric, "name", "")
        is_jpeg = photometric == "YCBCR" and getattr(page.compression, "name", "") == "JPEG"
        if photometric not in ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE") and not is_jpeg:
            return read_picture(path)
        for each in chosen:
            _check_pages(each)
        pixels = _stacked(chosen)
        image = _described(tiff, chosen, pixels, is_trusted=not problem)
        if problem and axes is None:
            raise InputError(
                f"its description {problem}: name the axes of its pages, {image.axes} of shape "
                f"{image.shape}, with {option('axes')}"
            )
        weakref.finalize(pixels, stack.pop_all().close)
        return image


def _check_complete(tiff: Any) -> None:
    """tifffile reads on without the pages that are missing."""
    if not len(tiff.pages):
        raise InputError("it is a TIFF file without a picture, or is damaged")
    if tiff.is_scanimage or tiff.is_ndpi:  # their offsets wrap around
        return
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) < tiff.tiff.offsetsize or struct.unpack(tiff.tiff.offsetformat, link)[0]:
        raise InputError(f"{_CUT_OFF}: it ends after {len(tiff.pages)} of its pages")
    if tiff.is_imagej and tiff.series[0].kind != "imagej" and len(tiff.pages) == 1:
        raise InputError(f"{_CUT_OFF}: it has less than ImageJ's description says")


def _file_of(series: Any) -> Any:
    """The file that holds its first plane. In an OME set, that need not be the one opened."""
    return (series[0] if series.kind == "ome" else series.keyframe).parent


def _check_pages(series: Any) -> None:
    if series.dataoffset is not None:
        is_whole = series.dataoffset + series.nbytes <= _file_of(series).filehandle.size
    else:
        is_whole = all(
            page is not None
            and 0 < len(page.dataoffsets) == len(page.databytecounts)
            and max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
            <= page.parent.filehandle.size
            for page in series.pages
        )
    if not is_whole:
        raise InputError(f"{_CUT_OFF}, or lacks a file of its set: some of its planes are missing")


def _fault_of_description(tiff: Any) -> str:
    """tifffile passes over a description that it cannot read, and over pages that one omits."""
    kind, pages = tiff.series[0].kind, len(tiff.pages)
    stated = sum(map(_planes, tiff.series))
    is_passed_over = kind in ("generic", "uniform")
    is_imagej = kind == "imagej" or (is_passed_over and tiff.is_imagej)
    if is_imagej and is_passed_over:  # newer releases do so where planes are missing
        counts = [tiff.imagej_metadata.get(key, 1) for key in ("channels", "slices", "frames")]
        stated = math.prod(count for count in counts if isinstance(count, int))
    if is_imagej and stated > pages > 1:
        raise InputError(f"{_CUT_OFF}: it has {pages} of the {stated} planes that it describes")
    if kind in ("imagej", "ome") and stated < pages:
        return f"names only {stated} of its {pages} pages"
    is_described = is_imagej or "<OME" in tiff.pages[0].description
    return "cannot be used" if is_passed_over and is_described else ""


def _describes_one_of_many(tiff: Any) -> bool:
    """Whether ImageJ's description was written with the first slice, and more were appended."""
    return bool(tiff.is_imagej and tiff.imagej_metadata.get("images", 1) == 1 < len(tiff.pages))


def _chosen(found: Sequence[Any], number: int | None) -> list[Any]:
    """The series that make up the image. There are several if they were appended one by one."""
    if number is not None:
        if not 0 <= number < len(found):
            raise InputError(
                f"{option('series')} must be below {len(found)}, the number of its images"
            )
        return [found[number]]
    pictures = [
        each
        for each in found
        if not (each.keyframe.is_reduced or each.keyframe.is_mask)
        and (each.name or "").lower().removesuffix(" image") not in _PREVIEWS
    ] or list(found)

    def kind(each: Any) -> object:
        return each.shape, each.axes, each.dtype

    groups: dict[object, list[Any]] = {}
    for each in pictures:
        groups.setdefault(kind(each), []).append(each)
    main = max(groups.values(), key=lambda g: (len(g) * _planes(g[0]) > 1, len(g) * g[0].size))
    others = [each for each in pictures if kind(each) != kind(main[0])]

    def is_overview(each: Any) -> bool:
        if _planes(each) > 1 or each.keyframe.shape == main[0].keyframe.shape:
            return False
        return len(main) * _planes(main[0]) > 1 or 4 * _area(each) <= _area(main[0])

    shapes = [f"{k}: {'x'.join(map(str, each.shape))}" for k, each in enumerate(found[:8])]
    if not all(map(is_overview, others)):
        raise InputError(
            f"it holds several images ({', '.join(shapes)}): pick one with {option('series')}"
        )
    if others:
        warnings.warn(
            f"a page of another size was taken as an overview, and left out ({', '.join(shapes)}): "
            f"{option('series')} picks another image",
            stacklevel=1,
        )
    return main


def _planes(series: Any) -> int:
    return int(series.size // series.keyframe.size)


def _area(series: Any) -> int:
    return int(series.keyframe.imagelength * series.keyframe.imagewidth)


def _pixels(series: Any) -> Any:
    is_large = series.nbytes > _READ_AT_ONCE
    # tifffile would read another file's planes from the opened one, at the other's offset.
    if series.dataoffset is not None and (is_large or series.kind == "ome"):
        tiff = _file_of(series)
        dtype = series.dtype.newbyteorder(tiff.byteorder)
        stored = np.memmap(tiff.filehandle.path, dtype, "r", series.dataoffset, series.shape)
        return stored if is_large else np.array(stored)
    if is_large and importlib.util.find_spec("zarr"):
        zarr = require("zarr", "reading a large TIFF file in parts")
        return zarr.open_array(series.aszarr(level=0), mode="r")
    return series.asarray(maxworkers=1)


def _stacked(chosen: Sequence[Any]) -> Lazy:
    opened = functools.lru_cache(1)(lambda k: _pixels(chosen[k]))
    shape, dtype = chosen[0].shape, chosen[0].dtype

    def part(where: Where) -> Array:
        if len(chosen) == 1:
            return part_of(opened(0), where).astype(dtype, copy=False)
        layers = range(len(chosen))[where[0]]
        return np.stack([part_of(opened(k), where[1:]) for k in layers], dtype=dtype)

    return Lazy(shape if len(chosen) == 1 else (len(chosen), *shape), dtype, part)


def _described(tiff: Any, chosen: Sequence[Any], pixels: Any, is_trusted: bool) -> Image:
    series, page = chosen[0], chosen[0].keyframe
    axes = series.axes.upper()
    if len(chosen) > 1:  # OME's images are places or scenes, and never the slices of one volume
        axes = ("R" if series.kind == "ome" else UNNAMED[0]) + axes
    unused = iter(UNNAMED)
    axes = "".join(next(unused) if a in UNNAMED or axes.count(a) > 1 else a for a in axes)
    is_unsigned = pixels.dtype.kind == "u" and isinstance(page.bitspersample, int)
    top = 2**page.bitspersample - 1 if is_unsigned else white_of(pixels.dtype)
    white = white_of(pixels.dtype) and top
    has_alpha = "S" in axes and any(int(meaning) in (1, 2) for meaning in page.extrasamples[-1:])
    image = Image(pixels, axes, _resolution(page), white=white, has_alpha=has_alpha)

    name, indices = page.photometric.name, None
    if name == "PALETTE":
        # An 8-bit palette is stored as 256 or 257 times its values.
        colours = (page.colormap >> 8 * int(page.colormap.max() > 255)).astype(np.uint8).T
        if series.kind not in ("imagej", "ome") or not ("C" in axes or _is_ramp(colours)):
            indices = None if has_alpha else replace(image, white=None)
            image = _looked_up(image, colours)
    elif name == "MINISWHITE" and pixels.dtype.kind in "bu" and not tiff.is_imagej:
        image = replace(image, pixels=each_value(pixels, lambda x: x ^ x.dtype.type(top or 1)))
    elif "S" in axes and "C" not in axes and not _is_colour(tiff, series, image):
        image = replace(image, axes=axes.replace("S", "C"), has_alpha=False)
    if image.has_alpha and int(page.extrasamples[-1]) == 1:
        image = unpremultiplied(image)

    def placed(image: Image) -> Image:
        if series.kind == "ome":
            image = _with_scenes(image, tiff, chosen)
        elif is_trusted and (description := tiff.pages.first.imagej_description):
            image = _with_imagej(image, tiff.imagej_metadata or _fields(description))
        image = with_geotiff_tags(image, page.tags)
        # A map's tags place the pixels as they are stored.
        return (
            image if "geotiff" in image.metadata else upright(image, page.tags.valueof(ORIENTATION))
        )

    return replace(placed(image), indices=indices and placed(indices))


def _is_colour(tiff: Any, series: Any, image: Image) -> bool:
    count = image.sizes["S"] - image.has_alpha
    if series.keyframe.photometric.name == "MINISBLACK":
        return count == 1
    # Unless it is told otherwise, tifffile stores any array of 3 or 4 planes as planar RGB.
    is_unstated = series.kind == "shaped" and "axes" not in tiff.shaped_metadata[0]
    return count == 3 and not (is_unstated and not image.axes.endswith("S"))


def _is_ramp(colours: Array) -> bool:
    """Whether a palette only displays intensities. ImageJ tells it from 8-bit colour so too."""
    return bool(np.diff(colours.astype(int), axis=0).std() < _RAMP_ROUGHNESS)


def _looked_up(image: Image, colours: Array) -> Image:
    others = [k for k, axis in enumerate(image.axes) if axis != "S"]
    samples = [k for k, axis in enumerate(image.axes) if axis == "S"]

    def coloured(x: Array) -> Array:
        alpha = x[..., 1 : 1 + image.has_alpha].astype(np.uint8)
        return np.concatenate([colours[x[..., 0].astype(np.intp)], alpha], -1)

    pixels = mapped(
        regrouped(image.pixels, [*([k] for k in others), samples]), coloured, len(others)
    )
    return replace(image, pixels=pixels, axes=image.axes.replace("S", "") + "S", white=255)


def _scale(step: Any, unit: str) -> Scale | None:
    with contextlib.suppress(ValueError):
        size = abs(float(str(step).replace(",", ".")))  # some programs write in their locale
        return Scale(size, unit) if 0 < size < math.inf else None
    return None


def _resolution(page: Any) -> dict[str, Scale]:
    unit, found = _RESOLUTION_UNITS.get(int(page.resolutionunit), ""), {}
    for axis in "YX":
        count, length = (page.tags.valueof(f"{axis}Resolution") or (0, 0))[:2]
        if count and (scale := _scale(length / count, unit)):
            found[axis] = scale
    is_blank = all(scale == Scale(1.0) for scale in found.values())
    return {} if is_blank else found


def _fields(description: str) -> dict[str, str]:
    return dict(line.split("=", 1) for line in description.splitlines() if "=" in line)


def _with_imagej(image: Image, fields: dict[str, Any]) -> Image:
    def unit(key: str, default: str) -> str:
        text = str(fields.get(key, default))
        text = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), text)
        return "" if text in ("pixel", "pixels") else text

    calibration = dict(image.calibration)
    if across := unit("unit", ""):
        for axis, key in ("X", "unit"), ("Y", "yunit"):
            calibration[axis] = Scale(calibration.get(axis, Scale(1.0)).step, unit(key, across))
    # ImageJ leaves out a spacing of 1.
    usual_spacing = 1 if across and set(image.axes) & set("Z" + UNNAMED) else None
    for axis, scale in (
        ("Z", _scale(fields.get("spacing", usual_spacing), unit("zunit", across))),
        ("T", _scale(fields.get("finterval"), unit("tunit", "sec"))),
    ):
        calibration |= {axis: scale} if scale else {}
    # It stores signed integers as unsigned ones, with the straight line that leads back.
    line = [fields.get(key) for key in ("cf", "c0", "c1")]
    if line == [0, -32768, 1] and image.pixels.dtype == np.uint16:
        signed = each_value(image.pixels, lambda x: (x ^ np.uint16(0x8000)).view(np.int16))
        image = replace(image, pixels=signed, white=None)
    # Labels belong to planes. They name the channels if they repeat with them.
    labels, count = fields.get("Labels", []), image.sizes.get("C", 1)
    labels = [labels] if isinstance(labels, str) else list(labels)
    is_named = len(labels) >= count and labels == labels[:count] * (len(labels) // count)
    names = tuple(label.partition("\n")[0] for label in labels[:count]) if is_named else ()
    return replace(image, calibration=calibration, channels=names)


def _scenes(tiff: Any) -> list[tuple[Any, list[str]]]:
    """Each scene of an OME description, and its files if none of them is there."""
    from xml.etree import ElementTree  # which other pictures do without

    root, folder = ElementTree.fromstring(tiff.ome_metadata), Path(tiff.filehandle.dirname)

    def lost(pixels: Any) -> list[str]:
        files = {f.get("FileName", ""): f.text for f in pixels.findall("{*}TiffData/{*}UUID")}
        is_here = root.get("UUID") in files.values() or any((folder / f).is_file() for f in files)
        return [] if is_here else list(files)

    return [(pixels, lost(pixels)) for pixels in root.findall("{*}Image/{*}Pixels")]


def _among_present(tiff: Any, number: int | None) -> int | None:
    """tifffile has no series for a scene whose files are missing, and renumbers the others."""
    lost = [files for _, files in _scenes(tiff)] if tiff.series[0].kind == "ome" else []
    if not any(lost):
        return number
    present = [k for k, files in enumerate(lost) if not files]
    if number not in present:
        names = ", ".join(files[0] for files in lost if files)
        raise InputError(
            f"it lacks files of its set ({names:.200}): put them beside it, or pick one of the "
            f"positions {present!s:.200} with {option('series')}"
        )
    return present.index(number)


def _with_scenes(image: Image, tiff: Any, chosen: Sequence[Any]) -> Image:
    scenes = [pixels for pixels, lost in _scenes(tiff) if not lost]
    first, *others = (_with_ome(image, scenes[tiff.series.index(each)]) for each in chosen)

    def is_alike(other: Image) -> bool:
        sizes = [[s.calibration.get(a, Scale(1.0)).step for a in "YX"] for s in (first, other)]
        has_size = "X" in other.calibration.keys() & first.calibration.keys()
        is_renamed = first.channels and other.channels and first.channels != other.channels
        return not is_renamed and (not has_size or np.allclose(sizes[0], sizes[1], 1e-3, 0))

    if not all(map(is_alike, others)):
        raise InputError(
            f"its scenes differ in channels or pixel size: pick one with {option('series')}"
        )
    return first


def _with_ome(image: Image, pixels: Any) -> Image:
    calibration = dict(image.calibration)
    for axis, key in _OME_STEPS.items():
        unit = pixels.get(f"{key}Unit", "s" if axis == "T" else "um")
        if scale := _scale(pixels.get(key), unit):
            calibration[axis] = scale
    bits = pixels.get("SignificantBits", "")
    if image.white == 65535 and bits.isdecimal() and 8 <= int(bits) < 16:
        image = replace(image, white=2 ** int(bits) - 1)
    names = tuple(channel.get("Name", "") for channel in pixels.findall("{*}Channel"))
    return replace(image, calibration=calibration, channels=names if any(names) else ())
