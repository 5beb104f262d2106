"""The shapes of the standard layers' results, for inputs whose sizes may be stand-ins."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import planer_layers_basic as layers
from planer_core import Layer, Shape
from planer_layers_basic._fusion.sizes import Sizes, any_free, is_free
from planer_layers_basic._layers.elementwise import Broadcasting, ShapeKeeping
from planer_layers_basic._layers.nn.conv import CONVOLUTIONS
from planer_layers_basic._support.arrays import resized
from planer_layers_basic._support.axes import axis_in

_USUAL = 192  # most layers accept this size
_WHOLE = 2**62  # a slice that stops here or later reaches the end of any axis


def is_standard(layer: Layer) -> bool:
    """Whether its class is one of this package's own, since a subclass may compute anything."""
    return vars(layers).get(type(layer).__name__) is type(layer)


def result_shapes(sizes: Sizes, layer: Layer, shapes: Sequence[Shape]) -> list[Shape]:
    """The shapes wherever the layer accepts its inputs, or an empty list if they are unknown."""
    kind, found = type(layer), None
    if kind in _RULES:
        found = _RULES[kind](sizes, layer, *shapes)
    elif isinstance(layer, Broadcasting) and is_standard(layer):
        found = sizes.broadcast(*shapes)
    elif (isinstance(layer, ShapeKeeping) and is_standard(layer)) or not any(map(any_free, shapes)):
        found = layer.output_shape(*shapes)
    elif is_standard(layer):
        found = _rank_only(sizes, layer, shapes)
    if found is None:
        return []
    results = [tuple(map(int, shape)) for shape in (found if isinstance(found, list) else [found])]
    if kind in _NEVER_EMPTYING and all(map(sizes.is_positive, chain(*shapes))):
        sizes.positive.update(chain(*results))
    return results


def _rank_only(sizes: Sizes, layer: Layer, shapes: Sequence[Shape]) -> Shape | None:
    usual = [tuple(_USUAL if is_free(size) else size for size in shape) for shape in shapes]
    found = layer.output_shape(*usual)
    return tuple(sizes.unrelated() for _ in found) if isinstance(found, tuple) else None


def _as_it_says(sizes: Sizes, layer: Layer, *shapes: Shape) -> Any:
    """For layers that only move, add and multiply sizes."""
    return layer.output_shape(*shapes)


def _axis_by_axis(sizes: Sizes, layer: Any, shape: Shape) -> Shape | None:
    """For layers that resize each axis by itself. What they round gets a new stand-in."""
    if isinstance(layer, CONVOLUTIONS):
        shape = resized(shape, 1, layer.in_channels)
    if getattr(layer, "aspect", "stretch") != "stretch" and any_free(
        shape
    ):  # one side then decides the others
        return _rank_only(sizes, layer, [shape])
    found = layer.output_shape(shape)
    if isinstance(found, list):
        return None
    return tuple(
        sizes.unrelated() if is_free(after) and after != before else after
        for before, after in zip(shape, found, strict=True)
    )


def _reshape(sizes: Sizes, layer: Any, shape: Shape) -> Shape:
    target = [shape[i] if n == 0 and layer.copy_zeros else n for i, n in enumerate(layer.shape)]
    # Any other stand-in may turn out to be -1.
    target = [
        n if n == -1 or sizes.is_length(n) or n in shape else sizes.unrelated() for n in target
    ]
    for axis, (asked, size) in enumerate(zip(target, shape, strict=False)):
        if layer.copy_zeros and asked not in (-1, size) and not sizes.is_positive(asked):
            # A stand-in that may turn out to be 0 gives either itself or the input's size.
            target[axis] = sizes.named("unless zero", asked, size)
    if -1 in target:
        rest, remainder = divmod(math.prod(shape), -math.prod(target))
        target[target.index(-1)] = sizes.unrelated() if remainder else rest
    return tuple(target)


def _expand(sizes: Sizes, layer: Any, shape: Shape) -> Shape:
    target = [1 if n == -1 else n if sizes.is_length(n) else sizes.unrelated() for n in layer.shape]
    found = sizes.broadcast(shape, tuple(target))
    asked = (1,) * (len(found) - len(target)) + tuple(target)
    # Where the input may not fit, the layer must not look idle: it has to raise the error.
    return tuple(
        size if n in (1, size) else sizes.unrelated() for n, size in zip(asked, found, strict=True)
    )


def _squeeze(sizes: Sizes, layer: Any, shape: Shape) -> Shape | None:
    tested = shape if layer.axes is None or not shape else [shape[axis] for axis in layer.axes]
    may_be_one = any(is_free(size) and size not in sizes.above_one for size in tested)
    return None if may_be_one else layer.output_shape(shape)


def _index(sizes: Sizes, layer: Any, shape: Shape) -> Shape:
    found, remaining = [], iter(shape)
    for entry in layer._expanded(len(shape)):
        size = 1 if entry is None else next(remaining)
        if not isinstance(entry, int):
            found.append(_slice_length(sizes, entry or slice(None), size))
    return tuple(found)


def _slice_length(sizes: Sizes, part: slice, size: int) -> int:
    start, stop, step = part.start or 0, part.stop, part.step or 1
    if not any_free((size, start, stop, step)):
        return len(range(size)[part])
    to_the_end = stop in (None, size) or (not is_free(stop) and stop >= _WHOLE)
    if (start, step) == (0, 1) and to_the_end:
        return size
    return sizes.named("slice", size, part.start, stop, step)


def _array_index(sizes: Sizes, layer: Any, source: Shape, *indices: Shape) -> Shape | None:
    if layer._by_leading_integers:
        return *sizes.broadcast(*indices), *source[len(indices) :]
    if not layer.tuples or layer.axes is not None or len(indices) > 1:
        return None
    return *indices[0][:-1], *source[indices[0][-1] :]


def _concatenate(sizes: Sizes, layer: Any, *shapes: Shape) -> Shape | None:
    if len(set(map(len, shapes))) > 1:
        return None
    axis = axis_in(layer.axis, len(shapes[0]))
    common = [min(column, key=abs) for column in zip(*shapes, strict=True)]
    return resized(common, axis, sum(shape[axis] for shape in shapes))


def _split(sizes: Sizes, layer: Any, shape: Shape) -> Any:
    axis = axis_in(layer.axis, len(shape))
    if isinstance(layer.sizes, tuple):
        return [resized(shape, axis, size) for size in layer.sizes]
    return None if is_free(shape[axis]) else layer.output_shape(shape)


def _matmul(sizes: Sizes, layer: Any, a: Shape, b: Shape) -> Shape:
    return *sizes.broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]


def _attention(sizes: Sizes, layer: Any, q: Shape, k: Shape, v: Shape, *mask: Shape) -> Shape:
    # Keys may have fewer heads than queries.
    shared = [(*s[:-3], 1) if len(q) > 2 and len(s) > 2 and q[-3] > 1 else s[:-2] for s in (k, v)]
    return *sizes.broadcast(q[:-2], *shared, *(shape[:-2] for shape in mask)), q[-2], v[-1]


def _einsum(sizes: Sizes, layer: Any, *shapes: Shape) -> Shape:
    terms, result, _ = layer._labels([(1,) * len(shape) for shape in shapes])
    labelled = list(zip("".join(terms), sum(shapes, ()), strict=True))
    return tuple(
        sizes.broadcast(*((size,) for each, size in labelled if each == label))[0]
        for label in result
    )


def _arange(sizes: Sizes, layer: Any) -> Shape:
    if not any_free((layer.start, layer.stop, layer.step)):
        return layer.output_shape()  # type: ignore[no-any-return]
    length = layer.stop - layer.start
    return (length if layer.step == 1 and length in sizes.lengths else sizes.unrelated(),)


_RESIZING = (
    *CONVOLUTIONS,
    *(layers.Maxpool, layers.Avgpool, layers.AdaptivePool, layers.UpSample, layers.Pad),
)
# Where these accept inputs that hold values, their results hold values too.
_NEVER_EMPTYING = (
    *CONVOLUTIONS,
    *(layers.Maxpool, layers.Avgpool, layers.Reshape, layers.Flatten, layers.Concatenate),
    *(layers.Add, layers.Mul, layers.PixelShuffle),
)
_STRUCTURAL = (
    *(layers.Permute, layers.Flatten, layers.Unsqueeze, layers.Tile, layers.Full, layers.Size),
    *(layers.Reduce, layers.GlobalPool, layers.Gather, layers.Embedding, layers.SetIndex),
    *(layers.ChannelShuffle, layers.PixelShuffle, layers.Calibrate, layers.Random),
    layers.GatherElements,
)
_RULES: dict[type, Callable[..., Any]] = {
    **dict.fromkeys(_RESIZING, _axis_by_axis),
    **dict.fromkeys(_STRUCTURAL, _as_it_says),
    layers.Dense: lambda sizes, layer, shape: (*shape[:-1], layer.out_features),
    layers.Reshape: _reshape,
    layers.Expand: _expand,
    layers.Squeeze: _squeeze,
    layers.Index: _index,
    layers.ArrayIndex: _array_index,
    layers.Concatenate: _concatenate,
    layers.Split: _split,
    layers.MatMul: _matmul,
    layers.Attention: _attention,
    layers.Einsum: _einsum,
    layers.Arange: _arange,
}

TAKE_FREE_ARGUMENTS = (
    *(layers.Reshape, layers.Expand, layers.Index, layers.Arange, layers.Full, layers.Tile),
    *(layers.UpSample, layers.Pad, layers.AdaptivePool),
)
"""The layers whose rules also hold where their own arguments are stand-ins."""
