"""From a model to its neutral graph, by the front end that suits it."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.backends import mha
from torch.export import ExportedProgram

from planer_core import ConversionError, PlanerError
from planer_torch import _tracing
from planer_torch._borrow import attributes_restored, borrowed
from planer_torch._compat.torchscript import is_script
from planer_torch._errors import CaptureError
from planer_torch._recorder import Recorder, Recording
from planer_torch._source import Source, unwrapped

FRONTENDS = ("trace", "export")


@contextmanager
def opened(model: Any, example: Any) -> Iterator[Source]:
    """The model ready to run. Nothing of the caller's changes, and PyTorch keeps quiet."""
    with ExitStack() as stack:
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
                stack.enter_context(borrowed(source.module))
        except PlanerError:
            raise
        except Exception as error:
            raise ConversionError(f"the model is not ready to run: {summary(error)}") from error
        yield source


def _source(model: Any, example: Any) -> Source:
    if not isinstance(model, ExportedProgram):
        return Source(model, example)
    from planer_torch._program import ProgramSource

    return ProgramSource(model, example)


def is_program(source: Source) -> bool:
    """Whether the model was captured elsewhere, which leaves no choice of front end."""
    return isinstance(source.module, ExportedProgram) or is_script(source.module)


def record(source: Source, frontend: str) -> Recording:
    recorder = Recorder(source.state())
    inputs = [recorder.input(n, t) for n, t in zip(source.names, source.inputs, strict=True)]
    try:
        if isinstance(source.module, ExportedProgram):
            from planer_torch._program import read_program

            results = read_program(source, recorder, inputs)
        elif is_script(source.module):
            results = _tracing.read_script(source, recorder, inputs)
        else:
            with attributes_restored(source.module):
                results = _front_end(frontend)(source, recorder, inputs)
        return recorder.finish(results)
    except PlanerError:
        raise
    except Exception as error:
        raise _failure(source, recorder.where, error) from error


def _front_end(name: str) -> Any:
    if name == "trace":
        return _tracing.trace
    from planer_torch._export import export

    return export


def _failure(source: Source, where: str, error: Exception) -> PlanerError:
    try:
        source.run(source.inputs)
    except Exception as own:
        return ConversionError(f"PyTorch cannot run the model on the example: {summary(own)}")
    message = f"the model could not be captured{f' at {where!r}' * bool(where)}: {summary(error)}"
    return CaptureError(message)


def summary(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()] or [""]
    scripted = "TorchScript interpreter" in lines[0]
    return f"{type(error).__name__}: {lines[-1 if scripted else 0][:500]}"
