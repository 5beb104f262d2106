"""The same tiles as a lazy Dask array. Dask does all of the scheduling."""

import bisect
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.array
import numpy as np
from dask.base import tokenize
from dask.core import flatten as flat_keys

from planer._tiling.blocks import TiledRun, padded_positions
from planer._tiling.layout import Index, Layout, Pieces, join
from planer._tiling.planning import Tiling
from planer._tiling.results import flatten, rebuild, run_on_host
from planer_core import Array, Net, Shape

da: Any = dask.array  # most of it is untyped


def lazy_result(net: Net, inputs: Sequence[Any], tiling: Tiling, blank: TiledRun) -> Any:
    """The net's outputs as Dask arrays, with one chunk for each tile.

    It uses only Dask's protocol for collections, which holds with `array.query-planning` too.
    """
    layout, mode = tiling.layout, tiling.sizing.pad or "reflect"
    inputs = [
        _padded(da.asarray(x), shape, mode)
        for x, shape in zip(inputs, layout.frame.shapes, strict=True)
    ]
    pickled = cloudpickle.dumps((net, layout))
    token = tokenize(pickled, *(x.name for x in inputs))
    # The net is one task that every tile depends on, so Dask moves it to each worker once.
    shared, tiles = f"planer-net-{token}", f"planer-tile-{token}"
    tasks: dict[Any, Any] = {shared: (cloudpickle.loads, pickled)}
    sources = []
    for x in inputs:
        tasks.update(x.__dask_graph__())
        sources.append((_name(x), [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]))
    for index in layout.indices():
        parts, chunks = [], []
        for (name, bounds), window in zip(sources, layout.window(index), strict=True):
            parts.append(list(itertools.product(*map(_overlaps, bounds, window))))
            chunks.append([(name, *(chunk for chunk, _, _ in part)) for part in parts[-1]])
        tasks[(tiles, *index)] = (partial(_run_tile, index, parts), shared, chunks)

    arrays = []
    for output, result in enumerate(flatten(blank.sample)):
        sizes = [tuple(np.diff(edges).tolist()) for edges in layout.edges(output, result.shape)]
        name = f"planer-output-{output}-{token}"
        like = da.empty(tuple(map(sum, sizes)), chunks=sizes, dtype=result.dtype, name=name)
        name = _name(like)
        blocks = {
            (name, *layout.position(output, index, result.ndim)): (
                partial(_block, output, index),
                [(tiles, *other) for other in layout.contributors(index)],
            )
            for index in layout.indices()
        }
        with_graph, arguments = like.__dask_postpersist__()
        whole = with_graph(tasks | blocks, *arguments)
        is_cropped = whole.shape != blank.shapes[output]
        arrays.append(whole[tuple(map(slice, blank.shapes[output]))] if is_cropped else whole)
    return rebuild(blank.sample, arrays)


def _name(x: Any) -> Any:
    return next(flat_keys(x.__dask_keys__()))[0]  # type: ignore[no-untyped-call]


def _padded(x: Any, shape: Shape, mode: str) -> Any:
    for axis, (length, stop) in enumerate(zip(x.shape, shape, strict=True)):
        if stop > length:
            positions = padded_positions(length, stop, "edge" if mode == "constant" else mode)
            padding = x[(*[slice(None)] * axis, positions[length:])]
            x = da.concatenate([x, da.zeros_like(padding) if mode == "constant" else padding], axis)
    return x


def _overlaps(bounds: Sequence[int], window: slice) -> list[tuple[int, slice, slice]]:
    """The chunks under a window along one axis: their numbers, parts, and where those go."""
    found = []
    first = bisect.bisect_right(bounds, window.start) - 1
    for chunk in range(first, bisect.bisect_left(bounds, window.stop)):
        low, high = max(window.start, bounds[chunk]), min(window.stop, bounds[chunk + 1])
        source = slice(low - bounds[chunk], high - bounds[chunk])
        found.append((chunk, source, slice(low - window.start, high - window.start)))
    return found


def _run_tile(
    index: Index,
    parts: Sequence[Sequence[Any]],
    shared: tuple[Net, Layout],
    chunks: Sequence[Sequence[Array]],
) -> list[Pieces]:
    net, layout = shared
    inputs = []
    for shape, own_parts, own_chunks in zip(layout.tile.shapes, parts, chunks, strict=True):
        inputs.append(np.empty(shape, own_chunks[0].dtype))
        for part, chunk in zip(own_parts, own_chunks, strict=True):
            inputs[-1][tuple(each[2] for each in part)] = chunk[tuple(each[1] for each in part)]
    results = flatten(run_on_host(net, inputs))
    return [layout.pieces(output, index, result) for output, result in enumerate(results)]


def _block(output: int, index: Index, tiles: Sequence[list[Pieces]]) -> Array:
    own, *tails = (tile[output][index] for tile in tiles if index in tile[output])
    return np.ascontiguousarray(join(own, tails))
