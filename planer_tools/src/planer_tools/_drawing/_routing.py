"""Gives cards their coordinates, and leads each connection round the cards in its way.

A connection runs straight along the flow where it can. Any other leaves its card at the side,
follows a trunk in a channel, and enters its target at the side. There is a channel left of each
slot, and one more, the gutter, left of each column. Where a neighbour blocks the side, the
connection passes through the gap between two ranks.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from planer_tools._drawing._cards import Card
from planer_tools._drawing._layout import GAP, Layout
from planer_tools._drawing._scene import Point

Channel: TypeAlias = tuple[int, int]  # a column, and the slot to the right
_GUTTER = -1
_PITCH, _CLEARANCE, _TRACK = 8.0, 14.0, 6.0


class Route(NamedTuple):
    source: Card
    target: Card
    points: list[Point]


@dataclass(eq=False)
class _Port:
    """Where connections meet a card: on its left (-1) or right (1), directly or by a track."""

    card: Card
    side: int
    leaving: bool
    track: int | None = None
    y: float = 0.0


@dataclass
class _Detour:
    exit: _Port
    entry: _Port
    channels: list[Channel]  # two where it passes over whole columns


@dataclass
class Router:
    layout: Layout
    _straight: list[tuple[Card, Card]] = field(default_factory=list)
    _detours: list[_Detour] = field(default_factory=list)
    _ports: dict[Hashable, _Port] = field(default_factory=dict)
    _tracks: dict[tuple[int, int], int] = field(default_factory=lambda: defaultdict(int))
    _gap_starts: dict[tuple[int, int], float] = field(default_factory=dict)
    _overpasses: dict[Card, float] = field(default_factory=dict)
    _trunks: dict[tuple[Channel, Card], float] = field(default_factory=dict)

    def run(self, left: float, top: float) -> list[Route]:
        """Place everything below and to the right of this corner."""
        for card in itertools.chain.from_iterable(self.layout.ranks):
            # The nearest source gets the first port, so that nested skips do not cross.
            for source in sorted(card.sources, key=lambda source: -source.rank):
                self._choose_way(source, card)
        far = dict.fromkeys(d.exit.card for d in self._detours if len(d.channels) > 1)
        self._overpasses = {card: top + _PITCH * position for position, card in enumerate(far)}
        self._place_vertically(top + _PITCH * len(far) + (_TRACK if far else 0))
        self._place_horizontally(left)
        return [*map(self._follow, self._detours), *(self._join(*ends) for ends in self._straight)]

    def _choose_way(self, source: Card, target: Card) -> None:
        if source.column != target.column:
            channels = sorted({(source.column + 1, _GUTTER), (target.column, _GUTTER)})
        elif source.slot == target.slot and not any(
            card.slot == source.slot
            for rank in self.layout.ranks[source.rank + 1 : target.rank]
            for card in rank
        ):
            self._straight.append((source, target))
            return
        else:
            channels = [(source.column, max(source.slot, target.slot))]
        ports = self._port(source, channels[0], None), self._port(target, channels[-1], source)
        self._detours.append(_Detour(*ports, channels))

    def _port(self, card: Card, channel: Channel, sender: Card | None) -> _Port:
        """The port towards a channel. Connections leave by one port a side, and enter apart."""
        here = card.column, card.slot
        side = -1 if channel <= here else 1
        places = [(other.column, other.slot) for other in self.layout.ranks[card.rank]]
        blocked = any(channel <= place < here or here < place < channel for place in places)
        key = card, side, sender, blocked
        if key not in self._ports:
            self._ports[key] = port = _Port(card, side, leaving=sender is None)
            if blocked:
                port.track = self._tracks[self._gap(port)]
                self._tracks[self._gap(port)] += 1
        return self._ports[key]

    @staticmethod
    def _gap(port: _Port) -> tuple[int, int]:
        """A gap is named by its column and the rank that follows it."""
        return port.card.column, port.card.rank + port.leaving

    def _place_vertically(self, top: float) -> None:
        ranks = self.layout.ranks
        if self.layout.is_u:
            self._place_u(top)
        else:
            for _, column in itertools.groupby(ranks, lambda rank: rank[0].column):
                self._stack(list(column), top, {})
        sides: dict[tuple[Card, int], list[_Port]] = defaultdict(list)
        for port in self._ports.values():
            if port.track is None:
                sides[port.card, port.side].append(port)
            else:
                offset = self.layout.direction(port.card) * _TRACK * (port.track + 1)
                port.y = self._gap_starts[self._gap(port)] + offset
        for (card, _), ports in sides.items():
            ports.sort(key=lambda port: port.leaving)
            for position, port in enumerate(ports[:: self.layout.direction(card)], 1):
                port.y = card.y + card.height * position / (len(ports) + 1)

    def _stack(self, ranks: list[list[Card]], y: float, slack: dict[int, float]) -> None:
        """Lay one column's ranks downwards from `y`, with extra space above some."""
        column, direction = ranks[0][0].column, self.layout.direction(ranks[0][0])
        ranks = ranks[::direction]
        gaps = [rank[0].rank + (direction < 0) for rank in ranks]
        for gap, rank in zip([*gaps, gaps[-1] + direction], [*ranks, []], strict=True):
            tracks = self._tracks[column, gap]
            size = (GAP if tracks or gap != gaps[0] else 0) + _TRACK * tracks
            size += slack.get(rank[0].rank, 0.0) if rank else 0.0
            self._gap_starts[column, gap] = y if direction > 0 else y + size
            y += size
            for card in rank:
                card.y = y
            y += max((card.height for card in rank), default=0.0)

    def _place_u(self, top: float) -> None:
        """Stretch the two sides until each connection between them is level."""
        sides = [[rank for rank in self.layout.ranks if rank[0].column == n] for n in (0, 1)]
        rungs = [(d.exit.card, d.entry.card) for d in self._detours if d.channels[0][1] == _GUTTER]
        slack: dict[int, float] = {}
        for side in sides:
            self._stack(side, top, slack)
        shifts, done = [0.0, 0.0], (-1, len(self.layout.ranks))
        for ends in sorted(rungs, key=lambda ends: (ends[0].rank, -ends[1].rank)):
            if ends[0].rank > done[0] and ends[1].rank < done[1]:
                middles = [card.y + card.height / 2 + shifts[card.column] for card in ends]
                higher = ends[middles[1] < middles[0]]
                slack[higher.rank] = abs(middles[0] - middles[1])
                shifts[higher.column] += slack[higher.rank]
                done = ends[0].rank, ends[1].rank
        for side in sides:
            self._stack(side, top, slack)

    def _place_horizontally(self, x: float) -> None:
        reaches: dict[Channel, dict[Card, list[float]]] = defaultdict(lambda: defaultdict(list))
        for detour in self._detours:
            source, levels = detour.exit.card, self._levels(detour)
            for channel, ends in zip(detour.channels, itertools.pairwise(levels), strict=True):
                reaches[channel][source] += ends
        slots: dict[Channel, list[Card]] = defaultdict(list)
        for card in itertools.chain.from_iterable(self.layout.ranks):
            slots[card.column, card.slot].append(card)
        for channel in sorted({*slots, *reaches}):
            trunks = _share_trunks(reaches[channel])
            if trunks:
                margin = _CLEARANCE * (3 if self.layout.is_u and channel[1] == _GUTTER else 1)
                x += margin + _PITCH * max(trunks.values())
                self._trunks.update({(channel, card): x - _PITCH * n for card, n in trunks.items()})
                x += margin
            elif channel[1] > 0 or (channel[0] > 0 and not reaches[channel[0], _GUTTER]):
                x += 2 * _CLEARANCE
            for card in slots[channel]:
                card.x = x
            x += slots[channel][0].width if slots[channel] else 0.0

    def _levels(self, detour: _Detour) -> list[float]:
        """The heights of its horizontal runs."""
        overpass = [self._overpasses[detour.exit.card]] if len(detour.channels) > 1 else []
        return [detour.exit.y, *overpass, detour.entry.y]

    def _follow(self, detour: _Detour) -> Route:
        source = detour.exit.card
        points = self._approach(detour.exit)
        runs = itertools.pairwise(self._levels(detour))
        for channel, (start, stop) in zip(detour.channels, runs, strict=True):
            if abs(start - stop) > 0.01:
                x = self._trunks[channel, source]
                points += [(x, start), (x, stop)]
        return Route(source, detour.entry.card, points + self._approach(detour.entry)[::-1])

    def _approach(self, port: _Port) -> list[Point]:
        """The way out of a card to the height of its port."""
        card = port.card
        if port.track is None:
            return [(card.x + (card.width if port.side > 0 else 0.0), port.y)]
        x = card.x + card.width / 2 + port.side * min(card.width / 2 - 6, 24 + _PITCH * port.track)
        return [(x, card.y + (card.height if port.y > card.y else 0.0)), (x, port.y)]

    def _join(self, source: Card, target: Card) -> Route:
        x, down = source.x + source.width / 2, self.layout.direction(source) > 0
        start = source.y + (source.height if down else 0.0)
        return Route(source, target, [(x, start), (x, target.y + (0.0 if down else target.height))])


def _share_trunks(reaches: dict[Card, list[float]]) -> dict[Card, int]:
    """A trunk for each source, counted from the right: short runs first, so that they nest."""
    occupied: list[list[tuple[float, float]]] = []
    trunks = {}
    for card, heights in sorted(reaches.items(), key=lambda item: max(item[1]) - min(item[1])):
        low, high = min(heights) - 2, max(heights) + 2
        free = (n for n, runs in enumerate(occupied) if all(b < low or high < a for a, b in runs))
        trunks[card] = next(free, len(occupied))
        if trunks[card] == len(occupied):
            occupied.append([])
        occupied[trunks[card]].append((low, high))
    return trunks
