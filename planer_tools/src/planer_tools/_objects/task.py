"""The task that finds a picture's objects, and measures them in the file's own units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from planer_core import Array, InputError, Shape
from planer_layers_basic.graphs import shapes_of
from planer_tools._errors import option
from planer_tools._images import Image, Scale, units
from planer_tools._images.arranging import reordered, spatial_letters
from planer_tools._images.image import UNNAMED
from planer_tools._images.lazy import Lazy, part_of, regrouped, taken
from planer_tools._images.opening import picked
from planer_tools._images.zooming import on_grid
from planer_tools._objects import decoding
from planer_tools._objects.found import Found
from planer_tools._objects.regions import Regions
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.task import Option
from planer_tools._tiling.storage import Where, sizes

_DECODERS = ("mask", "cellpose", "stardist")
_PIXEL = Scale(1.0, "pixel")


class Objects(PictureTask):
    options: ClassVar = {
        "min_size": Option(int, "drop objects of fewer pixels", limits=(0, math.inf)),
        "drop_border": Option(bool, "drop objects that touch the picture's border"),
        "measure": Option(list, "add the mean of these channels, by name or number", ()),
        "split": Option(bool, "split touching objects at their necks"),
        "volumes": Option(bool, "join a 2-D model's slices into objects in 3-D"),
        "connectivity": Option(int, "1 joins pixels only by their faces", 3, (1, 3)),
        "mask_channel": Option(int, "the channel of the result that is the mask", None, (0, 1e6)),
        "decode": Option(str, f"what the net gives: {', '.join(_DECODERS)}", "mask"),
        "flow_error": Option(float, "Cellpose's flow threshold, or 0 for none", 0.4, (0, math.inf)),
        "max_overlap": Option(float, "StarDist's NMS threshold", 0.4, (0, 1)),
    }

    def __post_init__(self) -> None:
        if (kind := self.settings["decode"]) not in _DECODERS:
            raise InputError(f"{option('decode')} takes {', '.join(_DECODERS)}; got {kind!r:.40}")
        self._columns: dict[str, None] = {}
        self._threshold = 0.5 if kind == "stardist" else 0.0
        if kind == "mask":
            return
        if self.settings["volumes"]:
            raise InputError(f"{option('volumes')} joins masks, and not the results of {kind}")
        ports = self.recipe.get("outputs", [{}])
        for stage in (s for port in ports for s in port.get("stages", ())):
            if stage["kind"] == "threshold":  # it is for the probability alone
                self._threshold = float(np.ravel(stage["value"])[0])
        kept = [[s for s in port.get("stages", ()) if s["kind"] != "threshold"] for port in ports]
        self.recipe["outputs"] = [p | {"stages": s} for p, s in zip(ports, kept, strict=True)]

    @property
    def columns(self) -> tuple[str, ...]:  # type: ignore[override]
        """They follow the pictures so far, with the places in a stack first."""
        return tuple(sorted(self._columns, key=lambda name: len(name) > 1 and name != "item"))

    def fits(self) -> bool:
        """A mask, or one map of probabilities, that is written to a table."""
        if self.result != "table" or "top" in self.recipe:
            return False
        stages = self._finishing[0].get("stages", ())
        shape = shapes_of(self.net.graph).results[0]
        is_mask = any(s["kind"] == "threshold" or s["value"] == "argmax" for s in stages)
        if shape is None:
            return is_mask
        return len(shape) > 3 and shape[2:] != (1,) * len(shape[2:]) and (is_mask or shape[1] == 1)

    def rows(self, *inputs: Any) -> Found:
        return self.predict(*inputs)

    def write(self, path: Path, *inputs: Any) -> None:
        self.predict(*inputs).save(path)

    def predict(self, *inputs: Any) -> Found:
        inlet = self._pipeline.inlets[0]
        whole = [self._open(source, inlet) for source in inputs[:1]]
        opened = self.opened(*whole, *inputs[1:])
        named, chosen = (x if x.axes else inlet.laid_out(x) for x in (whole[0], opened[0]))
        names = list(map(str, self.settings["measure"]))
        measured = inlet.stacked(picked(named, names)) if names else None
        picture = inlet.stacked(chosen)
        axes = spatial_letters(picture.axes)
        # A result's calibration says where its pixels lie, even after resizing and cropping.
        grid = dict.fromkeys(axes, Scale(1.0)) | dict(picture.calibration)
        opened[0] = replace(opened[0], calibration=grid)
        results = self._pipeline.run(opened, progress=self.progress, lazy=True).values()
        maps = [reordered(y, f"NC{axes}") for y in results if set(axes) <= set(y.axes)]
        if not maps or len(axes) > 3 or maps[0].shape[0] != picture.shape[0]:
            raise InputError("the model's result is no map of the picture, so it has no objects")
        frames, stack, spatial = self._frames(picture)
        scales = _in_one_unit(list(map(picture.measured, spatial)))
        rows, found = [], {}
        for place in np.ndindex(*stack.values()):
            frame = partial(_frame, items=frames[place].tolist(), rank=len(spatial))
            regions, classes = self._regions(
                maps, replace(picture, calibration=grid), frame, scales
            )
            columns = {_PLACES.get(a, a.lower()): k for a, k in zip(stack, place, strict=True)}
            table = _measured(regions, spatial, scales) | classes
            if measured:
                for k, name in enumerate(names):
                    channel = partial(_channel, frame(measured), k)
                    table[f"mean_{name}"] = regions.means(channel).tolist()
            keys, cells = [*columns, *table], zip(*table.values(), strict=True)
            rows += [dict(zip(keys, (*place, *row), strict=True)) for row in cells]
            found[place] = regions
        labels = _labels(found, tuple(stack.values()), regions.shape)
        image = Image(labels, "".join(stack) + spatial, picture.calibration)
        self._columns |= dict.fromkeys(keys)
        file = str(inputs[0]) if isinstance(inputs[0], (str, Path)) else ""
        return Found(rows, keys, file, replace(image, metadata=picture.metadata), picture)

    def _frames(self, picture: Image) -> tuple[Array, dict[str, int], str]:
        """The batch's items for each place in the stack, that stack, and an object's axes."""
        stack = {a: n for a, n in picture.stack.items() if n > 1 or a in "TZ"}
        items = np.arange(picture.shape[0]).reshape(tuple(stack.values()))
        spatial = spatial_letters(picture.axes)
        if not self.settings["volumes"] or "Z" in spatial:
            return items[..., None], stack, spatial
        depth = [a for a in stack if a == "Z"] or [a for a in stack if a in f"N{UNNAMED}"]
        if len(depth) != 1:
            raise InputError(f"{option('volumes')} needs a Z axis: name it with {option('axes')}")
        items = np.moveaxis(items, list(stack).index(depth[0]), -1)
        return items, {a: n for a, n in stack.items() if a != depth[0]}, f"Z{spatial}"

    def _regions(
        self, maps: list[Image], picture: Image, frame: Any, scales: Sequence[Scale]
    ) -> tuple[Regions, dict[str, list[Any]]]:
        """One frame's objects, and the column of their classes if the result has such."""
        kind, shape, classes = self.settings["decode"], frame(picture).shape[1:], None
        if kind == "mask":
            x = frame(on_grid(maps[0], picture))
            channel = self._mask_channel(x.shape[0])
            values = Regions.read(shape, lambda where: _as_mask(_channel(x, channel, where)))
            regions = values.numbered(values.connected(self.settings["connectivity"]))
            classes = values if x.dtype.kind in "iu" else None
        else:
            decoder = self._flows if kind == "cellpose" else self._polygons
            regions = decoding.in_windows(shape, decoder(maps, picture, frame))
        if self.settings["split"]:
            regions = decoding.split(regions, [abs(scale.step) for scale in scales])
        if kind != "mask" or self.settings["split"]:
            regions = regions.numbered(regions.label)
        least = self.settings["min_size"]
        is_kept = regions.areas >= (15 * (kind == "cellpose") if least is None else least)
        if self.settings["drop_border"]:
            low, high = regions.boxes()
            is_kept &= ((low > 0) & (high < shape)).all(1)
        regions = regions.only(is_kept)
        if classes is None:
            return regions, {}
        starts = regions.start[np.unique(regions.label, return_index=True)[1]]
        numbers = classes.label[np.searchsorted(classes.start, starts, "right") - 1].tolist()
        names = dict(enumerate(self.recipe.get("labels", ())))
        return regions, {"class": [names.get(n, n) for n in numbers]}

    def _mask_channel(self, count: int) -> int:
        channel: int | None = self.settings["mask_channel"]
        if (channel is None and count > 1) or (channel or 0) >= count:
            raise InputError(
                f"the result has {count} channel(s): pick one with {option('mask_channel')}, from "
                f"0, or add {option('apply', 'argmax')} or {option('decode')}"
            )
        return channel or 0

    def _flows(self, maps: list[Image], picture: Image, frame: Any) -> Any:
        x = frame(on_grid(maps[0], picture))
        if x.shape[0] != len(x.shape):
            raise InputError(
                f"Cellpose gives a flow for each axis and a logit, not {x.shape[0]} channel(s)"
            )
        steps = round(200 / min(1, self._zoomed(picture).min()))

        def decode(where: Where) -> Array:
            part = _finite(part_of(x, (slice(0, x.shape[0]), *where)))
            error = self.settings["flow_error"]
            return decoding.from_flows(part, where, x.shape[1:], self._threshold, error, steps)

        return decode

    def _polygons(self, maps: list[Image], picture: Image, frame: Any) -> Any:
        arrays = sorted(map(frame, maps[:2]), key=lambda x: x.shape[0])
        is_resized = any(s["kind"] == "resize" for s in self._inputs[0].get("stages", ()))
        counts = [x.shape[0] for x in arrays]
        if len(picture.shape) != 4 or sum(counts) < 4 or counts[:-1] not in ([], [1]) or is_resized:
            raise InputError(
                "StarDist gives a probability and three or more rays, for a 2-D picture that is "
                f"not resized ({option('zoom')} works). This result has {counts} channels"
            )
        # A polygon's centre is the first of the pixels that its place in the result covers.
        pairs = [
            (maps[0].calibration[axis], picture.calibration[axis]) for axis in picture.axes[2:]
        ]
        step = np.array([ours.step / its.step for ours, its in pairs])
        first = np.array([(ours.origin - its.origin) / its.step for ours, its in pairs])
        first, last = first - (step - 1) / 2, np.array(arrays[0].shape[1:]) - 2

        def decode(where: Where) -> Array:
            ends = np.array([[p.start for p in where], [p.stop for p in where]])
            # StarDist takes no centre within two places of the border.
            low, high = np.ceil((ends - first) / step).clip(2, last).astype(int).tolist()
            if min(np.subtract(high, low)) <= 0:
                return np.zeros(sizes(where), np.int32)
            part = tuple(map(slice, low, high))
            scores = _finite(_channel(arrays[0], 0, part))
            is_centre = scores > self._threshold
            x = arrays[-1]
            rays = [_channel(x, k, part)[is_centre] for k in range(len(arrays) == 1, x.shape[0])]
            return decoding.from_polygons(
                (np.argwhere(is_centre) + low) * step + first - ends[0],
                scores[is_centre],
                _finite(np.stack(rays, 1)),
                self._zoomed(picture),
                sizes(where),
                self.settings["max_overlap"],
            )

        return decode

    def _zoomed(self, picture: Image) -> Array:
        factors = self._zoom.factors(picture) if self._zoom else {}
        return np.array([factors.get(axis, 1) for axis in picture.axes[2:]])


_PLACES = {"N": "item", UNNAMED[0]: "item"}


def _frame(image: Image, items: list[int], rank: int) -> Any:
    """These items as channels and then space. Several are the slices of a volume."""
    space = [[axis] for axis in range(2, len(image.shape))]
    first = [[0, 1]] if len(space) == rank else [[1], [0]]
    return regrouped(taken(image.pixels, 0, items), [*first, *space])


def _channel(x: Any, channel: int, where: Where) -> Array:
    return np.asarray(part_of(x, (slice(channel, channel + 1), *where))[0])


def _finite(x: Array) -> Array:
    if not np.isfinite(x).all():
        raise InputError("the result holds NaN or infinity, so it has no objects")
    return x


def _as_mask(x: Array) -> Array:
    if x.dtype.kind != "f":
        return x
    if not -1e-3 <= x.min() <= x.max() <= 1.001:
        raise InputError(
            f"the result has values from {_finite(x).min():.3g} to {x.max():.3g}, which are no "
            f"probabilities: add {option('threshold')}, or {option('apply', 'sigmoid')} for logits"
        )
    return x > 0.5


def _in_one_unit(found: Sequence[Scale | None]) -> list[Scale]:
    """In the unit of X, or else in pixels."""
    scales = [scale for scale in found if scale]
    if len(scales) == len(found):
        unit = scales[-1].unit
        ratios = [1 if s.unit == unit else units.ratio(s.unit, unit) or 0 for s in scales]
        if all(ratios):
            pairs = zip(scales, ratios, strict=True)
            return [Scale(s.step * ratio, unit, s.origin * ratio) for s, ratio in pairs]
    return [_PIXEL] * len(found)


def _measured(regions: Regions, axes: str, scales: Sequence[Scale]) -> dict[str, Any]:
    size, count = abs(math.prod(scale.step for scale in scales)), len(regions.areas)
    table: dict[str, Any] = {"label": range(1, count + 1)}
    table["area" if len(axes) == 2 else "volume"] = (regions.areas * size).tolist()
    for axis, scale, centres in zip(axes, scales, regions.centroids(), strict=True):
        table[f"centroid_{axis.lower()}"] = (scale.origin + scale.step * centres).tolist()
    return table | {"unit": [scales[-1].unit] * count}


def _labels(found: Mapping[Shape, Regions], stack: Shape, shape: Shape) -> Lazy:
    def part(where: Where) -> Array:
        block = np.empty(sizes(where), np.int32)
        for index in np.ndindex(block.shape[: len(stack)]):
            place = tuple(k + p.start for k, p in zip(index, where, strict=False))
            block[index] = found[place][where[len(stack) :]]
        return block

    return Lazy((*stack, *shape), np.dtype(np.int32), part)
