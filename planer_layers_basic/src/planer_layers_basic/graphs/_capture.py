"""Turns the `forward` of a net built by hand into a graph, by running it on proxies."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from planer_core import Graph, Layer, Node, PlanerError, UnsupportedError, Value, leaves, map_leaves
from planer_core.tools import Arithmetic, Recorder, describe, registry
from planer_layers_basic.graphs._builder import Builder


def _cannot_capture(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"cannot capture {what} in forward. The net still runs; to save, draw or tile it, use "
        "only layers, arithmetic and basic indexing, and put the rest in a Layer"
    )


class _Recording:
    def __init__(self, inputs: list[Value], names: Mapping[int, str]) -> None:
        self.inputs, self.names = inputs, names
        self.nodes: list[Node] = []

    def value(self, item: Any) -> Value:
        if isinstance(item, Proxy):
            return item._value
        kind = np.asarray(item).dtype.kind
        if kind not in "biuf":
            raise _cannot_capture(f"a constant that is not real numbers ({type(item).__name__})")
        return Builder().constant(item, np.float32 if kind == "f" else None)

    def add(self, layer: Layer, inputs: Sequence[Any], count: int, name: str = "") -> list[Proxy]:
        outputs = [Value() for _ in range(count)]
        name = self.names.get(id(layer), name)
        self.nodes.append(Node.of(layer, [self.value(item) for item in inputs], outputs, name))
        return [Proxy(self, value) for value in outputs]


def _basic(kind: str, *arguments: Any) -> Any:
    cls: Any = registry().layer_class(kind)
    return cls(*arguments)


def _in_place(compute: Callable[[Any, Any], Any]) -> Callable[[Proxy, Any], Proxy]:
    def write(self: Proxy, other: Any) -> Proxy:
        if self._shares_memory:
            raise _cannot_capture("a write in place to an array that shares memory with a slice")
        self._value = compute(self, other)._value
        return self

    return write


def _unsupported(what: str) -> Callable[..., NoReturn]:
    def fail(*args: Any, **kwargs: Any) -> NoReturn:
        raise _cannot_capture(what)

    return fail


class Proxy(Arithmetic, Recorder):
    """Stands for an array."""

    def __init__(self, recording: _Recording, value: Value) -> None:
        self._recording, self._value, self._shares_memory = recording, value, False

    def _record(self, layer: Layer, inputs: Sequence[Any]) -> Any:
        if layer.result_count is None:
            raise _cannot_capture(f"{layer!r}, whose number of results depends on its input,")
        results = self._recording.add(layer, inputs, layer.result_count)
        return results[0] if layer.result_count == 1 else tuple(results)

    def _apply(self, kind: str, arguments: tuple[Any, ...], operands: list[Any]) -> Any:
        return self._record(_basic(kind, *arguments), operands)

    __iadd__, __isub__, __imul__ = map(_in_place, (operator.add, operator.sub, operator.mul))
    __itruediv__, __ifloordiv__ = map(_in_place, (operator.truediv, operator.floordiv))
    __imod__, __imatmul__, __ipow__ = map(_in_place, (operator.mod, operator.matmul, operator.pow))
    __bool__ = __float__ = __int__ = _unsupported("a Python value taken from an array")
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _unsupported("a comparison")
    __iter__ = __len__ = _unsupported("len(), or unpacking a layer that lacks a result_count,")
    __array__ = __array_function__ = _unsupported("a NumPy function")
    __setitem__ = _unsupported("assignment to a slice")

    def __pos__(self) -> Proxy:
        return Proxy(self._recording, self._value)

    def __getitem__(self, key: Any) -> Any:
        parts = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(part, (list, np.ndarray)) for part in parts):
            return self._pick(parts)
        view = self._record(_basic("index", [_index_entry(part) for part in parts]), [self])
        self._shares_memory = view._shares_memory = True
        return view

    def _pick(self, parts: list[Any]) -> Any:
        """An index with one list of positions among slices, such as `x[:, [2, 1, 0]]`."""
        places = [i for i, p in enumerate(parts) if not (p is None or p is ... or type(p) is slice)]
        at = places[0]
        positions = np.asarray(parts[at])
        if len(places) > 1 or positions.dtype.kind not in "iu":
            raise _cannot_capture(
                "indexing by a mask, or by a list together with integers or other lists"
            )
        axis = at - len(parts) if any(part is ... for part in parts[:at]) else at
        parts[at] = slice(None)
        sliced = self._record(_basic("index", [_index_entry(part) for part in parts]), [self])
        return self._record(_basic("gather", axis), [sliced, positions.astype(np.int64)])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise _cannot_capture(f"`.{name}`")


def _index_entry(part: Any) -> Any:
    if isinstance(part, slice):
        return [
            None if n is None else operator.index(n) for n in (part.start, part.stop, part.step)
        ]
    if part is None or part is ...:
        return part and "..."
    if isinstance(part, bool) or not isinstance(part, (int, np.integer)):
        raise _cannot_capture(f"indexing by a {type(part).__name__}")
    return int(part)


def capture(
    forward: Callable[..., Any], names: Sequence[str], layers: Mapping[str, Layer]
) -> Graph:
    inputs = [Value(name) for name in names]
    recording = _Recording(inputs, {id(layer): name for name, layer in layers.items()})
    try:
        result = forward(*[Proxy(recording, value) for value in inputs])
    except PlanerError:
        raise
    except Exception as error:
        raise _cannot_capture(f"what raised {describe(error)}") from error
    _check_result(result)
    outputs = map_leaves(result, (Proxy, np.ndarray), recording.value)
    return Graph(inputs, recording.nodes, outputs).pruned()


def _check_result(result: Any) -> None:
    if isinstance(result, (tuple, list, dict)) and result:
        for item in result.values() if isinstance(result, dict) else result:
            _check_result(item)
    elif not isinstance(result, (Proxy, np.ndarray)):
        raise _cannot_capture(f"a result of type {type(result).__name__}")


def replay(graph: Graph, inputs: Sequence[Any]) -> Any:
    """Record a whole graph: a loaded net that is called inside a net built by hand."""
    recording = next(leaves(inputs, Proxy))._recording
    bound = {
        spec: _conforming(Proxy(recording, recording.value(given)), spec)
        for spec, given in zip(graph.inputs, inputs, strict=True)
    }

    def proxy(value: Value) -> Proxy:
        return Proxy(recording, bound[value]._value if value in bound else value)

    for node in graph.nodes:
        assert node.layer is not None
        results = recording.add(
            node.layer, list(map(proxy, node.inputs)), len(node.outputs), node.name
        )
        bound.update(zip(node.outputs, results, strict=True))
    return map_leaves(graph.outputs, Value, proxy)


def _conforming(given: Proxy, spec: Value) -> Proxy:
    """An inner net's input, with the cast and the conditions that calling that net applies."""
    value = given._value
    if value.shape is None and value in given._recording.inputs:
        value.shape = spec.shape
    for axis, size in enumerate(spec.shape or ()):
        if size is not None and value.shape != spec.shape:
            fits = _basic("compare", "eq")(_basic("size", axis)(given), size)
            _basic("require", f"axis {axis} of {spec.name!r} must have size {size}")(fits)
    if spec.dtype == np.float32:
        return given
    cast: Proxy = _basic("cast", str(spec.dtype))(given)
    return cast
