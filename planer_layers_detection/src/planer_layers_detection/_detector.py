"""From a picture to boxes: letterbox, run, threshold, suppress."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, InputError, ModelError, Net, PlanerError, core, read_net
from planer_layers_basic.arguments import choice, flag, integer, integers
from planer_layers_detection._decode import YoloDecode
from planer_layers_detection._nms import corners, suppress
from planer_layers_detection._pictures import letterbox, pixels

_LAYOUTS = {"v3": "(batch, boxes, 5 + classes)", "v8": "(batch, 4 + classes, boxes)"}


class Detections(NamedTuple):
    """What was found, best first. `boxes` has rows of x1, y1, x2, y2 in the picture's pixels."""

    boxes: Array
    scores: Array
    classes: Array


def _input_shape(net: Net) -> Sequence[int | None]:
    try:
        return net.graph.inputs[0].shape or (None,) * 4
    except PlanerError:  # a net written by hand may run without having a graph
        return (None,) * 4


class Detector:
    """Finds objects in pictures of any size, with a YOLO net or the path of one.

    `size` is the (height, width) at which the net runs; a Darknet model or a net of fixed size
    knows its own. The net takes RGB in 0..1, and its first output holds boxes in input pixels:
    (batch, boxes, 5 + classes) for `layout="v3"`, as in v3 to v7, or (batch, 4 + classes, boxes)
    for "v8". A box gets its likeliest class, and scores that probability times its objectness.
    """

    def __init__(
        self,
        net: Any,
        size: int | Sequence[int] | None = None,
        *,
        score_threshold: float = 0.25,
        iou_threshold: float = 0.45,
        per_class: bool = True,
        max_detections: int | None = None,
        layout: str = "v3",
    ) -> None:
        self.net = net if isinstance(net, Net) else read_net(net)
        shape = _input_shape(self.net)
        if len(shape) != 4 or shape[1] not in (None, 1, 3):
            raise ModelError(f"a detector's net takes grey or RGB pictures as NCHW, not {shape}")
        self._channels = shape[1] or 3
        self.size = integers("size", self._own_size(shape) if size is None else size, 1, 2)
        for name, threshold in ("score", score_threshold), ("iou", iou_threshold):
            if not 0 <= threshold <= 1:
                raise InputError(f"{name}_threshold must be from 0 to 1, and is {threshold}")
        self.score_threshold, self.iou_threshold = score_threshold, iou_threshold
        self.per_class = flag("per_class", per_class)
        self.layout = choice("layout", layout, _LAYOUTS)
        unlimited = max_detections is None
        self.max_detections = None if unlimited else integer("max_detections", max_detections, 1)

    def _own_size(self, shape: Sequence[int | None]) -> Sequence[int | None]:
        if None not in shape[2:]:
            return shape[2:]
        for layer in self.net.layers.values():
            if isinstance(layer, YoloDecode) and layer.image_size is not None:
                return layer.image_size
        raise InputError("this net does not say at what size it runs: pass one, such as size=416")

    def __call__(self, image: Any) -> Detections:
        """Detect in an HWC or HW picture: uint8, uint16, floats in 0..1, or a Pillow image."""
        picture = pixels(image)
        x, origin, scale = letterbox(picture, self.size, self._channels)
        boxes, scores, classes = self._select(self._rows(self.net(x)))
        boxes = ((boxes.reshape(-1, 2, 2) - origin) / scale).clip(0, picture.shape[1::-1])
        visible = np.flatnonzero((boxes[:, 1] > boxes[:, 0]).all(axis=1))[: self.max_detections]
        boxes = boxes[visible].reshape(-1, 4).astype(np.float32)
        return Detections(boxes, scores[visible], classes[visible])

    def _rows(self, output: Any) -> Array:
        """The net's boxes for its one picture, as (boxes, 5 + classes)."""
        while isinstance(output, (tuple, list, dict)):
            output = next(iter(output.values() if isinstance(output, dict) else output))
        rows = core().asnumpy(output).astype(np.float32, copy=False)
        if rows.ndim != 3 or rows.shape[1 if self.layout == "v8" else 2] < 5:
            raise ModelError(
                f"the net returns shape {rows.shape}, and not {_LAYOUTS[self.layout]}: "
                "it needs its decoding layers"
            )
        rows = np.insert(rows[0].T, 4, 1, axis=1) if self.layout == "v8" else rows[0]
        chances = rows[:, 4:]
        if not (chances.min(initial=0) >= 0 and chances.max(initial=0) <= 1.001):
            if np.isnan(chances).any():
                raise ModelError("the net returns NaN: its weights are damaged")
            others = " ".join(f"For {v}, pass layout={k!r}." for k, v in _LAYOUTS.items())
            raise ModelError(f"the net's scores are not probabilities. {others}")
        return rows

    def _select(self, rows: Array) -> Detections:
        # No score exceeds the objectness, so most rows need no look at their classes.
        rows = rows[rows[:, 4] > self.score_threshold]
        chances = rows[:, 5:] if rows.shape[1] > 5 else np.ones_like(rows[:, 4:])
        classes = chances.argmax(axis=1).astype(np.int64)
        scores = rows[:, 4] * chances[np.arange(len(rows)), classes]
        likely = (scores > self.score_threshold) & np.isfinite(rows[:, :4]).all(axis=1)
        boxes, scores, classes = corners(rows[likely, :4]), scores[likely], classes[likely]
        kept = suppress(boxes, scores, self.iou_threshold, classes if self.per_class else None)
        return Detections(boxes[kept], scores[kept], classes[kept])
