"""The TorchScript front end: traces a module, or reads one that is TorchScript already."""

from __future__ import annotations

import functools
import itertools
import re
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from planer_core import UnsupportedError, leaves, map_leaves
from planer_torch._accuracy import LAYER, error
from planer_torch._compat import torchscript
from planer_torch._compat.size_casts import casts_keeping_sizes
from planer_torch._compat.torchscript import is_script, trace_graph, traced
from planer_torch._errors import CaptureError
from planer_torch._frontends.disguise import disguised
from planer_torch._frontends.trace.script import ScriptReader
from planer_torch._frontends.trace.size_keys import Place, SizesAsKeys
from planer_torch._frontends.trace.value_reads import ValueRead, Watcher, mark
from planer_torch._model.holdings import attributes_restored
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import SYMBOLS, Tracked, examples

_CALLS = ("prim::CallMethod", "prim::CallFunction")


def read_script(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    module = source.module
    graph = module.forward.graph.copy()
    _inline(graph)
    args, kwargs = source.arguments(inputs)
    unfilled = module.forward.schema.arguments[1 + len(args) :]
    rest = [kwargs.get(argument.name, argument.default_value) for argument in unfilled]
    return ScriptReader(recorder, module).read(graph, [module, *args, *rest])[0]


@dataclass
class TraceHints:
    """What earlier traces of a model showed about its code.

    `tables` are the places that look up a size's value. `casting` has the globals of the modules
    whose `int` and `float` leave sizes traced, by id; `pinning` those where they did not.
    """

    tables: set[Place] = field(default_factory=set)
    casting: dict[int, dict[str, Any]] = field(default_factory=dict)
    pinning: dict[int, dict[str, Any]] = field(default_factory=dict)


def _traced(
    source: Source, hints: TraceHints, keys: SizesAsKeys
) -> tuple[Any, Any, _Holder, list[ValueRead]]:
    """The trace as the tracer made it, the model's result, its holder, and what its markers say."""
    watcher, holder = Watcher(source.ran), _Holder(source.module)
    outputs: Any = None
    graph: Any = None

    def run(*tensors: torch.Tensor) -> None:
        nonlocal outputs, graph
        casts = casts_keeping_sizes(hints.casting.values(), watcher)
        disguise = disguised(source, watcher.ordinary, torch.Tensor)
        with watcher.sizes_like_ints(keys), casts, disguise, watcher:
            outputs = source.call(tensors)
        for tensor in leaves(outputs, torch.Tensor):
            trace_graph().registerOutput(traced(tensor))
        graph = trace_graph().copy()
        raise _Traced  # the passes that would follow remove the markers, and are slow

    holder.run, copies = run, tuple(tensor.clone() for tensor in source.inputs)
    with (
        torchscript.functions_inlined(),
        torchscript.checks_taking_sizes(),
        suppress(_Traced),
    ):
        torchscript.run_tracer(holder, copies)
    return graph, outputs, holder, watcher.value_reads


def trace(source: Source, recorder: Recorder, inputs: list[Tracked], hints: TraceHints) -> Any:
    """Trace the module, and read the trace with its markers."""
    paths = _mark_modules(source.module)
    while True:
        keys = SizesAsKeys(hints.tables)
        try:
            with closing(keys), attributes_restored(source.module):
                graph, outputs, holder, value_reads = _traced(source, hints, keys)
        except Exception:
            if not keys.misled:
                raise
        if not keys.misled:
            break
    _inline(graph)
    reader = _TraceReader(recorder, holder, paths, value_reads, hints)
    results = reader.read(graph, [holder, *inputs])
    made_and_written = [
        t for t in recorder.overwritten if t.example.data_ptr() not in recorder.state
    ]
    if made_and_written and error(examples(results), list(leaves(outputs, torch.Tensor))) > LAYER:
        # The trace holds such a tensor as a constant, as it was after the write.
        raise UnsupportedError(
            "the model writes to a tensor that the tracer did not see it make, such as one from "
            "torch.from_numpy: clone it first"
        )
    remaining = iter(results)
    return map_leaves(outputs, torch.Tensor, lambda tensor: next(remaining))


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
        self,
        recorder: Recorder,
        root: nn.Module,
        paths: list[str],
        value_reads: list[ValueRead],
        hints: TraceHints,
    ) -> None:
        super().__init__(recorder, root)
        self._paths, self._value_reads, self._hints = paths, value_reads, hints
        self._outer: list[str] = []

    def marker(self, node: Any, inputs: list[Any]) -> None:
        kind, number = node.kind().partition("::")[2], node.i("number")
        if kind == "enter":
            self._outer.append(self.scope)
            self.scope = self._paths[number]
        elif kind == "leave":
            self.scope = self._outer.pop()
        else:
            self._value_read(number, inputs[0])

    def _demand(self, number: int) -> str:
        """What the line must give, in words, where that is not what Python got from the size."""
        read = self._value_reads[number]
        is_one_part = re.search(r"\b((?<!is )not|and|or)\b", read.site)
        if is_one_part or read.compared not in ("", "==", "!="):
            return "come out as it does for the example"
        if not read.compared:
            return ""
        items = itertools.takewhile(lambda each: each.site == read.site, self._value_reads[number:])
        if read.seen and not all(item.seen for item in items):
            return "find equal the sizes that are equal in the example"
        return "be true" if read.seen == (read.compared == "==") else "be false"

    def _value_read(self, number: int, symbol: Any) -> None:
        read = self._value_reads[number]
        if isinstance(symbol, Tracked) and self.recorder.value(symbol).constant is not None:
            return None
        if read.namespace is not None and isinstance(symbol, SYMBOLS) and not symbol.from_data:
            self._hints.pinning[id(read.namespace)] = read.namespace
        recorder, conditions = self.recorder, self.recorder.conditions
        site, reported = f"{read.site} in {recorder.log.place}", not read.in_pytorch
        if read.kind == "shape":
            return recorder.pin_shape(recorder.tensor(symbol), site, reported)
        if read.kind == "value":
            scalar = isinstance(symbol, Tracked) and not symbol.sizes
            recorder.pin(recorder.number(symbol) if scalar else symbol, site, reported)
            return None
        if read.kind == "bool":
            outcome: Any = conditions.branch(
                recorder.number(symbol), site, reported, read.asserts, self._demand(number)
            )
        else:
            outcome = recorder.pin(
                recorder.numbers.cast(recorder.number(symbol), int), site, reported
            )
        if examples(outcome) != read.seen and not conditions.refusals:
            raise CaptureError(
                f"the tracer rounds the size arithmetic at {site} differently from Python: "
                'try frontend="export"'
            )
        return None
