"""Follows a model's tensors, and writes the ops on them to the log.

Running each op gives its result's rank and type, and tells which tensors share memory.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from planer_core import Graph, Node, UnsupportedError, Value, leaves, map_leaves
from planer_torch._compat.internals import shares_memory
from planer_torch._errors import StateError
from planer_torch._model.borrow import memory_key
from planer_torch._record import fixed_sizes, schemas
from planer_torch._record.conditions import Conditions
from planer_torch._record.log import Log, Step
from planer_torch._record.numbers import Numbers
from planer_torch._record.symbols import (
    SYMBOLS,
    Axis,
    Call,
    Number,
    Size,
    Tracked,
    View,
    contains,
    examples,
    frozen_copy,
    numpy_dtype,
    resolved,
)

aten = torch.ops.aten
# Folding may add this many values to the model; more, and the op is cheaper than its result.
_FOLDING_GROWTH = 1 << 16


@dataclass(frozen=True)
class Recording:
    """A graph of ATen ops, the log that it was made from, and the conditions for it to be right."""

    graph: Graph
    log: Log
    conditions: Conditions


class Recorder:
    """Records calls as they stand. Front ends go through `calls.record_call`.

    `state` names the model's own tensors by their address.
    """

    def __init__(self, state: dict[int, str]) -> None:
        self.state, self.log = state, Log()
        self.numbers = Numbers(self.log)
        self.conditions = Conditions(self.numbers)
        self.inputs: list[Value] = []
        self.overwritten: dict[Tracked, torch.Tensor] = {}
        self._held: dict[Any, Tracked] = {}
        # For each constant, the model's tensors that it was computed from, and those of them that
        # reached Python.
        self._origins: dict[Value, frozenset[Tracked]] = {}
        self._in_python: set[Tracked] = set()

    def input(self, name: str, example: torch.Tensor) -> Tracked:
        sizes = tuple(Axis(n, label=f"{name}.shape[{i}]") for i, n in enumerate(example.shape))
        self.inputs.append(self._value(example, sizes, name))
        return Tracked(example.clone(), self.inputs[-1], sizes, from_data=True)

    def constant(self, tensor: torch.Tensor) -> Tracked:
        """A tensor that the model holds. One that is met twice is one value."""
        key = memory_key(tensor)
        if key not in self._held:
            value = Value(constant=frozen_copy(tensor))
            self._held[key] = Tracked(tensor.detach().cpu(), value, tuple(tensor.shape))
            self._origins[value] = frozenset([self._held[key]])
        return self._held[key]

    def holds(self, tensor: Tracked) -> bool:
        return tensor in self._held.values()

    def apply(self, call: Call) -> Any:
        """Run and record a call as it stands. A list of results stays a list."""
        result = call.run(examples(call.args))
        several = isinstance(result, (tuple, list))
        results = list(result) if several else [result]
        if not all(isinstance(item, torch.Tensor) for item in results):
            return self._python_result(call, result)
        made = self._emit(call, results)
        parent = next(leaves(call.args, Tracked), None)
        for position, tensor in enumerate(made):
            if parent is not None and shares_memory(tensor.example, parent.example):
                tensor.view = View(parent, call, results, position)
                tensor.writes = parent.root.writes
        return made if several else made[0]

    def _python_result(self, call: Call, result: Any) -> Any:
        """The result of an op that gives something other than tensors."""
        for symbol in leaves(call.args, SYMBOLS):
            self.pin(symbol, f"{call.name} in {self.log.place}")
        if contains(result, torch.Tensor):
            raise UnsupportedError(f"{call.name} returns both tensors and other things")
        return result

    def _emit(self, call: Call, results: list[torch.Tensor]) -> list[Tracked]:
        if fixed_sizes.is_pointwise(call) and not schemas.has_double(examples(call.args)):
            call = Call(call.name, map_leaves(call.args, Number, self._narrowed), call.run, call.op)
        args = map_leaves(call.args, SYMBOLS, self.value)
        arrays = [value.constant for value in leaves(args, Value)]
        constant = all(array is not None for array in arrays) and not _is_random(call)
        if constant:
            growth = sum(r.numel() for r in results) - sum(array.size for array in arrays)
            if growth <= _FOLDING_GROWTH:
                made = [Tracked(r, Value(constant=frozen_copy(r)), tuple(r.shape)) for r in results]
                self._origins.update((tensor.value, self._origins_of(args)) for tensor in made)
                return made
        from_data = _is_random(call) or any(s.from_data for s in leaves(call.args, SYMBOLS))
        made = []
        for result in results:
            sizes = tuple(result.shape) if constant else fixed_sizes.result_sizes(call, result)
            made.append(Tracked(result, self._value(result, sizes), sizes, from_data))
        defaults = call.defaults if call.op is None else schemas.defaults(call.op)
        outputs = tuple(tensor.value for tensor in made)
        self.log.pointwise.update(outputs if fixed_sizes.is_pointwise(call) else ())
        self.log.random.update(outputs if _is_random(call) else ())
        node = Node(
            call.name, _neutral(call, args), outputs, self.log.where, _neutral(call, defaults)
        )
        self.log.steps[node] = Step(call.run, args)
        return made

    def _origins_of(self, tree: Any) -> frozenset[Tracked]:
        return frozenset().union(*[self._origins.get(value, ()) for value in leaves(tree, Value)])

    def _value(self, example: torch.Tensor, sizes: tuple[Size, ...], name: str = "") -> Value:
        value = Value(name, dtype=numpy_dtype(example.dtype))
        self.log.sizes[value] = sizes
        return value

    def value(self, symbol: Tracked | Number) -> Value:
        """The current contents. A view is taken again if its memory was written since."""
        if isinstance(symbol, Tracked) and symbol.view and symbol.writes != symbol.root.writes:
            again = self._emit(symbol.view.call, symbol.view.results)[symbol.view.position]
            symbol.value, symbol.from_data = again.value, again.from_data
            symbol.writes = symbol.root.writes
        return symbol.value

    def _narrowed(self, number: Number) -> Number | Tracked:
        """A Python float does not make the tensors that it meets double."""
        return self.tensor(number) if isinstance(number.example, float) else number

    def tensor(self, item: Any, exact: bool = False) -> Tracked:
        """A number as a tensor without axes. A float is single precision unless `exact`."""
        if isinstance(item, Tracked):
            return item
        plain = examples(item)
        dtype = torch.float64 if exact and isinstance(plain, float) else None
        example = torch.tensor(plain, dtype=dtype)
        if not isinstance(item, Number):
            return Tracked(example, Value(constant=frozen_copy(example)), ())
        value = self._value(example, ())
        args = {"input": item.value, "dtype": value.dtype}
        step = Step(lambda given: torch.tensor(given["input"], dtype=dtype), args)
        self.log.add("aten::to", step, (value,))
        return Tracked(example, value, (), item.from_data)

    def number(self, item: Any) -> Any:
        """The one element of a tensor as a number."""
        if not isinstance(item, Tracked):
            return item
        example = item.example.item()
        if self.value(item).constant is not None:
            self._in_python |= self._origins_of(item.value)
            return example
        single = self.apply(schemas.bind(aten.reshape.default, item, [])) if item.sizes else item
        args = {"input": self.value(single), "dtype": np.asarray(example).dtype}
        number = self.numbers.node("to", args, example, lambda given: given["input"].item())
        number.from_data = item.from_data
        return number

    def size(self, tensor: Tracked, dim: int) -> Any:
        size, dim = resolved(tensor.sizes[dim]), dim % len(tensor.sizes)
        return size if isinstance(size, int) else self.numbers.size(self.value(tensor), dim, size)

    def shape(self, tensor: Tracked) -> list[Any]:
        return [self.size(tensor, dim) for dim in range(len(tensor.sizes))]

    def pin(self, symbol: Any, site: str = "", reported: bool = True) -> Any:
        """The example's value of something that the model needs in Python, as a condition."""
        site = site or self.log.place
        if isinstance(symbol, Number):
            self.conditions.pin(symbol, site, reported)
        elif isinstance(symbol, Tracked) and self.value(symbol).constant is None:
            self._pin_tensor(symbol, site, reported)
        elif isinstance(symbol, Tracked):
            self._in_python |= self._origins_of(symbol.value)
        return examples(symbol)

    def _pin_tensor(self, tensor: Tracked, site: str, reported: bool) -> None:
        if tensor.from_data:
            self.conditions.refuse(site)
            return
        self.pin_shape(tensor, site, reported)
        expected = self.constant(tensor.example.clone())
        equal = self.apply(schemas.bind(aten.eq.Tensor, tensor, expected))
        same = self.number(self.apply(schemas.bind(aten.all.default, equal)))
        text = f"the sizes that became Python numbers at {site} must be as in the example"
        self.conditions.require(same, text, reported, pinned=True)

    def pin_shape(self, tensor: Tracked, site: str, reported: bool = True) -> None:
        for size in self.shape(tensor):
            self.pin(size, site, reported)

    def finish(self, results: Any) -> Recording:
        tensors = map_leaves(results, (Number, int, float), lambda n: self.tensor(n, exact=True))
        outputs = map_leaves(tensors, Tracked, self.value)
        for value, sizes in self.log.sizes.items():
            value.shape = tuple(n if isinstance(n, int) else None for n in map(resolved, sizes))
        graph = Graph(self.inputs, list(self.log.steps), outputs).pruned()
        self._undo_writes(graph)
        return Recording(graph, self.log, self.conditions)

    def _undo_writes(self, graph: Graph) -> None:
        """Restore the model's tensors. The result must not depend on one that each call changes."""
        used = self._in_python | self._origins_of([graph.outputs, [n.inputs for n in graph.nodes]])
        for tensor, before in self.overwritten.items():
            name = self.state.get(tensor.example.data_ptr())
            changed = not torch.equal(tensor.example, before)
            tensor.example.copy_(before)
            if name and changed and (tensor in used or graph.consumers(tensor.value)):
                raise StateError.naming([name])


def _is_random(call: Call) -> bool:
    tagged = call.op is not None and torch.Tag.nondeterministic_seeded in call.op.tags
    # Attention and recurrent ops carry the tag for the sake of their dropout.
    return tagged and call.args.get("dropout_p", 1) != 0 and call.args.get("train", True)


def _neutral(call: Call, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as converters see them."""
    ours = call.name.startswith("aten::")
    kept = {name: given for name, given in args.items() if not (ours and name in schemas.PLACEMENT)}
    neutral: dict[str, Any] = map_leaves(kept, torch.dtype, numpy_dtype)
    return neutral
