"""Changes a recipe by options, which are the flags of `planer run` with underscores."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planer_core import InputError, ModelError, Net, named_leaves
from planer_tools._errors import option
from planer_tools._images import staged_order
from planer_tools._recipes.labels import read_labels
from planer_tools._recipes.schema import Recipe, checked, plain, task_in
from planer_tools._recipes.task import options_of, task_names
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
_SIZING = ("tile", "margin", "window", "overlap", "blend", "step", "pad")
_ZOOMS = ("pixel_size", "zoom")
_AS_THEY_ARE = ("description", "license", "select", "labels", "logits", "top", "range", "format")
# What an option displaces in a recipe, besides its own kind.
_DISPLACES = {
    "scale": ("depth",),
    "normalize": ("mean", "std"),
    **dict.fromkeys(("tile", "margin"), ("window", "overlap", "blend")),
    **dict.fromkeys(("window", "overlap"), ("tile", "margin")),
    "step": ("minimum",),
    "pad": ("fill",),
}
OPTIONS = (
    *("axes", "channels", "model_axes", *_INPUT_STAGES, *_STAGE_KEYS),
    *(*_ZOOMS, *_SIZING, *_OUTPUT_STAGES, *_AS_THEY_ARE),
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
            "the model's recipe is damaged, or is for a plugin or a newer Planer "
            f"({option('raw', True)} ignores it): {error}"
        ) from None


def output_position(net: Net, name: str) -> int | None:
    """Which of the net's outputs `select=NAME` is. None if it names a layer."""
    keys = [key for key, _ in named_leaves(net.graph.outputs)]
    positions = {str(n): n for n in range(len(keys))} | {key: n for n, key in enumerate(keys)}
    return positions.get(name)


def changed(net: Net, recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """A new recipe, in which each option that is not None has replaced the part of its kind."""
    given, made = spelled_out(options), dict(recipe)
    if "select" in given and output_position(net, given["select"]) is None:
        # What finishes and names the outputs does not suit a layer on the way to them.
        of_outputs = "outputs", "labels", "logits", "top", "range", task_in(made)
        made = {key: value for key, value in made.items() if key not in of_outputs}
    if given.get("apply") or given.get("threshold", False) is not False:
        made.pop("range", None)  # it was for the values that these replace
    made |= {key: given[key] for key in _AS_THEY_ARE if key in given}
    if "pixel_size" in given:
        made.pop("zoom", None)
    made |= {key: {} if given[key] is False else given[key] for key in _ZOOMS if key in given}
    if "axes" in given:
        made["file_axes"] = given["axes"]
    made["inputs"] = [_input(port, given) for port in made.get("inputs") or [{}]]
    made["outputs"] = [_output(port, given) for port in made.get("outputs") or [{}]]
    made["sizing"] = _sizing(made.get("sizing", {}), given)
    own = _task(made.pop(name, {}) if (name := task_in(made)) else {}, name, given)
    return checked({key: value for key, value in made.items() if value not in ({}, [{}])} | own)


def _task(stored: dict[str, Any], name: str | None, given: Mapping[str, Any]) -> Recipe:
    """The task's part of a recipe. `NAME=True` names a task, and so do options that only it has."""
    rest = {key: value for key, value in given.items() if key not in OPTIONS}
    switches = {key: rest.pop(key) for key in list(rest) if key in task_names()}
    if wrong := [key for key, value in switches.items() if not isinstance(value, bool)]:
        raise InputError(f"{option(wrong[0])} names a task, so it takes True or False")
    named = [key for key in switches if switches[key]]
    if name and not named and name not in switches:
        named = [name]
    if rest:
        offered = options_of(named or task_names())
        named = named or [key for key in offered if rest.keys() <= offered[key].keys()]
        known = dict.fromkeys([*OPTIONS, *(key for each in offered.values() for key in each)])
        if not named or (offered and rest.keys() - known):
            stray = min(rest.keys() - known or rest)
            raise InputError(f"{stray!r} is not an option here. These are: {', '.join(known)}")
    if len(named) > 1:
        raise InputError(f"name one task: {' or '.join(map(option, named))}")
    return {key: (stored if key == name else {}) | rest for key in named}


def spelled_out(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, as the plain data that a recipe holds."""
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
        raise InputError(
            f"{option('normalize', 'imagenet')} sets {option('mean')} and {option('std')}: give "
            "one or the other"
        )
    return given


def _displaced(given: Mapping[str, Any]) -> set[str]:
    return {kind for name in given for kind in _DISPLACES.get(name, ())}


def _input(port: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    stages = [stage for stage in port.get("stages", ()) if stage["kind"] not in _displaced(given)]
    if given.keys() & {"mean", "std"}:
        stages = _ready_for_numbers(stages, given)
    elif given.get("normalize") in ("standard", "imagenet"):
        for bits in (stage["value"] for stage in stages if stage["kind"] == "depth"):
            raise InputError(
                f"the model takes values of {bits} bits, and "
                f"{option('normalize', given['normalize'])} gives values around 0: use percentile "
                f"or minmax, or add {option('raw', True)}"
            )
    stages = _with_stages(stages, _INPUT_STAGES, given)
    for name in given.keys() & _STAGE_KEYS:
        kind, key, values = _STAGE_KEYS[name]
        own = [stage["value"] for stage in stages if stage["kind"] == kind]
        if not any(not values or value in values for value in own):
            needed = option(kind, "|".join(values) or None)
            raise InputError(f"{option(name)} needs {needed}")
        stages = [{**s, key: given[name]} if s["kind"] == kind else s for s in stages]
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
        raise InputError(
            f"to replace the recipe's {option('normalize', 'imagenet')}, give both "
            f"{option('mean')} and {option('std')}"
        )
    return [stage for stage in stages if stage["kind"] != "normalize"]


def _output(port: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("apply") == "argmax":  # it makes the decision that a threshold made
        given = {"threshold": False, **given}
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
