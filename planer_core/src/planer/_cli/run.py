"""`planer run`: a model on arrays, pictures and folders of them."""

from __future__ import annotations

import argparse
import csv
import difflib
import json
import os
from pathlib import Path
from typing import Any

import planer
from planer._cli import _options
from planer._cli._console import Progress, explain, say
from planer._cli._jobs import TABLE_SUFFIXES, Job, plan_jobs
from planer._images import preparing as _preparing
from planer._images import results as _results
from planer_core import Array, FileError, Graph, InputError, Net, PluginError, use_backend
from planer_core._reports.network import OUTPUT, named_leaves
from planer_core._reports.text import printable

_DEFAULT_TOP = 5


def add_parser(subparsers: Any) -> None:
    about = "run a model on arrays, pictures or folders of them"
    parser = subparsers.add_parser("run", help=about, description=about)
    _options.add_model(parser)
    add = parser.add_argument
    add("inputs", nargs="+", type=Path, metavar="INPUT", help=".npy, PNG, JPEG, TIFF or a folder")
    add("-o", "--output", help="a file, whose suffix picks the format, or a folder")
    add("-r", "--recursive", action="store_true", help="look in subfolders too")
    add("-q", "--quiet", action="store_true", help="show no progress")
    _options.add_backend(parser)
    _preparing.add_options(parser)
    add = parser.add_argument_group("large inputs").add_argument
    add("--tile", type=_options.sizes, metavar="N|HxW", help="run on tiles of this size")
    add("--margin", type=int, metavar="N", help="blend this margin, where tiling cannot be exact")
    _results.add_options(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> int:
    _settle(options)
    net = _options.open_model(options)
    runner = _Runner(net if options.select is None else _narrowed(net, options.select), options)
    jobs = plan_jobs(options, len(net.graph.inputs), runner.outputs)
    table = [Path(options.output)] if options.top and options.output else []
    protected = _options.model_files(options.model, options.weights)
    protected += [source for job in jobs for source in job.sources]
    protected += [options.labels] if options.labels else []
    _options.refuse_overwriting(protected, [*table, *(path for j in jobs for path in j.targets)])

    failed = 0
    with use_backend(options.backend), Progress(quiet=options.quiet) as progress:
        for number, job in enumerate(jobs, 1):
            progress.status = f"[{number}/{len(jobs)}] {job.label}"
            try:
                runner.run(job, progress)
            except (FileError, PluginError):
                raise  # a full disk or a missing package is no fault of this picture
            except Exception as error:
                if os.environ.get("PLANER_DEBUG"):
                    raise
                failed += 1
                say(f"planer: error: {printable(job.label)}: {explain(error)}")
    if table and runner.rows:
        _write_table(table[0], runner.rows)
    if options.output and not options.quiet and failed < len(jobs):
        written = table or jobs[0].targets if len(jobs) == 1 else [options.output]
        tally = f" ({len(jobs) - failed} of {len(jobs)} inputs)" if len(jobs) > 1 else ""
        say(f"wrote {', '.join(map(str, written))}{tally}")
    return 1 if failed else 0


def _settle(options: argparse.Namespace) -> None:
    """Refuse options that cannot work before any work is done."""
    _preparing.check_options(options)
    _results.check_options(options)
    is_table = Path(options.output or "").suffix.lower() in TABLE_SUFFIXES
    if is_table or options.labels:
        options.top = options.top or _DEFAULT_TOP
    if options.top and options.output and not is_table:
        raise InputError(f"labels are written to {', '.join(TABLE_SUFFIXES)}, or without -o shown")
    if not options.top and not options.output:
        raise InputError("say where the result goes: -o FILE, -o FOLDER or --top 5")
    if options.margin is not None and (options.margin < 0 or not options.tile):
        raise InputError("--margin takes a size of 0 or more, and needs --tile")


def _narrowed(net: Net, name: str) -> Net:
    graph = net.graph
    known = {node.name: node.outputs[0] for node in graph.nodes if node.outputs}
    outputs = dict(named_leaves(graph.outputs, ""))
    known |= {str(position): value for position, value in enumerate(graph.results)} | outputs
    if name not in known:
        near = [*filter(None, outputs), *difflib.get_close_matches(name, known, 3)]
        hint = f": try {', '.join(dict.fromkeys(near))}" if near else ""
        raise InputError(f"the model has no output or layer named {name!r}{hint}")
    return Net.from_graph(Graph(graph.inputs, graph.nodes, known[name]).pruned())


def _named(results: Any) -> dict[str, Any]:
    return {name or OUTPUT: item for name, item in named_leaves(results, "")}


class _Runner:
    def __init__(self, net: Net, options: argparse.Namespace) -> None:
        self.net, self.options = net, options
        graph = net.graph
        self.outputs = list(_named(graph.outputs))
        self.preparers = [_preparing.Preparer(graph, n, options) for n in range(len(graph.inputs))]
        self.labels = _results.read_labels(options.labels) if options.labels else None
        self.rows: list[dict[str, Any]] = []
        if options.top and len(self.outputs) > 1:
            raise InputError(f"pick the class scores with --select: {', '.join(self.outputs)}")
        if options.tile and len(graph.inputs) > 1:
            raise InputError("--tile needs a model with one input")

    def run(self, job: Job, progress: Progress) -> None:
        options = self.options
        inputs = [each.read(path) for each, path in zip(self.preparers, job.sources, strict=True)]
        first = next(iter(job.targets), Path())
        is_plain = len(self.outputs) == 1 and first.suffix == ".npy" and not options.apply
        if options.tile and is_plain:  # from disk to disk, however large
            with _results.replacing(first) as scratch:
                self._run_tiled(inputs[0], progress, scratch)
            return
        result = self._run_tiled(inputs[0], progress, None) if options.tile else self.net(*inputs)
        arrays = {name: _results.applied(y, options.apply) for name, y in _named(result).items()}
        for path, names in job.targets.items():
            _results.write(path, {name: arrays[name] for name in names}, options.range)
        if options.top:
            best = _results.best_classes(arrays[self.outputs[0]], options.top, self.labels)
            rows = [{"file": job.label, **row} for row in best]
            self.rows += rows
            if not options.output:
                print(_as_text(rows), end="", flush=True)

    def _run_tiled(self, x: Array, progress: Progress, out: Path | None) -> Any:
        status, tile = progress.status, self.options.tile

        def note(done: int, total: int) -> None:
            progress.status = f"{status}: tile {done} of {total}"

        tile = tile[0] if len(tile) == 1 else tile
        return planer.run_tiled(
            self.net, x, tile, margin=self.options.margin, out=out, progress=note
        )


def _as_text(rows: list[dict[str, Any]]) -> str:
    batched = {row["file"] for row in rows if row["item"]}
    lines = []
    for row in rows:
        if row["rank"] == 1:
            lines.append(row["file"] + f"[{row['item']}]" * (row["file"] in batched))
        lines.append(f"{row['score']:8.1%}  {row['class']:>4}  {row['label']}".rstrip())
    return "".join(f"{printable(line)}\n" for line in lines)


def _write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with (
        _results.replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".csv":
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
        else:
            file.write(_as_text(rows))
