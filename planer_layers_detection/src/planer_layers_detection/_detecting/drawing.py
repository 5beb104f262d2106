"""Draws detections on a picture."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_core.tools import require
from planer_layers_detection._detecting.detections import Detections
from planer_layers_detection._detecting.pictures import pixels, white

_GOLDEN_RATIO = 0.618  # steps of this size keep the hues of neighbouring classes far apart
_OPACITY = 110  # of a mask, out of 255
_VISIBLE = 0.25  # the confidence from which a key point is drawn


def draw_detections(
    image: Any, detections: Detections, names: Sequence[str] | None = None
) -> Array:
    """A uint8 RGB copy of the picture with each object, its class and its score. Needs Pillow."""
    require("PIL.Image", "drawing detections", "pillow")
    from PIL import Image, ImageDraw, ImageFont

    boxes, scores, classes = (np.asarray(column).tolist() for column in detections)
    if names is not None and max(classes, default=-1) >= len(names):
        raise InputError(f"class {max(classes)} has no name among the {len(names)} given")
    picture = pixels(image)
    if picture.dtype != np.uint8:
        picture = (picture * np.float32(255 / white(picture))).round().clip(0, 255).astype(np.uint8)
    canvas = Image.fromarray(np.broadcast_to(picture, (*picture.shape[:2], 3)).copy())
    pen, line = ImageDraw.Draw(canvas), max(round(max(canvas.size) / 400), 1)
    font = ImageFont.load_default(6 + 5 * line)
    patches, corners, points = (
        getattr(detections, name, None) for name in ("patches", "corners", "keypoints")
    )
    for k, (box, score, label) in reversed(
        list(enumerate(zip(boxes, scores, classes, strict=True)))
    ):
        hue = label * _GOLDEN_RATIO % 1
        colour = tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.65, 1))
        if patches is not None:
            veil = Image.fromarray(patches[k].pixels * np.uint8(_OPACITY))
            canvas.paste(colour, (patches[k].left, patches[k].top), veil)
        for x, y, *confidence in [] if points is None else points[k].tolist():
            if min(confidence, default=1) >= _VISIBLE:
                pen.ellipse((x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), colour)
        if corners is None:
            pen.rectangle(box, outline=colour, width=line)
        else:
            pen.line(corners[k, [0, 1, 2, 3, 0]].ravel().tolist(), colour, line)
        text = f"{label if names is None else names[label]} {score:.2f}"
        _, _, wide, high = pen.textbbox((line, line), text, font)
        left, top = max(min(box[0], canvas.width - wide), 0), max(box[1] - high - line, 0)
        pen.rectangle((left, top, left + wide, top + high + line), colour)
        pen.text((left + line, top), text, "black", font)
    return np.array(canvas)
