"""Works out what holds for every input size: types, shapes, and the results of size arithmetic."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import planer_layers_basic as layers
from planer_core import Array, Graph, Layer, Node, Shape, Value, leaves, map_leaves
from planer_core.tools import Deferred
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import Fused, FusedShuffle
from planer_layers_basic._fusion.shapes import TAKE_FREE_ARGUMENTS, is_standard, result_shapes
from planer_layers_basic._fusion.sizes import RESHAPING, Sizes, any_free, is_free
from planer_layers_basic._layers.elementwise import Pointwise
from planer_layers_basic._layers.nn.conv import CONVOLUTIONS
from planer_layers_basic._support.arrays import promoted

FLOAT, _BOOL, _INT = np.dtype(np.float32), np.dtype(bool), np.dtype(np.int64)
_SHORT = 64  # size arithmetic is followed through arrays of at most this many numbers
_LARGEST_FOLDED = 1 << 20
_ARRAYS = (np.ndarray, np.generic)

_KEEP_ANY_TYPE = (
    *RESHAPING,
    *(layers.Identity, layers.Permute, layers.Expand, layers.Tile, layers.Repeat, layers.Flip),
    *(layers.Roll, layers.Index, layers.SetIndex, layers.Split, layers.Trilu, layers.Pad),
    *(layers.Gather, layers.GatherElements, layers.ArrayIndex, layers.Neg),
    *(layers.ChannelShuffle, layers.PixelShuffle, layers.PixelUnshuffle),
)
_KEEP_FLOATS = (
    *CONVOLUTIONS,
    *(layers.Dense, layers.PReLU, layers.Softmax, layers.LogSoftmax, layers.Attention),
    *(layers.BatchNorm, layers.LayerNorm, layers.RMSNorm, layers.GroupNorm, layers.InstanceNorm),
    *(layers.Maxpool, layers.Avgpool, layers.AdaptivePool, layers.GlobalPool, layers.UpSample),
    *(layers.LRN, layers.Unfold, layers.Fold, layers.GridSample, layers.DFT),
    *(layers.RNN, layers.GRU, layers.LSTM),
)
_PROMOTING = (
    *(layers.Add, layers.Sub, layers.Mul, layers.Div, layers.Mod, layers.Pow, layers.Binary),
    *(layers.Where, layers.Concatenate, layers.MatMul, layers.Einsum),
)
_EXACT = (None, "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor")
_LOGICAL = ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "not", "and", "or", "xor")


def _result_dtype(layer: Layer, inputs: Sequence[Value]) -> Any:
    """The type of the first result, or None if it is unknown."""
    kind, function = type(layer), getattr(layer, "function", None)
    if isinstance(layer, Fused):
        return FLOAT if all(value.dtype in (FLOAT, _BOOL) for value in inputs) else None
    if not is_standard(layer):
        return None
    if isinstance(layer, (layers.Cast, layers.Arange, layers.Full)):
        return np.dtype(layer.dtype)
    if isinstance(layer, layers.Embedding):
        return layer.weight.dtype
    if kind is layers.Size:
        return _INT
    if kind in (layers.Quantize, layers.Dequantize):
        return inputs[1].dtype if kind is layers.Quantize else FLOAT
    if kind is layers.Compare or function in (*_LOGICAL, "any", "all"):
        return _BOOL
    dtype = inputs[0].dtype if inputs else None
    if kind in _PROMOTING:
        dtype = _promoted(inputs[kind is layers.Where :])
    if dtype is None or kind in _KEEP_ANY_TYPE:
        return dtype
    if dtype.kind == "f":
        keeps = kind in (*_KEEP_FLOATS, *_PROMOTING, layers.Unary, layers.Reduce)
        return dtype if keeps or isinstance(layer, Pointwise) else None
    if kind in (*CONVOLUTIONS, layers.Dense):
        return FLOAT
    if isinstance(layer, Pointwise):
        return dtype if layer._keeps_integers and dtype.kind in "iu" else FLOAT
    exact = kind in _PROMOTING and function in _EXACT and getattr(layer, "rounding", True)
    return dtype if exact or (function == "prod" and dtype == _INT) else None


def _promoted(inputs: Sequence[Value]) -> Any:
    if any(value.dtype is None or value.dtype == object for value in inputs):
        return None
    likes = [np.empty(() if value.shape == () else 0, value.dtype) for value in inputs]
    return promoted(likes)[0].dtype


def is_annotated(graph: Graph) -> bool:
    """Whether the graph was fused before, and has gained no layers since."""
    return any(isinstance(node.layer, Fused) for node in graph.nodes) and not any(
        node.layer and _result_dtype(node.layer, node.inputs) is not None
        for node in graph.nodes
        if node.outputs and node.outputs[0].dtype is None
    )


def static_reshape(shape: Shape, target: Shape) -> Layer | None:
    """A layer that gives `shape` the `target` at every size, if plain arguments can say that."""
    entries = [0 if is_free(n) and shape[i : i + 1] == (n,) else n for i, n in enumerate(target)]
    if sum(map(is_free, entries)) > 1 or 0 in target or math.prod(shape) != math.prod(target):
        return None
    return layers.Reshape([-1 if is_free(n) else n for n in entries], copy_zeros=0 in entries)


class Facts:
    """Copies a graph, giving each value its type and its shape where those can be known.

    Arguments that the net computes from sizes become plain ones wherever that means the same at
    every size. The arithmetic behind them is then no longer needed. A reshape or an expansion that
    still needs it keeps its inputs, but shows as a plain layer, so that patterns can match it.
    """

    def __init__(self) -> None:
        self._sizes = Sizes()
        self._contents: dict[Value, Array] = {}  # of arrays that hold stand-ins
        self._by_contents: dict[Hashable, Value] = {}
        self._deferred: dict[Layer | None, Layer] = {}

    def annotated(self, graph: Graph, shapes: Sequence[Sequence[int | str]]) -> Graph:
        known = {
            old: Value(old.name, tuple(map(self._input_size, shape)), old.dtype or FLOAT)
            for old, shape in zip(graph.inputs, shapes, strict=True)
        }
        # For one size, the graph may know shapes that a plugin's layer does not state.
        one_size = [value.shape for value in graph.inputs] == list(map(tuple, shapes))
        nodes = []
        for old in graph.nodes:
            assert old.layer is not None
            outputs = [Value(v.name, v.shape if one_size else None) for v in old.outputs]
            layer, inputs = self.describe(old.layer, [known.get(v, v) for v in old.inputs], outputs)
            known.update(zip(old.outputs, map(self._first_equal, outputs), strict=True))
            node = Node.of(layer, inputs, outputs, old.name)
            if any(value.constant is None for value in outputs) if outputs else not _holds(node):
                nodes.append(node)
        results = map_leaves(graph.outputs, Value, lambda value: known.get(value, value))
        return Graph([known[value] for value in graph.inputs], nodes, results).pruned()

    def without_stand_ins(self, graph: Graph) -> Graph:
        """An annotated graph in the form that can be planned, with None for each free size."""
        nodes = [
            Node.of(self._deferred[node.layer], node.inputs, node.outputs, node.name)
            if type(node.layer) in (layers.Reshape, layers.Expand) and node.layer in self._deferred
            else node
            for node in graph.nodes
        ]
        for value in (*graph.inputs, *(value for node in nodes for value in node.outputs)):
            value.shape = value.shape and tuple(None if is_free(n) else n for n in value.shape)
        return Graph(graph.inputs, nodes, graph.outputs)

    def _input_size(self, size: int | str) -> int:
        if isinstance(size, str):
            size = self._sizes.named(size)
            self._sizes.above_one.add(size)
        return size

    def _first_equal(self, value: Value) -> Value:
        """The first value that holds the same sizes, so that they are computed only once."""
        if value not in self._contents or value.dtype is None:
            return value
        key = value.dtype, value.shape, *self._contents[value].flat
        return self._by_contents.setdefault(key, value)

    def describe(
        self, layer: Layer, inputs: list[Value], outputs: Sequence[Value]
    ) -> tuple[Layer, list[Value]]:
        """Fill in the outputs. Return the simplest layer, with its inputs, that computes them."""
        # Whatever fails here stays unknown. Planning or running then reports it in its own words.
        with suppress(Exception), np.errstate(all="ignore"):
            probe, data = layer, inputs
            if isinstance(layer, Deferred):
                data, arguments = inputs[: layer.data_count], inputs[layer.data_count :]
                if layer.cls in (*_KEEP_ANY_TYPE, layers.UpSample) and outputs:
                    outputs[0].dtype = _result_dtype(object.__new__(layer.cls), data)
                fixed = all(value.constant is not None for value in arguments)
                sized = all(v.constant is not None or v in self._contents for v in arguments)
                if not fixed and not (sized and layer.cls in TAKE_FREE_ARGUMENTS):
                    return layer, inputs
                probe = layer.bind([self._contents.get(v, v.constant) for v in inputs])
                if fixed:
                    layer, inputs = probe, data
            if type(layer) is layers.ArrayIndex and _by_leading_integers(layer, inputs[1:]):
                probe = layer = changed(layer, _by_leading_integers=True)
            self._fill(probe, data, outputs)
            if probe is layer:
                self._follow_numbers(layer, inputs, outputs)
            elif type(probe) in (layers.Reshape, layers.Expand) and outputs[0].shape is not None:
                if plain := _for_every_size(probe, data[0], outputs[0]):
                    return plain, data
                self._deferred[probe] = layer
                return probe, inputs
        return layer, inputs

    def _fill(self, layer: Layer, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        dtype = _result_dtype(layer, inputs)
        for value in outputs if type(layer) in (layers.Split, FusedShuffle) else outputs[:1]:
            value.dtype = dtype
        if type(layer) is layers.Calibrate and inputs[0].dtype == FLOAT:
            outputs[0].dtype, outputs[1].dtype = np.dtype(np.uint8), FLOAT
        shapes: list[Any] = [value.shape for value in inputs]
        if None not in shapes:
            found = result_shapes(self._sizes, layer, shapes)
            for value, shape in zip(outputs, found, strict=False):
                value.shape = shape

    def _follow_numbers(self, layer: Layer, inputs: list[Value], outputs: Sequence[Value]) -> None:
        """Find the contents of the arrays that follow from sizes alone."""
        if type(layer) is layers.Size and inputs[0].shape is not None:
            self._sizes.lengths.update(inputs[0].shape)  # type: ignore[arg-type]
            sizes = np.array(inputs[0].shape, object)
            self._record(outputs[0], sizes if layer.axis is None else sizes[layer.axis])
            return
        arrays: list[Any] = [self._contents.get(value, value.constant) for value in inputs]
        if any(array is None for array in arrays) or not _is_repeatable(layer) or not outputs:
            return
        count = sum(math.prod(value.shape) for value in outputs)  # type: ignore[arg-type,misc]
        if self._contents.keys().isdisjoint(inputs):
            if count <= _LARGEST_FOLDED:
                found = layer.forward(arrays[0] if len(arrays) == 1 else arrays)
                for value, array in zip(outputs, leaves(found, _ARRAYS), strict=False):
                    _make_constant(value, np.asarray(array))
        elif count <= _SHORT:
            exact = all(v.dtype is not None and v.dtype.kind in "ib" for v in (*inputs, *outputs))
            found = None
            if exact and all(array.size <= _SHORT for array in arrays):
                found = self._sizes.computed(layer, [array.astype(object) for array in arrays])
            pieces = found if isinstance(found, tuple) else [found] * len(outputs)
            for value, contents in zip(outputs, pieces, strict=False):
                self._record(value, contents)

    def _record(self, value: Value, contents: Any) -> None:
        shape: Any = value.shape
        if contents is None:
            contents = [self._sizes.unrelated() for _ in range(math.prod(shape))]
        array = np.array(contents, object).reshape(shape)
        if any_free(array.flat) or value.dtype is None:
            self._contents[value] = array
        else:
            _make_constant(value, array.astype(value.dtype))


def _is_repeatable(layer: Layer) -> bool:
    return is_standard(layer) and not layer.is_random and layer.family != "control"


def _make_constant(value: Value, array: Array) -> None:
    value.constant, value.dtype = array.view(), array.dtype
    value.constant.flags.writeable = False


def _holds(node: Node) -> bool:
    """Whether a node is a check that passes at every size."""
    condition = node.inputs[0].constant if type(node.layer) is layers.Require else None
    return condition is not None and bool(condition.all())


def _by_leading_integers(layer: Any, indices: Sequence[Value]) -> bool:
    integers = all(value.dtype is not None and value.dtype.kind in "iu" for value in indices)
    return integers and not layer.tuples and layer.axes in (None, tuple(range(len(indices))))


def _for_every_size(probe: Any, x: Value, result: Value) -> Layer | None:
    """A reshape or an expansion with plain arguments that does what `probe` does."""
    shape: Any = x.shape
    target: Any = result.shape
    if type(probe) is layers.Reshape:
        return static_reshape(shape, target)
    sizes = (1,) * (len(target) - len(shape)) + shape
    entries = [-1 if n == size else n for n, size in zip(target, sizes, strict=True)]
    return None if any_free(entries) else layers.Expand(entries)
