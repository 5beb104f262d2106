"""Non-maximum suppression. Each choice depends on the ones before it, so it runs on the host."""

from __future__ import annotations

from typing import Any

import numpy as np

from planer_core import Array, check_shape, core, namespace
from planer_layers_basic.arguments import flag, integer, number
from planer_layers_detection._layers.base import DetectionLayer, inputs

# Candidates are judged a block at a time, so no overlap table exceeds _RIVALS x _BLOCK.
_BLOCK, _RIVALS = 128, 256


class _Candidates:
    """Boxes in the order in which they are judged. The arithmetic is torchvision's, to the bit."""

    def __init__(self, boxes: Array, classes: Array, threshold: float, diou: float | None) -> None:
        left, top, right, bottom = boxes.T
        self.table = np.stack([left, top, right, bottom, (right - left) * (bottom - top)])
        self.classes, self.diou = classes, diou
        # Round down, so that comparing in the boxes' type is comparing with the exact threshold.
        self.threshold = boxes.dtype.type(threshold)
        if float(self.threshold) > threshold:
            self.threshold = np.nextafter(self.threshold, boxes.dtype.type(-np.inf))

    def clashes(self, rows: Array, columns: Array) -> Array:
        """For each pair, whether the two are of one class and overlap too much."""
        first, second = self.table.take(rows, 1)[:, :, None], self.table.take(columns, 1)[:, None]
        sides = np.minimum(first[2:4], second[2:4])
        sides -= np.maximum(first[:2], second[:2])
        sides.clip(0, np.inf, out=sides)
        shared = sides[0] * sides[1]
        overlap = shared / (first[4] + second[4] - shared)
        if self.diou is not None:
            apart = (first[:2] + first[2:4] - second[:2] - second[2:4]) / 2
            around = np.maximum(first[2:4], second[2:4]) - np.minimum(first[:2], second[:2])
            overlap -= ((apart**2).sum(0) / (around**2).sum(0)) ** self.diou
        return (overlap > self.threshold) & (self.classes[rows, None] == self.classes[columns])

    def survivors(self, block: Array, rivals: Array) -> Array:
        """Those of a block that neither a kept rival nor an earlier survivor suppresses."""
        for start in range(0, len(rivals), _RIVALS):
            block = block[~self.clashes(rivals[start : start + _RIVALS], block).any(axis=0)]
        suppresses = np.triu(self.clashes(block, block), 1)
        gone = np.zeros(len(block), bool)
        for row in np.flatnonzero(suppresses.any(axis=1)).tolist():
            if not gone[row]:
                gone |= suppresses[row]
        return block[~gone]


def _best_first(scores: Array) -> Array:
    """As PyTorch's stable descending sort: NaN leads, and ties keep their order."""
    return len(scores) - 1 - np.argsort(scores[::-1], kind="stable")[::-1]


def suppress(
    boxes: Array,
    scores: Array,
    threshold: float,
    classes: Array = None,
    limit: int | None = None,
    diou: float | None = None,
) -> Array:
    """The indices of the boxes that stay, best first, and at most `limit`. Takes host arrays.

    With `diou`, an overlap is lessened by that power of the centres' squared distance, as a share
    of the squared diagonal around both boxes.
    """
    ranking = _best_first(scores)
    labels = np.zeros(len(boxes), np.int8) if classes is None else classes[ranking]
    # With classes side by side, a block's rivals are only those kept since its first class began.
    ranks = np.argsort(labels, kind="stable")
    labels = labels[ranks]
    ordered = boxes[ranking[ranks]].astype(np.promote_types(boxes.dtype, np.float32), copy=False)
    kept, count = np.empty(len(boxes), np.intp), 0
    with np.errstate(all="ignore"):
        candidates = _Candidates(ordered, labels, threshold, diou)
        for start in range(0, len(boxes), _BLOCK):
            if classes is None and limit is not None and count >= limit:
                break
            first_rival = np.searchsorted(kept[:count], np.searchsorted(labels, labels[start]))
            block = np.arange(start, min(start + _BLOCK, len(boxes)))
            block = candidates.survivors(block, kept[first_rival:count])
            kept[count : count + len(block)] = block
            count += len(block)
    return ranking[np.sort(ranks[kept[:count]])][:limit].astype(np.int64, copy=False)


def corners(boxes: Array) -> Array:
    """Host rows of (centre x, centre y, width, height) as (x1, y1, x2, y2)."""
    centres, halves = boxes[..., :2], boxes[..., 2:4] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1)


class NMS(DetectionLayer):
    """torchvision's `nms` on [boxes, scores], or its `batched_nms` on [boxes, scores, classes].

    Boxes are (count, 4) rows of x1, y1, x2, y2. Gives the indices of those kept, best first.

    Args:
        iou_threshold: A box is dropped if it overlaps a better, kept one by more than this.
    """

    name = "nms"

    def __init__(self, iou_threshold: float = 0.5) -> None:
        self.iou_threshold = number("iou_threshold", iou_threshold)

    def forward(self, x: list[Array]) -> Array:
        given = inputs(x, "[boxes, scores] or [boxes, scores, classes]", 2, 3)
        boxes, scores, *classes = map(core().asnumpy, given)
        check_shape(boxes.shape, (None, 4))
        for column in scores, *classes:
            check_shape(column.shape, boxes.shape[:1])
        return namespace(x).asarray(suppress(boxes, scores, self.iou_threshold, *classes))


class MultiClassNMS(DetectionLayer):
    """ONNX's NonMaxSuppression, on [boxes (batch, count, 4), scores (batch, classes, count)].

    Gives a row of (batch, class, box) for each box that is kept.

    Args:
        iou_threshold: As in NMS.
        score_threshold: A box must score above this. None sets no limit.
        max_per_class: How many boxes of each class to keep in each image. None sets no limit.
        centered: Whether a box is a centre and a size, not two opposite corners.
    """

    name = "multiclass_nms"

    def __init__(
        self,
        iou_threshold: float = 0.5,
        score_threshold: float | None = None,
        max_per_class: int | None = None,
        centered: bool = False,
    ) -> None:
        self.iou_threshold = number("iou_threshold", iou_threshold)
        floor, limit = score_threshold, max_per_class
        self.score_threshold = None if floor is None else number("score_threshold", floor)
        self.max_per_class = None if limit is None else max(integer("max_per_class", limit), 0)
        self.centered = flag("centered", centered)

    def forward(self, x: list[Array]) -> Array:
        boxes, scores = map(core().asnumpy, inputs(x, "[boxes, scores]", 2))
        check_shape(boxes.shape, (None, None, 4))
        check_shape(scores.shape, (len(boxes), None, boxes.shape[1]))
        if self.centered:
            boxes = corners(boxes)
        else:
            boxes = np.sort(boxes.reshape(*boxes.shape[:2], 2, 2), axis=2).reshape(boxes.shape)
        floor = self.score_threshold
        eligible: Any = np.ones(scores.shape, bool) if floor is None else scores > floor
        rows = [np.empty((0, 3), np.int64)]
        for image, label in np.argwhere(eligible.any(axis=2)):
            found = np.flatnonzero(eligible[image, label])
            offered = boxes[image, found], scores[image, label, found]
            kept = found[suppress(*offered, self.iou_threshold, limit=self.max_per_class)]
            rows.append(np.stack(np.broadcast_arrays(image, label, kept), axis=1))
        return namespace(x).asarray(np.concatenate(rows))
