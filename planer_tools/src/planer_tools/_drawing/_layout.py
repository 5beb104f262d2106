"""Places cards in ranks along the flow, branches side by side, and folds tall nets in columns."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from planer_tools._drawing._cards import Card

GAP = 15.0
_TALLEST_UNFOLDED = 900.0
_TALLEST_U = 2000.0
_PAGE_ASPECT = 1.3


@dataclass
class Layout:
    """Cards by rank. In a U, the second of two columns flows upwards."""

    ranks: list[list[Card]]
    is_u: bool

    def direction(self, card: Card) -> int:
        return -1 if self.is_u and card.column else 1


def arrange(cards: list[Card]) -> Layout:
    """Give each card its rank, slot and column."""
    ranks = _ranks(cards)
    _assign_slots(cards)
    tops = [0.0, *itertools.accumulate(max(c.height for c in rank) + GAP for rank in ranks)]
    spans = [(card.rank, target.rank) for card in cards for target in card.targets]
    turn = _turn_of_u(tops, spans)
    slots = sorted(1 + max(card.slot for card in rank) for rank in ranks)
    column_width = (slots[len(slots) // 2] + slots[-1]) / 2 * (cards[0].width + 50)
    cuts = _cuts(tops, spans, column_width) if turn is None else [turn]
    for column, (start, stop) in enumerate(itertools.pairwise([0, *cuts, len(ranks)])):
        members = [card for rank in ranks[start:stop] for card in rank]
        used = sorted({card.slot for card in members})
        for card in members:
            card.column, card.slot = column, used.index(card.slot)
    return Layout(ranks, turn is not None)


def _ranks(cards: list[Card]) -> list[list[Card]]:
    for card in cards:
        card.rank = max((source.rank + 1 for source in card.sources), default=0)
    for card in cards:
        if card.targets and not card.sources:  # an input is placed beside its first reader
            card.rank = min(target.rank for target in card.targets) - 1
    ranks: list[list[Card]] = [[] for _ in range(1 + max(card.rank for card in cards))]
    for card in cards:
        ranks[card.rank].append(card)
    return ranks


def _assign_slots(cards: list[Card]) -> None:
    """The longest path is the first slot; each branch takes the first that is free all along."""
    depth: dict[Card, int] = {}
    for card in reversed(cards):
        depth[card] = 1 + max((depth[target] for target in card.targets), default=0)
    taken: dict[int, set[int]] = defaultdict(set)
    placed: set[Card] = set()
    for first in sorted(cards, key=lambda card: -depth[card]):
        if first in placed:
            continue
        branch = [first]
        while onward := [target for target in branch[-1].targets if target not in placed]:
            branch.append(max(onward, key=depth.__getitem__))
        span = range(first.rank, branch[-1].rank + 1)
        slot = next(slot for slot in itertools.count() if taken[slot].isdisjoint(span))
        taken[slot].update(span)
        placed.update(branch)
        for card in branch:
            card.slot = slot


def _turn_of_u(tops: list[float], spans: list[tuple[int, int]]) -> int | None:
    """The rank at which to turn back, if skips nest as an encoder's and a decoder's do."""
    height = tops[-1]
    skips = [(start, stop) for start, stop in spans if tops[stop] - tops[start] > height / 8]
    if len(skips) < 2 or not _TALLEST_UNFOLDED / 2 < height < 2 * _TALLEST_U:
        return None
    if any(a < c and b < d for a, b in skips for c, d in skips):
        return None
    first, last = max(start for start, _ in skips), min(stop for _, stop in skips)
    if len({start for start, _ in skips}) < 2 or len({stop for _, stop in skips}) < 2:
        return None
    middle = (tops[first + 1] + tops[last]) / 2
    turn = min(range(first + 1, last + 1), key=lambda rank: abs(tops[rank] - middle), default=None)
    return turn if turn is not None and 0.25 < tops[turn] / height < 0.75 else None


def _cuts(tops: list[float], spans: list[tuple[int, int]], column_width: float) -> list[int]:
    """The ranks that start a column: evenly spread, but where few connections are cut."""
    height = tops[-1]
    count = round(math.sqrt(height * _PAGE_ASPECT / column_width))
    count = min(count, math.ceil(height / _TALLEST_UNFOLDED))
    changes = [0] * len(tops)
    for start, stop in spans:
        changes[start + 1] += 1
        changes[stop + 1] -= 1
    crossing = list(itertools.accumulate(changes))
    cuts: set[int] = set()
    for column in range(1, count):
        ideal, leeway = height * column / count, height / count / 8
        costs = [
            (crossing[rank], abs(tops[rank] - ideal), rank)
            for rank in range(1, len(tops) - 1)
            if abs(tops[rank] - ideal) <= leeway
        ]
        cuts.update(rank for *_, rank in sorted(costs)[:1])
    return sorted(cuts)
