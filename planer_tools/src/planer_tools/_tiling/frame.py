"""The shapes of a net's inputs, and which of their axes are cut together."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from planer_core import Graph, Shape


class Follower(NamedTuple):
    """An axis of one input that is cut where an axis of the image is."""

    input: int
    axis: int  # counted from the end
    factor: int  # the image's pixels to each of its own


@dataclass(frozen=True)
class Frame:
    """The largest input is the image. Axes are numbered as in that, and 0 is its batch."""

    shapes: tuple[Shape, ...]
    lead: int
    spatial: tuple[int, ...]
    followers: Mapping[int, Sequence[Follower]]

    @classmethod
    def of(cls, shapes: Sequence[Shape], spatial: Sequence[Sequence[int]]) -> Frame:
        """From each input's spatial axes. One whose sides do not divide the image's stays whole."""
        sides = [
            [shape[axis] for axis in axes] for shape, axes in zip(shapes, spatial, strict=True)
        ]
        lead = max(range(len(shapes)), key=lambda k: (len(sides[k]), math.prod(sides[k])))
        followers: dict[int, list[Follower]] = {axis: [] for axis in (0, *spatial[lead])}
        for k, shape in enumerate(shapes):
            axes, count = spatial[k], len(sides[lead])
            if len(axes) < count and list(shape[-count:]) == sides[lead]:  # a mask without channels
                axes = range(len(shape) - count, len(shape))
            pairs = list(zip(spatial[lead], axes, strict=True)) if len(axes) == count else []
            if all(shape[own] and shapes[lead][axis] % shape[own] == 0 for axis, own in pairs):
                for axis, own in pairs:
                    factor = shapes[lead][axis] // shape[own]
                    if shape[own] > 1 or factor == 1:
                        followers[axis].append(Follower(k, own - len(shape), factor))
            if shape and 0 not in axes and shape[:1] == shapes[lead][:1]:
                followers[0].append(Follower(k, -len(shape), 1))
        return cls(tuple(shapes), lead, tuple(spatial[lead]), followers)

    @property
    def shape(self) -> Shape:
        return self.shapes[self.lead]

    @property
    def sides(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.spatial)

    def unit(self, axis: int) -> int:
        """The fewest pixels of the image that are whole pixels of every input."""
        return math.lcm(*(follower.factor for follower in self.followers[axis]))

    def resized(self, lengths: Mapping[int, int]) -> Frame:
        parts = self.parts({axis: (0, length) for axis, length in lengths.items()})
        return replace(self, shapes=tuple(tuple(s.stop for s in part) for part in parts))

    def parts(self, bounds: Mapping[int, tuple[int, int]]) -> list[tuple[slice, ...]]:
        """What lies between these bounds of the image, in each input."""
        parts = [[slice(0, size) for size in shape] for shape in self.shapes]
        for axis, (start, stop) in bounds.items():
            for k, own, factor in self.followers[axis]:
                parts[k][own] = slice(start // factor, -(-stop // factor))
        return list(map(tuple, parts))


def spatial_axes(graph: Graph | None, position: int, rank: int) -> range:
    """Where an input has its depth, height and width: before its channels, or after them."""
    is_last = rank > 3 and graph is not None and _has_channels_last(graph, position, rank)
    return range(1, rank - 1) if is_last else range(2, rank)


def _has_channels_last(graph: Graph, position: int, rank: int) -> bool:
    declared = graph.inputs[position].shape or (None,) * rank
    second, last = declared[1], declared[-1]
    if len(declared) != rank or (second is not None and last is None):
        return False
    # A model from Keras moves its last axis to second place before its first convolution.
    reached = {graph.inputs[position]}
    for node in graph.nodes:
        if node.layer is not None and reached.intersection(node.inputs):
            if node.op == "permute":
                if tuple(vars(node.layer).get("axes") or ()) == (0, rank - 1, *range(1, rank - 1)):
                    return True
                break
            if "conv" in node.op:
                break
            reached.update(node.outputs)
    if second is None:
        return last is not None and declared[2] is None
    return last is not None and last <= 4 < min(size or 0 for size in declared[1:-1])
