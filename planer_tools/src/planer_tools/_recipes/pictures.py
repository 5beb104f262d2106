"""Pictures to pictures: the task that others build on, with its tiles and calibration."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from planer_core import InputError, Net, Value, map_leaves
from planer_core.tools import Names
from planer_layers_basic.graphs import shapes_of
from planer_tools._errors import option
from planer_tools._images import Image, Pipeline, Port, name_and_suffix, open_image, write_npz
from planer_tools._images.arranging import Inlet, unstacked
from planer_tools._images.image import UNNAMED
from planer_tools._images.opening import channel_names
from planer_tools._images.stages import Stage, staged
from planer_tools._images.zooming import Zoom
from planer_tools._recipes.labels import names_of_classes
from planer_tools._recipes.options import output_position
from planer_tools._recipes.task import Task
from planer_tools._tiling import Sizing
from planer_tools._tiling.results import captured

# What programs call a channel that nobody has named. ImageJ labels a plane with its file's name.
_NO_NAME = re.compile(
    r"((c|ch|chan|channel|band|input|image|raw|raw.intensity|intensity|gr[ae]y)?[\s_:#-]*\d{0,2})"
    r"(:\d+)?|[ctz]:\d+/\d+.*|.*\.(tiff?|png|jpe?g)"
)


class PictureTask(Task):
    """Runs the net on pictures, as the recipe prepares, cuts and finishes them."""

    takes = "pictures"

    def predict(self, *inputs: Any) -> Any:
        keeps_axes = self.given.get("keep_axes")
        found = (unstacked(y) if keeps_axes else y.pixels for y in self.run(*inputs).values())
        return map_leaves(self.net.graph.outputs, Value, lambda _: next(found))

    @property
    def writes_outputs(self) -> bool:
        """Whether a file gets the net's own outputs."""
        return type(self).write is PictureTask.write

    def files(self, path: Path) -> list[Path]:
        """Several outputs share a `.npz` file. Otherwise each has its own, as `NAME.key.tif`."""
        stem, suffix = name_and_suffix(path)
        if not self.writes_outputs or len(self.outputs) == 1 or suffix == "npz":
            return [path]
        taken = Names()
        # Keys come from the model file, so they must not be able to name another folder.
        tags = [taken.claim(re.sub(r"[^\w-]", "_", name)) for name in self.outputs]
        return [path.with_name(f"{stem}.{tag}{path.name[len(stem) :]}") for tag in tags]

    def write(self, path: Path, *inputs: Any) -> None:
        if path.suffix.lower() == ".npz":
            write_npz(path, {name: y.pixels for name, y in self.run(*inputs).items()})
        else:
            self.run(*inputs, out=dict(zip(self.outputs, self.files(path), strict=True)))

    def run(self, *inputs: Any, out: Mapping[str, Path] | None = None) -> dict[str, Image]:
        """The finished outputs by name, but for those that `out` streams into files."""
        images, limits = self.opened(*inputs), self.recipe.get("range")
        found = self._pipeline.run(images, out=out, limits=limits, progress=self.progress)
        return {name: found[name] for name in self.outputs if name not in (out or ())}

    def opened(self, *inputs: Any) -> list[Image]:
        """The pictures with the axes and channels that the recipe gives, and no stage applied."""
        if len(inputs) != len(self._inputs):
            raise InputError(f"the net takes {len(self._inputs)} input(s), and got {len(inputs)}")
        images = map(self._open, inputs, self._pipeline.inlets)
        return list(map(self._picked, images, self._inputs, self._pipeline.inlets))

    def planes(self, *inputs: Any, stages: Sequence[Stage] = ()) -> Image:
        """One picture as NCYX after these stages, for a task that calls the net itself."""
        if self._zoom:
            raise InputError(f"this task sizes a picture itself: drop {option(self._zoom.name)}")
        [image], inlet = self.opened(*inputs), Inlet(self.net.graph, 0, "NCYX")
        image = inlet.arranged(image) if image.axes else inlet.laid_out(image)
        if len(image.shape) != 4:
            raise InputError(f"an array of shape {image.shape} is no picture")
        return staged(image, stages)

    def labels(self, count: int) -> Sequence[str]:
        """The recipe's name for each of this many classes."""
        return names_of_classes(self.recipe.get("labels"), count)

    def check(self) -> None:
        self._pipeline.check()
        if "labels" in self.recipe and len(self.outputs) == 1:
            shape = shapes_of(self.net.graph).results[0]
            if shape and len(shape) == 2 and shape[1]:
                self.labels(shape[1])

    @property
    def outputs(self) -> list[str]:
        return self._pipeline.outputs

    @cached_property
    def _inputs(self) -> list[dict[str, Any]]:
        return _input_ports(self.net, self.recipe.get("inputs", [{}]))

    @cached_property
    def _finishing(self) -> list[dict[str, Any]]:
        ports: list[dict[str, Any]] = self.recipe.get("outputs", [{}])
        if "select" in self.recipe:
            return [_nth(ports, output_position(self.whole, self.recipe["select"]) or 0)]
        return ports

    @property
    def _zoom(self) -> Zoom | None:
        values = self.recipe.get("zoom"), self.recipe.get("pixel_size")
        return Zoom(*values) if any(values) else None

    @cached_property
    def _pipeline(self) -> Pipeline:
        named = {"channels": self.recipe.get("labels", ())}  # a map has a channel for each class
        count = len(self.net.graph.results)
        return Pipeline(
            self.net,
            inputs=[Port(**port) for port in self._inputs],
            outputs=[Port(**named | _nth(self._finishing, n)) for n in range(count)],
            sizing=Sizing(**self.recipe.get("sizing", {})),
            zoom=self._zoom,
        )

    @property
    def _has_pictures(self) -> bool:
        return any(inlet.takes_pictures for inlet in self._pipeline.inlets)

    def _open(self, source: Any, inlet: Inlet) -> Image:
        """With its axes, and all of its channels."""
        has_pictures = self._has_pictures
        if has_pictures and not inlet.takes_pictures:  # axes and channels are for the others
            return open_image(source)
        is_picture = getattr(getattr(source, "dtype", None), "name", "") in ("uint8", "uint16")
        axes, usual = self.given.get("axes"), self.recipe.get("file_axes", "")
        image = open_image(
            source,
            axes=axes,
            series=self.given.get("series"),
            as_picture=is_picture and has_pictures,
            label_type=inlet.label_type,
        )
        is_ambiguous = not image.axes or set(image.axes) & set(UNNAMED)
        if axes is None and is_ambiguous and len(usual) == len(image.shape) > 0:
            image = open_image(image, axes=usual)
        return image

    def _picked(self, image: Image, port: dict[str, Any], inlet: Inlet) -> Image:
        channels = port.get("channels", []) * (inlet.takes_pictures or not self._has_pictures)
        if channels and (self.given.get("channels") is not None or _can_pick(image, channels)):
            return open_image(image, channels=channels)
        if _names_conflict(channels, image.channels):
            raise InputError(
                f"the model is for the channels {', '.join(channels)}, and it has "
                f"{', '.join(image.channels)}: say which to take, in order, with "
                f"{option('channels')}"
            )
        return image


def _input_ports(net: Net, given: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One port for each input. Stages that all share are for the pictures, if there are any."""
    graph = captured(net)
    ports = [_nth(given, n) for n in range(len(graph.inputs))]
    if len(given) > 1 or len(ports) == 1:
        return ports
    are_pictures = [
        Inlet(graph, n, port.get("axes")).takes_pictures for n, port in enumerate(ports)
    ]
    return [given[0] if each or not any(are_pictures) else {} for each in are_pictures]


def _names_conflict(wanted: Sequence[str], found: Sequence[str]) -> bool:
    """Whether taking the channels as they come would give one in the place of another."""
    wanted, found = ([name.strip().lower() for name in names] for names in (wanted, found))
    if len(found) == 1:  # it is repeated as grey
        if wanted in (["red", "green", "blue"], ["r", "g", "b"]):
            return False
        found = [*found] * len(wanted)
    return any(
        ours != theirs
        and not _NO_NAME.fullmatch(theirs)
        and (theirs in wanted or not _NO_NAME.fullmatch(ours))
        for ours, theirs in zip(wanted, found, strict=False)
    )


def _can_pick(image: Image, channels: list[str]) -> bool:
    """Whether it has all of a recipe's channels, by name or by number."""
    count = image.sizes.get("C", image.sizes.get("S", 0))
    known = {name.strip().lower() for name in channel_names(image)} | set(map(str, range(count)))
    return known.issuperset(name.strip().lower() for name in channels)


def _nth(ports: list[dict[str, Any]], position: int) -> dict[str, Any]:
    """The last one stands for all that follow."""
    return ports[min(position, len(ports) - 1)]
