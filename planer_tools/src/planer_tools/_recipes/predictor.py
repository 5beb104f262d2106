"""Chooses the task for a net, its recipe and the result that is wanted, and runs it."""

import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from planer_core import InputError, Net, PluginError
from planer_core.tools import registry
from planer_tools._errors import option
from planer_tools._files import protect_inputs, protect_unnamed, sign_results
from planer_tools._images import FORMATS, name_and_suffix
from planer_tools._recipes.classes import Classes
from planer_tools._recipes.options import changed, stored_recipe
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.schema import task_in
from planer_tools._recipes.task import AUTO, TASKS, Task, task_named, task_of
from planer_tools._tiling import narrowed


def predict(net: Net, *pictures: Any, out: Any = None, raw: bool = False, **options: Any) -> Any:
    """Run a net as its recipe says, on one picture for each of its inputs.

    A picture is a path, a Pillow image or an array. An array of uint8 or uint16 counts as a
    picture file would, and any other keeps its values.

    The result is what `planer run` writes to `.npy`, in the structure of the net's outputs. A
    detector gives its `Detections`, and `top=K` gives the best classes as a list of dicts. With
    `out`, the path of a picture, array or Zarr folder, the result is written there instead, along
    with its axes and calibration.

    `options` are the flags of `planer run`, as in `channels="DAPI", threshold=0.5`. Each replaces
    its own part of the recipe, and `raw=True` ignores the recipe. A plugin's task has its own
    inputs, options and result.
    """
    if not isinstance(net, Net):
        raise InputError(f"predict takes a Net, not {type(net).__name__}: use read_net first")
    if not isinstance(options.get("series"), int | None):
        raise InputError(f"series must be an int, and is {options['series']!r:.60}")
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out must be the path of a file, not {type(out).__name__}")
    if out is None:
        found = chosen_task(net, options, raw=raw).predict(*pictures)
        if not isinstance(found, Iterator):
            return found
        pieces = list(found)
        return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces
    path = Path(os.fsdecode(out))
    if (suffix := name_and_suffix(path)[1]) not in FORMATS:
        raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(FORMATS)}")
    task = chosen_task(net, options, suffix, raw=raw)
    files, named = task.files(path), () if task.takes == "text" else pictures
    protect_inputs([Path(p) for p in named if isinstance(p, (str, os.PathLike))], files)
    protect_unnamed(files, path)
    task.write(path, *pictures)
    sign_results(files)
    return None


def chosen_task(
    net: Net, options: Mapping[str, Any], result: str | None = None, *, raw: bool = False
) -> Task:
    """The task that the recipe or the options name, or else one that fits. See `Task.result`."""
    if raw and "recipe" in net.meta:  # a task could read it
        net = Net.from_graph(replace(net.graph, meta={}))
    recipe = changed(net, stored_recipe(net), {k: v for k, v in options.items() if k != "series"})
    if options.get("margin") is not None and "tile" not in recipe["sizing"]:
        raise InputError(f"{option('margin')} needs {option('tile')}")
    used = narrowed(net, recipe["select"]) if "select" in recipe else net

    def made(kind: type[Task], own: Mapping[str, Any]) -> Task:
        settings = {key: own.get(key, each.default) for key, each in kind.options.items()}
        return kind(used, net, recipe, options, settings, result)

    if (name := task_in(recipe)) and (kind := task_named(name)):
        return made(kind, recipe[name])
    is_listed = result == "table" or (result is None and options.get("top"))
    for plugin in registry().named(TASKS, AUTO) if is_listed or not raw else ():
        try:
            if (task := made(task_of(plugin), {})).fits():
                return task
        except PluginError as error:
            warnings.warn(str(error), stacklevel=1)
    return made(Classes if is_listed else PictureTask, {})
