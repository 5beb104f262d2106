"""Entry point `planer.tasks`: boxes, for `planer run` and `planer.predict`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, PlanerError
from planer_layers_basic.graphs import with_shapes
from planer_layers_detection._detector import Detector
from planer_layers_detection._drawing import draw_detections
from planer_layers_detection._layouts import Detections
from planer_layers_detection._stages import Stages
from planer_tools import Image, Option, PictureTask, option, write_image

_FEWEST_COLUMNS = 5


def _gives_rows(net: Net, unlike_a_map: bool) -> bool:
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


def _split(stages: Stages) -> tuple[Stages, Stages]:
    """The stages that measure a picture, which must not see its bars, and the detector's own."""
    measuring = [
        position
        for position, stage in enumerate(stages, 1)
        if stage["kind"] in ("depth", "normalize") and stage["value"] != "imagenet"
    ]
    count, deferred = max(measuring, default=0), ("bgr", "resize", "crop")
    early = [stage for stage in stages[:count] if stage["kind"] not in deferred]
    late = [stage for stage in stages[:count] if stage["kind"] in (*deferred, "depth")]
    return early, [*late, *stages[count:]]


@contextmanager
def _in_users_words() -> Iterator[None]:
    """A `Detector` names its arguments, where the command's user needs flags."""
    try:
        yield
    except PlanerError as error:
        text = re.sub(r"`(\w+)(?:='?([\w-]+)'?)?`", lambda m: option(*m.groups()), str(error))
        error.args = (text,)
        raise


class Boxes(PictureTask):
    """A `Detector` with the recipe's settings. An array still gets the network's own output."""

    options = {  # noqa: RUF012
        "layout": Option(str, "v3, v8, v10 or rtdetr, with -fractions added if not in pixels"),
        "convention": Option(str, "darknet, yolov5 or ultralytics: whose bars, sizes and limits"),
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
        self._draws = self.result in ("png", "jpg", "jpeg") and not wants_values
        self._finds = self._is_listed or self._draws or (self._is_sure and not self.result)
        self._early, self._late = _split(self.recipe.get("inputs", [{}])[0].get("stages", []))
        self._is_scaled = any(stage["kind"] == "scale" for stage in self._late)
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
            return self._found(self._only_picture(*inputs))
        return self.rows(*inputs) if self._is_listed else super().predict(*inputs)

    def rows(self, *inputs: Any) -> list[dict[str, Any]]:
        rows = []
        for item, picture in enumerate(self._pictures(*inputs)):
            found = zip(*(column.tolist() for column in self._found(picture)), strict=True)
            for rank, (box, score, index) in enumerate(found, 1):
                cells = item, rank, int(index), self._label(int(index)), round(score, 6)
                corners = (round(corner, 2) for corner in box)
                rows.append(dict(zip(self.columns, (*cells, *corners), strict=True)))
        return rows

    @property
    def writes_outputs(self) -> bool:
        return not self._draws

    def write(self, path: Path, *inputs: Any) -> None:
        if not self._draws:
            return super().write(path, *inputs)
        picture = self._only_picture(*inputs)
        shown = picture.clip(0, 1) if picture.dtype.kind == "f" else picture
        write_image(path, Image(draw_detections(shown, self._found(picture), self._labels), "YXS"))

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
        if cuts := self.recipe.get("sizing", {}).keys() & {"tile", "window"}:
            raise InputError(
                f"{option(min(cuts))} does not apply to boxes, since a detector sees the whole "
                f"picture at one size: leave it out, or set that size with {option('resize')}"
            )
        return Detector(self.net, recipe=self.recipe | {"inputs": [{"stages": self._late}]})

    @cached_property
    def _labels(self) -> Sequence[str] | None:
        count = "labels" in self.recipe and (self.settings["classes"] or self._class_count())
        return self.labels(count) if count else self.recipe.get("labels")

    def _class_count(self) -> int | None:
        """None where the output's shape does not show it, or leaves the layout in doubt."""
        net = self.net
        channels = (net.graph.inputs[0].shape or (None, None))[1] or 3
        shape = with_shapes(net.graph, [(1, channels, *self._detect.size)]).results[0].shape or ()
        rows, columns = (size or 0 for size in shape[1:]) if len(shape) == 3 else (0, 0)
        if self._detect.layout.startswith("v8") and 4 < rows < columns:
            return rows - 4
        return columns - 5 if self._detect.layout.startswith("v3") and 6 < columns < rows else None

    def _pictures(self, *inputs: Any) -> Iterator[Array]:
        """Each plane with its channels last, as bytes or with 1 for white."""
        image = self.planes(*inputs, stages=self._early)
        is_stored = self._early and self._early[-1]["kind"] == "depth" and not image.white
        white = self._detect.levels.white if self._is_scaled or is_stored else image.white
        for item in range(image.shape[0]):
            where = slice(item, item + 1), *(slice(0, size) for size in image.shape[1:])
            picture = np.moveaxis(image.pixels[where][0], 0, -1)
            if white and (white, picture.dtype) != (255, np.uint8):
                picture = np.divide(picture, white, dtype=np.float32)
            yield picture

    @_in_users_words()
    def _found(self, picture: Array) -> Detections:
        """Where the recipe sets the range, the picture's values are taken as they come."""
        is_stated = (self._early or self._is_scaled) and picture.shape[2] in (1, 3)
        return self._detect.in_array(picture) if is_stated else self._detect(picture)

    def _only_picture(self, *inputs: Any) -> Array:
        pictures = self._pictures(*inputs)
        picture = next(pictures)
        if next(pictures, None) is not None:
            raise InputError("it holds several pictures: write their boxes to .csv or .json")
        return picture

    def _label(self, index: int) -> str:
        if self._labels is None:
            return ""
        if index >= len(self._labels):
            raise InputError(f"class {index} has no name among the {len(self._labels)} labels")
        return str(self._labels[index])
