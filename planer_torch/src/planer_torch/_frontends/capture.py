"""From a model to its recording, by the front end that the caller has chosen."""

from __future__ import annotations

import logging
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch.backends import mha
from torch.export import ExportedProgram

from planer_core import ConversionError, PlanerError
from planer_torch._accuracy import LAYER, error
from planer_torch._compat.size_casts import is_placeholder
from planer_torch._compat.torchscript import is_script
from planer_torch._errors import CaptureError
from planer_torch._frontends.trace import tracing
from planer_torch._frontends.trace.size_keys import clear_lru_caches
from planer_torch._model.borrow import borrowed
from planer_torch._model.holdings import attributes_restored, everything_restored
from planer_torch._model.source import Source, unwrapped
from planer_torch._record.paths.branches import Shapes, generalised, is_convertible
from planer_torch._record.recorder import Recorder, Recording
from planer_torch._record.symbols import Tracked, examples

FRONTENDS = ("trace", "export")
_one_at_a_time = threading.RLock()  # a conversion replaces parts of PyTorch for a while


@contextmanager
def opened(model: Any, example: Any) -> Iterator[Source]:
    """The model ready to run. Nothing of the caller's changes, and PyTorch keeps quiet."""
    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.ERROR)
        for context in torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng([]):
            stack.enter_context(context)
        stack.enter_context(torch.autocast("cpu", enabled=False))
        # The fast path of transformers picks its ops by the mask's contents, and zeroes padding.
        stack.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
        mha.set_fastpath_enabled(False)
        try:
            source = _source(unwrapped(model), example)
            if not isinstance(source.module, ExportedProgram):
                _narrow_casts(source, stack.enter_context(borrowed(source.module)))
        except PlanerError:
            raise
        except Exception as failure:
            raise ConversionError(
                f"the model is not ready to run: {_summary(failure)}"
            ) from failure
        yield source


def _narrow_casts(source: Source, narrowed: set[torch.dtype]) -> None:
    """A model that casts to the former type of its weights no longer runs, unless that follows."""
    if narrowed:
        with everything_restored(source.module):
            source.narrowed = narrowed if source.failure() else ()


def _source(model: Any, example: Any) -> Source:
    if not isinstance(model, ExportedProgram):
        return Source(model, example)
    from planer_torch._frontends.export.program import ProgramSource

    return ProgramSource(model, example)


def is_program(source: Source) -> bool:
    """Whether the model was captured elsewhere, which leaves no choice of front end."""
    return isinstance(source.module, ExportedProgram) or is_script(source.module)


def record(source: Source, frontend: str) -> Recording:
    """The model's graph, with as few conditions on its sizes as can be shown to be enough."""
    hints, start = tracing.TraceHints(), time.monotonic()
    recording, results = _record(source, frontend, hints)
    seconds = time.monotonic() - start
    if hints.pinning and recording.conditions.reported and not recording.conditions.refusals:
        # Code can tell a size that was cast from a true int, so the two traces must agree.
        bolder = tracing.TraceHints(hints.tables, casting=hints.pinning)
        with suppress(PlanerError):
            freer, its_results = _record(source, frontend, bolder)
            same = not freer.conditions.refusals and error(its_results, results) <= LAYER
            if same and is_convertible(freer):
                recording, hints = freer, bolder

    def record_at(shapes: Shapes) -> Recording:
        resized = source.resized(shapes)
        with attributes_restored(source.module):
            if failure := resized.failure():  # quicker than finding that out by recording
                raise ConversionError(_summary(failure))
        return _record(resized, frontend, hints)[0]

    is_frozen = isinstance(source.module, ExportedProgram)
    return generalised(recording, None if is_frozen else record_at, seconds)


def _record(source: Source, frontend: str, hints: tracing.TraceHints) -> tuple[Recording, Any]:
    """One recording, and what it gives for the source's inputs."""
    recorder = Recorder(source.state())
    inputs = [recorder.input(n, t) for n, t in zip(source.names, source.inputs, strict=True)]
    try:
        if isinstance(source.module, ExportedProgram):
            from planer_torch._frontends.export.program import read_program

            results = read_program(source, recorder, inputs)
        elif is_script(source.module):
            results = tracing.read_script(source, recorder, inputs)
        else:
            with attributes_restored(source.module):
                if frontend == "trace":
                    results = tracing.trace(source, recorder, inputs, hints)
                else:
                    results = _export(source, recorder, inputs)
        return recorder.finish(results), examples(results)
    except PlanerError:
        raise
    except Exception as failure:
        raise _failure(source, recorder.log.where, failure) from failure


def _export(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    from planer_torch._frontends.export.exporting import export

    try:
        return export(source, recorder, inputs)
    finally:
        clear_lru_caches(is_placeholder)


def _failure(source: Source, where: str, error: Exception) -> PlanerError:
    if own := source.failure():
        return ConversionError(f"PyTorch cannot run the model on the example: {_summary(own)}")
    message = f"the model could not be captured{f' at {where!r}' * bool(where)}: {_summary(error)}"
    return CaptureError(message)


def _summary(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    scripted = "TorchScript interpreter" in lines[0]
    return f"{type(error).__name__}: {lines[-1 if scripted else 0][:500]}"
