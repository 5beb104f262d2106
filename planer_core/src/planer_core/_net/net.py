"""Net: a model that can be called, built by hand, from lists, or from a graph."""

from __future__ import annotations

import copy
import inspect
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np

from planer_core._contract.arrays import Array, Backend, is_sequence, to_host
from planer_core._contract.errors import (
    InputError,
    LayerError,
    ModelError,
    PluginError,
    describe,
    did_you_mean,
)
from planer_core._contract.graph import Graph, Value
from planer_core._contract.layer import Layer, Recorder, failure
from planer_core._contract.pickling import PickledByPublicName
from planer_core._contract.shapes import Shape
from planer_core._contract.trees import leaves, map_leaves
from planer_core._contract.weights import frozen
from planer_core._files.loading import read_model
from planer_core._files.rows import (
    Constant,
    all_layers,
    build_layers,
    connect,
    read_flow,
    with_unique_names,
)
from planer_core._files.strict_json import check_plain
from planer_core._plugins.backends import current
from planer_core._plugins.extras import basic_graphs, lazy
from planer_core._run.arguments import in_order, unpacked
from planer_core._run.executor import Executor, run_on_backend
from planer_core._run.inputs import prepare
from planer_core._run.plan import Plan

_T = TypeVar("_T")
_N = TypeVar("_N", bound="Net")
# Within a `forward` written by hand, another such net is a plain method: it may take a list, and
# behaves the same on arrays and on proxies.
_nested: ContextVar[bool] = ContextVar("planer_nested", default=False)


@contextmanager
def _within_forward() -> Iterator[None]:
    token = _nested.set(True)
    try:
        yield
    finally:
        _nested.reset(token)


class _View(Generic[_T]):
    """A property that an attribute may hide, so that `self.layers = [...]` works in a subclass."""

    def __init__(self, get: Callable[[Any], _T]) -> None:
        self._get, self.__doc__ = get, get.__doc__

    def __get__(self, net: Any, cls: Any = None) -> _T:
        return self if net is None else self._get(net)  # type: ignore[return-value]


class Net(PickledByPublicName):
    """A model. Call it with NCHW arrays; any number of threads may share one.

    To build one by hand, subclass it, set layers as attributes and write `forward`.
    """

    _executor: Executor | None = None
    _listed: dict[str, Layer] | None = None

    @classmethod
    def from_graph(cls, graph: Graph) -> Net:
        """The net that runs a graph of layers."""
        return Net()._adopt(with_unique_names(graph))

    def _adopt(self: _N, graph: Graph, layers: dict[str, Layer] | None = None) -> _N:
        listed = {n: item for n, item in (layers or {}).items() if type(item) is not Constant}
        self._listed, self._executor = listed or all_layers(graph), Executor(graph)
        if graph.meta:
            self.meta = copy.deepcopy(graph.meta)
        return self

    @cached_property
    def meta(self) -> dict[str, Any]:
        """Plain data about the model, which is saved with it: its source, and its recipe."""
        return {}

    def load_json(
        self: _N,
        layers: Sequence[Any],
        flow: Sequence[Any],
        *,
        inputs: Sequence[str] | None = None,
        outputs: Any = None,
    ) -> _N:
        """Build from layer rows `(name, kind, args)` and flow rows `(inputs, [layers], output)`.

        Unless they are named here, the inputs are what the first row reads, and the outputs are
        what the last row writes.
        """
        if not (isinstance(layers, Iterable) and isinstance(flow, Iterable)):
            raise ModelError("load_json takes two lists: the layer rows and the flow rows")
        built, rows = build_layers(layers), read_flow(flow)
        if not rows:
            raise ModelError("the flow is empty")
        if any(type(layer) is Constant and layer._parameters for layer in built.values()):
            raise ModelError("a constant row lacks its values: open saved models with read_net")
        if inputs is None:
            inputs = list(dict.fromkeys(next((row[0] for row in rows if row[0]), [])))
        inputs = [inputs] if isinstance(inputs, str) else inputs
        if outputs is None:
            outputs = rows[-1][2][0] if len(rows[-1][2]) == 1 else tuple(rows[-1][2])
        return self._adopt(connect(built, rows, [Value(n) for n in inputs], outputs), built)

    def load_weights(self, vector: Array) -> None:
        """Fill the layers in order from one flat vector, which they must use up exactly."""
        values = frozen(to_host(prepare(vector, Value("vector"))).reshape(-1))
        layers = self._named_layers()
        before = [(layer, dict(vars(layer))) for layer in layers.values()]
        # A layer's own `load` may write in place.
        held = leaves([state for _, state in before], np.ndarray)
        contents = [(array, array.copy()) for array in held if array.flags.writeable]
        start = 0
        try:
            for name, layer in layers.items():
                try:
                    start += layer.load(values[start:])
                except Exception as error:
                    raise ModelError(
                        f"layer {name!r} cannot load from value {start} of {len(values)}: "
                        f"{describe(error)}"
                    ) from error
            if start != len(values):
                raise ModelError(f"the layers take {start} weights, and {len(values)} were given")
        except BaseException:
            for layer, state in before:
                layer.__dict__ = state
            for array, old in contents:
                array[...] = old
            raise

    def _named_layers(self) -> dict[str, Layer]:
        unique: dict[int, tuple[str, Layer]] = {}
        for name, layer in _layers_within(self, "", set()):
            unique.setdefault(id(layer), (name, layer))
        return dict(unique.values())

    def _graph(self) -> Graph:
        """The graph of layers, as it would be saved. A net built by hand is captured."""
        if self._by_hand():
            with _within_forward():
                names, layers = input_names(self.forward), self._named_layers()
                graph = with_unique_names(basic_graphs().capture(self.forward, names, layers))
        else:
            graph = self._built().graph
        graph.meta = self.meta if isinstance(self.meta, dict) else {}
        return graph

    layers = _View(_named_layers)
    graph = _View(_graph)

    def _by_hand(self) -> bool:
        return type(self).forward is not Net.forward

    def _built(self) -> Executor:
        if self._executor is None:
            raise ModelError("this net is empty: call load_json, or subclass Net and write forward")
        return self._executor

    def forward(self, *inputs: Any, **options: Any) -> Any:
        """Run the graph on inputs by position or by name. A net built by hand replaces this."""
        executor = self._built()
        ordered = in_order(executor.graph, inputs, options)
        for item in ordered:
            if isinstance(item, Recorder):
                return basic_graphs().replay(executor.graph, ordered)
        try:
            return map_leaves(executor.run(ordered), np.ndarray, _as_returned)
        except LayerError as error:
            _advise(error, lambda: executor.graph, ordered)
            raise

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if not self._by_hand() or _nested.get():
            return self.forward(*inputs, **options)
        inputs, options = unpacked(inputs, options)
        names = input_names(self.forward)
        while len(inputs) < len(names) and names[len(inputs)] in options:
            inputs += (options.pop(names[len(inputs)]),)
        try:
            inspect.signature(self.forward).bind(*inputs, **options)
        except TypeError as error:
            raise InputError(f"wrong inputs for {type(self).__name__}.forward: {error}") from None

        # After the arguments that `forward` requires, plain Python values are options.
        specs = {
            n: Value(names[n] if n < len(names) else f"#{n + 1}")
            for n, item in enumerate(inputs)
            if n < len(names) or not (item is None or isinstance(item, (int, float, str)))
        }

        def eagerly(arrays: list[Array], backend: Backend | None) -> Any:
            # `forward` may write to its arguments, which must not reach the caller's arrays.
            own = {n: array.copy() for n, array in zip(specs, arrays, strict=True)}
            with _within_forward():
                return self.forward(*[own.get(n, item) for n, item in enumerate(inputs)], **options)

        try:
            return run_on_backend(eagerly, list(specs.values()), [inputs[n] for n in specs])
        except ValueError as error:  # a layer's, or NumPy's own from `x + skip`
            culprit, shapes = vars(error).get("_site", (None, ()))
            for name, layer in self._named_layers().items():
                if id(layer) == culprit and error.__cause__ is not None:
                    named = failure(layer, name, shapes, error.__cause__)
                    _advise(named, self._graph, inputs)
                    raise named from error.__cause__
            _advise(error, self._graph, inputs)
            raise

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with {len(self._named_layers())} layers>"

    def plan(self, *shapes: Shape) -> Plan:
        """What runs at these input shapes on the current backend, after fusion. Print it."""

        executor = Executor(self._graph()) if self._by_hand() else self._built()
        return executor.plan(
            tuple(basic_graphs().checked_shapes(executor.graph, shapes)), current()
        )

    def values(self, names: str | Sequence[str], *inputs: Any, **named: Any) -> Any:
        """The value of this name, or a dict for several names. A layer's name gives its result."""
        graph = self._graph()
        known = {node.name: node.outputs[0] for node in graph.nodes if node.outputs}
        known |= {value.name: value for node in graph.nodes for value in node.outputs}
        known |= {value.name: value for value in graph.inputs}

        def find(name: str) -> Value:
            if name not in known:
                hint = did_you_mean(name, known)
                raise InputError(f"the net has no value or layer named {name!r}{hint}")
            return known[name]

        wanted = find(names) if isinstance(names, str) else {name: find(name) for name in names}
        ordered = in_order(graph, inputs, named)
        results = Executor(Graph(graph.inputs, graph.nodes, wanted)).run(ordered)
        return map_leaves(results, np.ndarray, _as_returned)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        float16: bool = False,
        int8: bool = False,
        example: Any = None,
        verify: bool = True,
    ) -> float | None:
        """Write `path.json` and `path.npy`, or one file if the path ends in `.planer`.

        `float16` halves the weights, and `int8` rounds them to a quarter of their size. Unless
        `verify` is off, their error is first measured on `example` (an input, or a tuple of them),
        or else on noise. It is returned, and past 5e-3 or 2e-2 nothing is written.
        """
        from planer_core._files.saving import save

        graph = self._graph()
        try:
            check_plain(graph.meta, "meta")
        except ModelError as error:
            if not self._by_hand():
                raise
            # A subclass may use the name for something of its own.
            warnings.warn(f"the net is saved without its meta, since {error}", stacklevel=2)
            graph.meta = {}
        check = None
        if verify and (float16 or int8):
            check = partial(basic_graphs().check_rounding, graph, int8, example)
        return save(graph, self._named_layers(), path, float16, int8, check)

    def to_networkx(self, *shapes: Shape) -> Any:
        """The layers as a networkx graph, with the shapes that follow from these input shapes."""

        return lazy("Net.to_networkx")(
            basic_graphs().with_shapes(self._graph(), shapes) if shapes else self._graph()
        )

    def show(self, path: str | os.PathLike[str] | None = None, *shapes: Shape) -> None:
        """Draw the net in a window or notebook, or into an `.svg` or `.png` file.

        Layers are labelled with their shapes at these input shapes, or else at a usual size.
        """
        lazy("Net.show")(self._graph(), path, shapes or None)

    def summary(self, *shapes: Shape) -> Any:
        """A table of the layers with their shapes, parameters and FLOPs."""
        return lazy("Net.summary")(self._graph(), shapes or None)

    def profile(self, *inputs: Any, repeat: int = 3, **named: Any) -> Any:
        """The time of a call, by layer and by kind."""
        graph = self._graph()
        return lazy("Net.profile")(graph, in_order(graph, inputs, named), repeat)


def read_net(source: Any, weights: Any = None, **options: Any) -> Net:
    """Open a model. Nothing in it is evaluated, unpickled or imported.

    `source` is a path, with or without `.json`, or a file's bytes, or an open file. `weights`
    gives a pair's weights in the same ways, where they are not in the file beside it. Other
    options go to the reader of another format.
    """
    return Net()._adopt(*read_model(source, weights, options))


def _as_returned(result: Array) -> Any:
    """A sequence becomes a list of arrays that are the caller's own, and an absent value None."""
    if result.ndim or not is_sequence(result):
        return result
    return None if result[()] is None else [np.array(to_host(item)) for item in result[()]]


def _layers_within(holder: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Layer]]:
    """Layers in attributes, lists, dicts and inner nets, in the order in which they were set."""
    if isinstance(holder, Layer):
        yield path, holder
    elif isinstance(holder, (Net, dict, list, tuple)) and id(holder) not in seen:
        seen.add(id(holder))
        if isinstance(holder, Net):
            holder = {**(holder._listed or {}), **vars(holder), "_listed": None}
        for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
            yield from _layers_within(item, f"{path}.{key}" if path else str(key), seen)


def input_names(forward: Callable[..., Any]) -> list[str]:
    parameters = inspect.signature(forward).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [p.name for p in positional if p.default is p.empty] or ["x"]


def _advise(error: Exception, graph: Callable[[], Graph], inputs: Sequence[Any]) -> None:
    with suppress(PluginError):  # the error itself matters more than advice on it
        basic_graphs().add_stride_advice(error, graph, inputs)
