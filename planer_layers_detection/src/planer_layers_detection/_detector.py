"""From a picture to boxes: fit, run, threshold, suppress. Pickles name this module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import (
    Array,
    InputError,
    ModelError,
    Net,
    PlanerError,
    Shape,
    core,
    named_leaves,
    read_net,
)
from planer_layers_basic.arguments import choice, flag, integer, integers, number
from planer_layers_detection._detecting.box_layouts import (
    LAYOUTS,
    Candidates,
    is_end_to_end,
    likely_boxes,
    refuse_unnamed_end_to_end,
)
from planer_layers_detection._detecting.conventions import (
    CONVENTIONS,
    HEADS,
    exported_for,
    exported_head,
)
from planer_layers_detection._detecting.detections import Detections
from planer_layers_detection._detecting.heads import (
    check_columns,
    mask_patches,
    suppress_turned,
    turned_corners,
)
from planer_layers_detection._detecting.pictures import fitted, pixels
from planer_layers_detection._detecting.stages import Levels, Stages, stage_value
from planer_layers_detection._layers.decode import YoloDecode
from planer_layers_detection._layers.nms import suppress


class _Assumed(str):
    """A default that can be told from the same word when the caller gives it."""


class _Usual(float):
    """The same for a number."""


_UNNAMED, _USUAL_SCORE, _USUAL_IOU = _Assumed("v3"), _Usual(0.25), _Usual(0.45)


def _input(net: Net) -> tuple[Sequence[int | None], np.dtype[Any]]:
    try:
        shape, dtype = net.graph.inputs[0].shape, net.graph.inputs[0].dtype
    except PlanerError:  # a net written by hand may run without having a graph
        shape = dtype = None
    return shape or (None,) * 4, dtype or np.dtype(np.float32)


def _parts(recipe: Any) -> tuple[dict[str, Any], Stages, Stages]:
    """What a recipe says of boxes, and the stages of its first input and its first output."""
    try:
        ports = (recipe.get(side) or [{}] for side in ("inputs", "outputs"))
        before, after = (
            [{"kind": stage["kind"], "value": stage["value"]} for stage in port.get("stages", ())]
            for port, *_ in ports
        )
        own = {"top": recipe.get("top"), "labels": len(recipe.get("labels", ()))}
        return own | recipe.get("boxes", {}), before, after
    except (AttributeError, KeyError, TypeError) as error:
        raise ModelError(f"the model's recipe is damaged: {error!r}") from error


def _first(*values: Any) -> Any:
    return next((value for value in values if value is not None), None)


class Detector:
    """Finds objects in pictures of any size, with a YOLO net or the path of one.

    `size` is the (height, width) at which the net runs. The picture is put between grey bars, or
    with `stretch` fills that size. `layout` says how the first output holds boxes:

    - "v3": (batch, boxes, 5 + classes), as in v3 to v7. A box gets its likeliest class, and scores
      that probability times its objectness.
    - "v8": (batch, 4 + classes, boxes).
    - "v10": (batch, boxes, 6), as x1, y1, x2, y2, score and class. Nothing is suppressed.
    - "rtdetr": the same, with a centre and a size for the corners.

    Boxes are in input pixels, unless the name ends in "-fractions". `head` says what follows their
    classes: "segment" for masks, "pose" for key points, "obb" for an angle, or "detect".

    What is not given comes from the model's recipe, or from `recipe` in its place, and then from
    the `convention`: "darknet", "yolov5", "ultralytics" or "detr". The net gets RGB in 0..1, or
    bytes if it takes integers, unless the recipe's stages make something else of that.
    """

    # For detectors that release 0.1.0 pickled.
    stretch, convention, _class_count, _stride, _diou = False, "darknet", None, None, None
    head, _point_size = "detect", 3
    levels = Levels((), 3, np.dtype(np.float32))

    def __init__(
        self,
        net: Any,
        size: int | Sequence[int] | None = None,
        *,
        score_threshold: float = _USUAL_SCORE,
        iou_threshold: float = _USUAL_IOU,
        per_class: bool = True,
        max_detections: int | None = None,
        layout: str = _UNNAMED,
        stretch: bool | None = None,
        convention: str | None = None,
        head: str | None = None,
        recipe: Mapping[str, Any] | None = None,
    ) -> None:
        self.net = net if isinstance(net, Net) else read_net(net)
        shape, dtype = _input(self.net)
        if len(shape) != 4 or shape[1] not in (None, 1, 3):
            raise ModelError(f"a detector's net takes grey or RGB pictures as NCHW, not {shape}")
        self._channels = shape[1] or 3
        own, before, after = _parts(_first(recipe, self.net.meta.get("recipe"), {}))
        self.levels = Levels(before, self._channels, dtype)
        size = _first(size, (stage_value(before, "resize") * 2)[:2] or None, own.get("size"))
        self.size = integers("size", self._own_size(shape) if size is None else size, 1, 2)
        exporter, stride = exported_for(self.net.meta)
        self.convention = _first(convention, own.get("convention"), exporter)
        usual = CONVENTIONS[choice("convention", self.convention, list(CONVENTIONS))]
        self._stride = stride if usual.trims_bars and not any(shape[2:]) else None
        if score_threshold is _USUAL_SCORE:
            score_threshold = _first(*stage_value(after, "threshold"), float(score_threshold))
        if iou_threshold is _USUAL_IOU:
            iou_threshold = own.get("iou", usual.iou_threshold)
        self.score_threshold, self.iou_threshold = score_threshold, iou_threshold
        for name, threshold in ("score", self.score_threshold), ("iou", self.iou_threshold):
            if not 0 <= threshold <= 1:
                raise InputError(f"{name}_threshold must be from 0 to 1, and is {threshold}")
        self.per_class = flag("per_class", per_class)
        self.layout = own.get("layout", layout) if layout is _UNNAMED else layout
        choice("layout", self.layout, LAYOUTS)
        self.stretch = flag("stretch", _first(stretch, own.get("stretch"), False))
        self._class_count = integer("classes", own["classes"], 1) if "classes" in own else None
        stated, self._point_size = exported_head(self.net.meta)
        self.head = choice("head", _first(head, own.get("head"), stated), HEADS)
        if self.head != "detect" and self._class_count is None:
            self._class_count = own["labels"] or None
        self._diou = number("diou", own["diou"]) if "diou" in own else None
        most = _first(max_detections, own["top"], usual.max_detections)
        self.max_detections = None if most is None else integer("max_detections", most, 1)

    def _own_size(self, shape: Sequence[int | None]) -> Sequence[int | None]:
        if None not in shape[2:]:
            return shape[2:]
        for layer in self.net.layers.values():
            if isinstance(layer, YoloDecode) and layer.image_size is not None:
                return layer.image_size
        raise InputError(
            "this net does not say at what size it runs: pass `resize=416`, or size=416 to Detector"
        )

    def __call__(self, image: Any) -> Detections:
        """Detect in an HWC or HW picture: uint8, uint16, floats in 0..1, or a Pillow image.

        A Pillow image is first turned upright by its EXIF orientation, and the boxes lie on that.
        """
        return self.in_array(pixels(image))

    def in_array(self, picture: Array) -> Detections:
        """The same for (height, width, 1 or 3), whose floats are not held to 0..1."""
        convention = CONVENTIONS[self.convention]
        x, origin, scale = fitted(
            picture, self.size, self._channels, self.stretch, convention, self._stride
        )
        output, *others = (
            core().asnumpy(y).astype(np.float32, copy=False)
            for _, y in named_leaves(self.net(self.levels(x)))
        )
        sides, prototypes = picture.shape[1::-1], next((y for y in others if y.ndim == 4), None)
        found = self._likely(output, x.shape[2:])
        check_columns(self.head, found.extras.shape[1], prototypes, self._point_size)
        # The family's own limit counts the boxes that lie in the bars too.
        most = convention.max_detections and max(
            convention.max_detections, self.max_detections or 0
        )
        found = found.only(self._kept(found, scale * sides)[:most])
        ends, parts = (found.boxes.reshape(-1, 2, 2) - origin) / scale, {}
        if self.head == "obb":
            corners = turned_corners(ends.mean(1), ends[:, 1] - ends[:, 0], found.extras[:, 0])
            parts["corners"], ends = corners, np.stack([corners.min(1), corners.max(1)], 1)
        else:
            ends = ends.clip(0, sides)
        if self.head == "pose":
            count = found.extras.shape[1] // self._point_size
            points = parts["keypoints"] = found.extras.reshape(-1, count, self._point_size)
            points[..., :2] = ((points[..., :2] - origin) / scale).clip(0, sides)
        shown = np.flatnonzero((ends[:, 1] > ends[:, 0]).all(axis=1))[: self.max_detections]
        boxes, patches = ends.reshape(-1, 4).astype(np.float32), None
        if self.head == "segment" and prototypes is not None:
            seen = np.stack([origin, origin + np.rint(scale * sides).astype(int)])
            patches = mask_patches(
                prototypes[0], found.extras[shown], boxes[shown], seen, x.shape[2:], sides[::-1]
            )
            shown = shown[np.flatnonzero([patch.pixels.any() for patch in patches])]
            patches = [patch for patch in patches if patch.pixels.any()]
        return Detections(boxes[shown], found.scores[shown], found.classes[shown]).having(
            patches=patches,
            picture_size=sides[::-1],
            **{name: part[shown].astype(np.float32) for name, part in parts.items()},
        )

    def _likely(self, output: Array, size: Shape) -> Candidates:
        if isinstance(self.layout, _Assumed):
            refuse_unnamed_end_to_end(output, self.score_threshold)
        return likely_boxes(
            output, self.layout, size, self.score_threshold, self._class_count, self.head == "obb"
        )

    def _kept(self, found: Candidates, filled: Array) -> Array:
        boxes, scores, classes, extras = found
        groups = classes if self.per_class else None
        if is_end_to_end(self.layout):
            return np.argsort(-scores, kind="stable")
        if self.head == "obb":
            return suppress_turned(boxes, extras[:, 0], scores, self.iou_threshold, groups)
        # Darknet measures distances in fractions of the picture.
        measured = boxes if self._diou is None else boxes / np.tile(filled, 2)
        return suppress(measured, scores, self.iou_threshold, groups, diou=self._diou)
