"""Caches of keys and values, which grow in place while a caller feeds them back.

A cache is an input that attention reads, and that the net returns with any new rows. Those of one
shape lie in one stack. `Grow` makes room there before the net runs, and `Append` fills it.

A result that shares memory with an older one is read-only, and so is the older one. Only the
newest can grow in place, and only once. Any other is copied, so no result ever changes.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import planer_layers_basic as basic
from planer_core import Array, Graph, Layer, Node, Shape, Value, map_leaves
from planer_layers_basic.geometry import pad_amounts

_WORTH_SHARING = 1 << 20  # bytes. Fewer are copied in a moment, and stay writable.
_VIEWS = basic.Permute, basic.Reshape, basic.Index


class _Store(NamedTuple):
    """A stack with room to spare. Whoever takes its length out of `ends` may write after it."""

    values: Array
    ends: dict[int, bool]


class _Results(NamedTuple):
    """What a call returned, and the first of the results that it was fed, if it was fed any."""

    arrays: list[weakref.ref[Any]]
    fed: weakref.ref[Any] | None
    store: _Store | None


_returned: dict[int, _Results] = {}  # by the id of the first array, for as long as that lives


def _part(x: Array, axis: int, start: int, stop: int | None) -> Array:
    return x[(slice(None),) * axis + (slice(start, stop),)]


class Grow(Layer):
    """From `count` caches: their stack, with `length` rows on `axis`, and then each grown cache.

    A last input has the places of the new rows, unless they all follow the old ones.
    """

    family, result_count, symbolic_sizes, owns_results = "indexing", None, True, True

    def __init__(self, count: int, axis: int, length: int) -> None:
        self.count, self.axis, self.length = count, axis, length

    def output_shape(self, *shapes: Shape) -> list[Shape]:
        shape = *shapes[0][: self.axis], self.length, *shapes[0][self.axis + 1 :]
        return [(self.count, *shape), *[shape] * self.count]

    def forward(self, x: Any) -> list[Array]:
        given = x if type(x) is list else [x]
        pasts, places, axis = given[: self.count], given[self.count :], self.axis + 1
        old, known = pasts[0].shape[self.axis], _returned.get(id(pasts[0]))
        if known and [id(each()) for each in known.arrays] != list(map(id, pasts)):
            known = None
        # A caller who keeps earlier results may mean to change them, and so gets copies.
        shares = known is not None and bool(known.store or (known.fed and known.fed() is None))
        shares &= self.count * pasts[0].nbytes >= _WORTH_SHARING
        shares &= all(each.min() >= old for each in places)
        store = known.store if known and shares else None
        if store is None or not self._claims(store, old):
            shape = list(self.output_shape(pasts[0].shape)[0])
            shape[axis] += self.length // 4 + 64 if shares and self.length > old else 0
            store = _Store(np.empty(shape, np.float32), {})
            for room, past in zip(_part(store.values, axis, 0, old), pasts, strict=True):
                room[...] = past
            store.ends[self.length] = True
        stack, shown = (_part(store.values, axis, 0, self.length) for _ in range(2))
        if places:
            _part(stack, axis, old, None)[...] = 0
        shown.flags.writeable = not shares
        results = list(shown)
        key, forget = id(results[0]), _returned.pop
        arrays = [weakref.ref(results[0], lambda _: forget(key, None))]
        arrays += map(weakref.ref, results[1:])
        fed = weakref.ref(pasts[0]) if known else None
        _returned[key] = _Results(arrays, fed, store if shares else None)
        return [stack, *results]

    def _claims(self, store: _Store, old: int) -> bool:
        if self.length == old:
            return True
        if self.length > store.values.shape[self.axis + 1] or not store.ends.pop(old, False):
            return False
        store.ends[self.length] = True
        return True


class Append(Layer):
    """From `[stack, new]` and any places: writes the new rows to one cache, and gives that."""

    family, symbolic_sizes = "indexing", True

    def __init__(self, position: int, axis: int) -> None:
        self.position, self.axis = position, axis

    def output_shape(self, *shapes: Shape) -> Shape:
        return shapes[0][1:]

    def forward(self, x: Any) -> Array:
        stack, new, *places = x
        y, axis = stack[self.position], self.axis
        if places:
            np.put_along_axis(y, np.broadcast_to(places[0], new.shape), new, axis)
        else:
            _part(y, axis, y.shape[axis] - new.shape[axis], None)[...] = new
        y.flags.writeable = False  # so that a view of it leaves the net as a copy
        return y


class _Cache(NamedTuple):
    """Without `new`, the net returns the past as it is."""

    present: Any
    past: Any
    axis: int
    new: tuple[Value, ...] = ()
    places: tuple[Value, ...] = ()


def _cache(graph: Graph, present: Any) -> _Cache | None:
    node: Any = graph.producer(present)
    rank = len(present.shape)
    if node is None:
        return _Cache(present, present, rank - 2)
    if type(node.layer) is basic.Concatenate and len(node.inputs) == 2:
        return _Cache(present, node.inputs[0], node.layer.axis % rank, node.inputs[1:])
    if type(node.layer) is not basic.Scatter or node.layer.reduce or rank > 5:
        return None
    past, indices, new = node.inputs
    pad: Any = graph.producer(past)
    if (
        pad
        and type(pad.layer) is basic.Pad
        and (pad.layer.mode, pad.layer.value) == ("constant", 0)
    ):
        *others, (before, after), last = pad_amounts(pad.layer, pad.inputs[0].shape)
        is_growth = not (before or any(last) or any(map(any, others))) and after >= 0
        past = pad.inputs[0] if is_growth else past
    expand: Any = graph.producer(indices)
    if not expand or type(expand.layer) is not basic.Expand or node.layer.axis % rank != rank - 2:
        return None
    places = expand.inputs[0]
    whole_rows = indices.shape == new.shape == (*past.shape[:-2], new.shape[-2], past.shape[-1])
    fits = whole_rows and places.shape[-1:] == (1,) and places.dtype in (np.int32, np.int64)
    return _Cache(present, past, rank - 2, (new,), (places,)) if fits else None


def _groups(graph: Graph) -> list[list[_Cache]]:
    """The caches that can share a stack."""
    attended: dict[Value, None] = {}
    for node in reversed(graph.nodes):
        if node.layer and node.layer.name == "attention":
            attended.update(dict.fromkeys(node.inputs[1:3]))
        elif type(node.layer) in _VIEWS and node.outputs[0] in attended:
            attended[node.inputs[0]] = None
    groups: list[tuple[Any, list[_Cache]]] = []
    inputs = set(graph.inputs)
    for present in reversed(attended):
        is_returned = graph.consumers(present).count(None) == 1 and len(present.shape or ()) > 1
        if not is_returned or (cache := _cache(graph, present)) is None or cache.past not in inputs:
            continue
        values: list[Any] = [present, cache.past, *cache.new]
        if any(x.dtype != np.float32 or len(x.shape) != len(present.shape or ()) for x in values):
            continue
        if any(0 in x.shape for x in values[2:]):
            continue
        key = cache.axis, cache.places, len(cache.new), cache.past.shape, present.shape
        if (group := next((each for other, each in groups if other == key), None)) is None:
            groups.append((key, group := []))
        group.append(cache)
    return [group for _, group in groups]


def with_growing_caches(graph: Graph) -> Graph:
    """The graph with `Grow` and `Append` in place of the layers that copy its caches."""
    nodes: list[Node] = []
    replaced: dict[Node | None, list[Node]] = {}
    returned: dict[Value, Value] = {}
    order = {node: n for n, node in enumerate(graph.nodes)}
    for group in _groups(graph):
        present, _, axis, _, places = group[0]
        stack = Value("caches", (len(group), *present.shape), present.dtype)
        results = [Value(each.present.name, present.shape, present.dtype) for each in group]
        returned.update(zip([each.present for each in group], results, strict=True))
        makers: Sequence[Any] = [graph.producer(each.present) for each in group]
        for position, (cache, node) in enumerate(zip(group, makers, strict=True)):
            if node is not None:
                inputs = stack, *cache.new, *places
                replaced[node] = [Node.of(Append(position, axis), inputs, node.outputs, node.name)]
        layer, pasts = Grow(len(group), axis, present.shape[axis]), [each.past for each in group]
        grow = Node.of(layer, [*pasts, *places], [stack, *results], "caches")
        (replaced[min(makers, key=order.__getitem__)] if makers[0] else nodes).insert(0, grow)
    if not returned:
        return graph
    nodes += [new for node in graph.nodes for new in replaced.get(node, [node])]
    outputs = map_leaves(graph.outputs, Value, lambda value: returned.get(value, value))
    return Graph(graph.inputs, nodes, outputs).pruned()
