"""Paints a scene with Matplotlib, for PNG and PDF files and for windows."""

from __future__ import annotations

import io
import math
from typing import Any

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.path import Path

from planer_core._views.scene import FONTS, Arrow, Label, Scene

_POINTS_PER_INCH = 72
_MOST_PIXELS, _LONGEST_SIDE = 24e6, 30_000
_WIDE_SCRIPT_FONTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


def to_bytes(scene: Scene, file_format: str) -> bytes:
    figure = Figure(figsize=(scene.width / _POINTS_PER_INCH, scene.height / _POINTS_PER_INCH))
    paint(scene, figure)
    fitting = max(1.0, math.sqrt(_MOST_PIXELS / (scene.width * scene.height)))
    scale = min(2.0, fitting, _LONGEST_SIDE / max(scene.width, scene.height))
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=_POINTS_PER_INCH * scale, facecolor="white")
    return buffer.getvalue()


def paint(scene: Scene, figure: Any) -> None:
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, scene.width), ylim=(scene.height, 0), aspect=1)
    axes.set_axis_off()
    colours = [arrow.colour for arrow in scene.arrows]
    corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h, *_ in scene.boxes]
    paths = [_path(arrow) for arrow in scene.arrows]
    for collection in (
        PathCollection(paths, facecolors="none", edgecolors=colours, linewidths=1.4),
        PolyCollection([arrow.head() for arrow in scene.arrows], facecolors=colours),
        PolyCollection(
            corners,
            facecolors=[box.fill or "none" for box in scene.boxes],
            edgecolors=[box.outline or "none" for box in scene.boxes],
            linewidths=1.0,
        ),
    ):
        axes.add_collection(collection, autolim=False)
    axes.add_artist(_Labels(scene.labels))


def _path(arrow: Arrow) -> Path:
    points = [arrow.points[0], *(point for run in arrow.runs() for point in run)]
    return Path(
        points, [Path.MOVETO, *[Path.LINETO, Path.CURVE3, Path.CURVE3] * (len(points) // 3)]
    )


class _Labels(Artist):
    """All the text as one artist: it grows as a window zooms in, and is never read as TeX."""

    zorder = 3

    def __init__(self, labels: list[Label]) -> None:
        super().__init__()
        self._labels = labels

    def draw(self, renderer: Any) -> None:
        transform = self.get_transform()
        (left, _), (right, _) = transform.transform([(0, 0), (1, 0)])
        zoom = (right - left) / renderer.points_to_pixels(1.0)
        installed = set(font_manager.get_font_names())
        families = [FONTS[0], *(name for name in _WIDE_SCRIPT_FONTS if name in installed)]
        fonts = {
            (size, bold): FontProperties(families, weight=700 if bold else 400, size=size * zoom)
            for size, bold in {(label.size, label.bold) for label in self._labels}
        }
        width, height = renderer.get_canvas_width_height()
        places = transform.transform([(label.x, label.y) for label in self._labels])
        context = renderer.new_gc()
        for label, (x, y) in zip(self._labels, places, strict=True):
            if label.size * zoom < 2 or not (-width < x < 2 * width and -height < y < 2 * height):
                continue
            font = fonts[label.size, label.bold]
            if label.to_the_left:
                x -= renderer.get_text_width_height_descent(label.text, font, False)[0]
            context.set_foreground(label.colour)
            renderer.draw_text(
                context, x, height - y if renderer.flipy() else y, label.text, font, 0
            )
        context.restore()
