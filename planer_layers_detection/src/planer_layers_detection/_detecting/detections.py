"""What a detector finds."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from planer_core import Array, Shape


class Patch(NamedTuple):
    """The part of a mask that lies in its box."""

    top: int
    left: int
    pixels: Array

    def place(self, top: int = 0, left: int = 0) -> tuple[slice, slice]:
        """Where it lies in an array that starts at this row and column."""
        (height, width), y, x = self.pixels.shape, self.top - top, self.left - left
        return slice(y, y + height), slice(x, x + width)


class _Boxes(NamedTuple):
    boxes: Array
    scores: Array
    classes: Array


class Detections(_Boxes):
    """What was found, best first. `boxes` has rows of x1, y1, x2, y2 in the picture's pixels.

    It unpacks into boxes, scores and classes. What the model does not give is None.

    Attributes:
        keypoints: (objects, points, 3) for x, y and confidence, or 2 if the model has no third.
        corners: (objects, 4, 2), the x and y of an oriented box's corners. Its box encloses them.
        patches: Each object's mask within its box, which takes far less memory than `masks`.
    """

    keypoints: Array | None = None
    corners: Array | None = None
    patches: Sequence[Patch] | None = None
    picture_size: Shape = ()

    @cached_property
    def masks(self) -> Array | None:
        """(objects, height, width) booleans, at the picture's size."""
        if self.patches is None:
            return None
        masks = np.zeros((len(self.patches), *self.picture_size), bool)
        for mask, patch in zip(masks, self.patches, strict=True):
            mask[patch.place()] = patch.pixels
        return masks

    def having(self, **parts: Any) -> Detections:
        vars(self).update(parts)
        return self
