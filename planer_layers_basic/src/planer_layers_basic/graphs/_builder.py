"""The `Builder`, with which converters and readers add layers to a graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from planer_core import (
    Array,
    Graph,
    InputError,
    Layer,
    Node,
    UnsupportedError,
    Value,
    leaves,
    map_leaves,
)
from planer_core.tools import WEIGHTS, Deferred, Slot, assign_weights, evaluate, frozen, registry

# Folding may add this many values to the model; more, and the layer is cheaper than its result.
_FOLDING_GROWTH = 1 << 16
# All that is folded may take this many bytes, and a few times those of the constants that it read.
# After that, only small results such as sizes are folded, and the rest is left to planning.
_FOLDING_BYTES, _FOLDING_RATIO, _ALWAYS_FOLDED = 1 << 25, 8, 256
_FOLDING_FLOPS, _FOLDING_PADDING = 1 << 30, 64


def _is_view(array: Array, others: list[Array]) -> bool:
    return any(np.may_share_memory(array, other) for other in others)


def _is_costly(layer: Layer, arrays: list[Array]) -> bool:
    """Even for a small result. A convolution holds its padded input, however it then strides."""
    padding = getattr(layer, "padding", 0) if layer.family == "convolution" else 0
    flops = layer.flops(*[array.shape for array in arrays]) or 0
    return flops > _FOLDING_FLOPS or max(leaves(padding, int), default=0) > _FOLDING_PADDING


class _FoldingBudget:
    """Keeps a few small constants from growing, step by step, into ones that fill the memory."""

    def __init__(self) -> None:
        self._left = _FOLDING_BYTES
        self._seen: dict[int, Array] = {}  # it holds the arrays, so that no id is used again

    def fold(self, node: Node, arrays: list[Array]) -> list[Array] | None:
        assert node.layer is not None
        for array in arrays:
            if id(array) not in self._seen and 0 not in array.strides:
                self._seen[id(array)] = array
                self._left += _FOLDING_RATIO * array.nbytes
        if _is_costly(node.layer, arrays):
            return None
        width = max((array.itemsize for array in arrays), default=8)
        affordable = max(self._left // width, _ALWAYS_FOLDED)
        read = 0 if node.layer.reads_shapes_only else sum(array.size for array in arrays)
        results = evaluate(node, arrays, min(_FOLDING_GROWTH, affordable - read))
        if results is not None:
            results = list(map(frozen, results))
            self._left -= sum(array.nbytes for array in results if not _is_view(array, arrays))
            self._seen.update((id(array), array) for array in results)
        return results


class Builder:
    """Collects layers in the order in which they run.

    Inside a converter, `node` is the source node (a pattern's last) and `source` is its graph.
    """

    node: Node
    source: Graph

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._name = ""
        self._values: dict[Value, Value] = {}  # what stands for each converted source value
        self._budget = _FoldingBudget()
        self._lower: Callable[[Graph], Graph] | None = None

    def constant(self, data: Any, dtype: Any = None) -> Value:
        """A value with these contents. Python floats become float32, and Python ints int64."""
        if hasattr(data, "detach"):  # a parameter of a PyTorch module
            data = data.detach().cpu().numpy()
        array = np.asarray(data, dtype)
        if dtype is None and not isinstance(data, (np.ndarray, np.generic)):
            array = array.astype(
                {"f": np.float32, "i": np.int64}.get(array.dtype.kind, array.dtype)
            )
        return Value(constant=frozen(array))

    def known(self, argument: Any, what: str = "an argument") -> Any:
        """The argument with each value replaced by its array. Declines if one is not constant."""
        argument = self._translate(argument)
        if any(value.constant is None for value in leaves(argument, Value)):
            raise UnsupportedError(f"{what} is computed at run time, and must be a constant")
        return map_leaves(argument, Value, lambda value: value.constant)

    def add(
        self,
        layer: Layer | type[Layer],
        /,
        *inputs: Any,
        weights: Mapping[str, Any] | None = None,
        outputs: int = 1,
        label: str | None = None,
        **arguments: Any,
    ) -> Any:
        """Apply a layer to values, arrays or numbers; return its value (a tuple unless one).

        Give a layer, or a class and its arguments. With a class, arguments and `weights` (by
        declared name; None is skipped) may hold values that are only known at run time. `label`
        names the layer. `outputs=0` makes a check. Constant results are computed at once.
        """
        inputs, arguments = self._translate((inputs, arguments))
        operands = [item if isinstance(item, Value) else self.constant(item) for item in inputs]
        given = {
            name: self._translate(item) if isinstance(item, Value) else self.constant(item)
            for name, item in (weights or {}).items()
            if item is not None
        }

        def literal_or_slot(value: Value, fold: bool = True) -> Any:
            if fold and value.constant is not None:
                return value.constant.tolist()
            operands.append(value)
            return Slot(len(operands) - 1)

        arguments = map_leaves(arguments, Value, literal_or_slot)
        is_deferred = len(operands) > len(inputs) or any(v.constant is None for v in given.values())
        if isinstance(layer, type) and is_deferred:
            if given:
                arguments[WEIGHTS] = {
                    name: literal_or_slot(value, False) for name, value in given.items()
                }
            layer = Deferred(layer, arguments)
        else:
            if arguments and not isinstance(layer, type):
                raise InputError("arguments go with a layer's class, not with a finished layer")
            layer = layer(**arguments) if isinstance(layer, type) else layer
            assign_weights(layer, self.known(given, "a weight"))
        results = self._emit(layer, operands, outputs, self._name if label is None else label)
        return results[0] if outputs == 1 else results

    def graph(self, inputs: list[Value], outputs: Any) -> Graph:
        """The graph of the added layers that lead from `inputs` to `outputs`."""
        return Graph(inputs, self._nodes, outputs).pruned()

    def lower(self, source: Graph) -> Graph:
        """Inside a converter: the layers for a source graph that the op holds, such as a branch."""
        if self._lower is None:
            raise InputError("only the builder that a converter is given can lower a graph")
        return self._lower(source)

    def _add_basic(self, kind: str, arguments: tuple[Any, ...], operands: list[Any]) -> Any:
        layer: Any = registry().layer_class(kind)
        return self.add(layer(*arguments), *operands)

    def _translate(self, tree: Any) -> Any:
        return map_leaves(tree, Value, lambda value: self._values.get(value, value))

    def _emit(self, layer: Layer, inputs: list[Value], count: int, name: str) -> tuple[Value, ...]:
        node = Node.of(layer, inputs, [Value() for _ in range(count)], name)
        arrays = [value.constant for value in inputs if value.constant is not None]
        if len(arrays) == len(inputs) and not layer.unpacks_weights:
            folded = self._budget.fold(node, arrays)
            if folded is not None:
                return tuple(Value(name, constant=array) for array in folded)
        self._nodes.append(node)
        return node.outputs
