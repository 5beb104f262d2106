"""`planer run`: a model on arrays, pictures and folders of them."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from planer._cli import options
from planer._cli.console import Progress, say
from planer._errors import explain
from planer._files import protect_inputs
from planer._images.finishing import Finishing, read_labels
from planer._images.preparing import Preparation
from planer._images.writing import FORMATS, TABLE_SUFFIXES, classes_text, write_classes
from planer._tasks.jobs import Job, plan_jobs
from planer._tasks.running import Runner, narrowed
from planer_core import FileError, InputError, PluginError, read_net, use_backend
from planer_core.tools import model_files
from planer_drawing import printable

_DEFAULT_TOP = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help=".npy, PNG, JPEG, TIFF or a folder")
    add("-o", "--output", help="a file, whose suffix picks the format, or a folder")
    add("-r", "--recursive", action="store_true", help="look in subfolders too")
    add("-q", "--quiet", action="store_true", help="show no progress")
    options.add_backend(parser)

    group = parser.add_argument_group("preparing the input, in this order")
    add, sizes, numbers = group.add_argument, options.sizes, options.numbers
    add("--bgr", action="store_true", help="reverse the colour channels")
    add("--scale", type=numbers, metavar="F", help="multiply (default: pictures become 0 to 1)")
    add("--resize", type=sizes, metavar="N|HxW", help="resize the shorter side, or to this size")
    add("--crop", type=sizes, metavar="N|HxW", help="keep this much of the centre")
    add(
        "--normalize",
        choices=("imagenet", "minmax", "percentile", "standard"),
        help="by ImageNet's mean and deviation, or by each channel's own statistics",
    )
    add("--mean", type=numbers, metavar="M[,M...]", help="subtract: one value, or one a channel")
    add("--std", type=numbers, metavar="S[,S...]", help="divide: one value, or one a channel")

    add = parser.add_argument_group("large inputs").add_argument
    add("--tile", type=options.sizes, metavar="N|HxW", help="run on tiles of this size")
    add("--margin", type=int, metavar="N", help="blend this margin, where tiling cannot be exact")

    add = parser.add_argument_group("writing the result").add_argument
    add("--format", choices=FORMATS, help="of the files in an output folder (default: npy)")
    add("--select", metavar="NAME", help="only this output (its key or position), or this layer")
    add("--apply", choices=("sigmoid", "softmax", "argmax"), help="along the channel axis")
    add(
        "--range",
        type=lambda text: text if text == "auto" else options.numbers(text),
        metavar="LOW,HIGH|auto",
        help="the values that become black and white in PNG and JPEG (default: 0,1)",
    )
    add("--top", type=options.count, metavar="K", help="list the K best classes of each input")
    add("--labels", type=Path, metavar="FILE", help="class names, one a line or as a JSON list")


def run(arguments: argparse.Namespace) -> int:
    _check_destination(arguments)
    runner = _runner(arguments)
    output, count = arguments.output, len(runner.net.graph.inputs)
    table = [Path(output)] if arguments.top and output else []
    destination = None if arguments.top else output
    jobs = plan_jobs(
        arguments.inputs, arguments.recursive, count, runner.outputs, destination, arguments.format
    )
    protected = model_files(arguments.model, arguments.weights)
    protected += [source for job in jobs for source in job.sources]
    protected += [arguments.labels] if arguments.labels else []
    protect_inputs(protected, [*table, *(path for job in jobs for path in job.targets)])

    rows, failed = _run_jobs(runner, jobs, arguments)
    if table and rows:
        write_classes(table[0], rows)
    if output and not arguments.quiet and failed < len(jobs):
        written = table or jobs[0].targets if len(jobs) == 1 else [output]
        tally = f" ({len(jobs) - failed} of {len(jobs)} inputs)" if len(jobs) > 1 else ""
        say(f"wrote {', '.join(map(str, written))}{tally}")
    return 1 if failed else 0


def _check_destination(arguments: argparse.Namespace) -> None:
    is_table = Path(arguments.output or "").suffix.lower() in TABLE_SUFFIXES
    if is_table or arguments.labels:
        arguments.top = arguments.top or _DEFAULT_TOP
    if arguments.top and arguments.output and not is_table:
        raise InputError(f"labels are written to {', '.join(TABLE_SUFFIXES)}, or without -o shown")
    if not arguments.top and not arguments.output:
        raise InputError("say where the result goes: -o FILE, -o FOLDER or --top 5")


def _runner(arguments: argparse.Namespace) -> Runner:
    if arguments.margin is not None and (arguments.margin < 0 or not arguments.tile):
        raise InputError("--margin takes a size of 0 or more, and needs --tile")
    preparation = Preparation(**{f.name: getattr(arguments, f.name) for f in fields(Preparation)})
    labels = read_labels(arguments.labels) if arguments.labels else None
    finishing = Finishing(arguments.apply, arguments.range, arguments.top, labels)
    net = read_net(arguments.model, arguments.weights)
    net = net if arguments.select is None else narrowed(net, arguments.select)
    return Runner(net, preparation, finishing, arguments.tile, arguments.margin)


def _run_jobs(
    runner: Runner, jobs: list[Job], arguments: argparse.Namespace
) -> tuple[list[dict[str, Any]], int]:
    """The rows of the best classes, and the number of jobs that failed."""

    def report(position: int, done: int = 0, tiles: int = 0) -> None:
        status = f"[{position + 1}/{len(jobs)}] {jobs[position].label}"
        status += f": tile {done} of {tiles}" if tiles else ""
        progress.report((position + done / (tiles or 1)) / len(jobs), status)

    rows, failed = [], 0
    with use_backend(arguments.backend), Progress("", arguments.quiet) as progress:
        for position, job in enumerate(jobs):
            report(position)
            try:
                rows += (best := runner.run(job, partial(report, position)))
            except Exception as error:
                # A full disk or a missing package is no fault of this picture.
                if isinstance(error, (FileError, PluginError)) or os.environ.get("PLANER_DEBUG"):
                    raise
                failed += 1
                say(f"planer: error: {printable(job.label)}: {explain(error)}")
            else:
                if not arguments.output:
                    say(classes_text(best).removesuffix("\n"), sys.stdout)
    return rows, failed
