"""From a picture to boxes: fit, run, threshold, suppress."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, ModelError, Net, PlanerError, core, read_net
from planer_layers_basic.arguments import choice, flag, integer, integers
from planer_layers_detection._decode import YoloDecode
from planer_layers_detection._layouts import (
    LAYOUTS,
    Detections,
    is_end_to_end,
    likely_boxes,
    refuse_unnamed_end_to_end,
)
from planer_layers_detection._nms import suppress
from planer_layers_detection._pictures import fitted, pixels


class _Assumed(str):
    """A default that can be told from the same word when the caller gives it."""


_UNNAMED = _Assumed("v3")


def _input_shape(net: Net) -> Sequence[int | None]:
    try:
        return net.graph.inputs[0].shape or (None,) * 4
    except PlanerError:  # a net written by hand may run without having a graph
        return (None,) * 4


def _own_settings(net: Net) -> dict[str, Any]:
    settings: Any = net.meta
    for key in "recipe", "boxes":
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


class Detector:
    """Finds objects in pictures of any size, with a YOLO net or the path of one.

    `size` is the (height, width) at which the net runs, on RGB in 0..1. The picture is put between
    grey bars, or with `stretch` fills that size. `layout` says how the first output holds boxes:

    - "v3": (batch, boxes, 5 + classes), as in v3 to v7. A box gets its likeliest class, and scores
      that probability times its objectness.
    - "v8": (batch, 4 + classes, boxes).
    - "v10": (batch, boxes, 6), as x1, y1, x2, y2, score and class. Nothing is suppressed.
    - "rtdetr": the same, with a centre and a size for the corners.

    Boxes are in input pixels, unless the name ends in "-fractions". Where `size`, `layout` or
    `stretch` is not given, the model's own is used: see `boxes` in its recipe.
    """

    stretch, _class_count = False, None  # for detectors that release 0.1.0 pickled

    def __init__(
        self,
        net: Any,
        size: int | Sequence[int] | None = None,
        *,
        score_threshold: float = 0.25,
        iou_threshold: float = 0.45,
        per_class: bool = True,
        max_detections: int | None = None,
        layout: str = _UNNAMED,
        stretch: bool | None = None,
    ) -> None:
        self.net = net if isinstance(net, Net) else read_net(net)
        shape = _input_shape(self.net)
        if len(shape) != 4 or shape[1] not in (None, 1, 3):
            raise ModelError(f"a detector's net takes grey or RGB pictures as NCHW, not {shape}")
        self._channels = shape[1] or 3
        own = _own_settings(self.net)
        size = own.get("size") if size is None else size
        self.size = integers("size", self._own_size(shape) if size is None else size, 1, 2)
        for name, threshold in ("score", score_threshold), ("iou", iou_threshold):
            if not 0 <= threshold <= 1:
                raise InputError(f"{name}_threshold must be from 0 to 1, and is {threshold}")
        self.score_threshold, self.iou_threshold = score_threshold, iou_threshold
        self.per_class = flag("per_class", per_class)
        self.layout = own.get("layout", layout) if layout is _UNNAMED else layout
        choice("layout", self.layout, LAYOUTS)
        self.stretch = flag("stretch", own.get("stretch", False) if stretch is None else stretch)
        self._class_count = integer("classes", own["classes"], 1) if "classes" in own else None
        unlimited = max_detections is None
        self.max_detections = None if unlimited else integer("max_detections", max_detections, 1)

    def _own_size(self, shape: Sequence[int | None]) -> Sequence[int | None]:
        if None not in shape[2:]:
            return shape[2:]
        for layer in self.net.layers.values():
            if isinstance(layer, YoloDecode) and layer.image_size is not None:
                return layer.image_size
        raise InputError("this net does not say at what size it runs: pass size=416 (--resize 416)")

    def __call__(self, image: Any) -> Detections:
        """Detect in an HWC or HW picture: uint8, uint16, floats in 0..1, or a Pillow image.

        A Pillow image is first turned upright by its EXIF orientation, and the boxes lie on that.
        """
        picture = pixels(image)
        x, origin, scale = fitted(picture, self.size, self._channels, self.stretch)
        boxes, scores, classes = self._select(_first_array(self.net(x)))
        boxes = ((boxes.reshape(-1, 2, 2) - origin) / scale).clip(0, picture.shape[1::-1])
        visible = np.flatnonzero((boxes[:, 1] > boxes[:, 0]).all(axis=1))[: self.max_detections]
        boxes = boxes[visible].reshape(-1, 4).astype(np.float32)
        return Detections(boxes, scores[visible], classes[visible])

    def _select(self, output: Array) -> Detections:
        if isinstance(self.layout, _Assumed):
            refuse_unnamed_end_to_end(output, self.score_threshold)
        boxes, scores, classes = likely_boxes(
            output, self.layout, self.size, self.score_threshold, self._class_count
        )
        if is_end_to_end(self.layout):
            kept = np.argsort(-scores, kind="stable")
        else:
            kept = suppress(boxes, scores, self.iou_threshold, classes if self.per_class else None)
        return Detections(boxes[kept], scores[kept], classes[kept])


def _first_array(output: Any) -> Array:
    while isinstance(output, (tuple, list, dict)):
        output = next(iter(output.values() if isinstance(output, dict) else output))
    return core().asnumpy(output).astype(np.float32, copy=False)
