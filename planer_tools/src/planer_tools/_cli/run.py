"""`planer run`: a model on arrays, pictures and folders of them."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from planer_core import FileError, InputError, MissingFileError, PluginError, read_net, use_backend
from planer_core.tools import model_files, printable
from planer_tools._cli import options, recipe
from planer_tools._cli.console import Progress, say
from planer_tools._errors import explain
from planer_tools._files import files_opened, protect_inputs, protect_unnamed, sign_results
from planer_tools._recipes.predictor import Predictor, Task
from planer_tools._recipes.tables import TABLE_SUFFIXES, Row, table_text, write_table
from planer_tools._tasks.jobs import Job, find_inputs, output_format, plan_jobs

_SKIPPED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help="a picture, array, Zarr or folder")
    add("-o", "--output", help="a file, whose suffix picks the format, or a folder")
    add("-r", "--recursive", action="store_true", help="look in subfolders too")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add("--series", type=int, metavar="N", help="which image of a file of several, from 0")
    options.add_backend(parser)
    recipe.add_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    output, given = arguments.output, recipe.given_options(arguments)
    with files_opened() as protected:
        net = read_net(arguments.model, arguments.weights)
    predictor = Predictor(net, given, raw=arguments.raw, series=arguments.series)
    if not (output or predictor.is_detector or predictor.recipe.keys() & {"top", "labels"}):
        raise InputError("say where the result goes: -o FILE, -o FOLDER or --top 5")
    table = [Path(output)] if Path(output or "").suffix.lower() in TABLE_SUFFIXES else []
    destination = None if table else output
    found, skipped = find_inputs(arguments.inputs, arguments.recursive, destination)
    usual = predictor.recipe.get("format")
    file_format = output_format(destination, arguments.format, usual) if destination else None
    task = predictor.task((file_format or "npy") if destination else None)
    if destination and task == "arrays" and given.keys() & {"top", "labels"}:
        raise InputError(f"labels are written to {', '.join(TABLE_SUFFIXES)}, or without -o shown")

    outputs = ["boxes"] if task == "boxes" else predictor.outputs
    jobs = plan_jobs(found, len(net.graph.inputs), outputs, destination, file_format)
    protected += model_files(arguments.model, arguments.weights)
    protected += [source for job in jobs for source in job.sources]
    protected += [arguments.labels] if arguments.labels else []
    results = [*table, *(path for job in jobs for path in job.targets)]
    if destination and Path(destination).is_file():  # it may be a part of a multi-file picture
        with files_opened() as parts, suppress(Exception):  # the job itself reports a failure
            predictor.opened(jobs[0].sources)
        protected += parts
    protect_inputs(protected, results)
    protect_unnamed(results, Path(output or ""))
    _mention(skipped, arguments.recursive)

    rows, failed = _run_jobs(predictor, task, jobs, arguments)
    if table and failed < len(jobs):
        write_table(table[0], rows, boxes=task == "boxes")
    if output and not arguments.quiet and failed < len(jobs):
        written = table or jobs[0].targets if len(jobs) == 1 else [output]
        tally = f" ({len(jobs) - failed} of {len(jobs)} inputs)" if len(jobs) > 1 else ""
        say(f"wrote {', '.join(map(str, written))}{tally}")
    return 1 if failed else 0


def _mention(skipped: list[Path], recursive: bool) -> None:
    folders = [path for path in skipped if path.is_dir()]
    files = [path for path in skipped if not path.is_dir()]
    unentered = "link(s) to folders" if recursive else "folder(s), without --recursive"
    for paths, what in (files, "file(s) of other types"), (folders, unentered):
        names = [printable(str(path)) for path in paths[:_SKIPPED_SHOWN]]
        names += ["..."] * (len(paths) > _SKIPPED_SHOWN)
        if paths:
            say(f"planer: note: skipped {len(paths)} {what}: {', '.join(names)}")


def _stops_all(error: Exception) -> bool:
    """A full disk or a missing package is no fault of one picture."""
    return isinstance(error, (FileError, PluginError)) and not isinstance(error, MissingFileError)


def _run_jobs(
    predictor: Predictor, task: Task, jobs: list[Job], arguments: argparse.Namespace
) -> tuple[list[Row], int]:
    """The rows of the classes or boxes, and the number of jobs that failed."""

    def report(position: int, done: int = 0, tiles: int = 0) -> None:
        status = f"[{position + 1}/{len(jobs)}] {jobs[position].label}"
        status += f": tile {done} of {tiles}" if tiles > 1 else ""
        progress.report((position + done / (tiles or 1)) / len(jobs), status)

    rows, failed = [], 0
    with use_backend(arguments.backend), Progress("", arguments.quiet) as progress:
        for position, job in enumerate(jobs):
            report(position)
            try:
                found = predictor.run(task, job.sources, job.targets, partial(report, position))
            except Exception as error:
                if _stops_all(error) or os.environ.get("PLANER_DEBUG"):
                    raise
                failed += 1
                say(f"planer: error: {printable(job.label)}: {explain(error)}")
                continue
            sign_results(job.targets)
            rows += (own := [{"file": job.label, **row} for row in found])
            if not arguments.output:
                text = table_text(own) or f"{printable(job.label)}\n  nothing was found"
                say(text.removesuffix("\n"), sys.stdout)
    return rows, failed
