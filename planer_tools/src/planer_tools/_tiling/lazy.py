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

from planer_core import Array, Net
from planer_tools._tiling import storage
from planer_tools._tiling.blocks import TiledRun
from planer_tools._tiling.layout import Index, Layout, Pieces, join
from planer_tools._tiling.padding import Padding
from planer_tools._tiling.planning import Tiling
from planer_tools._tiling.results import flatten, rebuild, run_on_host

da: Any = dask.array  # most of it is untyped


def lazy_result(net: Net, inputs: Sequence[Any], tiling: Tiling, blank: TiledRun) -> Any:
    """The net's outputs as Dask arrays, with one chunk for each tile.

    It uses only Dask's protocol for collections, which holds with `array.query-planning` too.
    """
    layout, mode, inputs = tiling.layout, tiling.sizing.padding, list(map(da.asarray, inputs))
    pickled = cloudpickle.dumps((net, layout))
    token = tokenize(pickled, mode, *(x.name for x in inputs))
    # The net is one task that every tile depends on, so Dask moves it to each worker once.
    shared, tiles = f"planer-net-{token}", f"planer-tile-{token}"
    tasks: dict[Any, Any] = {shared: (cloudpickle.loads, pickled)}
    sources = []
    for x in inputs:
        tasks.update(x.__dask_graph__())
        sources.append((_name(x), [[0, *itertools.accumulate(sizes)] for sizes in x.chunks]))
    for index in layout.indices():
        reads, chunks, windows = [], [], layout.window(index, tiling.halo)
        for x, (name, bounds), window in zip(inputs, sources, windows, strict=True):
            padding = Padding(x.shape, window, mode)
            parts = list(itertools.product(*map(_overlaps, bounds, padding.inside)))
            reads.append((padding, parts))
            chunks.append([(name, *(chunk for chunk, _, _ in part)) for part in parts])
        tasks[(tiles, *index)] = (partial(_run_tile, index, reads), shared, chunks)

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
        arrays.append(whole[blank.kept[output]] if is_cropped else whole)
    return rebuild(blank.sample, arrays)


def _name(x: Any) -> Any:
    return next(flat_keys(x.__dask_keys__()))[0]  # type: ignore[no-untyped-call]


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
    reads: Sequence[tuple[Padding, Sequence[Any]]],
    shared: tuple[Net, Layout],
    chunks: Sequence[Sequence[Array]],
) -> list[Pieces]:
    net, layout = shared
    inputs = []
    for (padding, parts), own in zip(reads, chunks, strict=True):
        block = np.empty(storage.sizes(padding.inside), own[0].dtype)
        for part, chunk in zip(parts, own, strict=True):
            block[tuple(each[2] for each in part)] = chunk[tuple(each[1] for each in part)]
        inputs.append(padding.added(block))
    results = flatten(run_on_host(net, inputs))
    return [layout.pieces(output, index, result) for output, result in enumerate(results)]


def _block(output: int, index: Index, tiles: Sequence[list[Pieces]]) -> Array:
    own, *tails = (tile[output][index] for tile in tiles if index in tile[output])
    return np.ascontiguousarray(join(own, tails))
