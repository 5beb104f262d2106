"""Chooses the task for a net, its recipe and the result that is wanted, and runs it."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from planer_core import InputError, Net, PluginError, leaves
from planer_core.tools import registry
from planer_tools._errors import option
from planer_tools._files import protect_inputs, protect_unnamed, sign_results
from planer_tools._images import FORMATS, is_image, name_and_suffix
from planer_tools._recipes.classes import Classes
from planer_tools._recipes.jobs import Input, Job, find_inputs, output_format, plan_jobs
from planer_tools._recipes.options import changed, stored_recipe
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.schema import task_in
from planer_tools._recipes.tables import TABLE_SUFFIXES, is_table, new_table
from planer_tools._recipes.task import AUTO, TASKS, Task, task_named, task_of
from planer_tools._tiling import narrowed


def predict(net: Net, *pictures: Any, out: Any = None, raw: bool = False, **options: Any) -> Any:
    """Run a net as its recipe says, on one picture for each of its inputs.

    A picture is a path, a Pillow image or an array. An array of uint8 or uint16 counts as a
    picture file would, and any other keeps its values.

    The result is what `planer run` writes to `.npy`, in the structure of the net's outputs. A
    detector gives its `Detections`, and `top=K` gives the best classes as a list of dicts. With
    `out`, the path of a picture, array or Zarr folder, the result is written there instead, along
    with its axes and calibration; a table's path gets the rows. `keep_axes=True` gives an Image
    with the axes of the file, in place of the net's batch.

    A list of pictures gives a list of results, and a folder gives a dict of them by path. Their
    `out` is a folder, or one table. Features come as one array, with a row for each picture.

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
    path, is_many = Path(os.fsdecode(out or "")), len(pictures) == 1 and _is_many(pictures[0])
    destination = None if out is None or is_table(path) else os.fsdecode(out)
    suffix = None if out is None else "table"
    if destination and is_many:
        usual = options.get("format") or ({} if raw else stored_recipe(net)).get("format")
        suffix = output_format(destination, options.get("format"), usual) or "npy"
    elif destination and (suffix := name_and_suffix(path)[1]) not in FORMATS:
        known = [*FORMATS, *(each[1:] for each in TABLE_SUFFIXES)]
        raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(known)}")
    task = chosen_task(net, options, suffix, raw=raw)
    jobs = [Job(list(pictures), path if destination else None)]
    if is_many := is_many and task.takes != "text":
        jobs = plan_jobs(_listed(pictures[0], destination, task), task, destination, suffix)
    if out is not None:
        return _write(task, jobs, path)
    results = []
    for job in jobs:
        with _naming(job, len(jobs)):
            results.append(_joined(task.predict(*job.sources)))
    if not is_many or (jobs and (task.takes == "files" or task.joins or jobs[0].sources[1:])):
        return results[0]
    if isinstance(pictures[0], (list, tuple)):
        return results
    return {job.sources[0]: result for job, result in zip(jobs, results, strict=True)}


def _is_many(source: Any) -> bool:
    """A list of numbers is one array, and a Zarr folder is one picture."""
    if isinstance(source, (list, tuple)):
        return all(
            isinstance(each, (str, os.PathLike)) or hasattr(each, "size") or hasattr(each, "shape")
            for each in source
        ) and not any(getattr(each, "shape", None) == () for each in source)
    return (
        isinstance(source, (str, os.PathLike))
        and os.path.isdir(source)
        and not is_image(Path(source))
    )


def _listed(source: Any, destination: str | None, task: Task) -> list[Input]:
    if not isinstance(source, (list, tuple)):
        return find_inputs([Path(source)], False, destination, task.suffixes)[0]
    paths = [Path(each) if isinstance(each, (str, os.PathLike)) else None for each in source]
    return [
        Input(path or each, Path(path.name if path else str(k)), False)
        for k, (path, each) in enumerate(zip(paths, source, strict=True))
    ]


def _joined(found: Any) -> Any:
    if not isinstance(found, Iterator):
        return found
    pieces = list(found)
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces


def _write(task: Task, jobs: list[Job], path: Path) -> None:
    sources = [each for job in jobs for each in job.sources]
    if task.takes == "text":  # a string is no name there
        sources = list(leaves(sources, os.PathLike))
    files = [file for job in jobs if job.result for file in task.files(job.result)]
    named = [Path(each) for each in sources if isinstance(each, (str, os.PathLike))]
    protect_inputs(named, files or [path])
    protect_unnamed(files, path)
    with new_table() as table:
        for position, job in enumerate(jobs):
            with _naming(job, len(jobs)):
                if job.result:
                    task.write(job.result, *job.sources)
                    sign_results(task.files(job.result))
                else:
                    table.add(
                        [row | {"file": row["file"] or str(position)} for row in job.rows(task)]
                    )
        if is_table(path):
            table.write(path, task.columns)


@contextmanager
def _naming(job: Job, count: int) -> Iterator[None]:
    """An error says which of several files it is about."""
    try:
        yield
    except InputError as error:
        if count > 1 and job.label:
            raise InputError(f"{job.label}: {error}") from error
        raise


def chosen_task(
    net: Net, options: Mapping[str, Any], result: str | None = None, *, raw: bool = False
) -> Task:
    """The task that the recipe or the options name, or else one that fits. See `Task.result`."""
    if raw and "recipe" in net.meta:  # a task could read it
        net = Net.from_graph(replace(net.graph, meta={}))
    recipe = changed(net, stored_recipe(net), {**options, "series": None, "keep_axes": None})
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
