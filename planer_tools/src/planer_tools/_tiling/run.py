"""`run_tiled`: from arrays of any size and kind to arrays or files."""

import contextlib
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import Graph, InputError, Net, UnsupportedError, check_shape
from planer_tools._tiling import storage
from planer_tools._tiling.blocks import Progress, TiledRun
from planer_tools._tiling.frame import Frame, spatial_axes
from planer_tools._tiling.overlap import check_apart
from planer_tools._tiling.planning import plan
from planer_tools._tiling.results import captured, matched, narrowed, rebuild
from planer_tools._tiling.sizing import Sizing


def run_tiled(
    net: Net,
    x: Any,
    tile: int | Sequence[int] = 512,
    *,
    margin: int | Sequence[int] | None = None,
    out: Any = None,
    progress: Progress | None = None,
    select: str | int | Sequence[str | int] | None = None,
    window: int | Sequence[int] | None = None,
    overlap: int | Sequence[int] | None = None,
    step: int | Sequence[int] | None = None,
    pad: str | None = None,
    blend: str | None = None,
) -> Any:
    """What `net(x)` gives, computed a tile at a time. Sizes are one number, or one for each axis.

    Args:
        x: An NCHW or NCDHW array, or one with its channels last if the net takes that. It is in
            memory, memory-mapped, Zarr, HDF5, or a Dask array, which gives lazy results. For a
            net of several inputs, a tuple or dict of them.
        tile: The most pixels that a tile covers. It is read with the margin that makes the result
            exact. Where none does, or it would be too costly, the call raises UnsupportedError.
        margin: A margin to blend over in that case. A warning says how far the tiles differ.
        out: An array to fill, or the path of a `.npy` file or `.zarr` folder to create. For
            several outputs, a tuple or dict of them.
        progress: Called as `progress(done, total)` after each tile.
        select: The key or position of the one output to compute, or a list of them for a tuple.
        window: The exact size of each of the net's calls, in place of `tile` and `margin`.
        overlap: What neighbouring windows share, and are blended over. The default is a quarter.
        step: The multiple to pad the sides to. The default is the recipe's, or else the one that
            the net needs. The padding is at the far ends, and is cropped from the result.
        pad: "reflect" (unless the recipe names another), "symmetric", "edge" or "constant".
        blend: "gaussian" or "constant", to place, pad and weigh the windows as MONAI does.
    """
    if not isinstance(net, Net):
        raise InputError(f"run_tiled takes a Net, not {type(net).__name__}: use read_net first")
    if progress is not None and not callable(progress):
        raise InputError("progress must be a function of (done, total)")
    graph: Graph | str
    try:
        graph = captured(net)
    except UnsupportedError as error:
        graph = str(error)
    stated = _stated_padding(graph)
    if step is not None:
        stated |= {"step": step, "minimum": None}
    if pad is not None:
        stated["pad"] = pad
    sizing = Sizing(
        tile if window is None else None, margin, window, overlap, blend=blend, **stated
    )
    if sizing.tile is None and window is None:
        raise InputError("tile must be a whole number, or one for each spatial axis; got None")
    if select is not None:
        graph = captured(net := narrowed(net, select))
    known = graph if isinstance(graph, Graph) else None
    inputs = [_array(item) for item in _in_order(x, known)]
    shapes = [tuple(map(int, item.shape)) for item in inputs]
    frame = Frame.of(shapes, [spatial_axes(known, k, len(s)) for k, s in enumerate(shapes)])
    if not frame.spatial:
        if known is not None and (expected := known.inputs[frame.lead].shape) is not None:
            check_shape(frame.shape, expected)
        raise InputError(f"tiling takes an NCHW or NCDHW array, and got shape {frame.shape}")
    tiling = plan(net, graph, frame, sizing)

    dask = sys.modules.get("dask.array")
    if is_lazy := dask is not None and any(isinstance(item, dask.Array) for item in inputs):
        if out is not None or progress is not None:
            raise InputError(
                "a Dask result is lazy: use its own store or to_zarr, and progress bar"
            )
        from planer_tools._tiling.lazy import lazy_result

        # One blank tile gives the outputs' types and structure, and shows any mistake now.
        blanks = [np.broadcast_to(np.zeros((), item.dtype), item.shape) for item in inputs]
        run = TiledRun(net, blanks, tiling)
        result = lazy_result(net, inputs, tiling, run)
    else:
        run = TiledRun(net, inputs, tiling)
        result = _stored(run, inputs, out, progress)
    if message := run.warning(is_done=not is_lazy):
        warnings.warn(message, stacklevel=2)
    return result


def _stated_padding(graph: Graph | str) -> dict[str, Any]:
    found: Any = {} if isinstance(graph, str) else graph.meta
    for key in "recipe", "sizing":
        found = found.get(key) if isinstance(found.get(key), dict) else {}
    return {name: found.get(name) for name in ("step", "minimum", "pad")}


def _in_order(x: Any, graph: Graph | None) -> Sequence[Any]:
    if graph is None:
        return x if isinstance(x, tuple) else [x]
    names = [value.name for value in graph.inputs]
    if isinstance(x, Mapping) and x.keys() == set(names):
        return [x[name] for name in names]
    if len(names) == 1 and not isinstance(x, dict):
        return [x]
    if not isinstance(x, (tuple, list)) or len(x) != len(names):
        raise InputError(f"x must be a tuple or dict of the net's inputs: {', '.join(names)}")
    return x


def _array(x: Any) -> Any:
    if not (hasattr(x, "shape") and hasattr(x, "__getitem__")):
        try:
            x = np.asarray(x)
        except (TypeError, ValueError) as error:
            raise InputError(f"input 'x' is not an array: {error}") from error
    if any(size != size for size in x.shape):
        raise InputError("the array's shape is unknown: call x.compute_chunk_sizes() first")
    if 0 in x.shape:
        raise InputError(f"the array is empty: its shape is {tuple(x.shape)}")
    return x


def _stored(run: TiledRun, inputs: Sequence[Any], out: Any, progress: Progress | None) -> Any:
    targets = matched(out, run.sample)
    wanted = list(zip(targets, run.shapes, run.dtypes, strict=True))
    for each in wanted:
        storage.check_target(*each)
    check_apart(inputs, targets)
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(storage.destination(*each)) for each in wanted]
        for output, where, block in run.blocks(progress):
            stores[output][where] = block
            storage.release(stores[output])
    return rebuild(run.sample, list(map(storage.opened, targets, stores)))
