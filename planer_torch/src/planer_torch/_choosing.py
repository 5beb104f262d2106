"""Chooses the front end. Tracing comes first, since it is quicker and captures more models."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import torch
from torch.export import ExportedProgram

from planer_core import ConversionError, Graph, InputError, Lowered, Net, PlanerError, Shape
from planer_torch._compat.lookup import MissingNameError
from planer_torch._compat.torchscript import has_tracer
from planer_torch._deadline import OutOfTime, time_limit
from planer_torch._errors import CaptureError, DataAsNumberError
from planer_torch._frontends.capture import FRONTENDS, is_program
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recording
from planer_torch._verify.other_shapes import other_batch, other_sizes

# The second front end gets this long, and this many times what the first one took.
PATIENCE_SECONDS, PATIENCE_FACTOR = 60.0, 10.0
_Shapes: TypeAlias = tuple[Shape, ...]


@dataclass
class Attempt:
    """What one front end made of the model, with all the checks that were asked for."""

    frontend: str
    net: Net
    recording: Recording
    lowered: Lowered
    checks: list[tuple[str, float]]
    notes: list[str] = field(default_factory=list)


# Takes a front end, and whether to verify.
Convert: TypeAlias = Callable[[str, bool], Attempt]


def choose(source: Source, frontend: str, verify: bool, convert: Convert) -> Attempt:
    if frontend not in ("auto", *FRONTENDS):
        raise InputError(f"frontend is 'auto', 'trace' or 'export', not {frontend!r}")
    if is_program(source):
        return convert("export" if isinstance(source.module, ExportedProgram) else "trace", verify)
    if frontend != "export" and not has_tracer():
        attempt = convert("export", verify)
        if frontend == "trace":
            attempt.notes.append(f"PyTorch {torch.__version__} has no tracer, so export was used")
        return attempt
    if frontend == "auto":
        return _automatic(source, verify, convert)
    try:
        return convert(frontend, verify)
    except CaptureError as error:
        error.args = (f"{error}\nTry frontend={FRONTENDS[frontend == 'trace']!r}.",)
        raise


def _automatic(source: Source, verify: bool, convert: Convert) -> Attempt:
    start = time.monotonic()

    def export(verify: bool) -> Attempt:
        seconds = PATIENCE_SECONDS + PATIENCE_FACTOR * (time.monotonic() - start)
        try:
            with time_limit(seconds):
                return convert("export", verify)
        except OutOfTime:
            raise ConversionError(
                f"it was stopped after {seconds:.0f} s; frontend='export' has no time limit"
            ) from None

    try:
        traced = convert("trace", verify)
    except (CaptureError, MissingNameError) as error:
        return _instead(error, verify, export)
    probes = _probes(source)
    taken = functools.cache(lambda shapes: source.resized(shapes).failure() is None)
    locked = [shapes for shapes in probes if not _accepts(traced, shapes)]
    if not any(map(taken, locked)):
        return traced
    try:
        exported = export(verify)
    except PlanerError:
        return traced
    gains = any(_accepts(exported, shapes) and taken(shapes) for shapes in locked)
    loses = any(s not in locked and not _accepts(exported, s) and taken(s) for s in probes)
    return exported if gains and not loses else traced


def _instead(failure: PlanerError, verify: bool, export: Callable[[bool], Attempt]) -> Attempt:
    """Export a model that the tracer could not capture."""
    # The tracer saw the model read its data, so export must prove that it follows those numbers.
    reads_data = isinstance(failure, DataAsNumberError)
    try:
        attempt = export(verify or reads_data)
    except PlanerError as error:
        failure.args = (f"{failure}\nExport was tried as well: {error}",)
        raise failure from error
    if reads_data:
        attempt.notes.append(
            "the model takes Python numbers from its data, which tracing refuses, so it was "
            "exported and the net computes them; frontend='export' does so without this warning"
        )
    return attempt


def _probes(source: Source) -> list[_Shapes]:
    """Input shapes on which to compare the front ends: other batches, lengths and image sizes."""
    shapes = [tuple(tensor.shape) for tensor in source.inputs]
    every = [[True] * len(shape) for shape in shapes]
    lengths = [[axis == 1 for axis in range(len(shape))] for shape in shapes]
    probes = [
        other_batch(shapes, every),
        *other_sizes(shapes, every),
        *other_sizes(shapes, lengths),
    ]
    return list(dict.fromkeys(map(tuple, probes)))


def _accepts(attempt: Attempt, shapes: _Shapes) -> bool:
    """Whether these shapes pass the net's checks. Only what those depend on is computed."""
    graph = attempt.net.graph
    checks = Net.from_graph(Graph(graph.inputs, graph.nodes, ()).pruned())
    blanks = [
        np.broadcast_to(np.zeros((), value.dtype), shape)
        for value, shape in zip(graph.inputs, shapes, strict=True)
    ]
    try:
        checks(*blanks)
    except PlanerError:
        return False
    return True
