"""Masks, key points and angles, from the columns that follow a box's classes.

The arithmetic is that of Ultralytics' predictors, with `retina_masks=True`.
"""

from __future__ import annotations

import math

import numpy as np

from planer_core import Array, ModelError, Shape
from planer_layers_detection._detecting.detections import Patch
from planer_layers_detection._detecting.pictures import with_height

_EPSILON = 1e-7
_BLOCK = 128  # boxes that are compared with all better ones at once


def check_columns(head: str, count: int, prototypes: Array | None, point_size: int) -> None:
    fits = {
        "segment": prototypes is not None and prototypes.shape[:-2] == (1, count),
        "pose": count and not count % point_size,
        "obb": count == 1,
    }
    if not fits.get(head, True):
        raise ModelError(
            f"the net's outputs, with {count} column(s) after the classes, do not fit "
            f"`head={head}`: correct the `labels`, or pass `head=detect` for boxes alone"
        )


def mask_patches(
    prototypes: Array, weights: Array, boxes: Array, seen: Array, canvas: Shape, picture: Shape
) -> list[Patch]:
    """Each box's mask. `seen` has the (x, y) corners of the picture on the net's canvas."""
    # The prototypes are first enlarged until the bars end on whole cells.
    cell = math.gcd(max(1, canvas[0] // prototypes.shape[1]), *seen.ravel().tolist(), *canvas)
    spans = (seen.T[::-1] // cell).tolist()
    rows, columns = (
        _resizing(cells, room // cell, slice(*span), side)
        for span, side, cells, room in zip(
            spans, picture, prototypes.shape[1:], canvas, strict=True
        )
    )
    logits = np.tensordot(weights, prototypes, 1)
    patches = []
    for own, (left, top, right, bottom) in zip(
        logits, np.ceil(boxes).astype(int).tolist(), strict=True
    ):
        down, across = rows[top:bottom], columns[left:right]
        ys, xs = _reach(down), _reach(across)
        patches.append(Patch(top, left, down[:, ys] @ own[ys, xs] @ across[:, xs].T > 0))
    return patches


def _resizing(old: int, enlarged: int, kept: slice, new: int) -> Array:
    """The (new, old) matrix that enlarges an axis, keeps a part of it, and resizes that."""
    return with_height(with_height(np.eye(old, dtype=np.float32), enlarged)[kept], new)


def _reach(matrix: Array) -> slice:
    """The columns that some rows of such a matrix use."""
    if not len(matrix):
        return slice(0)
    return slice(matrix[0].nonzero()[0][0], matrix[-1].nonzero()[0][-1] + 1)


def turned_corners(centres: Array, sizes: Array, angles: Array) -> Array:
    """(boxes, 4, 2), from angles in radians."""
    cos, sin = np.cos(angles), np.sin(angles)
    sides = np.stack([cos, sin, -sin, cos], 1).reshape(-1, 2, 2) * sizes[:, :, None] / 2
    return centres[:, None] + np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ sides


def suppress_turned(
    boxes: Array, angles: Array, scores: Array, threshold: float, classes: Array | None
) -> Array:
    """The indices of the boxes that no better one overlaps, whether or not that one stays.

    `boxes` are the corners before turning. Each counts as the Gaussian of its area, and the overlap
    is ProbIoU: one less their Hellinger distance.
    """
    order = np.argsort(-scores, kind="stable")
    boxes, angles = boxes[order].astype(float), angles[order]
    labels = np.zeros(len(order)) if classes is None else classes[order]
    x, y = (boxes[:, :2] + boxes[:, 2:]).T / 2
    wide, high = (boxes[:, 2:] - boxes[:, :2]).T ** 2 / 12
    cos, sin = np.cos(angles), np.sin(angles)
    spread = np.stack(
        [wide * cos**2 + high * sin**2, wide * sin**2 + high * cos**2, (wide - high) * cos * sin]
    )
    stays = np.ones(len(order), bool)
    for start in range(0, len(order), _BLOCK):
        block = np.arange(start, min(start + _BLOCK, len(order)))
        is_rival = labels[: block[-1], None] == labels[block]
        i, j = np.nonzero(is_rival & (np.arange(block[-1])[:, None] < block))
        j += start
        (xx, yy, xy), dx, dy = spread[:, i] + spread[:, j], x[i] - x[j], y[i] - y[j]
        joint, apart = xx * yy - xy**2, np.sqrt(wide[i] * high[i] * wide[j] * high[j])
        distance = (xx * dy**2 + yy * dx**2 - 2 * xy * dx * dy) / (4 * (joint + _EPSILON))
        distance += np.log(joint.clip(0) / (4 * apart + _EPSILON) + _EPSILON) / 2
        overlap = 1 - np.sqrt(1 - np.exp(-distance.clip(_EPSILON, 100)) + _EPSILON)
        stays[j[overlap > threshold]] = False
    return order[stays]
