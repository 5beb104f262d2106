"""Draws a net: to a file, in a notebook or in a window."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from planer_core._contract.errors import FileError, InputError
from planer_core._plugins.extras import require
from planer_core._reports import cards as style
from planer_core._reports.cards import Card, family_colour, make_cards
from planer_core._reports.layout import arrange
from planer_core._reports.network import digraph
from planer_core._reports.routing import Route, Router
from planer_core._reports.scene import Arrow, Box, Label, Scene, text_width, tint
from planer_core._reports.shapes import sized
from planer_core._reports.svg import to_svg
from planer_core._reports.text import printable

if TYPE_CHECKING:
    from planer_core._net.net import Net

_MARGIN, _LEGEND_LINE = 16.0, 16.0
_INK, _FAINT_INK, _FLOW = "#1f2430", "#5c6470", "#4c566a"
_SKIP_COLOURS = ("#d9480f", "#1971c2", "#2b8a3e", "#ae3ec9", "#0c8599", "#c2255c")
NO_DISPLAY = "there is no display to open a window on"


def show(
    net: Net, path: str | os.PathLike[str] | None, shapes: Sequence[Sequence[int]] | None
) -> None:
    if path is not None:
        _write(net, Path(path), shapes)
    elif _in_notebook():
        display = require("IPython.display", "drawing in a notebook")
        display.display(display.SVG(data=to_svg(compose(net, shapes))))
    else:
        _open_window(compose(net, shapes))


def _write(net: Net, path: Path, shapes: Sequence[Sequence[int]] | None) -> None:
    file_format = path.suffix.lower()[1:]
    if file_format == "svg":
        content = to_svg(compose(net, shapes)).encode()
    elif file_format == "png":
        require("matplotlib", "drawing a .png file")
        from planer_core._reports.figure import to_png

        content = to_png(compose(net, shapes))
    else:
        raise InputError(f"cannot draw to {path}: the name must end in .svg or .png")
    try:
        path.write_bytes(content)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error


def _in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _open_window(scene: Scene) -> None:
    pyplot = require("matplotlib.pyplot", "drawing in a window")
    from planer_core._reports.figure import paint

    inches = min(1 / 72, 15 / scene.width, 9 / scene.height)
    figure = pyplot.figure(figsize=(max(4, scene.width * inches), scene.height * inches))
    paint(scene, figure, line_width=max(0.4, 72 * inches))
    if figure.canvas.required_interactive_framework is None and pyplot.get_backend() == "agg":
        warnings.warn(f"{NO_DISPLAY}: give a file name such as net.svg", stacklevel=4)
    pyplot.show()


def compose(net: Net, shapes: Sequence[Sequence[int]] | None) -> Scene:
    graph, assumed = sized(net.graph, shapes)
    cards = make_cards(digraph(graph))
    layout = arrange(cards)
    routes = Router(layout).run(_MARGIN, _MARGIN)
    corners = [(card.x + card.width, card.y + card.height) for card in cards]
    corners += [point for route in routes for point in route.points]
    scene = Scene(max(x for x, _ in corners) + _MARGIN, max(y for _, y in corners) + _MARGIN)
    scene.arrows = _arrows(routes)
    for card in cards:
        _add_card(scene, card, layout.direction(card))
    families = [row.family for card in cards for row in card.rows if not _is_end(row.family)]
    _add_legend(scene, list(dict.fromkeys(families)), assumed)
    return scene


def _is_end(family: str) -> bool:
    return family in ("input", "output")


def _arrows(routes: list[Route]) -> list[Arrow]:
    """Skip connections take a colour from their source, so that each can be followed."""
    colours: dict[Card, str] = {}
    arrows = []
    for source, target, points in sorted(routes, key=lambda route: route.source.rank):
        colour = _FLOW
        if target.rank - source.rank > 1:
            colour = colours.setdefault(source, _SKIP_COLOURS[len(colours) % len(_SKIP_COLOURS)])
        arrows.append(Arrow(points, colour))
    return arrows


def _add_card(scene: Scene, card: Card, direction: int) -> None:
    y = card.y
    for row in card.rows[::direction]:
        colour, dark = family_colour(row.family), _is_end(row.family)
        ink, faint = ("#ffffff", "#d8dee9") if dark else (_INK, _FAINT_INK)
        fill = colour if dark else tint(colour, 0.17 if row.is_head else 0.12)
        scene.boxes.append(Box(card.x, y, card.width, row.height, fill, tooltip=row.tooltip))
        scene.boxes.append(Box(card.x, y, 4.0, row.height, colour))
        baseline = y + (row.height - style.LINE * len(row.lines)) / 2 + 3.8
        left, right, size = card.x + style.INSET, card.x + card.width - 6, style.DETAIL_SIZE
        labels = [
            Label(left, baseline, row.kind, style.KIND_SIZE, ink, bold=True),
            Label(card.x + row.name_offset, baseline, row.name, size, faint),
            Label(right, baseline, row.corner, size, ink if row.is_head else faint, False, True),
        ]
        for number, line in enumerate(row.lines, 1):
            labels.append(Label(left, baseline + number * style.LINE, line, size, faint))
        scene.labels += [label for label in labels if label.text]
        y += row.height
    outline = tint(family_colour(card.rows[0].family), 0.75)
    scene.boxes.append(Box(card.x, card.y, card.width, card.height, None, outline))


def _add_legend(scene: Scene, families: list[str], assumed: bool) -> None:
    size = style.DETAIL_SIZE
    x, y = _MARGIN, scene.height + 8
    for family in families:
        width = 14 + text_width(printable(family), size)
        if x > _MARGIN and x + width > scene.width - _MARGIN:
            x, y = _MARGIN, y + _LEGEND_LINE
        scene.boxes.append(Box(x, y - 8.5, 10, 10, family_colour(family)))
        scene.labels.append(Label(x + 14, y, printable(family), size, _INK))
        x += width + 14
    if assumed:
        y += _LEGEND_LINE
        scene.labels.append(Label(_MARGIN, y, "The input size is an example.", size, _FAINT_INK))
    scene.height = y + _MARGIN
