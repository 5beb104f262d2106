"""`torch2planer`: capture, lower, verify, save."""

from __future__ import annotations

import logging
import os
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

from planer_core import (
    ConversionError,
    Graph,
    InputError,
    Net,
    UnsupportedError,
    read_net,
)
from planer_layers_basic.graphs import Lowered, lower
from planer_torch._accuracy import NETWORK
from planer_torch._choosing import Attempt, choose
from planer_torch._errors import DataAsNumberError
from planer_torch._frontends import whole_modules
from planer_torch._frontends.capture import is_program, opened, record
from planer_torch._model.advice import refuse_quantized
from planer_torch._model.source import Source
from planer_torch._record.conditions import refusal
from planer_torch._record.recorder import Recording
from planer_torch._report import REPORTS, ConversionWarning, Report
from planer_torch._state.check import refuse_state
from planer_torch._verify.verifier import Verifier

_CONDITIONS_SHOWN = 5


def torch2planer(
    model: Any,
    path: str | os.PathLike[str] | None,
    example: Any = None,
    *,
    frontend: str = "auto",
    verify: bool = True,
    disable: Collection[str] = (),
    float16: bool = False,
    int8: bool = False,
) -> Net:
    """Convert a PyTorch model, write `path.json` and `path.npy`, and return the net.

    `model` is an `nn.Module`, a `ScriptModule`, an `ExportedProgram`, or a `.pt` or `.pt2` file.
    It is converted as in eval mode and in float32, and is left as it was. With `path=None`, or
    when the conversion fails, nothing is written.

    `example` is a tensor or array, a tuple of `forward`'s arguments, or a dict of them by name.
    `frontend` says how a plain module is captured: "trace", "export", or "auto" to export
    only what cannot be traced. `verify` compares the net with PyTorch, also on other
    values and sizes. `disable` names rules not to use, as `conversion_report` shows them.
    `float16` halves the weights file, and `int8` rounds the weights to a quarter of their size.
    """
    if path is not None and not isinstance(path, (str, os.PathLike)):
        raise InputError(
            f"the path must be a str, a Path or None, not a {type(path).__name__}: the call is "
            "torch2planer(model, path, example)"
        )
    storage = {"float16": float16, "int8": int8}
    stored = path is not None or float16 or int8
    net = convert(model, example, frontend, verify, disable, storage if stored else None)
    if path is not None:
        net.save(path, verify=False, **storage)  # it was verified against PyTorch
    return net


def convert(
    model: Any,
    example: Any,
    frontend: str,
    verify: bool,
    disable: Collection[str],
    storage: dict[str, bool] | None,
    limit: float = NETWORK,
) -> Net:
    """The net, with its report filed.

    `storage` has the arguments of `save`, if it is to be stored. What is read back gets verified.
    """
    rounding = {name: True for name, chosen in (storage or {}).items() if chosen}

    def attempt(frontend: str, verify: bool) -> Attempt:
        recording, lowered = _lowered(source, frontend, disable)
        if not all(isinstance(place, int) for place in source.layout.values()):
            lowered.graph.meta["arguments"] = source.layout
        net = exact = Net.from_graph(lowered.graph)
        verifier = Verifier(source, recording, lowered, limit)
        if verify and storage is not None:
            net = exact = _read_back(net)
        if rounding:
            net = _read_back(net, **rounding)
        if verify:
            verifier.check(exact)
        if verify and rounding:
            kind = "int8" if "int8" in rounding else "float16"
            verifier.check_rounded(net, lambda other: _read_back(other, **rounding), kind)
        return Attempt(frontend, net, recording, lowered, verifier.checks, verifier.notes)

    with opened(model, example) as source:
        try:
            if not is_program(source):
                refuse_state(source)
            done = choose(source, frontend, verify, attempt)
        except ConversionError as error:
            refuse_quantized(source.module)
            if isinstance(error, UnsupportedError) and (advice := source.advice()):
                error.args = (f"{error}\n{advice}",)
            raise
    for fault in done.lowered.faults:  # logging was off while the model was open
        logging.getLogger("planer").warning(fault)
    conditions = done.recording.conditions
    notes = (
        *source.notes,
        *_told(conditions.reported, done.frontend == "trace" and not is_program(source)),
        *_left_in_training(done.recording.graph),
        *done.notes,
    )
    REPORTS[done.net] = Report(
        done.lowered.report, tuple(conditions.all), tuple(done.checks), notes, done.frontend
    )
    for note in notes:
        warnings.warn(note, ConversionWarning, stacklevel=3)
    return done.net


def _lowered(source: Source, frontend: str, disable: Collection[str]) -> tuple[Recording, Lowered]:
    """Capture with each module that has a converter as one op, and open those that decline."""
    whole = whole_modules.candidates(source.module, disable)
    reasons: list[str] = []
    while True:
        with whole_modules.as_single_ops(source, whole, rehearse=frontend == "export"):
            recording = record(source, frontend)
        declined = whole_modules.declined(recording.graph, disable)
        if not declined:
            break
        whole = [module for module in whole if module not in declined]
        reasons += declined.values()
        source.notes += [w for w in declined.values() if " failed: " in w and w not in source.notes]
    sites = recording.conditions.refusals
    problems = [refusal(sites)] if sites else []
    try:
        lowered = lower(recording.graph, disable=disable)
    except UnsupportedError as error:
        raise UnsupportedError(_lines(*problems, str(error), *reasons)) from None
    if problems:
        may_export = frontend == "trace" and recording.conditions.refuses_only_numbers
        raise (DataAsNumberError if may_export else UnsupportedError)(_lines(*problems, *reasons))
    return recording, lowered


def _lines(*lines: str) -> str:
    return "\n".join(dict.fromkeys(lines))


def _read_back(net: Net, **storage: bool) -> Net:
    with tempfile.TemporaryDirectory(prefix="planer-") as folder:
        net.save(Path(folder) / "model", verify=False, **storage)
        return read_net(Path(folder) / "model.json")


def _left_in_training(graph: Graph) -> list[str]:
    """A program that was traced or exported in training mode cannot be put into eval mode."""
    norms = [node for node in graph.nodes if node.op == "aten::batch_norm"]
    if any(node.args["training"] and node.args["running_mean"] is not None for node in norms):
        return [
            "the model normalises by each batch, as in training: if it was traced or exported "
            "elsewhere, call eval() before that"
        ]
    return []


def _told(conditions: list[str], may_export: bool) -> list[str]:
    if not conditions:
        return []
    lines = conditions[:_CONDITIONS_SHOWN]
    if more := len(conditions) - len(lines):
        lines.append(f"and {more} more: see planer_torch.conversion_report(net)")
    if may_export:
        lines.append("(frontend='export' leaves some sizes free that tracing does not)")
    return ["\n  ".join(["the net refuses input sizes that break these conditions:", *lines])]
