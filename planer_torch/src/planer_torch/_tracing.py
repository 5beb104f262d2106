"""The TorchScript front end: traces a module, or reads one that is TorchScript already."""

from __future__ import annotations

import functools
import threading
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from planer_torch._accuracy import LAYER, error
from planer_torch._compat import torchscript
from planer_torch._compat.torchscript import is_script, trace_graph, traced
from planer_torch._errors import CaptureError
from planer_torch._escapes import Escape, Watcher, mark
from planer_torch._recorder import Recorder
from planer_torch._script import ScriptReader
from planer_torch._source import Source, plain_outputs
from planer_torch._symbols import Tracked, examples, find, replace

_CALLS = ("prim::CallMethod", "prim::CallFunction")
_one_at_a_time = threading.Lock()


def read_script(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    module = source.module
    graph = module.forward.graph.copy()
    _inline(graph)
    args, kwargs = source.arguments(inputs)
    unfilled = module.forward.schema.arguments[1 + len(args) :]
    rest = [kwargs.get(argument.name, argument.default_value) for argument in unfilled]
    return ScriptReader(recorder, module).read(graph, [module, *args, *rest])[0]


def trace(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    """Trace the module, and read the trace as the tracer made it, with its markers."""
    watcher, holder = Watcher(), _Holder(source.module)
    paths = _mark_modules(source.module)
    outputs: Any = None
    graph: Any = None

    def run(*tensors: torch.Tensor) -> None:
        nonlocal outputs, graph
        with watcher.sizes_like_ints(), watcher:
            args, kwargs = source.arguments(tensors)
            outputs = plain_outputs(source.module(*args, **kwargs))
        for tensor in find(outputs, torch.Tensor):
            trace_graph().registerOutput(traced(tensor))
        graph = trace_graph().copy()
        raise _Traced  # the passes that would follow remove the markers, and are slow

    holder.run, copies = run, tuple(tensor.clone() for tensor in source.inputs)
    with (
        _one_at_a_time,
        torchscript.functions_inlined(),
        torchscript.checks_taking_sizes(),
        suppress(_Traced),
    ):
        torchscript.run_tracer(holder, copies)
    _inline(graph)
    reader = _TraceReader(recorder, holder, paths, watcher.escapes)
    results = reader.read(graph, [holder, *inputs])
    made_and_written = [
        t for t in recorder.overwritten if t.example.data_ptr() not in recorder.state
    ]
    if made_and_written and error(examples(results), list(find(outputs, torch.Tensor))) > LAYER:
        # The trace holds such a tensor as a constant, as it was after the write.
        raise CaptureError(
            "the model writes to a tensor that the tracer did not see it make, such as one from "
            "torch.from_numpy: clone it first"
        )
    remaining = iter(results)
    return replace(outputs, torch.Tensor, lambda tensor: next(remaining))


def _inline(graph: Any) -> None:
    """One pass may leave the calls inside what it inlined."""
    before = None
    while calls := [n.output().unique() for kind in _CALLS for n in graph.findAllNodes(kind)]:
        if calls == before:
            return
        torchscript.inline_once(graph)
        before = calls


class _Traced(Exception):
    pass


class _Holder(nn.Module):
    """Owns the model's TorchScript parts, which the tracer must know of, and nothing else."""

    run: Any

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        for position, part in enumerate(_scripted_parts(module)):
            self.add_module(f"part{position}", part)

    def forward(self, *tensors: torch.Tensor) -> None:
        self.run(*tensors)


def _scripted_parts(module: nn.Module) -> list[nn.Module]:
    if is_script(module):
        return [module]
    return list(dict.fromkeys(p for child in module.children() for p in _scripted_parts(child)))


def _mark_modules(model: nn.Module) -> list[str]:
    """Make each module note in the trace when it starts and ends. Returns the paths by number."""

    def note(kind: str, number: int, *_: Any) -> None:
        if torchscript.is_tracing():
            mark(kind, number)

    paths: list[str] = []
    for path, module in model.named_modules():
        if not is_script(module):
            module.register_forward_pre_hook(
                functools.partial(note, "enter", len(paths)), prepend=True
            )
            module.register_forward_hook(functools.partial(note, "leave", 0), always_call=True)
            paths.append(path)
    return paths


class _TraceReader(ScriptReader):
    def __init__(
        self, recorder: Recorder, root: nn.Module, paths: list[str], escapes: list[Escape]
    ) -> None:
        super().__init__(recorder, root)
        self._paths, self._escapes = paths, escapes
        self._outer: list[str] = []

    def marker(self, node: Any, inputs: list[Any]) -> None:
        kind, number = node.kind().partition("::")[2], node.i("number")
        if kind == "enter":
            self._outer.append(self.scope)
            self.scope = self._paths[number]
        elif kind == "leave":
            self.scope = self._outer.pop()
        else:
            self._escaped(self._escapes[number], inputs[0])

    def _escaped(self, escape: Escape, symbol: Any) -> None:
        recorder, conditions = self.recorder, self.recorder.conditions
        site, notable = f"{escape.site} in {conditions.place()}", not escape.in_pytorch
        if escape.kind == "shape":
            return conditions.pin_shape(recorder.tensor(symbol), site, notable)
        if escape.kind == "value":
            scalar = isinstance(symbol, Tracked) and not symbol.sizes
            conditions.pin(recorder.number(symbol) if scalar else symbol, site, notable)
            return None
        if escape.kind == "bool":
            outcome: Any = conditions.branch(symbol, site, notable, escape.asserts)
        else:
            outcome = conditions.pin(
                recorder.numbers.cast(recorder.number(symbol), int), site, notable
            )
        if examples(outcome) != escape.seen and not conditions.refusals:
            raise CaptureError(
                f"the tracer rounds the size arithmetic at {site} differently from Python: "
                'try frontend="export"'
            )
        return None
