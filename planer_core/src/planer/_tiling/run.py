"""Runs the tiles one after another, and writes each block of the result."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer._tiling import storage
from planer._tiling.layout import Index, Layout, join
from planer._tiling.planning import plan
from planer._tiling.results import flatten, matched, rebuild, run_on_host
from planer_core import Array, InputError, Net


def run_tiled(
    net: Net,
    x: Array,
    tile: int | Sequence[int] = 512,
    *,
    margin: int | Sequence[int] | None = None,
    out: Any = None,
    progress: Callable[[int, int], object] | None = None,
) -> Any:
    """What `net(x)` gives, computed a tile at a time.

    `x` is NCHW or NCDHW: in memory, memory-mapped, Zarr, or a Dask array, which gives lazy
    results. Each tile covers up to `tile` pixels along each spatial axis, and is read with the
    margin that makes the result exact. Where none does, or it would be too costly, the call
    raises UnsupportedError, unless `margin` gives one to blend over.

    `out` is an array to fill, or the path of a `.npy` file or `.zarr` folder to create; for
    several outputs, a tuple or dict of them. `progress(done, total)` is called after each tile.
    """
    if not isinstance(net, Net):
        raise InputError(f"run_tiled takes a Net, not {type(net).__name__}: use read_net first")
    if progress is not None and not callable(progress):
        raise InputError("progress must be a function of (done, total)")
    if not (hasattr(x, "shape") and hasattr(x, "__getitem__")):
        try:
            x = np.asarray(x)
        except (TypeError, ValueError) as error:
            raise InputError(f"input 'x' is not an array: {error}") from error
    if any(size != size for size in x.shape):
        raise InputError("the array's shape is unknown: call x.compute_chunk_sizes() first")
    if 0 in x.shape:
        raise InputError(f"the array is empty: its shape is {tuple(x.shape)}")
    layout = plan(net, tuple(map(int, x.shape)), tile, margin)
    if "dask.array" in sys.modules and isinstance(x, sys.modules["dask.array"].Array):
        if out is not None or progress is not None:
            raise InputError(
                "a Dask result is lazy: use its own store or to_zarr, and progress bar"
            )
        from planer._tiling.lazy import lazy_result

        return lazy_result(net, x, layout)
    return _run_here(net, x, layout, out, progress)


def _run_here(
    net: Net, x: Array, layout: Layout, out: Any, progress: Callable[[int, int], object] | None
) -> Any:
    writers: list[_Writer] = []
    with contextlib.ExitStack() as stack:
        for done, index in enumerate(layout.indices(), 1):
            result = run_on_host(net, x[layout.window(index)])
            storage.release(x)
            if done == 1:
                targets = matched(out, result)
                storage.check_apart(x, targets)
                for output, (target, y) in enumerate(zip(targets, flatten(result), strict=True)):
                    shape = tuple(edges[-1] for edges in layout.edges(output, y.shape))
                    holder = stack.enter_context(storage.destination(target, shape, y.dtype))
                    writers.append(_Writer(layout, output, holder))
            for writer, y in zip(writers, flatten(result), strict=True):
                writer.add(index, y)
            if progress is not None:
                progress(done, layout.count)
    return rebuild(result, [writer.holder[0] for writer in writers])


class _Writer:
    """Writes each block of one output once, keeping only the tails that later blocks need."""

    def __init__(self, layout: Layout, output: int, holder: list[Array]) -> None:
        self.layout, self.output, self.holder = layout, output, holder
        self.tails: dict[Index, list[Array]] = {}

    def add(self, index: Index, result: Array) -> None:
        pieces = self.layout.pieces(self.output, index, result)
        block = join(pieces.pop(index), self.tails.pop(index, []))
        for later, tail in pieces.items():
            self.tails.setdefault(later, []).append(tail)
        position = self.layout.position(self.output, index, result.ndim)
        edges = self.layout.edges(self.output, result.shape)
        where = tuple(slice(*each[k : k + 2]) for each, k in zip(edges, position, strict=True))
        self.holder[0][where] = block
        storage.release(self.holder[0])
