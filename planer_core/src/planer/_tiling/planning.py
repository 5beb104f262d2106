"""Chooses between exact and blended tiles, and says why when it is not the first."""

import contextlib
import math
import operator
import warnings
from collections.abc import Mapping
from typing import Any

from planer._tiling.blended import blended_layout, fixed_layout
from planer._tiling.exact import exact_layout
from planer._tiling.layout import Layout, overlap_of
from planer_core import Graph, InputError, Net, Shape, UnsupportedError, check_shape

# Exact tiles are too costly when they are larger than was asked for by both of these.
_COSTLY_FACTOR, _COSTLY_PIXELS = 4, 384


def plan(net: Net, shape: Shape, tile: Any, margin: Any) -> Layout:
    """The tiles for an input of this shape."""
    graph, reason = None, ""
    try:
        graph = vars(Net)["graph"].__get__(net)  # a subclass may have its own attribute `graph`
    except UnsupportedError as error:  # a `forward` that cannot be captured can still be blended
        reason = str(error)
    fixed = _accepted_shape(graph, shape)
    sides = _per_axis("tile", tile, len(shape), least=1)
    margins = None if margin is None else _per_axis("margin", margin, len(shape), least=0)
    tiles = {axis: side for axis, side in sides.items() if side < shape[axis]}
    if fixed != shape:
        reason = f"it takes only inputs of shape {fixed}"
    elif graph is not None:
        try:
            return _exact(graph, shape, tiles, margins)
        except UnsupportedError as error:
            reason = str(error)
    elif not tiles:
        return Layout(shape, [])
    if margins is None:
        raise UnsupportedError(
            f"the net cannot be tiled exactly: {reason}. Pass margin=PIXELS to blend overlapping "
            "tiles, which approximates the result"
        )
    if fixed != shape:
        layout = fixed_layout(net, shape, fixed, margins)
    else:
        layout = blended_layout(net, graph, shape, tiles, margins)
    if layout.cuts:
        warnings.warn(f"tiles are blended, so the result is approximate: {reason}", stacklevel=3)
    return layout


def _accepted_shape(graph: Graph | None, shape: Shape) -> Shape:
    """The shape, with the net's own size along any axis where it takes only a smaller one."""
    if graph is not None and len(graph.inputs) != 1:
        raise UnsupportedError(f"tiling takes a net of one input, not {len(graph.inputs)}")
    expected = None if graph is None else graph.inputs[0].shape
    if expected is not None:
        if len(expected) == len(shape):
            sizes = zip(shape[2:], expected[2:], strict=True)
            fitted = (*shape[:2], *(min(size, wanted or size) for size, wanted in sizes))
            with contextlib.suppress(InputError):
                check_shape(fitted, expected)
                shape = fitted
        check_shape(shape, expected)
    if len(shape) < 3:
        raise InputError(f"tiling takes an NCHW or NCDHW array, and got shape {shape}")
    return shape


def _per_axis(name: str, given: Any, rank: int, least: int) -> dict[int, int]:
    try:
        sizes = list(
            map(operator.index, given if hasattr(given, "__len__") else [given] * (rank - 2))
        )
    except TypeError:
        sizes = []
    if len(sizes) != rank - 2 or min(sizes) < least or isinstance(given, bool):
        raise InputError(
            f"{name} must be a whole number of at least {least}, or one for each of the "
            f"{rank - 2} spatial axes; got {given!r}"
        )
    return dict(enumerate(sizes, 2))


def _exact(
    graph: Graph, shape: Shape, tiles: Mapping[int, int], margins: Mapping[int, int] | None
) -> Layout:
    layout = exact_layout(graph, shape, tiles) if tiles else Layout(shape, [])
    # An axis that exact tiles leave whole needs all of itself as its margin.
    needed = {axis: shape[axis] - tile for axis, tile in tiles.items()}
    needed |= {cut.axis: overlap_of(shape[cut.axis], cut.tracks) for cut in layout.cuts}
    needed = {axis: -(-overlap // 2) for axis, overlap in needed.items()}
    widest = max(needed.values(), default=0)
    if margins is not None:
        if any(margins[axis] < needed[axis] for axis in tiles):
            raise UnsupportedError(f"an exact result needs margin={widest}")
    elif _too_costly(layout, tiles):
        raise UnsupportedError(
            f"that would be too costly, since it needs a margin of {widest} pixels and so inputs "
            f"of shape {layout.tile_shape} (pass a larger tile, or margin={widest} to pay it)"
        )
    if shape[0] > 1:  # a stack of images goes through one at a time, unless the net mixes them
        with contextlib.suppress(UnsupportedError):
            return exact_layout(graph, shape, {0: 1, **tiles})
    return layout


def _too_costly(layout: Layout, tiles: Mapping[int, int]) -> bool:
    sizes = [(layout.tile_shape[axis], tile) for axis, tile in tiles.items()]
    return math.prod(window / tile for window, tile in sizes) > _COSTLY_FACTOR and any(
        window - tile > _COSTLY_PIXELS for window, tile in sizes
    )
