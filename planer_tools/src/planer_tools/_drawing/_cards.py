"""Groups nodes into cards: a layer, with the normalisation and activation that finish it."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from planer_tools._drawing._scene import text_width

KIND_SIZE, DETAIL_SIZE = 11.0, 9.5
LINE, ROW_PADDING, INSET, SPACING = 12.5, 2.0, 9.0, 7.0
PORT_SPACING = 7.0
_NARROWEST, _WIDEST = 170.0, 300.0
_ARGUMENT_LINES = 3
_FINISHING_FAMILIES = ("normalization", "activation")
END_FAMILIES = ("input", "output")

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
    spare = zlib.crc32(family.encode()) % len(_SPARE_COLOURS)
    return _COLOURS.get(family, _SPARE_COLOURS[spare])


class Node(NamedTuple):
    """What a diagram says about one step. Each text is one line of printable characters.

    `family` picks the colour, and `shapes` describes the result. A node of the family
    "normalization" or "activation" shares the card of its source if their shapes are the same.
    """

    family: str
    kind: str
    name: str = ""
    arguments: Sequence[str] = ()
    shapes: str = ""
    tooltip: str = ""


@dataclass
class Row:
    """One node: its kind, name and `corner` on a line, and what does not fit there below."""

    node: Node
    name: str
    corner: str
    is_head: bool
    lines: list[str] = field(default_factory=list)
    height: float = 0.0

    @property
    def name_offset(self) -> float:
        return INSET + text_width(self.node.kind, KIND_SIZE, bold=True) + SPACING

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
            self.lines += _wrapped(self.node.arguments, room)
        self.height = LINE * (1 + len(self.lines)) + 2 * ROW_PADDING


@dataclass(eq=False)
class Card:
    """Rows that run one after the other. The layout fills in the card's position."""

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


def make_cards(nodes: Mapping[str, Node], edges: Collection[tuple[str, str]]) -> list[Card]:
    """Cards of one width, in the order of the nodes."""
    cards: list[Card] = []
    card_of: dict[str, Card] = {}
    uses = Counter(source for source, _ in edges)
    sources: dict[str, list[str]] = {key: [] for key in nodes}
    for start, end in edges:
        sources[end].append(start)
    for key, node in nodes.items():
        reads = sources[key]
        if len(reads) == 1 and uses[reads[0]] == 1 and _finishes(node, nodes[reads[0]]):
            card_of[key] = card_of[reads[0]]
            card_of[key].rows.append(Row(node, node.name, ", ".join(node.arguments), is_head=False))
            continue
        head = Row(node, node.name, node.shapes, is_head=True)
        card_of[key] = card = Card([head], [card_of[name] for name in reads])
        cards.append(card)
        for source in card.sources:
            source.targets.append(card)

    rows = [row for card in cards for row in card.rows]
    needs = [row.width for row in rows]
    needs += [text_width(", ".join(row.node.arguments), DETAIL_SIZE) + 2 * INSET for row in rows]
    # A kind and its shapes always share a line; names and arguments can take more lines.
    floor = max(row.width - text_width(row.name, DETAIL_SIZE) for row in rows if row.is_head)
    width = max(_NARROWEST, floor, min(max(needs) + 1, _WIDEST))
    for card in cards:
        card.width = width
        for row in card.rows:
            row.fit(width)
        card.rows[0].height += max(0.0, PORT_SPACING * (len(card.sources) + 1) - card.height)
    return cards


def _finishes(node: Node, source: Node) -> bool:
    follows_a_layer = source.family not in END_FAMILIES
    return node.family in _FINISHING_FAMILIES and follows_a_layer and source.shapes == node.shapes


def _broken(text: str, room: float) -> list[str]:
    lines = [""]
    for character in text:
        if text_width(lines[-1] + character, DETAIL_SIZE) > room:
            lines.append("")
        lines[-1] += character
    return [line for line in lines if line]


def _wrapped(arguments: Sequence[str], room: float) -> list[str]:
    lines: list[str] = []
    for argument in arguments:
        if lines and text_width(f"{lines[-1]}, {argument}", DETAIL_SIZE) <= room:
            lines[-1] += f", {argument}"
        else:
            lines += _broken(argument[:200], room)
    if len(lines) > _ARGUMENT_LINES:
        lines[_ARGUMENT_LINES - 1 :] = [lines[_ARGUMENT_LINES - 1][:-2] + "…"]
    return lines
