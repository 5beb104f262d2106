"""How the axes of an array become the five that a view has in C."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from planer_core import Shape
from planer_layers_basic.engines import Order
from planer_layers_basic.geometry import Axis

MOST_AXES = 5  # of a view in C


class Axes(NamedTuple):
    """Which axes of a tensor are the five of a view in C. `pick` adds a last entry for none."""

    order: Order
    pick: Callable[[tuple[int, ...]], tuple[int, ...]]

    def sizes(self, shape: Shape) -> tuple[int, ...]:
        return self.pick((*shape, 1))


@functools.cache
def axes_in_order(order: Order) -> Axes:
    padded = [-1] * (MOST_AXES - len(order)) + list(order)
    return Axes(order, operator.itemgetter(*padded))


@functools.cache
def image_axes(rank: int) -> Axes:
    """(N, C, ...) as batch, depth, height, width and channels."""
    spatial = range(2, rank)
    padded = [0, *[-1] * (MOST_AXES - rank), *spatial, 1]
    return Axes((0, *spatial, 1), operator.itemgetter(*padded))


def plain_windows(sizes: Shape) -> tuple[int, ...]:
    """The windows of a product in which each row of the result reads the same row of x."""
    return sum((Axis(size, 1, out=size) for size in sizes[1:-1]), ())
