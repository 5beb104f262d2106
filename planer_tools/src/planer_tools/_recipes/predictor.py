"""Runs a net by its recipe, from pictures to arrays, classes or boxes."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from planer_core import Array, InputError, Net, Value, map_leaves
from planer_core.tools import Names, with_shapes
from planer_tools._files import protect_inputs, protect_unnamed, sign_results
from planer_tools._images import (
    FORMATS,
    Image,
    Pipeline,
    Port,
    name_and_suffix,
    open_image,
    write_npz,
)
from planer_tools._images.arranging import Inlet
from planer_tools._images.image import UNNAMED
from planer_tools._images.opening import channel_names
from planer_tools._recipes import boxes
from planer_tools._recipes.labels import names_of_classes
from planer_tools._recipes.options import changed, output_position, stored_recipe, without_stage
from planer_tools._recipes.tables import Row, best_classes
from planer_tools._tiling import Sizing, narrowed
from planer_tools._tiling.results import captured

Task = Literal["arrays", "classes", "boxes"]
# For each file to write, the names of the outputs that it holds.
Targets = dict[Path, list[str]]
_Progress = Callable[[int, int], object]

_DEFAULT_TOP = 5
# What programs call a channel that nobody has named. ImageJ labels a plane with its file's name.
_NO_NAME = re.compile(
    r"((c|ch|chan|channel|band|input|image|raw|raw.intensity|intensity|gr[ae]y)?[\s_:#-]*\d{0,2})"
    r"(:\d+)?|[ctz]:\d+/\d+.*|.*\.(tiff?|png|jpe?g)"
)


def predict(net: Net, *pictures: Any, out: Any = None, raw: bool = False, **options: Any) -> Any:
    """Run a net as its recipe says, on one picture for each of its inputs.

    A picture is a path, a Pillow image or an array. An array of uint8 or uint16 counts as a
    picture file would, and any other keeps its values.

    The result is what `planer run` writes to `.npy`, in the structure of the net's outputs. A
    detector gives its `Detections`, and `top=K` gives the best classes as a list of dicts. With
    `out`, the path of a picture, array or Zarr folder, the result is written there instead, along
    with its axes and calibration.

    `options` are the flags of `planer run`, as in `channels="DAPI", threshold=0.5`. Each replaces
    its own part of the recipe, and `raw=True` ignores the recipe.
    """
    if not isinstance(net, Net):
        raise InputError(f"predict takes a Net, not {type(net).__name__}: use read_net first")
    series = options.pop("series", None)
    if not isinstance(series, int | None):
        raise InputError(f"series must be an int, and is {series!r:.60}")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be the path of a file, not {type(out).__name__}")
    predictor = Predictor(net, options, raw=raw, series=series)
    if out is not None:
        path = Path(os.fsdecode(out))
        if (suffix := name_and_suffix(path)[1]) not in FORMATS:
            raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(FORMATS)}")
        task = predictor.task(suffix)
        files = targets(path, ["boxes"] if task == "boxes" else predictor.outputs)
        protect_inputs([Path(p) for p in pictures if isinstance(p, (str, os.PathLike))], files)
        protect_unnamed(files, path)
        predictor.run(task, pictures, files)
        sign_results(files)
        return None
    if predictor.is_detector:
        return predictor.finder.detections(*predictor.opened(pictures))
    if options.get("top"):
        return predictor.run(predictor.task(None), pictures, {})
    arrays = iter(predictor.arrays(pictures, {}).values())
    return map_leaves(predictor.net.graph.outputs, Value, lambda _: next(arrays))


def targets(path: Path, outputs: list[str]) -> Targets:
    """Several outputs share a `.npz` file. Otherwise each has its own, as `NAME.key.tif`."""
    stem, suffix = name_and_suffix(path)
    if len(outputs) == 1 or suffix == "npz":
        return {path: outputs}
    taken = Names()
    # Keys come from the model file, so they must not be able to name another folder.
    tags = [taken.claim(re.sub(r"[^\w-]", "_", name)) for name in outputs]
    return {
        path.with_name(f"{stem}.{tag}{path.name[len(stem) :]}"): [name]
        for tag, name in zip(tags, outputs, strict=True)
    }


class Predictor:
    """A net with the recipe in force: its own, unless `raw`, as the options change it."""

    def __init__(
        self, net: Net, options: Mapping[str, Any], *, raw: bool = False, series: int | None = None
    ) -> None:
        if raw and "recipe" in net.meta:  # a detector would read it
            net = Net.from_graph(replace(net.graph, meta={}))
        self.recipe = changed(net, stored_recipe(net), options)
        if options.get("margin") is not None and "tile" not in self.recipe["sizing"]:
            raise InputError("--margin needs --tile")
        self._raw, self._series, self._options = raw, series, options
        ports = self.recipe.get("outputs", [{}])
        self._is_inner = False
        if "select" in self.recipe:
            position = output_position(net, self.recipe["select"])
            ports, self._is_inner = [_nth(ports, position or 0)], position is None
            net = narrowed(net, self.recipe["select"])
        self.net = net
        if "outputs" in self.recipe and options.get("threshold") is None and self._seems_a_detector:
            # Its own threshold is for the scores of boxes, and not for the network's output.
            ports = [without_stage(port, "threshold") for port in ports]
        self._inputs = _input_ports(net, self.recipe.get("inputs", [{}]))
        self._finishing = ports[0].get("stages", ())
        named = {"channels": self.recipe.get("labels", ())}  # a map has a channel for each class
        self._pipeline = Pipeline(
            net,
            inputs=[Port(**port) for port in self._inputs],
            outputs=[Port(**named | _nth(ports, n)) for n in range(len(net.graph.results))],
            sizing=Sizing(**self.recipe.get("sizing", {})),
        )
        self.outputs = self._pipeline.outputs

    @property
    def is_detector(self) -> bool:
        return "boxes" in self.recipe or (not self._raw and boxes.has_yolo_layers(self.net))

    @cached_property
    def _seems_a_detector(self) -> bool:
        return self.is_detector or (not self._raw and boxes.gives_rows(self.net, unlike_a_map=True))

    @cached_property
    def finder(self) -> boxes.Finder:
        return boxes.Finder(self.net, self.recipe)

    @cached_property
    def _meaning(self) -> str:
        """What the first output holds, whatever the input."""
        from planer_tools._recipes.scores import meaning_of  # it needs the basic layers

        if any(stage["value"] in ("sigmoid", "softmax") for stage in self._finishing):
            return "probabilities"
        if "logits" in self.recipe:
            return "logits" if self.recipe["logits"] else "probabilities"
        is_0_to_1 = self._pipeline.inlets[0].takes_pictures and not self._inputs[0].get("stages")
        found = meaning_of(captured(self.net), "probabilities" if is_0_to_1 else "logits")
        return "features" if self._is_inner and found == "logits" else found

    def check(self) -> None:
        """Raise now what every picture would raise later, so that the author hears of it."""
        if "boxes" in self.recipe:
            _ = self.finder
            return
        self._pipeline.check()
        if "labels" in self.recipe and len(self.outputs) == 1:
            shape = with_shapes(self.net.graph).results[0].shape or ()
            if len(shape) == 2 and shape[1]:
                names_of_classes(self.recipe["labels"], shape[1])

    def task(self, file_format: str | None) -> Task:
        """What a result of this format holds. None stands for a table."""
        if file_format is None:
            if self.is_detector or boxes.gives_rows(self.net):
                return "boxes"
            if len(self.outputs) > 1:
                raise InputError(f"pick the class scores with --select: {', '.join(self.outputs)}")
            if self._meaning == "features" and not self.recipe.keys() & {"top", "labels"}:
                raise InputError(
                    "the result holds features, not class scores: write it to .npy, or add --top "
                    "or --labels if it does hold a logit for each class"
                )
            return "classes"
        wants_values = self.recipe.keys() & {"select", "range"} or self._options.get("apply")
        if file_format not in boxes.DRAWN_FORMATS or wants_values:
            return "arrays"
        return "boxes" if self._seems_a_detector else "arrays"

    def run(
        self, task: Task, sources: Sequence[Any], files: Targets, progress: _Progress | None = None
    ) -> list[Row]:
        """Write the files, or return a row for each class or box."""
        if task == "boxes":
            [image] = self.opened(sources)
            for path in files:
                self.finder.draw(image, path)
            return [] if files else self.finder.rows(image)
        arrays = self.arrays(sources, files, progress)
        if task == "arrays":
            return []
        top = self.recipe.get("top", _DEFAULT_TOP)
        are_logits = self._meaning != "probabilities"
        return best_classes(arrays[self.outputs[0]], top, self.recipe.get("labels"), are_logits)

    def arrays(
        self, sources: Sequence[Any], files: Targets, progress: _Progress | None = None
    ) -> dict[str, Array]:
        """Write the files, and return the outputs that did not go straight into one."""
        archives = [path for path in files if path.suffix.lower() == ".npz"]
        streamed = {names[0]: path for path, names in files.items() if path not in archives}
        limits = self.recipe.get("range")
        results = self._pipeline.run(
            self.opened(sources), out=streamed, limits=limits, progress=progress
        )
        arrays = {name: results[name].pixels for name in self.outputs if name not in streamed}
        for path in archives:
            write_npz(path, arrays)
        return arrays

    def opened(self, sources: Sequence[Any]) -> list[Image]:
        if len(sources) != len(self._inputs):
            raise InputError(f"the net takes {len(self._inputs)} input(s), and got {len(sources)}")
        return list(map(self._open, sources, self._inputs, self._pipeline.inlets))

    def _open(self, source: Any, port: dict[str, Any], inlet: Inlet) -> Image:
        has_pictures = any(each.takes_pictures for each in self._pipeline.inlets)
        if has_pictures and not inlet.takes_pictures:  # axes and channels are for the others
            return open_image(source)
        is_picture = getattr(getattr(source, "dtype", None), "name", "") in ("uint8", "uint16")
        axes, usual = self._options.get("axes"), self.recipe.get("file_axes", "")
        image = open_image(
            source,
            axes=axes,
            series=self._series,
            as_picture=is_picture and has_pictures,
            label_type=inlet.label_type,
        )
        is_ambiguous = not image.axes or set(image.axes) & set(UNNAMED)
        if axes is None and is_ambiguous and len(usual) == len(image.shape) > 0:
            image = open_image(image, axes=usual)
        channels = port.get("channels", [])
        if channels and (self._options.get("channels") is not None or _can_pick(image, channels)):
            return open_image(image, channels=channels)
        if _names_conflict(channels, image.channels):
            raise InputError(
                f"the model is for the channels {', '.join(channels)}, and it has "
                f"{', '.join(image.channels)}: say which to take, in order, with --channels"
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
