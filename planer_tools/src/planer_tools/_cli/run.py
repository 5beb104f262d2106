"""`planer run`: a model on arrays, pictures and folders of them."""

from __future__ import annotations

import argparse
import os
import re
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from planer_core import FileError, InputError, MissingFileError, PluginError, read_net, use_backend
from planer_core.tools import model_files, printable
from planer_tools._cli import options, recipe
from planer_tools._console import Progress, say
from planer_tools._errors import explain
from planer_tools._files import files_opened, protect_inputs, protect_unnamed, sign_results
from planer_tools._recipes.jobs import Input, Job, find_inputs, output_format, plan_jobs
from planer_tools._recipes.options import changed, spelled_out, stored_recipe
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.predictor import chosen_task
from planer_tools._recipes.schema import task_in
from planer_tools._recipes.tables import TABLE_SUFFIXES, Table, is_table, new_table, table_text
from planer_tools._recipes.task import Task

_SKIPPED_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="a picture, array, Zarr, folder or text")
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
    table = [Path(output)] if is_table(output) else []
    destination, file_format = None if table else output, None
    given = spelled_out(given)
    known = changed(net, {} if arguments.raw else stored_recipe(net), given)
    if destination:
        file_format = output_format(destination, arguments.format, known.get("format"))
    result = (file_format or "npy") if destination else "table"
    given["series"] = arguments.series
    is_implied = output or task_in(known) or known.keys() & {"top", "labels"}
    if not is_implied and type(chosen_task(net, given, raw=arguments.raw)) is PictureTask:
        raise InputError("say where the result goes: -o FILE, -o FOLDER or --top 5")
    task = chosen_task(net, given, result, raw=arguments.raw)
    if destination and given.keys() & {"top", "labels"} and getattr(task, "writes_outputs", False):
        raise InputError(f"labels are written to {', '.join(TABLE_SUFFIXES)}, or without -o shown")

    found, skipped = [Input(text, Path("text"), False) for text in arguments.inputs], list[Path]()
    if task.takes != "text":
        paths = list(map(Path, arguments.inputs))
        found, skipped = find_inputs(paths, arguments.recursive, destination, task.suffixes)
        protected += [item.path for item in found]
    jobs = plan_jobs(found, task, destination, file_format)
    protected += model_files(arguments.model, arguments.weights)
    protected += [arguments.labels] if arguments.labels else []
    results = [*table, *(path for job in jobs if job.result for path in task.files(job.result))]
    if destination and Path(destination).is_file() and isinstance(task, PictureTask):
        # It may be a part of a multi-file picture.
        with files_opened() as parts, suppress(Exception):  # the job itself reports a failure
            task.opened(*jobs[0].sources[: len(net.graph.inputs)])
        protected += parts
    protect_inputs(protected, results)
    protect_unnamed(results, Path(output or ""))
    _mention(skipped, arguments.recursive)

    with new_table() as rows:
        failed = _run_jobs(task, jobs, arguments, rows)
        if table and failed < len(jobs):
            rows.write(table[0], task.columns)
    if output and not arguments.quiet and failed < len(jobs):
        written = results if len(jobs) == 1 else [output]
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


def _run_jobs(task: Task, jobs: list[Job], arguments: argparse.Namespace, rows: Table) -> int:
    """The number of jobs that failed."""

    def report(position: int, done: int = 0, tiles: int = 0) -> None:
        status = f"[{position + 1}/{len(jobs)}] {jobs[position].label}"
        status += (
            f": {'input' if jobs[0].is_joined else 'tile'} {done} of {tiles}" if tiles > 1 else ""
        )
        progress.report((position + done / (tiles or 1)) / len(jobs), status)

    failed = 0
    with use_backend(arguments.backend), Progress("", arguments.quiet) as progress:
        for position, job in enumerate(jobs):
            report(position)
            task.progress = partial(report, position)
            try:
                if job.result:
                    task.write(job.result, *job.sources)
                    sign_results(task.files(job.result))
                elif arguments.output:
                    rows.add(job.rows(task))
                else:
                    _show(task, job, progress, is_alone=len(jobs) == 1)
            except BrokenPipeError:
                raise
            except Exception as error:
                if _stops_all(error) or os.environ.get("PLANER_DEBUG"):
                    raise
                failed += 1
                say(f"planer: error: {printable(job.label)}: {explain(error)}")
    return failed


def _show(task: Task, job: Job, progress: Progress, is_alone: bool) -> None:
    heard: list[str] = []

    def stream(piece: str) -> None:
        if not heard and sys.stderr.isatty():  # the bar would run into the text
            progress.clear()
            task.progress = lambda *_: None
        heading = "" if heard or is_alone else f"{printable(job.label)}\n"
        text = re.sub(r"[^\n\t]+", lambda part: printable(part[0]), piece)
        print(heading + text, end="", flush=True)
        heard.append(piece)

    rows = job.rows(task, stream)
    text = table_text(rows[:-1] if heard else rows)
    if heard:
        print()
    if text or not heard:
        say(text.removesuffix("\n") or f"{printable(job.label)}\n  nothing was found", sys.stdout)
