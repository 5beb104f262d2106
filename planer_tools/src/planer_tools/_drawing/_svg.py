"""Writes a scene as SVG, in which names stay text that can be searched."""

from collections.abc import Iterable
from html import escape

from planer_tools._drawing._scene import FONTS, Arrow, Box, Label, Point, Scene


def to_svg(scene: Scene) -> str:
    size = f'width="{scene.width:.0f}" height="{scene.height:.0f}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} '
            f'viewBox="0 0 {scene.width:.0f} {scene.height:.0f}" '
            f'font-family="{", ".join(FONTS)}, sans-serif">',
            f'<rect {size} fill="#fff"/>',
            *map(_arrow, scene.arrows),
            *map(_box, scene.boxes),
            '<g pointer-events="none">',
            *map(_label, scene.labels),
            "</g></svg>\n",
        ]
    )


def _points(points: Iterable[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _arrow(arrow: Arrow) -> str:
    runs = "".join(f"L{_points([end])}Q{_points(curve)}" for end, *curve in arrow.runs())
    return (
        f'<path d="M{_points(arrow.points[:1])}{runs}" fill="none" stroke="{arrow.colour}" '
        f'stroke-width="1.4"/><polygon points="{_points(arrow.head())}" fill="{arrow.colour}"/>'
    )


def _box(box: Box) -> str:
    outline = f' stroke="{box.outline}"' if box.outline else ""
    tooltip = f"<title>{escape(box.tooltip, quote=False)}</title>" if box.tooltip else ""
    return (
        f'<rect x="{box.x:.1f}" y="{box.y:.1f}" width="{box.width:.1f}" '
        f'height="{box.height:.1f}" fill="{box.fill or "none"}"{outline}>{tooltip}</rect>'
    )


def _label(label: Label) -> str:
    style = ' font-weight="bold"' * label.bold + ' text-anchor="end"' * label.to_the_left
    return (
        f'<text x="{label.x:.1f}" y="{label.y:.1f}" font-size="{label.size:g}" '
        f'fill="{label.colour}"{style}>{escape(label.text, quote=False)}</text>'
    )
