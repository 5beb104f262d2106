"""Reads a TorchScript graph, traced or scripted, by stepping through it with the example."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import Any

import torch

from planer_core import ConversionError, UnsupportedError, map_leaves
from planer_torch._errors import CaptureError
from planer_torch._frontends.trace.script_builtins import NOT_BUILTIN, builtin
from planer_torch._record import writes
from planer_torch._record.calls import record_call
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Number, Tracked, examples

_IGNORED = ("prim::Print", "aten::warn", "prim::Enter", "prim::Exit", "aten::set_grad_enabled")
_MOST_TURNS = 100_000


class ScriptReader:
    """`root` is the module that the graph's attribute paths start from."""

    def __init__(self, recorder: Recorder, root: torch.nn.Module) -> None:
        self.recorder, self.root = recorder, root
        self.scope = ""
        self._values: dict[int, Any] = {}

    def read(self, graph: Any, inputs: list[Any]) -> list[Any]:
        """The outputs of an inlined graph. Each example is freed after its last use."""
        self._assign(graph.inputs(), inputs)
        nodes = list(graph.nodes())
        last_use = {key: position for position, n in enumerate(nodes) for key in _touched(n)}
        for output in graph.outputs():
            last_use.pop(output.unique(), None)
        for position, node in enumerate(nodes):
            self._step(node)
            for key in _touched(node):
                if last_use.get(key) == position:
                    self._values.pop(key, None)
        return self._fetch(graph.outputs())

    def marker(self, node: Any, inputs: list[Any]) -> None:
        """Act on a node that the tracing front end put in."""
        raise UnsupportedError(f"unknown TorchScript node {node.kind()}")

    def _fetch(self, values: Any) -> list[Any]:
        return [self._values[value.unique()] for value in values]

    def _assign(self, values: Any, items: Any) -> None:
        self._values.update(zip([value.unique() for value in values], items, strict=True))

    def _block(self, block: Any, inputs: list[Any]) -> list[Any]:
        self._assign(block.inputs(), inputs)
        for node in block.nodes():
            self._step(node)
        return self._fetch(block.outputs())

    def _step(self, node: Any) -> None:
        kind, inputs, count = node.kind(), self._fetch(node.inputs()), node.outputsSize()
        if kind == "prim::Constant":
            return self._assign(node.outputs(), [self._constant(node)])
        inner = re.sub(r"\([^)]*\)", "", node.getModuleHierarchy()).split(".")
        path = [part for part in (self.scope, *inner) if part and "UNKNOWN" not in part]
        self.recorder.log.where = ".".join(part for part in path if part not in ("TOP", "SELF"))
        if kind.startswith("planer_trace::"):
            return self.marker(node, inputs)
        if kind in _IGNORED or kind == "prim::Uninitialized":
            results = [None] * count
        elif kind == "prim::If":
            results = self._branch(node, inputs[0])
        elif kind == "prim::Loop":
            results = self._loop(node, *inputs)
        elif kind == "prim::PythonOp" and node.hasAttribute("Subgraph"):
            results = self._inner_graph(node.g("Subgraph"), inputs, count)
        elif kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            results = inputs[0]
        else:
            result = self._operation(node, kind, inputs)
            results = [result] if count == 1 else result if count else []
        return self._assign(node.outputs(), results)

    def _inner_graph(self, graph: Any, inputs: list[Any], count: int) -> list[Any]:
        """An autograd.Function. Its ops also follow it in the trace, and those do its writes."""
        clone = functools.partial(record_call, self.recorder, torch.ops.aten.clone.default)
        inputs = map_leaves(inputs, Tracked, clone)
        outer, self._values = self._values, {}
        results = self.read(graph, inputs)
        self._values = outer
        return results if len(results) == count else [tuple(results)]

    def _constant(self, node: Any) -> Any:
        if node.output().type().kind() == "FunctionType":
            return None
        return map_leaves(node.output().toIValue(), torch.Tensor, self._literal)

    def _literal(self, tensor: torch.Tensor) -> Any:
        # The tracer stores Python numbers as such tensors, and a saved file forgets that.
        is_number = tensor.dim() == 0 and tensor.dtype in (torch.float64, torch.int64)
        if is_number and tensor.data_ptr() not in self.recorder.state:
            return tensor.item()
        return self.recorder.constant(tensor)

    def _attribute(self, owner: Any, name: str) -> Any:
        found = owner[name] if isinstance(owner, dict) else getattr(owner, name, None)
        return map_leaves(found, torch.Tensor, self.recorder.constant)

    def _operation(self, node: Any, kind: str, inputs: list[Any]) -> Any:
        if kind == "prim::GetAttr":
            return self._attribute(inputs[0], node.s("name"))
        if kind == "prim::TracedAttr":
            owner, _, name = node.s("scope").partition(".")[2].rpartition(".")
            return self._attribute(self.root.get_submodule(owner), name)
        if kind == "prim::CreateObject":
            return {}
        if kind == "prim::SetAttr" and isinstance(inputs[0], dict):
            return inputs[0].update({node.s("name"): inputs[1]})
        if kind == "prim::RaiseException":
            raise ConversionError(f"the model raises an error on the example: {inputs[0]}")
        if (result := builtin(self.recorder, node, inputs)) is not NOT_BUILTIN:
            return result
        if kind in ("aten::view", "aten::expand") and _only_fits_an_assignment(node, inputs):
            return inputs[0]
        op = _operator(node.schema())
        if op is None:
            raise CaptureError(f"TorchScript's {kind} at {self._site(node)} is not supported")
        result = record_call(self.recorder, op, *inputs)
        if writes.changes_shape(op):
            self._values.update({k: result for k, v in self._values.items() if v is inputs[0]})
        return result

    def _site(self, node: Any) -> str:
        found = re.search(r'File "([^"]+)", line (\d+)|^(\S+\.py)\((\d+)\)', node.sourceRange())
        line = ":".join(filter(None, found.groups())).rpartition("/")[2] if found else "a line"
        return f"{line} in {self.recorder.log.place}"

    def _branch(self, node: Any, test: Any) -> list[Any]:
        blocks = list(node.blocks())
        if isinstance(test, (Number, Tracked)):
            other = blocks[bool(examples(test))]
            asserts = any(inner.kind() == "prim::RaiseException" for inner in other.nodes())
            number = self.recorder.number(test)
            test = self.recorder.conditions.branch(number, self._site(node), not asserts, asserts)
        return self._block(blocks[not test], [])

    def _loop(self, node: Any, turns: Any, going: Any, *carried: Any) -> list[Any]:
        recorder, site = self.recorder, self._site(node)
        state = list(carried)
        for turn in range(recorder.pin(turns, site)):
            if not recorder.conditions.branch(recorder.number(going), site):
                break
            if turn == _MOST_TURNS:
                raise UnsupportedError(f"the loop at {site} is too long to write out")
            going, *state = self._block(next(node.blocks()), [turn, *state])
        return state


def _touched(node: Any) -> Iterator[int]:
    yield from (value.unique() for value in (*node.inputs(), *node.outputs()))
    for block in node.blocks():
        yield from (value.unique() for value in block.outputs())
        for inner in block.nodes():
            yield from _touched(inner)


@functools.cache
def _operator(schema: str) -> Any:
    found = re.match(r"(\w+)::(\w+)(?:\.(\w+))?\(", schema)
    if found is None or "..." in schema:  # the interpreter's own instructions, unsafe to call
        return None
    space, name, overload = found.groups()
    return getattr(getattr(getattr(torch.ops, space), name, None), overload or "default", None)


def _only_fits_an_assignment(node: Any, inputs: list[Any]) -> bool:
    """For `a[i] = b`, PyTorch views and expands `b` to the example's sizes, and the tracer bakes
    those in. The assignment broadcasts anyway."""
    source, sizes = inputs[:2]
    uses = node.output().uses()
    if len(uses) != 1 or not isinstance(source, Tracked) or not isinstance(sizes, list):
        return False
    if not all(isinstance(size, int) for size in sizes):
        return False
    user, shape = uses[0].user, list(source.example.shape)
    if node.kind() == "aten::view":
        dropped = len(shape) - len(sizes)
        if dropped < 0 or shape != [1] * dropped + sizes:
            return False
        if user.kind() == "aten::expand" and len(user.output().uses()) == 1:
            uses = user.output().uses()
    return (uses[0].user.kind(), uses[0].offset) in (("aten::copy_", 1), ("aten::index_put_", 2))
