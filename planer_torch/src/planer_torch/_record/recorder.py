"""Runs a model's ops one by one, and writes them down as the neutral graph.

Both front ends drive this. Running each op gives its result's rank and type, and tells which
tensors share memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from planer_core import Graph, Node, Value
from planer_torch._compat.internals import schema, shares_memory
from planer_torch._record import fixed_sizes, schemas, spelling, writes
from planer_torch._record.conditions import Conditions
from planer_torch._record.numbers import Numbers, is_arithmetic
from planer_torch._record.symbols import (
    SYMBOLS,
    Axis,
    Call,
    Number,
    Size,
    Tracked,
    View,
    examples,
    find,
    frozen_copy,
    numpy_dtype,
    replace,
    settled,
)

# Folding may add this many values to the model; more, and the op is cheaper than its result.
_FOLDING_GROWTH = 1 << 16
Step = tuple[Callable[[dict[str, Any]], Any], dict[str, Any]]


@dataclass(frozen=True)
class Recording:
    """A neutral graph, how PyTorch runs each of its nodes, and what holds for it to be right."""

    graph: Graph
    steps: dict[Node, Step]
    conditions: Conditions


class Recorder:
    """`where` is the path of the module that is running. `state` names the model's own tensors
    by their address."""

    def __init__(self, state: dict[int, str]) -> None:
        self.where, self.state = "", state
        self.numbers = Numbers(self)
        self.conditions = Conditions(self)
        self.inputs: list[Value] = []
        self.overwritten: dict[Tracked, tuple[Value, torch.Tensor]] = {}
        self._held: dict[Any, Tracked] = {}
        self._steps: dict[Node, Step] = {}
        self.sizes: dict[Value, tuple[Size, ...]] = {}
        self.pointwise: set[Value] = set()
        self.random: set[Value] = set()

    def input(self, name: str, example: torch.Tensor) -> Tracked:
        sizes = tuple(Axis(n, label=f"{name}.shape[{i}]") for i, n in enumerate(example.shape))
        self.inputs.append(self._value(example, sizes, name))
        return Tracked(example.clone(), self.inputs[-1], sizes, from_data=True)

    def constant(self, tensor: torch.Tensor) -> Tracked:
        """A tensor that the model holds. One that is met twice is one value."""
        array_like = tensor.layout == torch.strided
        key = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype) if array_like else 0
        if key not in self._held:
            value = Value(constant=frozen_copy(tensor))
            self._held[key] = Tracked(tensor.detach().cpu(), value, tuple(tensor.shape))
        return self._held[key]

    def holds(self, tensor: Tracked) -> bool:
        return tensor in self._held.values()

    def call(self, op: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Apply a PyTorch operator overload to tracked tensors, numbers and literals."""
        bound = schemas.bind(op, args, kwargs)
        call = Call(schema(op).name, bound, functools.partial(schemas.invoke, op), op)
        if (number := self._arithmetic(call)) is not None:
            return number
        for position, parameter in enumerate(schemas.parameters(op)):
            given = bound[parameter.name]
            if parameter.kind in ("List[Tensor]", "List[Optional[Tensor]]"):
                bound[parameter.name] = replace(given, (Number, int, float), self.tensor)
            elif parameter.is_tensor and given is not None and not fixed_sizes.is_pointwise(call):
                bound[parameter.name] = self.tensor(given, exact=position == 0 and "dtype" in bound)
            elif parameter.name in ("dim", "dims") and any(find(given, Number)):
                bound[parameter.name] = replace(given, Number, self.conditions.pin)
        if any(parameter.written for parameter in schemas.parameters(op)):
            return writes.in_place(self, call)
        return spelling.respell(self, call)

    def _arithmetic(self, call: Call) -> Any:
        """The result, if this is Python arithmetic that the tracer wrote as a tensor op."""
        name, args = call.name.removeprefix("aten::"), dict(call.args)
        name = name if name.endswith("__") else name.rstrip("_")
        if name == "to" and args.get("dtype") == torch.int64 and isinstance(args["input"], Number):
            return self.numbers.cast(args["input"], int)
        rounding = args.pop("rounding_mode", None)
        if args.pop("alpha", 1) != 1:
            return None
        operands = list(args.values())
        if name == "rsub":
            name, operands = "sub", operands[::-1]
        if not is_arithmetic(name, operands):
            return None
        if rounding == "floor":
            return self.numbers.compute("floor_divide", *operands)
        result = self.numbers.compute(name, *operands)
        return self.numbers.cast(result, int) if rounding == "trunc" else result

    def apply(self, call: Call) -> Any:
        """Run and record a call as it stands. A list of results stays a list."""
        result = call.run(examples(call.args))
        several = isinstance(result, (tuple, list))
        results = list(result) if several else [result]
        if not all(isinstance(item, torch.Tensor) for item in results):
            return self.conditions.python_result(call, result)
        made = self._emit(call, results)
        parent = next(find(call.args, Tracked), None)
        for position, tensor in enumerate(made):
            if parent is not None and shares_memory(tensor.example, parent.example):
                tensor.view = View(parent, call, results, position)
                tensor.writes = parent.root.writes
        return made if several else made[0]

    def _emit(self, call: Call, results: list[torch.Tensor]) -> list[Tracked]:
        if fixed_sizes.is_pointwise(call) and not schemas.has_double(examples(call.args)):
            call = Call(call.name, replace(call.args, Number, self._narrowed), call.run, call.op)
        args = replace(call.args, SYMBOLS, self.value)
        arrays = [value.constant for value in find(args, Value)]
        constant = all(array is not None for array in arrays) and not _is_random(call)
        if constant:
            growth = sum(r.numel() for r in results) - sum(array.size for array in arrays)
            if growth <= _FOLDING_GROWTH:
                return [Tracked(r, Value(constant=frozen_copy(r)), tuple(r.shape)) for r in results]
        from_data = _is_random(call) or any(s.from_data for s in find(call.args, SYMBOLS))
        made = []
        for result in results:
            sizes = tuple(result.shape) if constant else fixed_sizes.result_sizes(call, result)
            made.append(Tracked(result, self._value(result, sizes), sizes, from_data))
        defaults = call.defaults if call.op is None else schemas.defaults(call.op)
        outputs = tuple(tensor.value for tensor in made)
        self.pointwise.update(outputs if fixed_sizes.is_pointwise(call) else ())
        self.random.update(outputs if _is_random(call) else ())
        shown = _neutral(call, args)
        self.append(
            Node(call.name, shown, outputs, self.where, _neutral(call, defaults)), call.run, args
        )
        return made

    def append(
        self, node: Node, run: Callable[[dict[str, Any]], Any], args: dict[str, Any]
    ) -> None:
        self._steps[node] = run, args

    def _value(self, example: torch.Tensor, sizes: tuple[Size, ...], name: str = "") -> Value:
        value = Value(name, dtype=numpy_dtype(example.dtype))
        self.sizes[value] = sizes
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
        node = Node("aten::to", args, (value,), self.where)
        self.append(node, lambda given: torch.tensor(given["input"], dtype=dtype), args)
        return Tracked(example, value, (), item.from_data)

    def number(self, item: Any) -> Any:
        """The one element of a tensor as a number."""
        if not isinstance(item, Tracked):
            return item
        example = item.example.item()
        if self.value(item).constant is not None:
            return example
        single = self.call(torch.ops.aten.reshape.default, item, []) if item.sizes else item
        args = {"input": self.value(single), "dtype": np.asarray(example).dtype}
        number = self.numbers.node("to", args, example, lambda given: given["input"].item())
        number.from_data = item.from_data
        return number

    def size(self, tensor: Tracked, dim: int) -> Any:
        size, dim = settled(tensor.sizes[dim]), dim % len(tensor.sizes)
        if isinstance(size, int):
            return size
        return self.size_of(self.value(tensor), dim, size)

    def size_of(self, value: Value, dim: int, size: Axis) -> Number:
        args = {"input": value, "dim": dim}
        number = self.numbers.node("size", args, size.example, lambda a: a["input"].shape[dim])
        number.axis, number.from_data = size, size.from_data
        return number

    def shape(self, tensor: Tracked) -> list[Any]:
        return [self.size(tensor, dim) for dim in range(len(tensor.sizes))]

    def finish(self, results: Any) -> Recording:
        tensors = replace(results, (Number, int, float), lambda n: self.tensor(n, exact=True))
        outputs = replace(tensors, Tracked, self.value)
        for value, sizes in self.sizes.items():
            value.shape = tuple(n if isinstance(n, int) else None for n in map(settled, sizes))
        graph = Graph(self.inputs, list(self._steps), outputs).pruned()
        writes.undo(self, graph)
        return Recording(graph, self._steps, self.conditions)


def _is_random(call: Call) -> bool:
    tagged = call.op is not None and torch.Tag.nondeterministic_seeded in call.op.tags
    # Attention and recurrent ops carry the tag for the sake of their dropout.
    return tagged and call.args.get("dropout_p", 1) != 0 and call.args.get("train", True)


def _neutral(call: Call, args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as converters see them."""
    ours = call.name.startswith("aten::")
    kept = {name: given for name, given in args.items() if not (ours and name in schemas.PLACEMENT)}
    neutral: dict[str, Any] = replace(kept, torch.dtype, numpy_dtype)
    return neutral
