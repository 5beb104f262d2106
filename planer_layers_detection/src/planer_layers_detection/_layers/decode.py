"""From a YOLO head's raw numbers to rows of (x, y, width, height, objectness, classes...)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, LayerError, Shape, check_shape, namespace
from planer_layers_basic.arguments import choice, flag, integer, integers, number
from planer_layers_detection._layers.base import DetectionLayer, inputs

_DEFAULT_SCALE_XY = {"v3": 1.0, "v5": 2.0}
_FLOPS_PER_VALUE = 4


def _sigmoid(x: Array) -> Array:
    xp = namespace(x)
    y = xp.negative(x, out=xp.empty(x.shape, dtype=x.dtype))  # C order; CuPy has no `order`
    xp.exp(y, out=y)
    y += 1
    return xp.reciprocal(y, out=y)


def _cells(like: Array, height: int, width: int) -> Array:
    """The (column, row) of each cell of a map, as (height, width, 2)."""
    xp = namespace(like)
    cells = xp.empty((height, width, 2), dtype=like.dtype)
    cells[..., 0] = xp.arange(width, dtype=like.dtype)
    cells[..., 1] = xp.arange(height, dtype=like.dtype)[:, None]
    return cells


def _stride(given: Any) -> Any:
    """None, a number, or a (height, width) pair of numbers."""
    if isinstance(given, (list, tuple)) and len(given) == 2:
        return number("stride", given[0]), number("stride", given[1])
    return None if given is None else number("stride", given)


def _map_and_cell_size(stride: Any, x: Any) -> tuple[Array, Array]:
    """The input map, and a cell's width and height in pixels: as given, or from the image."""
    if stride is None:
        raw, image = inputs(x, "[map, image] unless it has a stride", 2)
        high, wide = (image.shape[axis] / raw.shape[axis] for axis in (-2, -1))
    else:
        (raw,), (high, wide) = inputs(x, "one map", 1), np.broadcast_to(stride, 2).tolist()
    return raw, namespace(raw).asarray([wide, high], dtype=raw.dtype)


class YoloBoxes(DetectionLayer):
    """The arithmetic of anchor-based heads, on a grid that the model supplies.

    Takes `[raw, grid, stride, anchors]`. `raw` and the result are (..., 5 + classes), and the
    others broadcast to (..., 2). Below, s is the sigmoid.

    Args:
        convention: A size is `exp(raw) * anchors` in "v3", and `(2 s(raw))^2 * anchors` in "v5".
        scale_xy, shift: A centre is `(s(raw) * scale_xy + shift + grid) * stride`.
        activated: Whether the sigmoid has already been applied, which only "v5" allows.
    """

    name = "yolo_boxes"

    def __init__(
        self,
        convention: str = "v3",
        scale_xy: float = 1.0,
        shift: float = 0.0,
        activated: bool = False,
    ) -> None:
        self.convention = choice("convention", convention, _DEFAULT_SCALE_XY)
        self.scale_xy, self.shift = number("scale_xy", scale_xy), number("shift", shift)
        self.activated = flag("activated", activated)
        if activated and convention == "v3":
            raise LayerError("convention 'v3' takes raw sizes, so its input cannot be activated")

    def forward(self, x: list[Array]) -> Array:
        raw, *others = inputs(x, "[raw, grid, stride, anchors]", 4)
        grid, stride, anchors = (array.astype(raw.dtype, copy=False) for array in others)
        rows = raw.copy() if self.activated else _sigmoid(raw)
        rows[..., :2] = (rows[..., :2] * self.scale_xy + self.shift + grid) * stride
        if self.convention == "v3":
            rows[..., 2:4] = namespace(raw).exp(raw[..., 2:4]) * anchors
        else:
            rows[..., 2:4] = (rows[..., 2:4] * 2) ** 2 * anchors
        return rows

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0]

    def flops(self, *shapes: Shape) -> int:
        return _FLOPS_PER_VALUE * math.prod(shapes[0])


class YoloDecode(DetectionLayer):
    """A map (batch, anchors * (5 + classes), height, width) to (batch, boxes, 5 + classes).

    Args:
        anchors: (width, height) pairs in pixels.
        classes: How many classes there are.
        stride: A cell's size in pixels, as a number or (height, width). Without it, the layer
            takes `[map, image]` and divides their sizes.
        convention, activated: As in YoloBoxes. YOLOv4 is "v3" with a `scale_xy`.
        scale_xy: How many cells a centre can range over. The default is 1, or 2 for "v5".
        order: "anchor" lists all cells of one anchor together, as PyTorch ports do. "cell" lists
            all anchors of one cell together, as Darknet does.
        image_size: The (height, width) that the model was made for. Only Detector reads it.
    """

    name = "yolo"

    def __init__(
        self,
        anchors: Sequence[Sequence[float]],
        classes: int,
        stride: float | Sequence[float] | None = None,
        *,
        convention: str = "v3",
        scale_xy: float | None = None,
        activated: bool = False,
        order: str = "anchor",
        image_size: Sequence[int] | None = None,
    ) -> None:
        if np.ndim(anchors) != 2 or np.shape(anchors)[1] != 2:
            raise LayerError(f"anchors must be (width, height) pairs, and are {anchors!r}")
        self.anchors = [(number("anchors", w), number("anchors", h)) for w, h in anchors]
        self.classes, self.stride = integer("classes", classes, 0), _stride(stride)
        self.order = choice("order", order, ("anchor", "cell"))
        self.image_size = None if image_size is None else integers("image_size", image_size, 1, 2)
        usual = _DEFAULT_SCALE_XY[choice("convention", convention, _DEFAULT_SCALE_XY)]
        scale = usual if scale_xy is None else number("scale_xy", scale_xy)
        self._boxes = YoloBoxes(convention, scale, (1 - scale) / 2, activated)

    def forward(self, x: Any) -> Array:
        raw, cell_size = _map_and_cell_size(self.stride, x)
        shape = self.output_shape(raw.shape)
        batch, _, height, width = raw.shape
        raw = raw.reshape(batch, len(self.anchors), shape[-1], height, width)
        anchors = namespace(raw).asarray(self.anchors, dtype=raw.dtype)
        cells = _cells(raw, height, width)
        if self.order == "cell":
            raw, cells = raw.transpose(0, 3, 4, 1, 2), cells[:, :, None]
        else:
            raw, anchors = raw.transpose(0, 1, 3, 4, 2), anchors[:, None, None]
        return self._boxes.forward([raw, cells, cell_size, anchors]).reshape(shape)

    def output_shape(self, *shapes: Shape) -> Shape:
        count, row = len(self.anchors), 5 + self.classes
        check_shape(shapes[0], (None, count * row, None, None))
        batch, _, height, width = shapes[0]
        return batch, count * height * width, row

    def flops(self, *shapes: Shape) -> int:
        return self._boxes.flops(*shapes)


class AnchorFreeDecode(DetectionLayer):
    """YOLOv8's map (batch, 4 * bins + classes, height, width) to (batch, boxes, 5 + classes).

    Such a head has no objectness, so that column is 1.

    Args:
        classes, stride: As in YoloDecode.
        bins: The distance from a cell's centre to each side (left, top, right, bottom) is the
            mean of a softmax over this many cells, or the value itself if this is 1.
    """

    name = "yolo_anchor_free"

    def __init__(
        self, classes: int, stride: float | Sequence[float] | None = None, *, bins: int = 16
    ) -> None:
        self.classes, self.bins = integer("classes", classes, 1), integer("bins", bins, 1)
        self.stride = _stride(stride)

    def forward(self, x: Any) -> Array:
        raw, cell_size = _map_and_cell_size(self.stride, x)
        xp, shape = namespace(raw), self.output_shape(raw.shape)
        batch, _, height, width = raw.shape
        sides = raw[:, : 4 * self.bins].reshape(batch, 4, self.bins, height * width)
        distances = self._distances(sides).transpose(0, 2, 1)
        before, after = distances[..., :2], distances[..., 2:]
        centres = _cells(raw, height, width).reshape(height * width, 2) + 0.5
        logits = raw[:, 4 * self.bins :].transpose(0, 2, 3, 1)
        rows = xp.ones(shape, dtype=raw.dtype)
        rows[..., :2] = (centres + (after - before) / 2) * cell_size
        rows[..., 2:4] = (before + after) * cell_size
        rows[..., 5:] = _sigmoid(logits).reshape(batch, height * width, self.classes)
        return rows

    def _distances(self, sides: Array) -> Array:
        if self.bins == 1:
            return sides[:, :, 0]
        xp = namespace(sides)
        odds = xp.exp(sides - sides.max(axis=2, keepdims=True))
        steps = xp.arange(self.bins, dtype=sides.dtype)[:, None]
        return (odds * steps).sum(axis=2) / odds.sum(axis=2)

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (None, 4 * self.bins + self.classes, None, None))
        batch, _, height, width = shapes[0]
        return batch, height * width, 5 + self.classes

    def flops(self, *shapes: Shape) -> int:
        return _FLOPS_PER_VALUE * math.prod(shapes[0])
