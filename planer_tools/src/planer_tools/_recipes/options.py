"""Changes a recipe by options, which are the flags of `planer run` with underscores."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planer_core import InputError, ModelError, Net, named_leaves
from planer_tools._images import staged_order
from planer_tools._recipes.labels import read_labels
from planer_tools._recipes.schema import Recipe, checked, plain
from planer_tools._tiling import narrowed

_Stage = dict[str, Any]

_INPUT_STAGES = ("bgr", "scale", "resize", "crop", "normalize", "mean", "std", "clip")
_OUTPUT_STAGES = ("apply", "threshold")
# Options that set another key of a stage than its value, and the values that use it if not all do.
_STAGE_KEYS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "interpolation": ("resize", "method", ()),
    "normalize_over": ("normalize", "over", ("minmax", "percentile", "standard")),
    "percentiles": ("normalize", "percentiles", ("percentile",)),
}
_SIZING = ("tile", "margin", "window", "overlap", "step", "pad")
_BOXES = ("layout", "convention", "stretch", "iou")
_AS_THEY_ARE = ("description", "license", "select", "labels", "logits", "top", "range", "format")
# What an option displaces in a recipe, besides its own kind.
_DISPLACES = {
    "scale": ("depth",),
    "normalize": ("mean", "std"),
    **dict.fromkeys(("tile", "margin"), ("window", "overlap")),
    **dict.fromkeys(("window", "overlap"), ("tile", "margin")),
    "step": ("minimum",),
    "pad": ("fill",),
}
OPTIONS = (
    *("axes", "channels", "model_axes", *_INPUT_STAGES, *_STAGE_KEYS),
    *(*_SIZING, *_OUTPUT_STAGES, *_BOXES, *_AS_THEY_ARE),
)


def set_recipe(net: Net, recipe: Mapping[str, Any] | None = None, /, **options: Any) -> None:
    """Store how a net is used, for `predict` and `planer run`. `net.save` keeps it.

    `options` are the flags of `planer run`, as in `scale=1, normalize="percentile", labels=[...]`.
    They change the net's own recipe, or `recipe` if that is given. `{}` starts from nothing.
    """
    if not isinstance(net, Net):
        raise InputError(f"set_recipe takes a Net, not {type(net).__name__}: use read_net first")
    made = changed(net, stored_recipe(net) if recipe is None else checked(recipe), options)
    if "select" in made:
        narrowed(net, made["select"])
    net.meta.pop("recipe", None)
    if made:
        net.meta["recipe"] = made


def stored_recipe(net: Net) -> Recipe:
    try:
        return checked(net.meta.get("recipe", {}))
    except InputError as error:
        raise ModelError(
            f"the model's recipe is damaged, or is for a newer Planer (--raw ignores it): {error}"
        ) from None


def output_position(net: Net, name: str) -> int | None:
    """Which of the net's outputs `--select NAME` is. None if it names a layer."""
    keys = [key for key, _ in named_leaves(net.graph.outputs)]
    positions = {str(n): n for n in range(len(keys))} | {key: n for n, key in enumerate(keys)}
    return positions.get(name)


def changed(net: Net, recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """A new recipe, in which each option that is not None has replaced the part of its kind."""
    given, made = spelled_out(options), dict(recipe)
    if "select" in given and output_position(net, given["select"]) is None:
        # What finishes and names the outputs does not suit a layer on the way to them.
        of_outputs = "outputs", "labels", "logits", "top", "boxes", "range"
        made = {key: value for key, value in made.items() if key not in of_outputs}
    if given.get("apply") or given.get("threshold", False) is not False:
        made.pop("range", None)  # it was for the values that these replace
    made |= {key: given[key] for key in _AS_THEY_ARE if key in given}
    if "axes" in given:
        made["file_axes"] = given["axes"]
    made["inputs"] = [_input(port, given) for port in made.get("inputs") or [{}]]
    made["outputs"] = [_output(port, given) for port in made.get("outputs") or [{}]]
    made["sizing"] = _sizing(made.get("sizing", {}), given)
    if "boxes" in made or given.keys() & _BOXES:
        made["boxes"] = made.get("boxes", {}) | {key: given[key] for key in _BOXES if key in given}
    return checked({key: value for key, value in made.items() if value not in ({}, [{}])})


def spelled_out(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as the plain data that a recipe holds."""
    if unknown := sorted(options.keys() - OPTIONS):
        raise InputError(f"{unknown[0]!r} is not an option. These are: {', '.join(OPTIONS)}")
    given = {key: value for key, value in options.items() if value is not None}
    if isinstance(given.get("labels"), (str, os.PathLike)):
        given["labels"] = read_labels(Path(given["labels"]))
    given = dict(plain(given))
    if "channels" in given:
        channels = given["channels"]
        given["channels"] = list(map(str, channels if isinstance(channels, list) else [channels]))
    if isinstance(given.get("model_axes"), str):
        given["model_axes"] = given["model_axes"].upper()
    if "select" in given:
        given["select"] = str(given["select"])
    if given.get("normalize") == "imagenet" and given.keys() & {"mean", "std"}:
        raise InputError("--normalize imagenet sets --mean and --std: give one or the other")
    return given


def _displaced(given: Mapping[str, Any]) -> set[str]:
    return {kind for option in given for kind in _DISPLACES.get(option, ())}


def _input(port: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    stages = [stage for stage in port.get("stages", ()) if stage["kind"] not in _displaced(given)]
    if given.keys() & {"mean", "std"}:
        stages = _ready_for_numbers(stages, given)
    elif given.get("normalize") in ("standard", "imagenet"):
        for bits in (stage["value"] for stage in stages if stage["kind"] == "depth"):
            raise InputError(
                f"the model takes values of {bits} bits, and --normalize {given['normalize']} "
                "gives values around 0: use percentile or minmax, or add --raw"
            )
    stages = _with_stages(stages, _INPUT_STAGES, given)
    for option in given.keys() & _STAGE_KEYS:
        kind, key, values = _STAGE_KEYS[option]
        own = [stage["value"] for stage in stages if stage["kind"] == kind]
        if not any(not values or value in values for value in own):
            needed = f"--{kind} {'|'.join(values)}".rstrip()
            raise InputError(f"--{option.replace('_', '-')} needs {needed}")
        stages = [{**s, key: given[option]} if s["kind"] == kind else s for s in stages]
    port = {**port, "stages": stages}
    if "model_axes" in given:
        port["axes"] = given["model_axes"]
    if "channels" in given:
        port["channels"] = given["channels"]
    return {key: value for key, value in port.items() if value}


def _ready_for_numbers(stages: list[_Stage], given: Mapping[str, Any]) -> list[_Stage]:
    """`mean` and `std` replace the recipe's numbers or, if it has none, its normalisation."""
    if any(stage["kind"] in ("mean", "std") for stage in stages):
        return stages
    is_imagenet = any(stage["value"] == "imagenet" for stage in stages)
    if is_imagenet and not given.keys() >= {"mean", "std"}:
        raise InputError("to replace the recipe's --normalize imagenet, give both --mean and --std")
    return [stage for stage in stages if stage["kind"] != "normalize"]


def without_stage(port: dict[str, Any], kind: str) -> dict[str, Any]:
    return {**port, "stages": [stage for stage in port.get("stages", ()) if stage["kind"] != kind]}


def _output(port: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("apply") == "argmax":  # it makes the decision that a threshold made
        port = without_stage(port, "threshold")
    port = {**port, "stages": _with_stages(port.get("stages", []), _OUTPUT_STAGES, given)}
    return {key: value for key, value in port.items() if value}


def _with_stages(
    stages: list[_Stage], kinds: tuple[str, ...], given: Mapping[str, Any]
) -> list[_Stage]:
    """A new stage takes the place of those of its kind, or else its usual one. False removes it."""
    for kind in filter(given.__contains__, kinds):
        own = [n for n, stage in enumerate(stages) if stage["kind"] == kind]
        up_to_it = staged_order[: staged_order.index(kind)]
        earlier = [n for n, stage in enumerate(stages) if stage["kind"] in up_to_it]
        place = own[0] if own else max(earlier, default=-1) + 1
        method = stages[place] if own and kind == "resize" else {}
        new = [] if given[kind] is False else [{**method, "kind": kind, "value": given[kind]}]
        stages = stages[:place] + new + [s for s in stages[place:] if s["kind"] != kind]
    return stages


def _sizing(sizing: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    sizing = {key: value for key, value in sizing.items() if key not in _displaced(given)}
    return sizing | {key: given[key] for key in _SIZING if key in given}
