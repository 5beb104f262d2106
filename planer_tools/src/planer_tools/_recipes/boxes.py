"""Tells detectors from other nets, and runs one as its recipe says."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net
from planer_core.tools import require, with_shapes
from planer_tools._images import Image, write_image
from planer_tools._images.arranging import Inlet
from planer_tools._images.stages import Stage, is_per_pixel, staged
from planer_tools._recipes.labels import names_of_classes
from planer_tools._recipes.schema import Recipe
from planer_tools._recipes.tables import CORNERS, Row, class_row

DRAWN_FORMATS = ("png", "jpg", "jpeg")
_FEWEST_COLUMNS = 5


def has_yolo_layers(net: Net) -> bool:
    return any(str(layer.name).startswith("yolo") for layer in net.layers.values())


def gives_rows(net: Net, unlike_a_map: bool = False) -> bool:
    """Whether it turns one picture into (batch, boxes, columns), or their transpose.

    A map without a channel axis has three axes as well, but keeps the picture's proportions.
    """
    graph = with_shapes(net.graph)
    taken, given = graph.inputs[0].shape or (), graph.results[0].shape or ()
    if (len(graph.inputs), len(taken), len(given)) != (1, 4, 3) or taken[1] not in (1, 3):
        return False
    height, width, rows, columns = (size or 0 for size in (*taken[2:], *given[1:]))
    if unlike_a_map and height * columns / 2 < width * rows < height * columns * 2:
        return False
    return columns != 1 and max(rows, columns) >= _FEWEST_COLUMNS


def _split(stages: list[Stage]) -> tuple[list[Stage], list[Stage]]:
    """The stages that measure a picture, which must not see its bars, and the detector's own."""
    measuring = [
        position
        for position, stage in enumerate(stages, 1)
        if stage["kind"] in ("depth", "normalize") and not is_per_pixel(stage)
    ]
    count, deferred = max(measuring, default=0), ("bgr", "resize", "crop")
    early = [stage for stage in stages[:count] if stage["kind"] not in deferred]
    late = [stage for stage in stages[:count] if stage["kind"] in (*deferred, "depth")]
    return early, late + stages[count:]


class Finder:
    """A `Detector` with the recipe's settings, which takes any image that Planer reads."""

    def __init__(self, net: Net, recipe: Recipe) -> None:
        stages = recipe.get("inputs", [{}])[0].get("stages", [])
        for stage in recipe.get("outputs", [{}])[0].get("stages", ()):
            if stage["kind"] != "threshold":
                raise InputError(
                    f"--{stage['kind']} does not apply to boxes: leave it out, or write .npy for "
                    "the network's own output"
                )
            if np.size(stage["value"]) > 1:
                raise InputError("--threshold takes one value for boxes")
        if cuts := recipe.get("sizing", {}).keys() & {"tile", "window"}:
            raise InputError(
                f"--{min(cuts)} does not apply to boxes, since a detector sees the whole "
                "picture at one size: leave it out, or set that size with --resize"
            )
        self._early, late = _split(stages)
        detection = require("planer_layers_detection", "detection", "planer-layers-detection")
        self._detect = detection.Detector(net, recipe=recipe | {"inputs": [{"stages": late}]})
        self._is_scaled = any(stage["kind"] == "scale" for stage in late)
        self._inlet, own = Inlet(net.graph, 0, "NCYX"), recipe.get("boxes", {})
        self._labels = recipe.get("labels")
        if self._labels is not None and (count := own.get("classes") or self._class_count(net)):
            self._labels = names_of_classes(self._labels, count)

    def _class_count(self, net: Net) -> int | None:
        """None where the output's shape does not show it, or leaves the layout in doubt."""
        channels = (net.graph.inputs[0].shape or (None, None))[1] or 3
        shape = with_shapes(net.graph, [(1, channels, *self._detect.size)]).results[0].shape or ()
        rows, columns = (size or 0 for size in shape[1:]) if len(shape) == 3 else (0, 0)
        if self._detect.layout.startswith("v8") and 4 < rows < columns:
            return rows - 4
        return columns - 5 if self._detect.layout.startswith("v3") and 6 < columns < rows else None

    def _pictures(self, image: Image) -> Iterator[Array]:
        """Each plane with its channels last, as bytes or with 1 for white."""
        image = self._inlet.arranged(image) if image.axes else self._inlet.laid_out(image)
        if len(image.shape) != 4:
            raise InputError(f"an array of shape {image.shape} is no picture")
        image = staged(image, self._early)
        is_stored = self._early and self._early[-1]["kind"] == "depth" and not image.white
        white = self._detect.levels.white if self._is_scaled or is_stored else image.white
        for item in range(image.shape[0]):
            where = slice(item, item + 1), *(slice(0, size) for size in image.shape[1:])
            picture = np.moveaxis(image.pixels[where][0], 0, -1)
            if white and (white, picture.dtype) != (255, np.uint8):
                picture = np.divide(picture, white, dtype=np.float32)
            yield picture

    def _found(self, picture: Array) -> Any:
        """Where the recipe sets the range, the picture's values are taken as they come."""
        is_stated = (self._early or self._is_scaled) and picture.shape[2] in (1, 3)
        return self._detect.in_array(picture) if is_stated else self._detect(picture)

    def _only_picture(self, image: Image) -> Array:
        pictures = self._pictures(image)
        picture = next(pictures)
        if next(pictures, None) is not None:
            raise InputError("it holds several pictures: write their boxes to .csv or .json")
        return picture

    def detections(self, image: Image) -> Any:
        return self._found(self._only_picture(image))

    def draw(self, image: Image, path: Path) -> None:
        from planer_layers_detection import draw_detections

        picture = self._only_picture(image)
        found = self._found(picture)
        shown = picture.clip(0, 1) if picture.dtype.kind == "f" else picture
        drawn = draw_detections(shown, found, self._labels)
        write_image(path, Image(drawn, "YXS"))

    def rows(self, image: Image) -> list[Row]:
        return [
            class_row(item, rank, index, self._label(index), score)
            | {name: round(float(corner), 2) for name, corner in zip(CORNERS, box, strict=True)}
            for item, picture in enumerate(self._pictures(image))
            for rank, (box, score, index) in enumerate(zip(*self._found(picture), strict=True), 1)
        ]

    def _label(self, index: int) -> str:
        if self._labels is None:
            return ""
        if index >= len(self._labels):
            raise InputError(f"class {index} has no name among the {len(self._labels)} labels")
        return str(self._labels[index])
