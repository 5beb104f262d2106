"""A GeoTIFF's place on the map, which follows the pixels through resizing and cropping."""

from dataclasses import replace
from typing import Any

import numpy as np

from planer_tools._images.image import Image, Scale

_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _KEYS, _NO_DATA = 33550, 33922, 34264, 34735, 42113
_TYPES = {_PIXEL_SCALE: "d", _TIE_POINTS: "d", _MATRIX: "d", _KEYS: "H", 34736: "d", 34737: "s"}
_PIXEL_IS_POINT = [1025, 0, 1, 2]  # the key that counts from a pixel's centre, not its corner


def with_geotiff_tags(image: Image, tags: Any) -> Image:
    if mark := str(tags.valueof(_NO_DATA, "")).strip():
        image = replace(image, no_data=float(mark.replace(",", ".")))
    if not (found := {code: tags.valueof(code) for code in _TYPES if code in tags}):
        return image
    x, y = (image.calibration.get(axis, Scale(1.0)) for axis in "XY")
    calibration = {**image.calibration, "X": x, "Y": y}
    return replace(image, calibration=calibration, metadata={"geotiff": (found, x, y)})


def geotiff_tags(image: Image) -> list[tuple[Any, ...]]:
    """As tifffile's `extratags`."""
    tags = [] if image.no_data is None else [(_NO_DATA, "s", 0, str(image.no_data), True)]
    if "geotiff" not in image.metadata or not image.calibration.keys() >= set("XY"):
        return tags
    return tags + [
        (code, "s", 0, value.encode() if isinstance(value, str) else value, True)
        if _TYPES[code] == "s"
        else (code, _TYPES[code], np.size(value), np.ravel(value).tolist(), True)
        for code, value in _moved(image)
    ]


def _moved(image: Image) -> list[tuple[int, Any]]:
    """The tags that were read, for pixels of the scales that it has now."""
    found, x, y = image.metadata["geotiff"]
    tags, pairs = dict(found), [(x, image.calibration["X"]), (y, image.calibration["Y"])]
    # A position among the new pixels is at `shift + factor * position` among the old ones.
    factor = np.array([new.step / old.step for old, new in pairs])
    shift = np.array([(new.origin - old.origin) / old.step for old, new in pairs])
    keys = list(tags.get(_KEYS, ()))
    if _PIXEL_IS_POINT not in [keys[k : k + 4] for k in range(4, len(keys), 4)]:
        shift += (1 - factor) / 2
    if _TIE_POINTS in tags:
        points = tags[_TIE_POINTS] = np.array(tags[_TIE_POINTS], float).reshape(-1, 6)
        if _PIXEL_SCALE in tags:  # rows run south
            steps = np.multiply(tags[_PIXEL_SCALE][:2], (1, -1))
            points[:, 3:5] += (shift + (factor - 1) * points[:, :2]) * steps
        else:
            points[:, :2] = (points[:, :2] - shift) / factor
    if _PIXEL_SCALE in tags:
        tags[_PIXEL_SCALE] = [*factor * tags[_PIXEL_SCALE][:2], *tags[_PIXEL_SCALE][2:]]
    if _MATRIX in tags:
        change = np.diag([*factor, 1, 1])
        change[:2, 3] = shift
        tags[_MATRIX] = np.reshape(tags[_MATRIX], (4, 4)) @ change
    return list(tags.items())
