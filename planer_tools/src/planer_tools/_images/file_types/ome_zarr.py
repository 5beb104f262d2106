"""Reads and creates OME-Zarr images, versions 0.4 and 0.5. Version 0.6 is read."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import require
from planer_tools._errors import option
from planer_tools._images import units
from planer_tools._images.formats import Format, Writer, check_single
from planer_tools._images.image import UNNAMED, Image, Scale, storable

_MARKS = ("zarr.json", ".zgroup", ".zarray")
_TYPES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_CHUNK_SIDE = 512
_MADE_HERE = {"creator": "planer"}


def is_zarr(path: Path) -> bool:
    return any((path / name).is_file() for name in _MARKS)


def _fields(node: Any) -> dict[str, Any]:
    """Version 0.5 keeps under one key what 0.4 has at the top."""
    fields = dict(node.attrs)
    return dict(fields.get("ome", fields))


def read_zarr(path: Path, series: int | None) -> Image:
    """An OME-Zarr image at its full resolution, or a plain Zarr array, which is like a `.npy`."""
    if not is_zarr(path):
        raise InputError("it is not a Zarr image")
    node = require("zarr", "reading Zarr folders").open(str(path), mode="r")
    if hasattr(node, "shape"):
        names = node.attrs.get("_ARRAY_DIMENSIONS") or getattr(
            getattr(node, "metadata", None), "dimension_names", None
        )
        names = [str(name).upper() for name in names or ()]
        return Image(
            node, "".join(names) if {"Y", "X"} <= set(names) <= set(_TYPES) else "", white=0
        )
    if "bioformats2raw.layout" in _fields(node) and "plate" not in _fields(node):
        if series is None and "1" in node:
            raise InputError(f"it holds several images: pick one with {option('series')}")
        if str(series or 0) not in node:
            raise InputError(f"it has no image {series or 0}")
        node = node[str(series or 0)]
    else:
        check_single(series)
    fields = _fields(node)
    if not fields.get("multiscales"):
        raise InputError(
            "it is a Zarr group, but no OME-Zarr image: give the folder of one image or array in it"
        )
    multiscale = fields["multiscales"][0]
    level = multiscale["datasets"][0]
    pixels = node[level["path"]]
    changes, axes = list(level.get("coordinateTransformations") or ()), multiscale.get("axes")
    if systems := multiscale.get("coordinateSystems"):  # the level's own system is the physical one
        target = changes[-1].get("output") if changes else None
        name = target.get("name") if isinstance(target, dict) else target
        axes = next((each for each in systems if each.get("name") == name), systems[0])["axes"]
    else:
        changes += multiscale.get("coordinateTransformations") or ()
    axes = [{"name": a} if isinstance(a, str) else a for a in axes or "tczyx"]
    letters = _letters(axes)
    if len(letters) != len(pixels.shape) or not {"Y", "X"} <= set(letters):
        raise InputError(f"its axes do not fit an image of shape {pixels.shape}: {axes!r:.200}")

    steps, origins = np.ones(len(axes)), np.zeros(len(axes))
    for kind, values in _changes(node, changes, len(axes)):
        if kind == "scale":
            steps, origins = steps * values, origins * values
        else:
            origins += values
    scales = map(Scale, steps.tolist(), (a.get("unit") or "" for a in axes), origins.tolist())
    shown = (fields.get("omero") or {}).get("channels") or ()
    labels = [str(each.get("label") or "") for each in shown]
    return Image(
        pixels,
        letters,
        {axis: scale for axis, scale in zip(letters, scales, strict=True) if scale != Scale(1.0)},
        tuple(labels) if any(labels) else (),
        metadata={"ngff": "0.5" if "ome" in node.attrs else "0.4"},
    )


def _changes(group: Any, changes: Any, rank: int) -> Iterator[tuple[str, Array]]:
    """Each scale and translation, in order."""
    for change in changes:
        kind = change.get("type")
        if kind == "sequence":
            yield from _changes(group, change["transformations"], rank)
        elif kind in ("scale", "translation"):
            is_stored = kind not in change and "path" in change
            given = group[change["path"]][...] if is_stored else change.get(kind)
            yield kind, _numbers(given, kind, rank)
        elif kind != "identity":
            raise InputError(
                f"its transformation {kind!r:.40} is no scale or translation, and would be lost: "
                f"give its array's folder, with {option('axes')}, to do without its calibration"
            )


def _numbers(given: Any, key: str, rank: int) -> Array:
    with contextlib.suppress(TypeError, ValueError):
        values = np.array(given, float)
        if values.shape == (rank,) and np.isfinite(values).all():
            return values
    raise InputError(f"its {key} must be a number for each of its axes, and is {given!r:.80}")


def _letters(axes: list[dict[str, Any]]) -> str:
    """By each axis's name, or else by its type. Spatial axes are stored in the order ZYX."""
    spatial = [axis for axis in axes if axis.get("type") == "space"]
    by_type = {"time": iter("T"), "channel": iter("C"), "space": iter("ZYX"[-len(spatial) :])}
    unused, letters = iter(UNNAMED), ""
    for axis in axes:
        name, kind = str(axis.get("name")).upper(), axis.get("type")
        typed = next(by_type.get(kind or "", iter("")), None)
        letter = name if name in _TYPES and kind in (None, _TYPES[name]) else typed
        letters += letter if letter and letter not in letters else next(unused)
    return letters


@contextlib.contextmanager
def _create(path: Path, image: Image) -> Iterator[Writer]:
    """An image of one resolution."""
    zarr = require("zarr", "writing a .zarr folder")
    sizes = dict(zip(image.axes.replace("S", "C"), image.shape, strict=True))
    if not set(sizes) <= set(_TYPES):
        advice = f"see {option('axes')} and {option('series')}"
        raise InputError(f"OME-Zarr cannot hold the axes {image.axes}: {advice}")
    scales = [image.calibration.get(axis, Scale(1.0)) for axis in sizes]
    axes = [
        {"name": axis.lower(), "type": _TYPES[axis]}
        | ({"unit": units.for_ngff(scale.unit)} if scale.unit else {})
        for axis, scale in zip(sizes, scales, strict=True)
    ]
    changes = [{"type": "scale", "scale": [scale.step for scale in scales]}]
    if any(scale.origin for scale in scales):
        changes.append({"type": "translation", "translation": [scale.origin for scale in scales]})
    level = {"path": "0", "coordinateTransformations": changes}
    multiscale = {"axes": axes, "datasets": [level], "metadata": _MADE_HERE}
    fields: dict[str, Any] = {"multiscales": [multiscale]}
    if image.channels:
        window = {"min": 0, "max": 1, "start": 0, "end": 1}
        shown = [{"label": name, "color": "FFFFFF", "window": window} for name in image.channels]
        fields["omero"] = {"channels": shown}
    if image.metadata.get("ngff") == "0.5":
        fields, version = {"ome": {"version": "0.5", **fields}}, 3
        options: dict[str, Any] = {"dimension_names": [axis.lower() for axis in sizes]}
    else:
        multiscale["version"], version, options = "0.4", 2, {"dimension_separator": "/"}
    # Zarr 2, the last for Python 3.10, writes one format and has no argument for it.
    chosen = {} if zarr.__version__.startswith("2.") else {"zarr_format": version}
    chunks = tuple(min(size, _CHUNK_SIDE) if axis in "YX" else 1 for axis, size in sizes.items())
    options |= {"shape": image.shape, "chunks": chunks, "dtype": storable(image.pixels.dtype)}
    zarr.open_group(str(path), mode="w-", **chosen).attrs.update(fields)
    yield zarr.open_array(str(path / "0"), mode="w-", fill_value=0, **chosen, **options).__setitem__


def is_made_here(path: Path) -> bool:
    with contextlib.suppress(Exception):  # whatever else it is, it stays
        group = require("zarr", "replacing a folder").open_group(str(path), mode="r")
        return _fields(group)["multiscales"][0]["metadata"] == _MADE_HERE and list(group) == ["0"]
    return False


ZARR = Format(read_zarr, create=_create, order="TCSZYX")
