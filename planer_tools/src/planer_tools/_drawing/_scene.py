"""A drawing as plain shapes, in pixels from the top left, which each output format paints."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[float, float]
FONTS = ("DejaVu Sans", "Verdana", "Helvetica", "Arial")
_BEND = 6.0

# Widths in DejaVu Sans, the widest of the fonts above, so that no font library is needed.
_WIDTHS = {
    character: width
    for characters, width in (
        ("ijl'", 0.28),
        (" .,:;I|/\\fJ", 0.34),
        ("()[]rt-!", 0.40),
        ("_cszx?*kvy", 0.56),
        ("aeo", 0.62),
        ("0123456789bdghnpqu", 0.64),
        ("=<>+^~#w→\N{MULTIPLICATION SIGN}", 0.84),
        ("mMW%@…", 1.0),
    )
    for character in characters
}


def text_width(text: str, size: float, bold: bool = False) -> float:
    ems = sum(_WIDTHS.get(c, 1 if unicodedata.east_asian_width(c) in "WF" else 0.74) for c in text)
    return ems * size * (1.14 if bold else 1.0)


class Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float
    fill: str | None
    outline: str | None = None
    tooltip: str = ""


class Label(NamedTuple):
    """Text whose baseline starts at (x, y), or ends there."""

    x: float
    y: float
    text: str
    size: float
    colour: str
    bold: bool = False
    to_the_left: bool = False


class Arrow(NamedTuple):
    """Straight runs through the points, with rounded bends and a head at the last."""

    points: Sequence[Point]
    colour: str

    def runs(self) -> Iterator[tuple[Point, Point, Point]]:
        """Each run's end, then the control point and the end of the curve that follows it."""
        points = self.points
        for before, corner, after in zip(points, points[1:], points[2:], strict=False):
            radius = min(_BEND, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
            yield _towards(corner, before, radius), corner, _towards(corner, after, radius)
        neck = _towards(points[-1], points[-2], 4.0)
        yield neck, neck, neck

    def head(self) -> list[Point]:
        tip = self.points[-1]
        x, y = _towards(tip, self.points[-2], 6.0)
        across, down = (tip[1] - y) / 2, (x - tip[0]) / 2
        return [tip, (x + across, y + down), (x - across, y - down)]


def _towards(start: Point, end: Point, distance: float) -> Point:
    share = distance / (math.dist(start, end) or 1.0)
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


@dataclass
class Scene:
    width: float
    height: float
    arrows: list[Arrow] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)


def tint(colour: str, strength: float) -> str:
    """The colour mixed with white."""
    channels = bytes.fromhex(colour[1:])
    return "#" + bytes(round(255 + (channel - 255) * strength) for channel in channels).hex()
