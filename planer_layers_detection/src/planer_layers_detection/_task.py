"""Entry point `planer.tasks`: boxes, for `planer run` and `planer.predict`."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, PlanerError
from planer_layers_basic.graphs import shapes_of
from planer_layers_detection._detecting.detections import Detections
from planer_layers_detection._detecting.drawing import draw_detections
from planer_layers_detection._detecting.stages import Stages
from planer_layers_detection._detecting.windows import joined, windows_over
from planer_layers_detection._detector import Detector
from planer_tools import Image, Option, PictureTask, option, write_image

_FEWEST_COLUMNS = 5
_VIDEOS = ("mp4", "mov", "mkv", "avi")


def _gives_rows(net: Net, unlike_a_map: bool) -> bool:
    """Whether it turns one picture into (batch, boxes, columns), or their transpose.

    A map without a channel axis has three axes as well, but keeps the picture's proportions.
    """
    shapes = shapes_of(net.graph)
    taken, given = list(shapes.inputs[0] or ()), list(shapes.results[0] or ())
    if (len(shapes.inputs), len(taken), len(given)) != (1, 4, 3) or taken[1] not in (1, 3):
        return False
    height, width, rows, columns = (size or 0 for size in (*taken[2:], *given[1:]))
    if unlike_a_map and height * columns / 2 < width * rows < height * columns * 2:
        return False
    return columns != 1 and max(rows, columns) >= _FEWEST_COLUMNS


def _split(stages: Stages) -> tuple[Stages, Stages]:
    """The stages that measure a picture, which must not see its bars, and the detector's own."""
    measuring = [
        position
        for position, stage in enumerate(stages, 1)
        if stage["kind"] in ("depth", "normalize") and stage["value"] != "imagenet"
    ]
    count, arranging = max(measuring, default=0), ("bgr", "resize", "crop")
    early = [stage for stage in stages[:count] if stage["kind"] not in arranging]
    deferred = [stage for stage in stages[:count] if stage["kind"] in (*arranging, "depth")]
    return early, [*deferred, *stages[count:]]


@contextmanager
def _in_users_words() -> Iterator[None]:
    """A `Detector` names its arguments, where the command's user needs flags."""
    try:
        yield
    except PlanerError as error:
        text = re.sub(r"`(\w+)(?:='?([\w-]+)'?)?`", lambda m: option(*m.groups()), str(error))
        error.args = (text,)
        raise


class _Frames:
    """The pixels of a video, each frame of which is drawn when it is asked for."""

    dtype = np.dtype(np.uint8)

    def __init__(self, shape: Sequence[int], drawn: Callable[[int], Array]) -> None:
        self.shape, self._drawn = shape, lru_cache(1)(drawn)

    def __getitem__(self, where: tuple[slice, ...]) -> Array:
        return np.stack([self._drawn(n)[where[1:]] for n in range(self.shape[0])[where[0]]])


def _further_cells(found: Detections, k: int) -> dict[str, Any]:
    """What an object has besides its box."""
    cells: dict[str, Any] = {}
    if found.patches is not None:
        top, left, pixels = found.patches[k]
        rows, columns = np.nonzero(pixels)
        x, y = (round(float(at.mean()) + 0.5, 2) for at in (columns + left, rows + top))
        cells |= {"mask_area": len(rows), "mask_x": x, "mask_y": y}
    for name, points in ("keypoint", found.keypoints), ("corner", found.corners):
        for n, point in enumerate([] if points is None else points[k].tolist()):
            named = zip(("x", "y", "confidence"), point, (2, 2, 6), strict=False)
            cells |= {f"{name}{n}_{part}": round(x, digits) for part, x, digits in named}
    return cells


class Boxes(PictureTask):
    """A `Detector` with the recipe's settings. An array still gets the network's own output."""

    options = {  # noqa: RUF012
        "layout": Option(str, "v3, v8, v10 or rtdetr, with -fractions added if not in pixels"),
        "convention": Option(str, "darknet, yolov5, ultralytics or detr: whose sizes and limits"),
        "head": Option(str, "segment, pose or obb, if masks, key points or angles follow"),
        "stretch": Option(bool, "fill the model's input, without grey bars"),
        "iou": Option(float, "drop a box that overlaps a better one by more", limits=(0, 1)),
        "size": Option(list),
        "classes": Option(int),
        "diou": Option(float),
    }
    columns = "item", "rank", "class", "label", "score", "x1", "y1", "x2", "y2"

    def __post_init__(self) -> None:
        layers = self.net.layers.values()
        self._is_sure = "boxes" in self.recipe or any(str(x.name)[:4] == "yolo" for x in layers)
        self._is_listed = self.result == "table" or bool(self.given.get("top") and not self.result)
        wants_values = self.recipe.keys() & {"select", "range"} or self.given.get("apply")
        self._draws = self.result in ("png", "jpg", "jpeg", *_VIDEOS) and not wants_values
        self._finds = self._is_listed or self._draws or (self._is_sure and not self.result)
        self._early, self._deferred = _split(self.recipe.get("inputs", [{}])[0].get("stages", []))
        self._is_scaled = any(stage["kind"] == "scale" for stage in self._deferred)
        if not self._finds and self.given.get("threshold") is None and "outputs" in self.recipe:
            # Its own threshold is for the scores of boxes, and not for the network's output.
            ports = [
                port | {"stages": [s for s in port.get("stages", ()) if s["kind"] != "threshold"]}
                for port in self.recipe["outputs"]
            ]
            self.recipe = self.recipe | {"outputs": ports}

    def fits(self) -> bool:
        matters = self._finds or "outputs" in self.recipe
        return self._is_sure or (matters and _gives_rows(self.net, not self._is_listed))

    def check(self) -> None:
        if "boxes" not in self.recipe:
            return super().check()
        _ = self._detect, self._labels

    def predict(self, *inputs: Any) -> Any:
        if self._is_sure:
            image = self.planes(*inputs, stages=self._early)
            found = [self._found(image, item) for item in range(image.shape[0])]
            return found if len(found) > 1 else found[0]
        return self.rows(*inputs) if self._is_listed else super().predict(*inputs)

    def rows(self, *inputs: Any) -> list[dict[str, Any]]:
        rows, image = [], self.planes(*inputs, stages=self._early)
        for item in range(image.shape[0]):
            found = self._found(image, item)
            listed = zip(*(column.tolist() for column in found), strict=True)
            for k, (box, score, index) in enumerate(listed):
                cells = item, k + 1, int(index), self._label(int(index)), round(score, 6)
                corners = (round(corner, 2) for corner in box)
                row = dict(zip(self.columns, (*cells, *corners), strict=True))
                rows.append(row | _further_cells(found, k))
        return rows

    @property
    def writes_outputs(self) -> bool:
        return not self._draws

    def write(self, path: Path, *inputs: Any) -> None:
        if not self._draws:
            return super().write(path, *inputs)
        image = self.planes(*inputs, stages=self._early)
        count, _, height, width = image.shape
        if count > 1 and self.result not in _VIDEOS:
            raise InputError("it holds several pictures: write their boxes to .csv, .json or .mp4")

        def drawn(item: int) -> Array:
            picture = self._picture(image, item, (0, 0, width, height))
            shown = picture.clip(0, 1) if picture.dtype.kind == "f" else picture
            return draw_detections(shown, self._found(image, item), self._labels)

        if self.result in _VIDEOS:
            write_image(
                path, Image(_Frames((count, height, width, 3), drawn), "TYXS", image.calibration)
            )
        else:
            write_image(path, Image(drawn(0), "YXS"))

    @cached_property
    @_in_users_words()
    def _detect(self) -> Detector:
        for stage in self.recipe.get("outputs", [{}])[0].get("stages", ()):
            if stage["kind"] != "threshold":
                raise InputError(
                    f"{option(stage['kind'])} does not apply to boxes: leave it out, or write .npy "
                    "for the network's own output"
                )
            if np.size(stage["value"]) > 1:
                raise InputError(f"{option('threshold')} takes one value for boxes")
        if "tile" in self.recipe.get("sizing", {}):
            raise InputError(
                f"{option('tile')} does not apply to boxes, which tiles cannot give exactly: use "
                f"{option('window')}"
            )
        return Detector(self.net, recipe=self.recipe | {"inputs": [{"stages": self._deferred}]})

    @cached_property
    def _labels(self) -> Sequence[str] | None:
        count = "labels" in self.recipe and (self.settings["classes"] or self._class_count())
        return self.labels(count) if count else self.recipe.get("labels")

    def _class_count(self) -> int | None:
        """None where the output's shape does not show it, or leaves the layout in doubt."""
        net = self.net
        channels = (net.graph.inputs[0].shape or (None, None))[1] or 3
        shape = shapes_of(net.graph, [(1, channels, *self._detect.size)]).results[0] or ()
        rows, columns = (size or 0 for size in shape[1:]) if len(shape) == 3 else (0, 0)
        if self._detect.layout.startswith("v8") and 4 < rows < columns:
            return rows - 4
        return columns - 5 if self._detect.layout.startswith("v3") and 6 < columns < rows else None

    def _picture(self, image: Image, item: int, window: Sequence[int]) -> Array:
        """A part of one plane with its channels last, as bytes or with 1 for white."""
        is_stored = self._early and self._early[-1]["kind"] == "depth" and not image.white
        white = self._detect.levels.white if self._is_scaled or is_stored else image.white
        left, top, right, bottom = window
        part = image.pixels[item : item + 1, 0 : image.shape[1], top:bottom, left:right]
        picture = np.moveaxis(part[0], 0, -1)
        if white and (white, picture.dtype) != (255, np.uint8):
            return np.divide(picture, white, dtype=np.float32)
        return picture

    @_in_users_words()
    def _found(self, image: Image, item: int) -> Detections:
        """Where the recipe sets the range, the picture's values are taken as they come."""
        is_stated = (self._early or self._is_scaled) and image.shape[1] in (1, 3)
        detect = self._detect.in_array if is_stated else self._detect
        sizing, parts = self.recipe.get("sizing", {}), list[Detections]()
        windows = windows_over(image.shape[2:], sizing.get("window"), sizing.get("overlap"))
        for done, window in enumerate(windows.tolist(), item * len(windows) + 1):
            parts.append(detect(self._picture(image, item, window)))
            self.progress(done, len(windows) * image.shape[0])
        return joined(parts, windows, self.recipe.get("top")) if parts[1:] else parts[0]

    def _label(self, index: int) -> str:
        if self._labels is None:
            return ""
        if index >= len(self._labels):
            raise InputError(f"class {index} has no name among the {len(self._labels)} labels")
        return str(self._labels[index])
