"""The rule that takes the splitting and merging of heads into attention.

Models spell those with many kinds of reshapes, permutes, slices and splits. So the rule does not
look at the spelling: it follows where each value of the original array ends up.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import planer_layers_basic as layers
from planer_core import Capture, Match, Node, Op, Shape, Value
from planer_core.sizes import is_symbolic
from planer_layers_basic._fusion.draft import RESHAPING, Draft, Rule
from planer_layers_basic._fusion.folding import changed
from planer_layers_basic._fusion.layers import FusedAttention, FusedDense
from planer_layers_basic._fusion.sharing import side_by_side
from planer_layers_basic._support.axes import span

_VIEWS = (*RESHAPING, layers.Permute, layers.Index, layers.Split)
_LONGEST = 12  # view layers in a row
_SWAP = layers.Permute([1, 0, 2])
_Runs = list[tuple[int, int]]
"""(count, stride) pairs, outermost first. An axis has several where a reshape merged axes."""


class _Layout(NamedTuple):
    """Where the values of a view lie in the flattened array that it comes from."""

    offset: int
    axes: list[_Runs]


def _merged(runs: Iterable[tuple[int, int]]) -> _Runs:
    """The fewest runs that visit the same places in the same order."""
    merged: _Runs = []
    for count, stride in runs:
        if merged and merged[-1][1] == count * stride:
            merged[-1] = merged[-1][0] * count, stride
        elif count != 1:
            merged.append((count, stride))
    return merged


def _flat(axes: Iterable[_Runs]) -> _Runs:
    return _merged(itertools.chain(*axes))


def _regrouped(runs: _Runs, shape: Shape) -> list[_Runs] | None:
    axes: list[_Runs] = []
    for size in shape:
        axes.append([])
        while size != 1:
            if not runs:
                return None
            count, stride = runs.pop(0)
            if count % size == 0 and count != size:
                runs.insert(0, (count // size, stride))
                count, stride = size, stride * (count // size)
            elif size % count:
                return None
            axes[-1].append((count, stride))
            size //= count
    return None if runs else axes


def _after(layout: _Layout, node: Node, result: Value) -> _Layout | None:
    """The layout of one result of a view layer."""
    layer: Any = node.layer
    before: Any = node.inputs[0].shape
    shape: Any = result.shape
    offset, axes = layout
    if type(layer) is layers.Permute:
        return _Layout(offset, [axes[axis] for axis in layer._order(len(axes))])
    parts: list[Any] = [slice(None)] * len(axes)
    if type(layer) is layers.Index:
        parts = [entry for entry in layer._expanded(len(axes)) if entry is not None]
    elif type(layer) is layers.Split:
        earlier: Any = node.outputs[: node.outputs.index(result)]
        start = sum(value.shape[layer.axis] for value in earlier)
        parts[layer.axis] = slice(start, start + shape[layer.axis])
    kept = []
    for runs, size, part in zip(axes, before, parts, strict=True):
        if not isinstance(part, slice):
            part = slice(part, part + 1 or None)
        start, count, step = span(size, part)
        if (start, count, step) != (0, size, 1):
            if len(runs) != 1 or step != 1:
                return None
            offset += start * runs[0][1]
            runs = [(count, runs[0][1])]
        kept.append(runs)
    regrouped = _regrouped(_flat(kept), shape)
    return None if regrouped is None else _Layout(offset, regrouped)


def _sources(draft: Draft, value: Value) -> Iterator[tuple[Any, _Layout, bool]]:
    """The arrays of which `value` is a view, farthest first.

    Each comes with the layout of the view, and with whether nothing else uses it on the way.
    """
    path: list[tuple[Node, Value]] = []
    while (node := draft.producer(value)) and type(node.layer) in _VIEWS and len(path) < _LONGEST:
        if value.shape is None or 0 in value.shape:
            break
        path.insert(0, (node, value))
        value = node.inputs[0]
    for start in range(len(path) + 1):
        source = path[start][0].inputs[0] if start < len(path) else path[-1][1] if path else value
        shape: Any = source.shape
        axes = _regrouped(_merged([(math.prod(shape), 1)]), shape) if all(shape) else None
        layout = None if axes is None else _Layout(0, axes)
        for node, result in path[start:]:
            layout = layout and _after(layout, node, result)
        if layout:
            passed = [source, *(each for node, _ in path[start:] for each in node.outputs)]
            yield source, layout, all(len(draft.consumers(each)) == 1 for each in passed)


class _Heads(NamedTuple):
    """The heads that some columns of a (..., length, features) array hold."""

    source: Any
    heads: int
    columns: tuple[int, ...]
    unshared: bool
    length_first: bool  # the array is (length, batch, features) instead

    @property
    def batch(self) -> Shape:
        return tuple(self.source.shape[1:2] if self.length_first else self.source.shape[:-2])


def _heads(draft: Draft, value: Any) -> _Heads | None:
    *lead, length, size = value.shape
    for source, (offset, axes), unshared in _sources(draft, value):
        *rows, features = source.shape or (0,)
        for length_first in [False] * bool(rows) + [True] * (len(rows) == 2):
            if is_symbolic(offset, features, size) or rows[length_first - 1] != length:
                continue
            batch = math.prod(rows) // length
            count, inner = math.prod(lead) // max(batch, 1), batch if length_first else 1
            samples = batch, features if length_first else length * features
            wanted = [[samples, (count, size)], [(length, inner * features)], [(size, 1)]]
            stop = offset + count * size
            if (
                not is_symbolic(count)
                and [_flat(axes[:-2]), *axes[-2:]] == list(map(_merged, wanted))
                and stop <= features
            ):
                return _Heads(source, count, (offset, stop), unshared, length_first)
    return None


def _one_product(draft: Draft, heads: list[_Heads]) -> list[_Heads]:
    """The heads, after merging the dense layers that make them from one input."""
    nodes: list[Any] = [
        draft.sole(each.source, FusedDense) if each.unshared else None for each in heads
    ]
    last = nodes[-1]
    merged = [node for node in dict.fromkeys(nodes) if node and last and node.inputs == last.inputs]
    if len(merged) < 2 or any(node.layer.steps for node in merged):
        return heads
    dense: list[FusedDense] = [node.layer for node in merged]
    if len({each.bits for each in dense}) > 1:
        return heads
    layer = side_by_side(dense)
    shape = (*last.outputs[0].shape[:-1], layer.out_features)
    source = draft.add(layer, *last.inputs, shape=shape, name=merged[0].name)
    starts = itertools.accumulate((each.out_features for each in dense), initial=0)
    moved = dict(zip(merged, starts, strict=False))
    return [
        each._replace(source=source, columns=tuple(moved[node] + n for n in each.columns))
        if node in moved
        else each
        for each, node in zip(heads, nodes, strict=True)
    ]


def _lines_up(node: Node, q: _Heads, k: _Heads, v: _Heads) -> bool:
    """Whether the axes before the last two are just samples and heads, for all of its inputs."""
    shapes: list[Any] = [value.shape for value in (*node.outputs, *node.inputs)]
    result, queries, keys, values, *mask = (shape[:-2] for shape in shapes)
    for_a_mask = queries == (*q.batch, q.heads) or (
        queries == (q.heads,) and math.prod(q.batch) == 1
    )
    return bool(
        q.batch == k.batch == v.batch
        and (result, keys, keys[:-1]) == (queries, values, queries[:-1])
        and q.heads % k.heads == 0
        and (for_a_mask or not any(mask))
    )


def _merged_heads(draft: Draft, match: Match) -> Value | None:
    value, result = match["x"], match.nodes[0].outputs[0]
    while view := draft.sole(value, *RESHAPING, layers.Permute):
        value = view.inputs[0]
    node = draft.sole(value, FusedAttention)
    if node is None or node.layer.heads is not None or not result.shape:
        return None
    source, layout, _ = next(_sources(draft, result), (None, None, False))
    found: list[Any] = [_heads(draft, each) for each in node.inputs[:3]]
    if source is not value or layout is None or None in found or not _lines_up(node, *found):
        return None
    (q, k, _), (length, size) = found, node.outputs[0].shape[-2:]
    samples, positions = (math.prod(q.batch), q.heads * length * size), (length, size)
    rows = (positions, samples) if q.length_first else (samples, positions)
    merged = _merged([*rows, (q.heads, length * size), (size, 1)])
    if _flat(layout.axes) != merged or result.shape[-1] != q.heads * size:
        return None
    found = _one_product(draft, found)
    swapped = {h.source: draft.add(_SWAP, h.source) for h in found if h.length_first}
    inputs = [swapped[h.source] if h.length_first else h.source for h in found]
    layer = changed(node.layer, heads=(q.heads, k.heads), columns=tuple(h.columns for h in found))
    shape = (*q.batch, length, q.heads * size)
    y = draft.add(layer, *inputs, *node.inputs[3:], shape=shape, name=node.name)
    return draft.reshaped(draft.add(_SWAP, y) if q.length_first else y, result.shape)


RULES: list[Rule] = [(Op(RESHAPING, Capture("x"), ...), _merged_heads)]
