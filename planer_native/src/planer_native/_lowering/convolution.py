"""Convolutions: direct, depthwise, Winograd's and transposed."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from planer_core import Array, Node, Shape
from planer_core.sizes import derived, is_symbolic
from planer_layers_basic import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from planer_layers_basic.engines import View
from planer_layers_basic.fused import FusedConv, FusedDense
from planer_layers_basic.geometry import Axis
from planer_native._lowering import winograd
from planer_native._lowering.axes import image_axes, plain_windows
from planer_native._lowering.builder import Builder, shape_of
from planer_native._lowering.layout import joined, pad_into
from planer_native._lowering.projections import is_matrix, project
from planer_native._lowering.slices import multiply_slices
from planer_native._lowering.steps import Action, actions_of, fitted, result
from planer_native._lowering.weights import Weights, cache, pack, pack_depthwise
from planer_native._runtime import records

FLAT = Axis(1, 1, 1, 1, 0, 1)
"""The window along an axis that an image lacks."""
LONGEST_STEP = 1 << 20
"""Of a window's stride or dilation. It bounds the padding too, so that no position overflows."""

_TRANSPOSED = ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
_MOST_PHASES = 64
_FEW_CHANNELS = 8  # with fewer, a tap is too short for the kernel's loop


def is_large_and_grey(shape: Shape) -> bool:
    """NumPy slides windows over one channel faster, since its vectors run along the lines."""
    return shape[1:2] == (1,) and math.prod(shape) > 1 << 15


def accepts(node: Node, fused: FusedConv) -> bool:
    layer = fused.layer
    is_wide_filter = layer.in_channels == layer.out_channels == 1 and layer.weight.size > 25
    if is_wide_filter and is_large_and_grey(shape_of(node.inputs[0])):
        return False
    few_phases = type(layer) not in _TRANSPOSED or math.prod(layer.stride) <= _MOST_PHASES
    return few_phases and max(layer.stride + layer.dilation) <= LONGEST_STEP


def lower(builder: Builder, node: Node, fused: FusedConv) -> None:
    layer: Any = fused.layer
    x = joined(builder, node.inputs[: fused.parts])
    actions = actions_of(builder, fused.steps, node)
    if builder.is_heavy and is_matrix(fused) and node.outputs[0] not in builder.part_of:
        _lower_unpacked(builder, node, fused, builder.dense_along(x, 1), actions)
        return
    y = builder.image_for(node.outputs[0])
    actions = fitted(builder, actions, y, image_axes(len(y.shape)))
    if type(layer) in _TRANSPOSED:
        _lower_transposed(builder, fused, builder.dense_along(x, 1), y, actions)
        return
    if fused.bits:
        x = builder.read_dense(node.inputs[0], 1) if fused.parts == 1 else builder.dense_along(x, 1)
        _lower_quantized(builder, fused, x, y, actions)
        return
    windows, taps = zip(*map(_trimmed, windows_of(layer, x.shape, y.shape)), strict=True)
    wide = windows[2]
    is_narrow = x.shape[1] < _FEW_CHANNELS and layer.groups == 1
    if is_narrow and wide.dilation == 1 and wide.kernel >= max(wide.stride, 2):
        x, windows = _in_whole_lines(builder, x, windows)
    elif fused.parts == 1:
        x = builder.read_dense(node.inputs[0], 1)
    weight = layer.weight[(..., *[slice(*ends) for ends in taps[-len(layer.kernel) :]])]
    weights = cache.get(fused.arrays, lambda: _packed(fused, weight), (layer.groups, taps))
    if _is_better_turned(builder, fused, windows):
        turn = (*range(len(x.shape) - 2), -1, -2)
        x, y, windows = x.permuted(turn), y.permuted(turn), (windows[0], windows[2], windows[1])
        actions = [(code, operand and operand.permuted(turn)) for code, operand in actions]
    _convolve(builder, fused, weights, x, windows, y, actions)


def _lower_quantized(
    builder: Builder, fused: FusedConv, x: View, y: View, actions: list[Action]
) -> None:
    layer = fused.layer
    axes = image_axes(len(y.shape))
    if fused.is_pointwise:
        for axis, stride in enumerate(layer.stride, 2):
            x = x.sliced(axis, 0, y.shape[axis], stride)
        windows = plain_windows(axes.sizes(y.shape))
    else:
        windows = sum(windows_of(layer, x.shape, y.shape), ())
    multiply_slices(builder, fused, x, windows, y, axes, actions, not fused.is_pointwise)


def _lower_unpacked(
    builder: Builder, node: Node, fused: FusedConv, x: View, actions: list[Action]
) -> None:
    """As a dense layer, whose weights C reads in place."""
    shape, weight = shape_of(node.outputs[0]), fused.layer.weight
    order = image_axes(len(shape)).order
    dense = FusedDense((weight.reshape(weight.shape[:2]),), scale=fused.scale, bias=fused.bias)
    actions = [(code, b and b.broadcast(shape).permuted(order)) for code, b in actions]
    y = project(builder, x.permuted(order), dense, actions, is_rounded=False)
    builder.tensors[node.outputs[0]] = y.restored(order)


def _trimmed(axis: Axis) -> tuple[Axis, tuple[int, int]]:
    """A lone window without the taps that lie in the padding, and the range of those it keeps.

    On a map of one pixel, reading the weights is all the work, and most of them are never used.
    """
    first, end = 0, axis.kernel
    if not is_symbolic(axis.out, axis.before) and axis.out == 1:
        first = min(max(axis.before, 0) // axis.dilation, end - 1)
        if not is_symbolic(axis.size):
            end = max(min(-(-(axis.size + axis.before) // axis.dilation), end), first + 1)
    before = axis.before - first * axis.dilation
    return axis._replace(kernel=end - first, before=before), (first, end)


def _is_better_turned(builder: Builder, fused: FusedConv, windows: tuple[Axis, ...]) -> bool:
    """Whether a window that is one column should be a row, along which kernels share work."""
    deep, high, wide = windows
    if wide.kernel > 1 or high.kernel == 1:
        return False
    return wide.out == 1 or _may_use_winograd(builder, fused, (deep, wide, high))


def _may_use_winograd(builder: Builder, fused: FusedConv, windows: tuple[Axis, ...]) -> bool:
    layer = fused.layer
    if layer.groups > 1 or layer.in_channels < _FEW_CHANNELS or type(layer) in _TRANSPOSED:
        return False
    return builder.winograd and not fused.direct and winograd.has_form(windows)


def windows_of(layer: Any, inputs: Shape, outputs: Shape) -> tuple[Axis, ...]:
    bare = list(map(Axis, inputs[2:], layer.kernel, layer.stride, layer.dilation))
    padding = layer.padding
    pairs = [axis.ends(padding) for axis in bare] if isinstance(padding, str) else padding
    found = [Axis(*a[:4], pair[0], n) for a, pair, n in zip(bare, pairs, outputs[2:], strict=True)]
    return (FLAT, FLAT, *found)[-3:]


def is_depthwise(layer: Any) -> bool:
    return bool(1 < layer.groups == layer.in_channels == layer.out_channels)


def _packed(fused: FusedConv, weight: Array) -> Weights:
    """From a weight of shape (filters, channels of a group, ...)."""
    groups, (filters, channels) = fused.layer.groups, weight.shape[:2]
    if is_depthwise(fused.layer):
        return pack_depthwise(weight.reshape(filters, -1), fused.scale, fused.bias)
    return pack([weight.reshape(groups, filters // groups, channels, -1)], fused.scale, fused.bias)


def _in_whole_lines(
    builder: Builder, x: View, windows: tuple[Axis, ...]
) -> tuple[View, tuple[Axis, ...]]:
    """x with its lines padded, as an image whose pixels are whole rows of the window.

    Packed weights are in the order of (tap, channel), so they fit either way.
    """
    wide, (batch, channels, *sizes) = windows[2], x.shape
    width = wide.span(slice(0, wide.out))[1]
    if is_symbolic(width - wide.size):  # a margin that may be empty would need a guard
        width += wide.stride + 1
    lines = builder.new((batch, channels, *sizes[:-1], width), image_axes(len(x.shape)).order)
    amounts = [(0, 0)] * (len(x.shape) - 1) + [(wide.before, width - wide.before - wide.size)]
    pad_into(builder, x, lines, amounts, 0)
    starts = width - wide.kernel + 1
    x = lines._replace(shape=(batch, channels * wide.kernel, *sizes[:-1], starts))
    return x, (*windows[:2], Axis(starts, 1, wide.stride, 1, 0, wide.out))


def _convolve(
    builder: Builder,
    fused: FusedConv,
    weights: Weights,
    x: View,
    windows: tuple[Axis, ...],
    y: View,
    actions: list[Action],
) -> None:
    axes, groups = image_axes(len(y.shape)), fused.layer.groups
    depth, columns = x.shape[1] // groups, y.shape[1] // groups
    packed, bias = builder.fixed(weights.packed), builder.fixed(weights.bias)
    geometry = sum(windows, ())

    if _may_use_winograd(builder, fused, windows):
        problem = x.shape[0], depth, columns, *geometry
        shared = builder.place(builder.new((derived(winograd.shared_size, *problem),)))
        ends = builder.view(x, axes), result(builder, y, axes, actions)
        builder.emit_for_each_size(winograd.operations, problem, packed, bias, shared, *ends)
        return
    source, target = builder.view(x, axes), result(builder, y, axes, actions)
    common: dict[str, Any] = {"x": source, "windows": geometry, "out": target}
    common |= {"weights": packed, "bias": bias}
    if is_depthwise(fused.layer):
        builder.emit(records.float_depthwise(plain=records.depthwise(**common)))
        return
    common |= {"x_group_stride": depth, "y_group_stride": columns}
    builder.emit(records.product(depth=depth, columns=columns, groups=groups, **common))


def _lower_transposed(
    builder: Builder, fused: FusedConv, x: View, y: View, actions: list[Action]
) -> None:
    layer: Any = fused.layer
    axes = windows_of(layer, x.shape, y.shape)[-len(layer.kernel) :]
    is_narrow = y.shape[1] < _FEW_CHANNELS and not any(operand for _, operand in actions)
    if is_narrow and layer.groups == 1 and all(map(_tiles_exactly, axes)):
        _lower_as_shuffle(builder, fused, x, y, actions)
        return
    for phases in itertools.product(*map(Axis.phases, axes)):
        starts, taps, windows = zip(*phases, strict=True)

        def part(tensor: View, starts: Any = starts, windows: Any = windows) -> View:
            for n, (start, stride) in enumerate(zip(starts, layer.stride, strict=True)):
                tensor = tensor.sliced(n + 2, start, windows[n].out, stride)
            return tensor

        weights = _phase_weights(fused, tuple(each or (0,) for each in taps))
        own_actions = [(code, operand and part(operand)) for code, operand in actions]
        _convolve(builder, fused, weights, x, (FLAT, FLAT, *windows)[-3:], part(y), own_actions)


def _tiles_exactly(axis: Axis) -> bool:
    """Whether the windows of a transposed convolution fill its result without overlapping."""
    return axis[1:] == (axis.stride, axis.stride, 1, 0, axis.size * axis.stride)


def _lower_as_shuffle(
    builder: Builder, fused: FusedConv, x: View, y: View, actions: list[Action]
) -> None:
    """One product for all phases, since each alone would leave its vectors mostly empty."""
    weight, kernel, rank = fused.layer.weight, fused.layer.kernel, len(x.shape) - 2
    (batch, filters), sizes, taps = y.shape[:2], x.shape[2:], math.prod(kernel)

    def make() -> Weights:
        vectors = (v if v is None else np.repeat(v, taps) for v in (fused.scale, fused.bias))
        return pack([weight.reshape(1, len(weight), -1, 1).swapaxes(1, 2)], *vectors)

    deep = builder.new((batch, filters * taps, *sizes), image_axes(rank + 2).order)
    windows = (FLAT, FLAT, *[Axis(size, 1, out=size) for size in sizes])[-3:]
    _convolve(builder, fused, cache.get(fused.arrays, make, "shuffle"), x, windows, deep, actions)
    pairs = [axis for i in range(2, rank + 2) for axis in (i + rank, i)]
    deep = builder.reshaped(deep, (batch, filters, *kernel, *sizes)).permuted((0, 1, *pairs))
    builder.copy(deep, builder.reshaped(y, deep.shape))


def _phase_weights(fused: FusedConv, taps: tuple[tuple[int, ...], ...]) -> Weights:
    layer = fused.layer

    def make() -> Weights:
        chosen = layer.weight[(..., *np.ix_(*taps))]
        grouped = chosen.reshape(layer.groups, -1, chosen.shape[1], math.prod(map(len, taps)))
        return _packed(
            fused, grouped.swapaxes(1, 2).reshape(layer.out_channels, *grouped.shape[1::2])
        )

    return cache.get(fused.arrays, make, (layer.groups, taps))
