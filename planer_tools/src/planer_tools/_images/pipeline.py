"""Takes images of any size through a net: arranged, prepared, run in pieces and finished."""

import contextlib
import itertools
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, named_leaves
from planer_layers_basic.graphs import shapes_of
from planer_tools._errors import option
from planer_tools._images.arranging import Inlet, reordered, spatial_letters
from planer_tools._images.formats import Writer, name_and_suffix
from planer_tools._images.image import Image
from planer_tools._images.lazy import each_value, mapped, part_of, regrouped
from planer_tools._images.saving import creating, write_image
from planer_tools._images.stages import (
    MOVING,
    Stage,
    check_stages,
    ending_in_depth,
    gives_0_to_1,
    is_per_pixel,
    staged,
)
from planer_tools._images.zooming import Zoom, resized
from planer_tools._tiling.blocks import Progress, TiledRun
from planer_tools._tiling.frame import Frame
from planer_tools._tiling.planning import Tiling, plan
from planer_tools._tiling.results import captured
from planer_tools._tiling.sizing import Sizing
from planer_tools._tiling.storage import Where, scratch_array

_BATCH_PIXELS = 1 << 18  # four slices of 256x256


@dataclass(frozen=True)
class Port:
    """What is known of one of a model's inputs or outputs, and what is done to it.

    Attributes:
        axes: The model's axes, such as NCYX or NYXC. Without them, they are read from its graph.
        channels: The channels' names. An input's pick from a file that has them all.
        stages: What prepares the input or finishes the output, in order.
    """

    axes: str | None = None
    channels: Sequence[str] = ()
    stages: Sequence[Stage] = ()

    def __post_init__(self) -> None:
        check_stages(self.stages)
        axes = "" if self.axes is None else self.axes
        if not (isinstance(axes, str) and len(set(axes) & set("NCTZYX")) == len(axes)):
            raise InputError(f"a model's axes are letters of NCTZYX, each once; got {axes!r:.80}")
        names = self.channels
        if not (isinstance(names, (list, tuple)) and all(isinstance(n, str) for n in names)):
            raise InputError(f"channel names must be a list of strings; got {names!r:.80}")


class Pipeline:
    """A net with all that is done around it. It keeps its tiles for the next image of that size.

    Args:
        inputs: A port for each input, in order.
        outputs: A port for each output, in order.
    """

    def __init__(
        self,
        net: Net,
        inputs: Sequence[Port],
        outputs: Sequence[Port],
        sizing: Sizing,
        zoom: Zoom | None = None,
    ) -> None:
        if zoom and any(stage["kind"] == "resize" for port in inputs for stage in port.stages):
            raise InputError(f"{option('resize')} would undo {option(zoom.name)}: use one of them")
        self._zoom = zoom
        self.net, self._graph, self._sizing = net, captured(net), sizing
        self.outputs = [name or "output" for name, _ in named_leaves(self._graph.outputs)]
        self._ports, self._finishing = inputs, outputs
        self.inlets = [Inlet(self._graph, k, port.axes) for k, port in enumerate(self._ports)]
        self._last: tuple[object, Tiling] | None = None

    def check(self) -> None:
        """Raise now what the stages would raise for every picture, because of its channels."""
        counts = [inlet.fixed_channels for inlet in self.inlets]
        for port, count in zip(self._ports, counts, strict=True):
            if count and len(port.channels) not in (0, count, 1 if count == 3 else count):
                raise InputError(f"the model takes {count} channel(s), not {len(port.channels)}")
        # Only a second axis of length 1 is surely the channels of an output.
        shapes = [shape or () for shape in shapes_of(self._graph).results]
        counts += [1 if shape[1:2] == (1,) else None for shape in shapes]
        for port, count in zip([*self._ports, *self._finishing], counts, strict=True):
            if count:
                staged(Image(np.zeros((1, count, 1, 1))), list(filter(is_per_pixel, port.stages)))

    def run(
        self,
        images: Sequence[Image],
        out: Mapping[str, Path] | None = None,
        limits: Any = None,
        progress: Progress | None = None,
        lazy: bool = False,
    ) -> dict[str, Image]:
        """Write the outputs that `out` names, and return the others. See `write_image`.

        With `lazy`, a large result waits in a temporary file, and is read in parts.
        """
        factors = self.zoom_factors(images)
        inputs = list(map(_prepared, images, self.inlets, self._ports, itertools.repeat(factors)))
        tiling = self._tiling(inputs)
        is_constant = self._sizing.padding == "constant" and self._sizing.fill is not None
        pairs = zip(inputs, self._ports, strict=True) if is_constant else ()
        fills = [_constant(x, port, self._sizing.fill) if x.axes else 0 for x, port in pairs]
        run = TiledRun(self.net, list(map(_filled, inputs)), tiling, fills)
        paths = [(out or {}).get(name) for name in self.outputs]
        lead, held = inputs[tiling.given.lead], {}
        with contextlib.ExitStack() as stack:
            writers: list[Writer] = []
            for k, (port, path) in enumerate(zip(self._finishing, paths, strict=True)):
                raw = _described(run, k, lead, port)
                # Stages that need the whole result wait for it, and so do all after them.
                streamed = [] if factors else list(itertools.takewhile(is_per_pixel, port.stages))
                result, deferred = _finished(raw, streamed), port.stages[len(streamed) :]
                if path is None or deferred or factors:
                    make: Any = scratch_array if lazy or path or factors else np.empty
                    result = replace(result, pixels=make(result.shape, result.pixels.dtype))
                    write, held[k] = result.pixels.__setitem__, (result, deferred)
                elif _has_gaps(path, result, lead):
                    marked = replace(result, no_data=np.nan if _is_float(result) else None)
                    write = _leaving_gaps(lead, stack.enter_context(creating(path, marked, limits)))
                else:
                    write = stack.enter_context(creating(path, result, limits))
                writers.append(_finishing(raw, streamed, write))
            for output, where, block in run.blocks(progress):
                writers[output](where, block)
        results = {}
        for k, (result, deferred) in held.items():
            result = _finished(resized(result, {a: 1 / f for a, f in factors.items()}), deferred)
            if (path := paths[k]) is None:
                pixels = result.pixels if lazy else np.asarray(result)
                results[self.outputs[k]] = replace(result, pixels=pixels)
            else:
                write_image(path, result, range=limits)
        if message := run.warning():
            warnings.warn(message, stacklevel=2)
        return results

    def zoom_factors(self, images: Sequence[Image]) -> dict[str, float]:
        """How much longer the net sees each axis. The first picture decides for all."""
        if self._zoom is None:
            return {}
        for image, inlet in zip(images, self.inlets, strict=True):
            if inlet.takes_pictures:
                stacked = inlet.stacked(image) if image.axes else inlet.laid_out(image)
                return self._zoom.factors(stacked)
        raise InputError(f"{option(self._zoom.name)} is for a model that takes pictures")

    def _tiling(self, inputs: Sequence[Image]) -> Tiling:
        spatial = [[x.axes.index(axis) for axis in spatial_letters(x.axes)] for x in inputs]
        frame = Frame.of([image.shape for image in inputs], spatial)
        lead, sizing = inputs[frame.lead], self._sizing
        is_cut = sizing.tile is not None or sizing.window is not None
        if is_cut and not frame.spatial:
            raise InputError(f"tiling takes an NCHW or NCDHW array, and got shape {frame.shape}")
        if not is_cut:
            _check_fixed_size(lead, self.inlets[frame.lead].spec.shape)
        key = frame, is_stack = frame, bool(lead.stack) and lead.axes.startswith("N")
        if (last := self._last) is None or last[0] != key:
            pixels = 0 if is_cut else _BATCH_PIXELS
            tiling = plan(
                self.net, self._graph, frame, sizing, is_stack=is_stack, batch_pixels=pixels
            )
            last = self._last = key, tiling
        return last[1]


def _check_fixed_size(image: Image, declared: Sequence[int | None] | None) -> None:
    fixed = dict(zip(image.axes, declared or (), strict=False))
    height, width = fixed.get("Y"), fixed.get("X")
    found = image.sizes.get("Y"), image.sizes.get("X")
    if len(declared or ()) == len(image.shape) and height and width and (height, width) != found:
        window = tuple(fixed[a] or image.sizes[a] for a in spatial_letters(image.axes))
        raise InputError(
            f"it is {found[0]}x{found[1]}, and the model takes one size: add "
            f"{option('resize', (height, width), 'x')}, or {option('window', window, 'x')} to run "
            "it in parts"
        )


def _prepared(image: Image, inlet: Inlet, port: Port, zoom: Mapping[str, float]) -> Image:
    """The image as the net takes it."""
    stages, is_named = list(port.stages), bool(image.axes)
    dtype = inlet.spec.dtype or np.dtype(np.float32)
    is_scaled = any(stage["kind"] in ("scale", "depth") for stage in stages)
    moves = len(list(itertools.takewhile(lambda s: s["kind"] in MOVING, stages)))
    is_float_picture = is_named and _is_float(image) and not stages[moves:]
    if dtype == np.uint8 and not is_scaled and (is_float_picture or gives_0_to_1(stages)):
        stages.append({"kind": "depth", "value": 8})
    stages = ending_in_depth(stages)
    image = _with_nan_in_gaps(image) if dtype.kind == "f" else replace(image, no_data=None)
    image = inlet.arranged(image) if is_named else inlet.laid_out(image)
    if zoom and inlet.takes_pictures:
        if dtype.kind == "f" or dtype == np.uint8:  # other integers are labels
            image = replace(image, pixels=each_value(image.pixels, lambda x: x.astype(np.float32)))
        image = resized(image, zoom)
    axes = inlet.axes_for(image) if is_named else image.axes
    if image.white and dtype.kind == "f" and not is_scaled:
        # After the stages that only move values, since one may have to resize bytes as bytes.
        stages.insert(moves, {"kind": "std", "value": image.white})
    image = _finished(image, stages)
    are_levels = not stages[moves:] or stages[-1]["kind"] == "depth"
    if (image.white or zoom) and dtype.kind != "f" and _is_float(image) and are_levels:
        image = replace(image, pixels=mapped(image.pixels, np.rint))
    return reordered(image, axes) if axes else image


def _is_float(image: Image) -> bool:
    return bool(image.pixels.dtype.kind == "f")


def _with_nan_in_gaps(image: Image) -> Image:
    """Statistics leave NaN out. A pixel of a colour picture is missing only in all its colours."""
    if image.no_data is None:
        return image
    with np.errstate(over="ignore"):
        mark = image.pixels.dtype.type(image.no_data) if _is_float(image) else image.no_data
    axis = image.axes.find("S")

    def marked(x: Array) -> Array:
        is_gap = x == mark if axis < 0 else (x == mark).all(axis, keepdims=True)
        return np.where(is_gap, np.float32("nan"), x).astype(np.float32)

    if image.has_alpha:  # which says the same
        return replace(image, no_data=None)
    x = image.pixels
    return replace(image, pixels=each_value(x, marked) if axis < 0 else mapped(x, marked, axis))


def _filled(image: Image) -> Any:
    """The net gets 0 in a gap, as it does beyond the border, since NaN would spread."""
    if image.no_data is None:
        return image.pixels
    return each_value(image.pixels, lambda x: np.where(np.isnan(x), x.dtype.type(0), x))


def _has_gaps(path: Path, result: Image, lead: Image) -> bool:
    """Whether the result is a TIFF whose pixels lie on those of an input with gaps."""
    is_tiff = name_and_suffix(path)[1].endswith(("tif", "tiff", "btf"))
    is_aligned = result.axes == lead.axes and result.sizes | {"C": 1} == lead.sizes | {"C": 1}
    return lead.no_data is not None and is_tiff and is_aligned and "C" in lead.axes


def _leaving_gaps(lead: Image, write: Writer) -> Writer:
    axis = lead.axes.index("C")

    def masked(where: Where, block: Array) -> None:
        source = (*where[:axis], slice(0, lead.shape[axis]), *where[axis + 1 :])
        is_gap = np.isnan(part_of(lead.pixels, source)).all(axis, keepdims=True)
        blank = block.dtype.type(np.nan if block.dtype.kind == "f" else 0)
        write(where, np.where(is_gap, blank, block))

    return masked


def _constant(image: Image, port: Port, value: Any) -> Array:
    """A pixel of this value, after the stages that follow the last one that measures the image."""
    stages = list(itertools.takewhile(is_per_pixel, reversed(port.stages)))[::-1]
    shape = [n if axis == "C" else 1 for axis, n in zip(image.axes, image.shape, strict=False)]
    return np.asarray(_finished(Image(np.full(shape, value, np.float32), image.axes), stages))


def _finished(image: Image, stages: Sequence[Stage]) -> Image:
    """After these stages, which see N and C first, and with its axes in their order again."""
    if not stages:
        return image
    if image.axes:
        result = staged(reordered(image, f"NC{spatial_letters(image.axes)}"), stages)
        return reordered(result, image.axes)
    rank = len(image.shape)
    extra = max(0, 2 - rank)  # a vector is one row of scores
    widened = regrouped(image.pixels, [*[[]] * extra, *([axis] for axis in range(rank))])
    result = staged(replace(image, pixels=widened), stages)
    if rank == 0:
        return replace(result, pixels=np.asarray(result).reshape(()))
    groups = [range(extra + 1), *([axis] for axis in range(extra + 1, extra + rank))]
    return replace(result, pixels=regrouped(result.pixels, groups))


def _finishing(raw: Image, stages: Sequence[Stage], write: Writer) -> Writer:
    def finish(where: Where, block: Array) -> None:
        done = np.asarray(_finished(replace(raw, pixels=block), stages))
        write(
            tuple(slice(p.start, p.start + n) for p, n in zip(where, done.shape, strict=True)), done
        )

    return finish if stages else write


def _described(run: TiledRun, output: int, lead: Image, port: Port) -> Image:
    """A blank output, with the axes and calibration that follow from the input's."""
    shape = run.shapes[output]
    tracks = {lead.axes[axis]: track for axis, track in run.tracks[output].items()}
    if port.axes and len(port.axes) != len(shape):
        raise InputError(f"the axes {port.axes} do not fit an output of shape {shape}")
    places = {track.axis % len(shape): axis for axis, track in tracks.items()}
    others = [axis for axis in "NC" if axis in lead.axes or axis == "C"]
    is_image = tracks and len(tracks) == len(spatial_letters(lead.axes))
    axes = port.axes or ""
    if not axes and is_image and len(shape) - len(places) <= len(others):
        unused = iter(others)
        axes = "".join(places.get(k) or next(unused) for k in range(len(shape)))
    calibration = {axis: s for axis, s in lead.calibration.items() if axis not in lead.axes}
    for axis, track in tracks.items():
        if axis in lead.calibration:
            # A net without padding loses as much on one side as on the other.
            lost = lead.sizes[axis] - shape[track.axis] * track.scale
            skipped = float(lost) / 2 if lost >= track.scale and lost > 1 else 0
            calibration[axis] = lead.calibration[axis].resampled(float(track.scale), skipped)
    sizes = dict(zip(axes or "NC", shape, strict=False))
    return Image(
        np.broadcast_to(np.zeros((), run.dtypes[output]), shape),
        axes,
        calibration,
        tuple(port.channels) if len(port.channels) == sizes.get("C", 1) else (),
        stack=lead.stack if sizes.get("N") == lead.sizes.get("N") else {},
        source_axes=lead.source_axes,
        metadata=lead.metadata,
    )
