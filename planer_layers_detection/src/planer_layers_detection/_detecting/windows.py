"""Finds objects in overlapping windows of a large picture, and reports each of them once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError, Shape
from planer_layers_detection._detecting.detections import Detections, Patch

_SAME = 0.5  # the overlap from which two windows have seen one object
_RIM = 0.01  # of a window: a box that ends this near to a cut may go on beyond it


def windows_over(picture: Shape, window: Any, overlap: Any) -> Array:
    """Rows of x1, y1, x2, y2. The last window along each axis ends with the picture."""
    if max(np.size(window), np.size(overlap)) > 2:
        raise InputError("for boxes, `window` and `overlap` take one size, or a height and a width")
    spans = []
    given = (np.broadcast_to(np.array(each, object), 2) for each in (window, overlap))
    for length, side, shared in zip(picture, *given, strict=True):
        side = side or length
        if (stride := side - (side // 4 if shared is None else shared)) < 1:
            raise InputError("`overlap` must be less than `window`")
        last = max(length - side, 0)
        spans.append([(at, min(at + side, length)) for at in (*range(0, last, stride), last)])
    return np.array([(x[0], y[0], x[1], y[1]) for y, x in itertools.product(*spans)])


def joined(parts: Sequence[Detections], windows: Array, top: int | None) -> Detections:
    """The windows' objects on the picture. One that no window shows whole is pieced together."""
    seen_in = np.repeat(np.arange(len(parts)), [len(part.boxes) for part in parts])
    frames, extent = windows[seen_in], windows[-1, 2:]
    shift = frames[:, None, :2].astype(np.float32)
    boxes, scores, classes = map(np.concatenate, zip(*parts, strict=True))
    boxes = (boxes.reshape(-1, 2, 2) + shift).reshape(-1, 4)
    inside = (boxes - frames) * [1, 1, -1, -1] / np.tile(frames[:, 2:] - frames[:, :2], 2)
    is_cut = ((inside < _RIM) & (frames != [0, 0, *extent])).any(1)
    groups = list(_sightings(Detections(boxes, scores, classes), seen_in, frames, is_cut))
    groups = sorted(groups, key=lambda group: -scores[group[0]])[:top]
    best = [group[0] for group in groups]
    found = Detections(boxes[best], scores[best], classes[best])
    for box, group in zip(found.boxes, groups, strict=True):
        box[:] = *boxes[group, :2].min(0), *boxes[group, 2:].max(0)
    if parts[0].keypoints is not None:
        points = np.concatenate([np.asarray(part.keypoints) for part in parts])
        points[..., :2] += shift
        found.keypoints = points[best]
        for own, group in zip(found.keypoints, groups, strict=True):
            surest = points[group, :, 2:].sum(2).argmax(0)
            own[:] = points[group][surest, np.arange(len(own))]
    if parts[0].corners is not None:
        corners = np.concatenate([np.asarray(part.corners) for part in parts]) + shift
        found.corners = corners[best]
        for box, own, group in zip(found.boxes, found.corners, groups, strict=True):
            own[:] = _around(corners[group]) if len(group) > 1 else own
            box[:] = *own.min(0), *own.max(0)
    if parts[0].patches is not None:
        patches = [
            Patch(patch.top + y, patch.left + x, patch.pixels)
            for part, (x, y, *_) in zip(parts, windows.tolist(), strict=True)
            for patch in part.patches or ()
        ]
        found.patches = [_union([patches[k] for k in group]) for group in groups]
    return found.having(picture_size=tuple(extent[::-1].tolist()))


def _sightings(
    found: Detections, seen_in: Array, frames: Array, is_cut: Array
) -> Iterator[list[int]]:
    """For each object, its best whole box, or else all of its cut ones."""
    boxes, is_free = found.boxes, np.ones(len(seen_in), bool)
    left, top, right, bottom = boxes.T.copy()
    for first in np.lexsort((-found.scores, is_cut)).tolist():
        if not is_free[first]:
            continue
        group, is_free[first] = [first], False
        for k in group:  # which grows
            meets = (left < right[k]) & (right > left[k]) & (top < bottom[k]) & (bottom > top[k])
            near = np.flatnonzero(is_free & meets)
            # Each box counts as far as the other's window shows it.
            ours, theirs = (
                _shared_area(boxes[k], frames[near]),
                _shared_area(boxes[near], frames[k]),
            )
            both = _shared_area(boxes[k], boxes[near])
            iou = both / np.maximum(ours + theirs - both, 1e-6)
            is_alike, is_piece = found.classes[near] == found.classes[k], is_cut[near] & ~is_cut[k]
            # A piece is easily taken for another class.
            is_same = (iou > _SAME) & (is_alike | is_piece)
            is_same |= is_alike & is_piece & (both > _SAME * theirs)
            asked = set(seen_in[group].tolist())
            for other in near[is_same][np.argsort(-(iou + is_alike)[is_same])].tolist():
                if seen_in[other] not in asked:  # two boxes of one window are two objects
                    asked.add(seen_in[other])
                    is_free[other] = False
                    group += [other] * bool(is_cut[first])
        yield group


def _shared_area(a: Array, b: Array) -> Array:
    return (np.minimum(a, b)[..., 2:] - np.maximum(a, b)[..., :2]).clip(0).prod(-1)


def _around(corners: Array) -> Array:
    """The rectangle around all of these that is turned as the first is."""
    sides = corners[0, 0] - corners[0, [3, 1]]
    axes = sides / np.linalg.norm(sides, axis=1, keepdims=True).clip(1e-6)
    along = corners.reshape(-1, 2) @ axes.T
    return np.where([[1, 1], [1, 0], [0, 0], [0, 1]], along.max(0), along.min(0)) @ axes


def _union(patches: Sequence[Patch]) -> Patch:
    top, left = min(patch.top for patch in patches), min(patch.left for patch in patches)
    places = [patch.place(top, left) for patch in patches]
    pixels = np.zeros([max(part.stop for part in axis) for axis in zip(*places, strict=True)], bool)
    for patch, place in zip(patches, places, strict=True):
        pixels[place] |= patch.pixels
    return Patch(top, left, pixels)
