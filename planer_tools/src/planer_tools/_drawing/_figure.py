"""Paints a scene with Matplotlib, for PNG files and for windows."""

import io
import math
import warnings
from typing import Any

import numpy as np
from matplotlib import font_manager
from matplotlib.collections import PathCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.textpath import TextToPath
from numpy.typing import NDArray

from planer_tools._drawing._scene import FONTS, Arrow, Label, Scene

_POINTS_PER_INCH = 72
_MOST_PIXELS, _LONGEST_SIDE = 24e6, 30_000
_WIDE_SCRIPT_FONTS = ("Noto Sans CJK SC", "PingFang SC", "Microsoft YaHei", "WenQuanYi Zen Hei")


def to_png(scene: Scene) -> bytes:
    figure = Figure(figsize=(scene.width / _POINTS_PER_INCH, scene.height / _POINTS_PER_INCH))
    _paint(scene, figure)
    fitting = max(1.0, math.sqrt(_MOST_PIXELS / (scene.width * scene.height)))
    scale = min(2.0, fitting, _LONGEST_SIDE / max(scene.width, scene.height))
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=_POINTS_PER_INCH * scale, facecolor="white")
    return buffer.getvalue()


def open_window(scene: Scene) -> None:
    from matplotlib import pyplot

    inches = min(1 / _POINTS_PER_INCH, 15 / scene.width, 9 / scene.height)
    figure = pyplot.figure(figsize=(max(4, scene.width * inches), scene.height * inches))
    _paint(scene, figure, line_width=max(0.4, _POINTS_PER_INCH * inches))
    if figure.canvas.required_interactive_framework is None and pyplot.get_backend() == "agg":
        warnings.warn(
            "there is no display to open a window on: give a file name such as net.svg",
            stacklevel=5,  # the caller of Net.show
        )
    pyplot.show()


def _paint(scene: Scene, figure: Any, line_width: float = 1.0) -> None:
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, scene.width), ylim=(scene.height, 0), aspect=1)
    axes.set_axis_off()
    colours = [arrow.colour for arrow in scene.arrows]
    corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h, *_ in scene.boxes]
    lettering = _Lettering()
    for collection in (
        PathCollection(
            [_path(arrow) for arrow in scene.arrows],
            facecolors="none",
            edgecolors=colours,
            linewidths=1.4 * line_width,
        ),
        PolyCollection([arrow.head() for arrow in scene.arrows], facecolors=colours),
        PolyCollection(
            corners,
            facecolors=[box.fill or "none" for box in scene.boxes],
            edgecolors=[box.outline or "none" for box in scene.boxes],
            linewidths=line_width,
        ),
        PathCollection(
            [lettering.outline(label) for label in scene.labels],
            facecolors=[label.colour for label in scene.labels],
            edgecolors="none",
            snap=False,
        ),
    ):
        axes.add_collection(collection, autolim=False)


def _path(arrow: Arrow) -> Path:
    points = [arrow.points[0], *(point for run in arrow.runs() for point in run)]
    bends = [Path.LINETO, Path.CURVE3, Path.CURVE3] * (len(points) // 3)
    return Path(points, [Path.MOVETO, *bends])


class _Lettering:
    """Text as outlines: far quicker than Text artists, never read as TeX, and it zooms."""

    def __init__(self) -> None:
        installed = set(font_manager.get_font_names())
        self._families = [FONTS[0], *(name for name in _WIDE_SCRIPT_FONTS if name in installed)]
        self._converter = TextToPath()
        self._glyphs: dict[tuple[str, bool], tuple[NDArray[Any], NDArray[Any], float]] = {}

    def outline(self, label: Label) -> Path:
        shapes, codes, advances = zip(
            *(self._glyph(c, label.bold) for c in label.text), strict=True
        )
        starts = np.cumsum([0.0, *advances])
        points = np.concatenate(shapes)
        points[:, 0] += np.repeat(starts[:-1], [len(shape) for shape in shapes])
        points[:, 0] -= starts[-1] * label.to_the_left
        return Path(points * (label.size, -label.size) + (label.x, label.y), np.concatenate(codes))

    def _glyph(self, character: str, bold: bool) -> tuple[NDArray[Any], NDArray[Any], float]:
        """Its points, their path codes and its advance, at size 1."""
        if (character, bold) not in self._glyphs:
            converter, weight = self._converter, 700 if bold else 400
            font = font_manager.FontProperties(family=self._families, weight=weight, size=1)
            points, codes = converter.get_text_path(font, character, ismath=False)
            between, without = (
                converter.get_text_width_height_descent(text, font, ismath=False)[0]
                for text in (f"|{character}|", "||")
            )
            self._glyphs[character, bold] = (
                np.reshape(points, (-1, 2)) / converter.FONT_SCALE,
                np.asarray(codes, Path.code_type),
                between - without,
            )
        return self._glyphs[character, bold]
