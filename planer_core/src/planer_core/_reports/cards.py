"""Turns a graph into cards: a layer, with the normalisation and activation that finish it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, field
from typing import Any

from planer_core._reports.scene import text_width
from planer_core._reports.text import argument_texts, elided, printable, shapes_text

KIND_SIZE, DETAIL_SIZE = 11.0, 9.5
LINE, ROW_PADDING, INSET, SPACING = 12.5, 2.0, 9.0, 7.0
PORT_SPACING = 7.0
_NARROWEST, _WIDEST = 170.0, 300.0
_LONGEST_NAME, _LONGEST_SHAPES, _ARGUMENT_LINES = 64, 30, 3
_FINISHING_FAMILIES = ("normalization", "activation")

_COLOURS = {
    "input": "#3b4252",
    "output": "#3b4252",
    "convolution": "#2b6cd4",
    "dense": "#5b4fd6",
    "attention": "#b83fb0",
    "recurrent": "#8a3fc4",
    "normalization": "#14968a",
    "activation": "#e08a12",
    "pooling": "#d6453d",
    "resampling": "#3f9c35",
    "arithmetic": "#a88d00",
    "shape": "#9455d3",
    "indexing": "#8c6a4f",
    "reduction": "#0f8fb8",
    "other": "#78808c",
}
_SPARE_COLOURS = ("#d6337f", "#6b8e23", "#b5541c", "#00838f", "#7048a8")


def family_colour(family: str) -> str:
    """The same colour in every drawing, also for a family that a plugin brings."""
    spare = zlib.crc32(printable(family).encode()) % len(_SPARE_COLOURS)
    return _COLOURS.get(family, _SPARE_COLOURS[spare])


@dataclass
class Row:
    """One layer: its kind, name and `corner` on a line, and what does not fit there below."""

    family: str
    kind: str
    name: str
    corner: str
    arguments: list[str]
    tooltip: str
    is_head: bool
    lines: list[str] = field(default_factory=list)
    height: float = 0.0

    @property
    def name_offset(self) -> float:
        return INSET + text_width(self.kind, KIND_SIZE, bold=True) + SPACING

    @property
    def width(self) -> float:
        """What the first line needs."""
        details = text_width(self.name, DETAIL_SIZE) + text_width(self.corner, DETAIL_SIZE)
        return self.name_offset + details + SPACING + INSET

    def fit(self, width: float) -> None:
        room = width - 2 * INSET
        if self.width > width and not self.is_head:
            self.corner = ""
        if self.width > width:
            self.lines, self.name = _broken(self.name, room), ""
        if self.is_head or not self.corner:
            self.lines += _wrapped(self.arguments, room)
        self.height = LINE * (1 + len(self.lines)) + 2 * ROW_PADDING


@dataclass(eq=False)
class Card:
    """Rows that run one after the other. The layout fills in where the card lies."""

    rows: list[Row]
    sources: list[Card] = field(default_factory=list, repr=False)
    targets: list[Card] = field(default_factory=list, repr=False)
    rank: int = 0
    slot: int = 0
    column: int = 0
    x: float = 0.0
    y: float = 0.0
    width: float = 0.0

    @property
    def height(self) -> float:
        return sum(row.height for row in self.rows)


def make_cards(network: Any) -> list[Card]:
    """Cards of one width, in the graph's order."""
    cards: list[Card] = []
    homes: dict[str, Card] = {}
    for key, node in network.nodes(data=True):
        sources = list(network.predecessors(key))
        if _finishes(network, node, sources):
            homes[key] = homes[sources[0]]
            homes[key].rows.append(_row(node, is_head=False))
            continue
        homes[key] = card = Card([_row(node, is_head=True)], [homes[name] for name in sources])
        cards.append(card)
        for source in card.sources:
            source.targets.append(card)

    rows = [row for card in cards for row in card.rows]
    needs = [row.width for row in rows]
    needs += [text_width(", ".join(row.arguments), DETAIL_SIZE) + 2 * INSET for row in rows]
    # A kind and its shapes always share a line; names and arguments can take more lines.
    floor = max(row.width - text_width(row.name, DETAIL_SIZE) for row in rows if row.is_head)
    width = max(_NARROWEST, floor, min(max(needs) + 1, _WIDEST))
    for card in cards:
        card.width = width
        for row in card.rows:
            row.fit(width)
        card.rows[0].height += max(0.0, PORT_SPACING * (len(card.sources) + 1) - card.height)
    return cards


def _finishes(network: Any, node: dict[str, Any], sources: list[str]) -> bool:
    if node["family"] not in _FINISHING_FAMILIES or len(sources) != 1:
        return False
    source = network.nodes[sources[0]]
    return bool(
        source["layer"] is not None
        and network.out_degree(sources[0]) == 1
        and source["shapes"] == node["shapes"]
    )


def _row(node: dict[str, Any], is_head: bool) -> Row:
    times = "\N{MULTIPLICATION SIGN}"
    arguments = [] if node["layer"] is None else argument_texts(node["layer"], times, "→")
    arguments += [
        f"{array.item():.4g}"
        if array.size == 1
        else f"constant {shapes_text([array.shape], times)}"
        for array in node["constants"]
    ]
    shapes = (
        shapes_text(node["shapes"], times) if any(s is not None for s in node["shapes"]) else ""
    )
    kind, name = printable(node["kind"]), printable(node["name"])
    return Row(
        family=node["family"],
        kind=elided(kind, 24),
        name="" if name == kind else elided(name, _LONGEST_NAME),
        corner=elided(shapes, _LONGEST_SHAPES) if is_head else ", ".join(arguments),
        arguments=arguments,
        tooltip=f"{name}: {kind}({elided(', '.join(arguments), 400)}) {shapes}".strip(),
        is_head=is_head,
    )


def _broken(text: str, room: float) -> list[str]:
    lines = [""]
    for character in text:
        if text_width(lines[-1] + character, DETAIL_SIZE) > room:
            lines.append("")
        lines[-1] += character
    return [line for line in lines if line]


def _wrapped(arguments: list[str], room: float) -> list[str]:
    lines: list[str] = []
    for argument in arguments:
        if lines and text_width(f"{lines[-1]}, {argument}", DETAIL_SIZE) <= room:
            lines[-1] += f", {argument}"
        else:
            lines += _broken(argument[:200], room)
    if len(lines) > _ARGUMENT_LINES:
        lines[_ARGUMENT_LINES - 1 :] = [lines[_ARGUMENT_LINES - 1][:-2] + "…"]
    return lines
