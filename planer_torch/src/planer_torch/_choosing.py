"""Chooses the front end. Tracing comes first, since it is quicker and captures more models."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

import torch
from torch.export import ExportedProgram

from planer_core import InputError, Net, PlanerError
from planer_layers_basic.graphs import Lowered
from planer_torch._compat.lookup import MissingNameError
from planer_torch._compat.torchscript import has_tracer
from planer_torch._errors import CaptureError, DataAsNumberError
from planer_torch._frontends.capture import FRONTENDS, is_program
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recording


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
    try:
        return convert("trace" if frontend == "auto" else frontend, verify)
    except (CaptureError, MissingNameError) as error:
        if frontend == "auto":
            return _instead(error, verify, convert)
        if isinstance(error, MissingNameError):
            raise
        error.args = (f"{error}\nTry frontend={FRONTENDS[frontend == 'trace']!r}.",)
        raise


def _instead(failure: PlanerError, verify: bool, convert: Convert) -> Attempt:
    """Export a model that the tracer could not capture."""
    # The tracer saw the model read its data, so export must prove that it follows those numbers.
    reads_data = isinstance(failure, DataAsNumberError)
    try:
        attempt = convert("export", verify or reads_data)
    except PlanerError as error:
        failure.args = (f"{failure}\nExport was tried as well: {error}",)
        raise failure from error
    if reads_data:
        attempt.notes.append(
            "the model takes Python numbers from its data, which tracing refuses, so it was "
            "exported and the net computes them; frontend='export' does so without this warning"
        )
    return attempt
