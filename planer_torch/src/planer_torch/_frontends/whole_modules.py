"""Records a module whose class has a converter as one op, `module::<module>.<qualname>`.

While the model is captured, such a module's `forward` is a custom op, which neither front end
looks into. So its code may do anything, as long as its converter does the same.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from planer_core import Graph, UnsupportedError, leaves, map_leaves
from planer_layers_basic.graphs import find_converters, lower
from planer_torch._compat.internals import forget_unknown_sizes, write_count
from planer_torch._model.advice import MODULE_OP, op_name
from planer_torch._model.source import Source
from planer_torch._record.recorder import Recorder
from planer_torch._record.spelling import handles
from planer_torch._record.symbols import Call, contains


@dataclass(eq=False)
class _Substitute:
    """Stands in for one module's `forward`."""

    module: nn.Module
    forward: Any
    running: list[_Substitute]
    numbers: list[int] = field(default_factory=list)
    latest: Any = None  # the module's latest result
    latest_real: Any = None
    problem: str = ""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        symbolic = contains((args, kwargs), (torch.SymInt, torch.SymFloat))
        if self.running or symbolic:
            return self.forward(*args, **kwargs)
        bound = inspect.signature(self.forward).bind(*args, **kwargs)
        bound.apply_defaults()
        self.numbers.append(next(_counter))
        _USES[self.numbers[-1]] = self, bound.arguments
        tensors = list(leaves(bound.arguments, torch.Tensor))
        results = iter(torch.ops.planer.module(tensors, self.numbers[-1]))
        return _with_tensors(self.latest, results)

    def run(self, arguments: dict[str, Any]) -> list[torch.Tensor]:
        own = map_leaves(arguments, torch.Tensor, torch.clone)
        versions = [write_count(tensor) for tensor in leaves(own, torch.Tensor)]
        bound = inspect.BoundArguments(inspect.signature(self.forward), own)
        self.running.append(self)
        try:
            self.latest = self.forward(*bound.args, **bound.kwargs)
        finally:
            self.running.pop()
        if versions != [write_count(tensor) for tensor in leaves(own, torch.Tensor)]:
            self.problem = "writes to its input"
        elif not _only_tensors(self.latest):
            self.problem = "returns something besides tensors"
        return [tensor.clone() for tensor in leaves(self.latest, torch.Tensor)]


_counter = itertools.count()
_USES: dict[int, tuple[_Substitute, dict[str, Any]]] = {}


def _only_tensors(tree: Any) -> bool:
    if isinstance(tree, (tuple, list, dict)):
        return all(map(_only_tensors, tree.values() if isinstance(tree, dict) else tree))
    return tree is None or isinstance(tree, torch.Tensor)


def _with_tensors(tree: Any, tensors: Iterator[Any]) -> Any:
    return map_leaves(tree, torch.Tensor, lambda _: next(tensors))


def _run(inputs: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    substitute, arguments = _USES[number]
    results = substitute.run(_with_tensors(arguments, iter(inputs)))
    substitute.latest_real = substitute.latest
    return results


def _run_on_shapes(inputs: list[torch.Tensor], number: int) -> list[torch.Tensor]:
    substitute, arguments = _USES[number]
    with suppress(Exception):
        return substitute.run(_with_tensors(arguments, iter(inputs)))
    # The module needs real data. Its rehearsal gave the rank and type, and the sizes are unknown.
    context: Any = torch.library.get_ctx()
    forget_unknown_sizes(context)
    substitute.latest, size = substitute.latest_real, context.new_dynamic_size
    results = leaves(substitute.latest, torch.Tensor)
    return [torch.empty([size() for _ in real.shape], dtype=real.dtype) for real in results]


_library: Any = torch.library.Library("planer", "FRAGMENT")  # type: ignore[no-untyped-call]
_library.define("module(Tensor[] inputs, int number) -> Tensor[]")
_library.impl("module", _run, "CompositeExplicitAutograd")
torch.library.register_fake("planer::module", _run_on_shapes, lib=_library)


@handles("planer::module")
def _record(recorder: Recorder, call: Call) -> Any:
    substitute, arguments = _USES[call.args["number"]]
    module, names = substitute.module, list(arguments)
    if substitute.problem:
        raise UnsupportedError(
            f"{recorder.log.place} {substitute.problem}, which a converter for its class "
            "cannot express: make it return new tensors, or disable that converter"
        )
    parameters = inspect.signature(substitute.forward).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
    args = {"module": module, **_with_tensors(arguments, iter(call.args["inputs"]))}

    def run(given: dict[str, Any]) -> Any:
        return substitute.run({name: given[name] for name in names})

    return recorder.apply(
        Call(op_name(type(module)), args, run, defaults={"module": module, **defaults})
    )


def candidates(model: Any, disable: Collection[str]) -> list[nn.Module]:
    """The modules whose exact class has a converter."""
    if not isinstance(model, nn.Module):
        return []
    disabled = {disable} if isinstance(disable, str) else set(disable)
    rules = [rule for name, rule in find_converters()[0].items() if name not in disabled]
    targets = {target for rule in rules for target in rule.targets}
    return [module for module in model.modules() if op_name(type(module)) in targets]


@contextmanager
def as_single_ops(source: Source, modules: list[nn.Module], rehearse: bool) -> Iterator[None]:
    running: list[_Substitute] = []
    substitutes = [_Substitute(module, module.forward, running) for module in modules]
    own = [vars(module).get("forward") for module in modules]
    try:
        for substitute in substitutes:
            vars(substitute.module)["forward"] = substitute
        if rehearse and modules:
            source.failure()  # if there is one, capturing meets it too, and explains it
        yield
    finally:
        for substitute, forward in zip(substitutes, own, strict=True):
            del vars(substitute.module)["forward"]
            if forward is not None:
                vars(substitute.module)["forward"] = forward
            for number in substitute.numbers:
                del _USES[number]


def declined(graph: Graph, disable: Collection[str]) -> dict[nn.Module, str]:
    """The modules in the graph that no converter takes, each with the reason."""
    found = {}
    for node in graph.nodes:
        if node.op.startswith(MODULE_OP):
            inputs = [value for value in dict.fromkeys(node.inputs) if value.constant is None]
            used = [value for value in node.outputs if graph.consumers(value)]
            try:
                lower(Graph(inputs, [node], used), disable=disable)
            except UnsupportedError as error:
                why = "; ".join(s.strip() for s in str(error).splitlines() if s.startswith("    "))
                name = type(node.args["module"]).__name__
                found[node.args["module"]] = (
                    f"The converter for {name} declined{': ' * bool(why)}{why}"
                )
    return found
