"""Layer rows and flow rows: the notation of `load_json` and of model files."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core._contract.deferred import WEIGHTS, Deferred, Slot
from planer_core._contract.errors import LayerError, ModelError, describe
from planer_core._contract.graph import Graph, Names, Node, Value, nested_nodes
from planer_core._contract.layer import Layer, constructor_signature, parameter
from planer_core._contract.trees import contains, leaves, map_leaves
from planer_core._files import strict_json
from planer_core._files.strict_json import GraphName, brief
from planer_core._plugins.registry import registry, split_kind

DTYPES = (
    *("bool", "float16", "float32", "float64"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)


class Constant(Layer):
    """The row of a constant value: listed in `values`, or else held as a weight."""

    def __init__(self, dtype: str, shape: Sequence[int], values: Sequence[Any] | None = None):
        if dtype not in DTYPES:
            raise ModelError(f"{dtype!r} is not one of {', '.join(DTYPES)}")
        if not (isinstance(shape, (list, tuple)) and all(map(strict_json.is_count, shape))):
            raise ModelError(f"{brief(shape)} is not a shape")
        sizes = tuple(map(int, shape))
        if values is None:
            self.array = parameter(*sizes, dtype=dtype)
            return
        if len(values) != math.prod(sizes) or not all(isinstance(v, (int, float)) for v in values):
            raise ModelError(f"its values are not the {math.prod(sizes)} numbers of its shape")
        wide = np.array(values, np.float64 if "float" in dtype else object)
        with np.errstate(all="ignore"):  # WebAssembly has no floating-point flags to go by
            flat = wide.astype(dtype)
        if "float" in dtype and (np.isinf(flat) & np.isfinite(wide)).any():
            raise ModelError(f"it has values that overflow {dtype}")
        if "float" not in dtype and flat.tolist() != list(values):
            raise ModelError(f"it has values that {dtype} cannot hold")
        flat.flags.writeable = False
        self.array = flat.reshape(sizes)

    def forward(self, x: Any) -> Any:
        return self.array


@functools.lru_cache(maxsize=1024)
def _check_arguments(cls: Any, positional: int, *names: str) -> None:
    constructor_signature(cls).bind(*range(1 + positional), **dict.fromkeys(names))


def build_layer(cls: type[Layer], arguments: Any, saved: bool = False) -> Layer:
    """A layer from a row's decoded arguments: a list, a dict or None. A `saved` row may be old."""
    if saved and isinstance(arguments, dict):
        arguments = cls.upgrade_arguments(arguments)
    named = dict(arguments) if isinstance(arguments, dict) else {}
    positional = arguments if isinstance(arguments, (list, tuple)) else ()
    deferred = contains(arguments, Slot)
    if deferred and (positional or cls is Constant):
        raise LayerError("only the named arguments of a layer can come from inputs")
    named.pop(WEIGHTS, None)
    try:
        _check_arguments(cls, len(positional), *named)
    except TypeError as error:
        hint = " Rows from a 2020 Planer file open with read_net." * ("too many" in str(error))
        takes = ", ".join(list(constructor_signature(cls).parameters)[1:]) or "none"
        raise LayerError(f"wrong arguments: {error} (it takes {takes}).{hint}") from None
    return Deferred(cls, arguments) if deferred else cls(*positional, **named)


def read_layer_row(row: Any) -> tuple[str, str, Any]:
    """A row's name, kind and decoded arguments."""
    if not (_is_triple(row) and isinstance(row[0], str) and isinstance(row[1], str)):
        raise ModelError(f"a layer row is (name, kind, arguments), not {brief(row)}")
    try:
        return row[0], row[1], strict_json.decode_arguments(row[2])
    except ModelError as error:
        raise LayerError(f"layer {row[0]!r} ({row[1]}): wrong arguments: {error}") from None


def _no_graph(name: GraphName) -> Graph:
    raise ModelError(f"the graph {name.name!r} is undefined")


def build_layers(
    rows: Any,
    requires: Mapping[str, Any] | None = None,
    find_graph: Callable[[GraphName], Graph] = _no_graph,
) -> dict[str, Layer]:
    """The layers of the rows by name. Rows from a file come with its `requires` entry."""
    layers: dict[str, Layer] = {}
    classes: dict[str, type[Layer]] = {Constant.name: Constant}
    for name, kind, arguments in map(read_layer_row, rows):
        if name in layers:
            raise ModelError(f"duplicate layer name {name!r}")
        if kind not in classes:
            release = (requires or {}).get(split_kind(kind)[0], {})
            classes[kind] = registry().layer_class(kind, release.get("distribution"))
        try:
            arguments = map_leaves(arguments, GraphName, find_graph)
            layers[name] = build_layer(classes[kind], arguments, requires is not None)
        except Exception as error:
            raise LayerError(f"layer {name!r} ({kind}): {describe(error)}") from error
    return layers


def _is_triple(row: Any) -> bool:
    return isinstance(row, (list, tuple)) and len(row) == 3


def read_flow(rows: Any) -> list[list[list[str]]]:
    """Each row as three lists of names: inputs, layers, outputs."""
    flow = []
    for row in rows:
        parts = [[p] if isinstance(p, str) else p for p in row] if _is_triple(row) else [None]
        if (
            not all(
                isinstance(part, (list, tuple)) and all(isinstance(name, str) for name in part)
                for part in parts
            )
            or not parts[1]
        ):
            raise ModelError(f"a flow row is (inputs, [layer names], output), not {brief(row)}")
        flow.append([list(part or ()) for part in parts])
    return flow


def connect(
    layers: Mapping[str, Layer], flow: list[list[list[str]]], inputs: Sequence[Value], outputs: Any
) -> Graph:
    """The graph of a flow. `outputs` is a name, or tuples, lists and dicts of names."""
    bound = {value.name: value for value in inputs}
    if len(bound) < len(inputs):
        raise ModelError("duplicate input name")

    def lookup(name: str) -> Value:
        if name not in bound:
            raise ModelError(f"value {name!r} is undefined: no input or earlier row has this name")
        return bound[name]

    last_slots = {
        name: max(slot.position for slot in leaves(layer.arguments, Slot))
        for name in {name for _, chain, _ in flow for name in chain}
        if isinstance(layer := layers.get(name), Deferred)
    }
    nodes = []
    for reads, chain, writes in flow:
        if len(set(writes)) < len(writes):
            raise ModelError(f"duplicate name among the results {brief(writes)}")
        values = [lookup(name) for name in reads]
        for position, name in enumerate(chain, 1):
            if name not in layers:
                raise ModelError(f"the flow uses the undefined layer {name!r}")
            layer = layers[name]
            results = [Value(n) for n in writes] if position == len(chain) else [Value()]
            if isinstance(layer, Constant):
                if values or len(results) != 1:
                    raise ModelError(f"constant {name!r} takes no input and gives one value")
                results = [Value(results[0].name or name, constant=layer.array)]
            elif last_slots.get(name, -1) >= len(values):
                raise ModelError(f"layer {name!r} takes an argument from an input that it lacks")
            else:
                nodes.append(Node.of(layer, values, results, name))
            values = results
        bound.update(zip(writes, values, strict=True))
    return with_unique_names(Graph(inputs, nodes, map_leaves(outputs, str, lookup)))


def _layer_names(nodes: Iterable[Node]) -> dict[int, str]:
    """A name of its own for each of the nodes' layers, by its `id`."""
    names = Names()
    named: dict[int, str] = {}
    for node in nodes:
        if node.layer is None:
            raise ModelError(f"{node.op} is a source op, not a layer: convert it first")
        if id(node.layer) not in named:
            named[id(node.layer)] = names.claim(node.name or node.layer.name)
    return named


def all_layers(graph: Graph) -> dict[str, Layer]:
    """The graph's layers by name, each after those that it holds in graphs of its own."""
    nodes = list(nested_nodes(graph))
    names = _layer_names([*graph.nodes, *nodes])  # the outermost layers keep their names
    return {names[id(node.layer)]: node.layer for node in nodes if node.layer is not None}


def with_unique_names(graph: Graph, named: Mapping[int, str] | None = None) -> Graph:
    """A copy in which each layer and each value has a name of its own, and no stale shapes.

    `named` gives the layers' names by their `id`, where they are already chosen.
    """
    value_names = Names()
    named = named or _layer_names(graph.nodes)
    new = {
        old: Value(value_names.claim(old.name or "x"), old.shape, old.dtype or np.dtype("float32"))
        for old in graph.inputs
    }
    # Names that the author chose come before those made up here.
    chosen = {v: value_names.claim(v.name) for node in graph.nodes for v in node.outputs if v.name}

    def renamed(old: Value) -> Value:
        if old not in new:
            if old.constant is None:
                raise ModelError(f"value {old.name!r} is used before anything computes it")
            new[old] = Value(value_names.claim(old.name or Constant.name), constant=old.constant)
        return new[old]

    nodes = []
    for node in graph.nodes:
        assert node.layer is not None
        name, inputs = named[id(node.layer)], [renamed(value) for value in node.inputs]
        outputs = [Value(chosen.get(old) or value_names.claim(name)) for old in node.outputs]
        new.update(zip(node.outputs, outputs, strict=True))
        nodes.append(Node.of(node.layer, inputs, outputs, name))
    results = map_leaves(graph.outputs, Value, renamed)
    return Graph([new[value] for value in graph.inputs], nodes, results, graph.meta)


def flow_rows(graph: Graph) -> list[list[Any]]:
    """The graph's nodes as flow rows, chained wherever that loses no name."""

    def names(values: Sequence[Value]) -> Any:
        return values[0].name if len(values) == 1 else [value.name for value in values]

    rows: list[list[Any]] = []
    last = None
    for node in graph.nodes:
        if (
            last is not None
            and node.inputs == last.outputs
            and names(last.outputs) == last.name
            and len(graph.consumers(last.outputs[0])) == 1
        ):
            rows[-1][1].append(node.name)
            rows[-1][2] = names(node.outputs)
        else:
            rows.append([names(node.inputs), [node.name], names(node.outputs)])
        last = node
    return rows
