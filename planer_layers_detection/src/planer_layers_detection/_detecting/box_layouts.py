"""The ways in which nets write their boxes, and the signs that the wrong one was assumed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from planer_core import Array, ModelError, Shape
from planer_layers_detection._layers.nms import corners

_SHAPES = {
    "v3": "(batch, boxes, 5 + classes)",
    "v8": "(batch, 4 + classes, boxes)",
    "v10": "rows of x1, y1, x2, y2, score and class",
    "rtdetr": "rows of centre, size, score and class",
}
_FRACTIONS = "-fractions"
LAYOUTS = [name + suffix for suffix in ("", _FRACTIONS) for name in _SHAPES]
_END_TO_END = ("v10", "rtdetr")
_LARGEST_FRACTION = 2  # a box may overhang the picture
_MOSTLY = 0.5


class Candidates(NamedTuple):
    """Boxes in the pixels of the net's input. `extras` are the columns after the classes."""

    boxes: Array
    scores: Array
    classes: Array
    extras: Array

    def only(self, chosen: Array) -> Candidates:
        return Candidates(*(column[chosen] for column in self))


def is_end_to_end(layout: str) -> bool:
    """Whether the net has already chosen among overlapping boxes."""
    return layout.startswith(_END_TO_END)


def likely_boxes(
    output: Array,
    layout: str,
    size: Shape,
    threshold: float,
    class_count: int | None,
    is_turned: bool = False,
) -> Candidates:
    """The first picture's boxes that score above the threshold."""
    kind = layout.removesuffix(_FRACTIONS)
    rows = _rows(output, kind, class_count)
    end = 5 + class_count if class_count else rows.shape[1]
    # No score exceeds the objectness, so most rows need no look at their classes. v8 has none.
    rows = rows[(rows[:, 5:end].max(axis=1) if kind == "v8" else rows[:, 4]) > threshold]
    if kind in _END_TO_END:
        classes, scores, end = rows[:, 5], rows[:, 4], 6
    else:
        chances = rows[:, 5:end] if rows.shape[1] > 5 else np.ones_like(rows[:, 4:])
        classes, scores = chances.argmax(axis=1), rows[:, 4] * chances.max(axis=1)
    likely = (scores > threshold) & np.isfinite(rows[:, :4]).all(axis=1)
    boxes = rows[likely, :4]
    if boxes.size and (kind != layout) != (np.median(np.abs(boxes).max(1)) <= _LARGEST_FRACTION):
        unit, other = ("fractions", kind + _FRACTIONS) if kind == layout else ("pixels", kind)
        raise ModelError(f"the net's boxes seem to be in {unit} of its input: {_naming(other)}")
    if kind != layout:
        boxes = boxes * np.array(size[::-1] * 2, np.float32)
    boxes = boxes if kind == "v10" and not is_turned else corners(boxes)
    return Candidates(boxes, scores[likely], classes[likely].astype(np.int64), rows[likely, end:])


def refuse_unnamed_end_to_end(output: Array, threshold: float) -> None:
    """A one-class YOLOv5 has six columns too, and its last can round to 1 in every row.

    But few of its boxes could pass for corners.
    """
    if output.ndim != 3 or output.shape[2] != 6:
        return
    rows = output[0]
    likely, ordered = rows[:, 4] > threshold, (rows[:, 2:4] >= rows[:, :2]).all(axis=1)
    could_be_corners = likely.any() and ordered[likely].all() and ordered.mean() > _MOSTLY
    if could_be_corners and _are_classes(rows[:, 5]):
        raise ModelError(
            f"the net seems to return {_SHAPES['v10']}: {_naming('v10')}. "
            "For a one-class YOLOv5, name the layout 'v3'"
        )


def _rows(output: Array, kind: str, class_count: int | None) -> Array:
    """(boxes, columns), of which the fifth is the objectness or the score."""
    fewest = 6 if kind in _END_TO_END and (kind, class_count) != ("rtdetr", 1) else 5
    if output.ndim != 3 or output.shape[1 if kind == "v8" else 2] < fewest:
        raise ModelError(
            f"the net returns shape {output.shape}, and not {_SHAPES[kind]}: "
            f"it needs its decoding layers, or another `layout`: {', '.join(_SHAPES)}"
        )
    rows = np.insert(output[0].T, 4, 1, axis=1) if kind == "v8" else output[0]
    has_scores = kind == "rtdetr" and rows.shape[1] - 4 == class_count
    # Ultralytics used to export a score for each class. Those of two classes fill six columns too.
    if has_scores and not (class_count == 2 and _are_classes(rows[:, 5])):
        rows = np.column_stack([rows[:, :4], rows[:, 4:].max(1), rows[:, 4:].argmax(1)])
    if kind in _END_TO_END:
        chances, fits = rows[:, 4], _are_classes(rows[:, 5])
    else:
        chances, fits = rows[:, 4 : 5 + class_count if class_count else None], True
    if not (fits and chances.min(initial=0) >= 0 and chances.max(initial=0) <= 1.001):
        if np.isnan(chances).any():
            raise ModelError("the net returns NaN: its weights are damaged")
        others = " ".join(f"For {v}, {_naming(k)}." for k, v in _SHAPES.items() if k != kind)
        raise ModelError(f"the net does not return {_SHAPES[kind]} with probabilities. {others}")
    return rows


def _are_classes(column: Array) -> bool:
    return bool((column == np.abs(column).round()).all())


def _naming(layout: str) -> str:
    return f"pass `layout={layout!r}`"
