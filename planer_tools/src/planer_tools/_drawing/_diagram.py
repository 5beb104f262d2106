"""Lays out nodes and edges as a scene of boxes, labels and arrows."""

from collections.abc import Collection, Mapping

from planer_tools._drawing import _cards
from planer_tools._drawing._cards import END_FAMILIES, Card, Node, family_colour, make_cards
from planer_tools._drawing._layout import arrange
from planer_tools._drawing._routing import Route, Router
from planer_tools._drawing._scene import Arrow, Box, Label, Scene, text_width, tint
from planer_tools._drawing._svg import to_svg

_MARGIN, _LEGEND_LINE = 16.0, 16.0
_INK, _FAINT_INK, _FLOW = "#1f2430", "#5c6470", "#4c566a"
_SKIP_COLOURS = ("#d9480f", "#1971c2", "#2b8a3e", "#ae3ec9", "#0c8599", "#c2255c")


class Diagram:
    """A drawing of a graph without cycles. PNG files and windows need Matplotlib.

    `nodes` lists each node after its sources, and `edges` holds pairs of their keys, from source
    to target. `note` is written under the legend.
    """

    def __init__(
        self, nodes: Mapping[str, Node], edges: Collection[tuple[str, str]], note: str = ""
    ) -> None:
        self._scene = _compose(make_cards(nodes, edges), note)

    def to_svg(self) -> str:
        return to_svg(self._scene)

    def to_png(self) -> bytes:
        from planer_tools._drawing._figure import to_png

        return to_png(self._scene)

    def show(self) -> None:
        """Open a window, or warn that there is no display."""
        from planer_tools._drawing._figure import open_window

        open_window(self._scene)


def _compose(cards: list[Card], note: str) -> Scene:
    layout = arrange(cards)
    routes = Router(layout).run(_MARGIN, _MARGIN)
    corners = [(card.x + card.width, card.y + card.height) for card in cards]
    corners += [point for route in routes for point in route.points]
    scene = Scene(max(x for x, _ in corners) + _MARGIN, max(y for _, y in corners) + _MARGIN)
    scene.arrows = _arrows(routes)
    for card in cards:
        _add_card(scene, card, layout.direction(card))
    families = dict.fromkeys(row.node.family for card in cards for row in card.rows)
    _add_legend(scene, [family for family in families if family not in END_FAMILIES], note)
    return scene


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
        colour, dark = family_colour(row.node.family), row.node.family in END_FAMILIES
        ink, faint = ("#ffffff", "#d8dee9") if dark else (_INK, _FAINT_INK)
        fill = colour if dark else tint(colour, 0.17 if row.is_head else 0.12)
        scene.boxes.append(Box(card.x, y, card.width, row.height, fill, tooltip=row.node.tooltip))
        scene.boxes.append(Box(card.x, y, 4.0, row.height, colour))
        baseline = y + (row.height - _cards.LINE * len(row.lines)) / 2 + 3.8
        left, right, size = card.x + _cards.INSET, card.x + card.width - 6, _cards.DETAIL_SIZE
        labels = [
            Label(left, baseline, row.node.kind, _cards.KIND_SIZE, ink, bold=True),
            Label(card.x + row.name_offset, baseline, row.name, size, faint),
            Label(right, baseline, row.corner, size, ink if row.is_head else faint, False, True),
        ]
        for number, line in enumerate(row.lines, 1):
            labels.append(Label(left, baseline + number * _cards.LINE, line, size, faint))
        scene.labels += [label for label in labels if label.text]
        y += row.height
    outline = tint(family_colour(card.rows[0].node.family), 0.75)
    scene.boxes.append(Box(card.x, card.y, card.width, card.height, None, outline))


def _add_legend(scene: Scene, families: list[str], note: str) -> None:
    x, y, size = _MARGIN, scene.height + 8, _cards.DETAIL_SIZE
    for family in families:
        width = 14 + text_width(family, size)
        if x > _MARGIN and x + width > scene.width - _MARGIN:
            x, y = _MARGIN, y + _LEGEND_LINE
        scene.boxes.append(Box(x, y - 8.5, 10, 10, family_colour(family)))
        scene.labels.append(Label(x + 14, y, family, size, _INK))
        x += width + 14
    if note:
        y += _LEGEND_LINE
        scene.labels.append(Label(_MARGIN, y, note, size, _FAINT_INK))
    scene.height = y + _MARGIN
