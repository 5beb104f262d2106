"""The same tiles as a lazy Dask array. Dask does all of the scheduling."""

import bisect
import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from planer._tiling.layout import Index, Layout, Pieces, join
from planer._tiling.results import flatten, rebuild, run_on_host
from planer_core import Array, Net


def lazy_result(net: Net, x: Any, layout: Layout) -> Any:
    """The net's outputs as Dask arrays, with one chunk for each tile."""
    # One blank tile gives the outputs' types and structure, and shows any mistake now.
    sample = run_on_host(net, np.zeros(layout.tile_shape, x.dtype))
    pickled = cloudpickle.dumps((net, layout))
    token = tokenize(pickled, x.name)
    # The net is one task that every tile depends on, so Dask moves it to each worker once.
    shared, tiles = f"planer-net-{token}", f"planer-tile-{token}"
    tasks: dict[Any, Any] = {shared: (cloudpickle.loads, pickled)}
    bounds = [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]
    for index in layout.indices():
        parts = list(itertools.product(*map(_overlaps, bounds, layout.window(index))))
        chunks = [(x.name, *(chunk for chunk, _, _ in part)) for part in parts]
        tasks[(tiles, *index)] = (partial(_run_tile, index, parts), shared, chunks)
    graph = HighLevelGraph.from_collections(tiles, tasks, dependencies=[x])

    arrays = []
    for output, result in enumerate(flatten(sample)):
        name = f"planer-output-{output}-{token}"
        blocks = {
            (name, *layout.position(output, index, result.ndim)): (
                partial(_block, output, index),
                [(tiles, *other) for other in layout.contributors(index)],
            )
            for index in layout.indices()
        }
        layers: Any = {**graph.layers, name: blocks}
        full = HighLevelGraph(layers, {**graph.dependencies, name: {tiles}})
        sizes = [tuple(np.diff(edges).tolist()) for edges in layout.edges(output, result.shape)]
        meta = np.empty((0,) * result.ndim, result.dtype)
        arrays.append(da.Array(full, name, tuple(sizes), meta=meta))  # type: ignore[no-untyped-call]
    return rebuild(sample, arrays)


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
    index: Index, parts: Sequence[Any], shared: tuple[Net, Layout], chunks: Sequence[Array]
) -> list[Pieces]:
    net, layout = shared
    tile = np.empty(layout.tile_shape, chunks[0].dtype)
    for part, chunk in zip(parts, chunks, strict=True):
        _, source, target = zip(*part, strict=True)
        tile[target] = chunk[source]
    results = flatten(run_on_host(net, tile))
    return [layout.pieces(output, index, result) for output, result in enumerate(results)]


def _block(output: int, index: Index, tiles: Sequence[list[Pieces]]) -> Array:
    own, *tails = (tile[output][index] for tile in tiles if index in tile[output])
    return np.ascontiguousarray(join(own, tails))
