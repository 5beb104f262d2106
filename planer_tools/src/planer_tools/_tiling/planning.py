"""Chooses the padding and the tiles, exact or blended, and says why when they are not exact."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from planer_core import Graph, Net, PlanerError, Shape, UnsupportedError, check_shape
from planer_layers_basic.graphs import padded_sides, shapes_of
from planer_tools._tiling.blended import blended_layout, window_layout
from planer_tools._tiling.exact import exact_layout, measure_locally
from planer_tools._tiling.frame import Frame
from planer_tools._tiling.layout import Cut, Layout, Track, overlap_of
from planer_tools._tiling.sizing import Sizing

# Exact tiles are too costly when they are larger than was asked for by both of these.
_COSTLY_FACTOR, _COSTLY_PIXELS = 4, 384
# Without a stated tile, an image of more pixels gets the first of these that at most doubles the
# work, for its number of spatial axes.
_LARGE_IMAGE, _OWN_TILES = 1 << 22, {2: (512, 1024, 2048), 3: (64, 128, 256)}


@dataclass(frozen=True)
class Tiling:
    """How a net runs on inputs of some shapes. The layout's frame includes all padding."""

    graph: Graph | None
    given: Frame  # with the halo
    layout: Layout
    sizing: Sizing
    inexact: str  # why the tiles are blended
    halo: Mapping[int, int]  # what is added to both ends of the image's axes


def plan(
    net: Net,
    graph: Graph | str,
    frame: Frame,
    sizing: Sizing,
    *,
    is_stack: bool = False,
    batch_pixels: int = 0,
) -> Tiling:
    """The tiles for inputs of these shapes.

    Args:
        graph: The net's graph, or why it has none. Such a net can still be blended.
        is_stack: Whether the items of the batch are known to be separate images.
        batch_pixels: How many pixels of separate images may go through the net at once.
    """
    planner, halo = _Planner(net, graph, sizing), _halo(frame, sizing)
    frame = frame.resized({axis: frame.shape[axis] + 2 * rim for axis, rim in halo.items()})
    batch = planner.declared(frame).get(0) if frame.spatial and frame.followers[0] else None
    is_stack = is_stack or (batch == 1 and frame.shape[0] > 1)
    first = frame.resized({0: min(batch or 1, frame.shape[0])}) if is_stack else frame
    layout = planner.spatial(first)
    if frame.spatial and frame.followers[0] and frame.shape[0] > (batch or 1):
        count = batch or max(1, batch_pixels // math.prod(layout.tile.sides))
        cuts = planner.batch(layout.tile, frame.shape[0], min(count, frame.shape[0]), is_stack)
        layout = layout.for_batch(frame.shape[0], cuts)
    return Tiling(planner.graph, frame, layout, sizing, planner.inexact, halo)


def _halo(frame: Frame, sizing: Sizing) -> dict[int, int]:
    """An image that is exactly one window has no room for a halo, and runs as it is."""
    if not frame.spatial or tuple(sizing.along("window", frame.spatial).values()) == frame.sides:
        return {}
    rims = sizing.along("halo", frame.spatial)
    if sizing.weights:  # MONAI centres an image that is smaller than its window
        for axis, window in sizing.along("window", frame.spatial).items():
            spare = (window - frame.shape[axis]) // 2
            rims[axis] = max(rims.get(axis, 0), spare - spare % frame.unit(axis))
    return {axis: rim + -rim % frame.unit(axis) for axis, rim in rims.items() if rim}


class _Planner:
    def __init__(self, net: Net, graph: Graph | str, sizing: Sizing) -> None:
        self.net, self.sizing = net, sizing
        self.graph = graph if isinstance(graph, Graph) else None
        self.inexact = graph if isinstance(graph, str) else ""

    def declared(self, frame: Frame) -> dict[int, int]:
        """The image's sizes that the net fixes."""
        shape = None if self.graph is None else self.graph.inputs[frame.lead].shape
        fits = shape is not None and len(shape) == len(frame.shape)
        return {axis: size for axis, size in enumerate(shape or ()) if fits and size is not None}

    def accepts(self, frame: Frame) -> bool:
        try:
            self._check(frame)
            if self.graph is not None:
                shapes_of(self.graph, frame.shapes, measure_locally)
        except PlanerError:
            return False
        return True

    def _check(self, frame: Frame) -> None:
        for value, shape in zip(
            self.graph.inputs if self.graph else (), frame.shapes, strict=False
        ):
            if value.shape is not None:
                check_shape(shape, value.shape)

    def spatial(self, frame: Frame) -> Layout:
        """The padding and the cuts along the spatial axes."""
        if not frame.spatial:
            return Layout(frame, [])
        tiles, margins, windows, halo = (
            self.sizing.along(name, frame.spatial) for name in ("tile", "margin", "window", "halo")
        )
        if windows:
            return self._windows(frame, windows, halo)
        margins = margins or halo
        fixed = {axis: n for axis, n in self.declared(frame).items() if axis in frame.spatial}
        if tiles and (one := frame.resized(fixed)) != frame and self.accepts(one):
            return self._of_one_size(frame, fixed, margins)
        self._check(frame)
        padded = self._padded(frame, [axis for axis in frame.spatial if axis not in fixed])
        if padded is None and tiles and (locked := self._locked_size(frame, tiles, margins)):
            return self._of_one_size(frame, locked, margins)
        frame = padded or frame  # running it gives the net's own error
        if not tiles:
            return self._own_tiles(frame)
        tiles = {axis: side for axis, side in tiles.items() if side < frame.shape[axis]}
        if not tiles:
            return Layout(frame, [])
        if self.graph is not None:
            try:
                return _exact(self.graph, frame, tiles, margins)
            except UnsupportedError as error:
                self.inexact = str(error)
        self._need(margins)
        return blended_layout(self.net, self.graph, frame, tiles, margins)

    def _windows(self, frame: Frame, windows: Mapping[int, int], halo: Mapping[int, int]) -> Layout:
        one = frame.resized(windows)
        self._check(one)
        if whole := [axis for axis in frame.spatial if axis not in windows]:
            one = self._padded(one, whole) or one
            frame = frame.resized({axis: one.shape[axis] for axis in whole})
        self.inexact = "the net sees one window at a time"
        overlaps = self.sizing.along("overlap", frame.spatial)
        if weights := self.sizing.weights:
            overlaps = overlaps or {axis: -(-window // 4) for axis, window in windows.items()}
            return window_layout(self.net, self.graph, frame, windows, overlaps, weights=weights)
        if halo and not overlaps:
            overlaps = {axis: min(2 * halo[axis], window - 1) for axis, window in windows.items()}
            return window_layout(self.net, self.graph, frame, windows, overlaps, blend=False)
        overlaps = overlaps or {axis: window // 4 for axis, window in windows.items()}
        return window_layout(self.net, self.graph, frame, windows, overlaps)

    def _need(self, margins: Mapping[int, int]) -> None:
        if not margins:
            raise UnsupportedError(
                f"the net cannot be tiled exactly: {self.inexact}. Pass margin=PIXELS to blend "
                "overlapping tiles, which approximates the result"
            )

    def _of_one_size(
        self, frame: Frame, windows: Mapping[int, int], margins: Mapping[int, int]
    ) -> Layout:
        if not margins and all(frame.shape[axis] <= size for axis, size in windows.items()):
            self._check(frame)
        self.inexact = f"it takes only inputs of shape {frame.resized(windows).shape}"
        self._need(margins)
        overlaps = {axis: 2 * margin for axis, margin in margins.items()}
        return window_layout(self.net, self.graph, frame, windows, overlaps)

    def _padded(self, frame: Frame, free: list[int]) -> Frame | None:
        """The frame at the next size that the net takes, or None if it takes none like it."""
        steps, least = (self.sizing.along(name, frame.spatial) for name in ("step", "minimum"))
        lengths = {}
        for axis in free:
            start, step = least.get(axis, 0), math.lcm(steps.get(axis, 1), frame.unit(axis))
            length = max(frame.shape[axis], start)
            lengths[axis] = length + (start - length) % step
        frame = frame.resized(lengths)
        if self.accepts(frame):
            return frame

        def with_sides(sides: Shape) -> Frame:
            return frame.resized(dict(zip(free, sides, strict=True)))

        found = padded_sides(lambda tried: self.accepts(with_sides(tried)), tuple(lengths.values()))
        return with_sides(found[1]) if found else None

    def _locked_size(
        self, frame: Frame, tiles: Mapping[int, int], margins: Mapping[int, int]
    ) -> Mapping[int, int]:
        """A size that a net takes, whose layers refuse the image's though it declares none."""
        assert self.graph is not None
        usual = shapes_of(self.graph).inputs[frame.lead] or ()
        sizes = [{axis: side + 2 * margins.get(axis, 0) for axis, side in tiles.items()}, tiles]
        if len(usual) == len(frame.shape):
            sizes.append({axis: usual[axis] or frame.shape[axis] for axis in tiles})
        return next((each for each in sizes if self.accepts(frame.resized(each))), {})

    def _own_tiles(self, frame: Frame) -> Layout:
        """Exact tiles for a large image, or else none."""
        pixels = math.prod(frame.sides)
        if self.graph is not None and pixels > _LARGE_IMAGE:
            with contextlib.suppress(PlanerError):
                for side in _OWN_TILES.get(len(frame.spatial), ()):
                    tiles = {axis: side for axis in frame.spatial if side < frame.shape[axis]}
                    layout = exact_layout(self.graph, frame, tiles)
                    if layout.count * math.prod(layout.tile.sides) <= 2 * pixels:
                        return layout
        return Layout(frame, [])

    def batch(self, tile: Frame, length: int, count: int, is_stack: bool) -> list[Cut]:
        """The cut that takes `count` images at a time, unless the net may mix them."""
        if self.graph is None or (count == length and not is_stack):
            return []
        if is_stack:
            if not self.declared(tile).get(0):
                count = -(-length // -(-length // count))  # the last piece repeats fewer images
                count = count if self.accepts(tile.resized({0: count})) else 1
            starts = [*range(0, length - count, count), length - count]
            return [Cut(0, starts, count, [Track(0, length)] * len(self.graph.results))]
        try:
            return exact_layout(self.graph, tile, {0: count}).cuts
        except UnsupportedError:
            return []


def _exact(
    graph: Graph, frame: Frame, tiles: Mapping[int, int], margins: Mapping[int, int]
) -> Layout:
    layout, shape = exact_layout(graph, frame, tiles), frame.shape
    # An axis that exact tiles leave whole needs all of itself as its margin.
    needed = {axis: shape[axis] - tile for axis, tile in tiles.items()}
    needed |= {cut.axis: overlap_of(shape[cut.axis], cut.tracks) for cut in layout.cuts}
    needed = {axis: -(-overlap // 2) for axis, overlap in needed.items()}
    widest = max(needed.values())
    if margins:
        if any(margins[axis] < needed[axis] for axis in tiles):
            raise UnsupportedError(f"an exact result needs margin={widest}")
    elif _too_costly(layout, tiles):
        raise UnsupportedError(
            f"that would be too costly, since it needs a margin of {widest} pixels and so inputs "
            f"of shape {layout.tile.shape} (pass a larger tile, or margin={widest} to pay it)"
        )
    return layout


def _too_costly(layout: Layout, tiles: Mapping[int, int]) -> bool:
    sizes = [(layout.tile.shape[axis], tile) for axis, tile in tiles.items()]
    return math.prod(window / tile for window, tile in sizes) > _COSTLY_FACTOR and any(
        window - tile > _COSTLY_PIXELS for window, tile in sizes
    )
