"""Outlines a chain's schedule in symbolic sizes: its views, and the common kernels."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Graph, Layer, Node, Shape, Value
from planer_core.sizes import derived, held_sizes, same
from planer_layers_basic._engine.dense_blocks import dense_blocks
from planer_layers_basic._engine.formulas import BINDING, Formulas, Later
from planer_layers_basic._engine.schedule import Launch, Outline
from planer_layers_basic._engine.views import Order, View, dense_strides
from planer_layers_basic._fusion.steps import Step
from planer_layers_basic._kernels.conv.convolution import packings
from planer_layers_basic._kernels.ops import projection
from planer_layers_basic._kernels.ops.pixelwise import Elementwise, SmallFunction, copying
from planer_layers_basic._kernels.ops.resampling import PixelSums, mean_of_runs, run_count
from planer_layers_basic._kernels.runtime.kernel import NO_WEIGHTS, Launchers, Layout, Packed
from planer_layers_basic._kernels.runtime.memory import FLOAT, ITEM
from planer_layers_basic._support.settings import Settings
from planer_layers_basic._support.stored import float_rows, floats

# Work is counted in passes over one value, as when adding a number to it.
_MULTIPLICATIONS_IN_A_PASS = 6
_PASSES_IN_A_STEP = 8  # counting the fetch of its input from another core


class Builder:
    """A value's view has the value's own axes. Kernels get them as they lie in memory.

    Comparing a symbolic size adds a guard, and each guard that fails costs a new outline. So
    whatever depends on how large an array is belongs in a kernel, which gets plain integers.
    """

    def __init__(self, graph: Graph, inputs: Sequence[View], settings: Settings) -> None:
        self.settings, self.dense_blocks = settings, dense_blocks(graph.nodes)
        self.formulas = Formulas()
        self.views: dict[Value, View] = {}
        self._copies: dict[str, View] = {}
        self._sizes: list[int] = []
        self._constants: dict[int, Array] = {}
        self._launches: list[Launch] = []
        self._orders = [view.order() for view in inputs]
        for value, view, order in zip(graph.inputs, inputs, self._orders, strict=True):
            self.views[value] = self._new(view.shape, order)

    def _new(self, shape: Shape, order: Order | None = None) -> View:
        self._sizes.append(math.prod(shape))
        return View(len(self._sizes) - 1, 0, shape, dense_strides(shape, order))

    def constant(self, array: Array) -> View:
        view = self._new(array.shape)
        self._constants[view.buffer] = np.require(array, FLOAT, ["C", "A"]).reshape(-1)
        return view

    def add(
        self,
        kernel: Later,
        reads: Sequence[View],
        shape: Shape,
        pack: Callable[[Any], Packed] = lambda kernel: NO_WEIGHTS,
        work: float = math.inf,
    ) -> View:
        """Launch a kernel on its inputs and its epilogue's, and return its result of this shape.

        The kernel's last argument is left out: the number of threads, which is 1 for little `work`.
        """
        out, add = self._new(shape), self.formulas.add
        layouts = tuple(map(_layout, (*reads, out)))
        launcher = add(Later(Launchers, kernel.function, kernel.arguments, layouts))
        rearranged = {
            x.buffer for x in reads if not (same(x.size, self._sizes[x.buffer]) and x.is_dense())
        }
        buffers = [x.buffer for x in reads]
        self._launches.append(Launch(launcher, add(work), buffers, out.buffer, rearranged, pack))
        return out

    def finish(self, results: Sequence[Value]) -> Outline:
        add, threads = self.formulas.add, self.settings.threads
        views = [(view.buffer, add(_layout(view))) for view in map(self.view, results)]
        sizes = list(map(add, self._sizes))
        return Outline(threads, sizes, self._orders, self._constants, self._launches, views)

    def view(self, value: Value) -> View:
        if value not in self.views:
            self.views[value] = self.constant(value.constant)
        return self.views[value]

    def contiguous(self, x: View) -> View:
        if x.is_dense():
            return x
        if (key := repr(x)) not in self._copies:  # a symbolic size has no hash
            self._copies[key] = self.add(Later(copying, x.shape), [x], x.shape)
        return self._copies[key]

    def with_runs(self, x: View) -> View:
        """With a contiguous last axis."""
        return x if x.strides[-1:] == (1,) != x.shape[-1:] else self.contiguous(x)

    def reshaped(self, x: View, shape: Shape) -> View:
        return x.viewed(shape) or self.contiguous(x)._replace(
            shape=shape, strides=dense_strides(shape)
        )

    def image(self, value: Value) -> View:
        """With its channels as the last axis, wherever they are in memory."""
        x = self.view(value)
        return x.permuted(channels_last(len(x.shape)))

    def operands(self, node: Node, order: Sequence[int]) -> list[View]:
        """Those of a fused layer's epilogue, broadcast to its result with axes in this order."""
        layer: Any = node.layer
        views = map(self.view, node.inputs[layer.parts :])
        moved = (x.broadcast(result_shape(node)).permuted(order) for x in views)
        return [x if _repeats(x) else self.with_runs(x) for x in moved]

    def steps(self, x: View, steps: tuple[Step, ...], operands: Sequence[View] = ()) -> View:
        reads, work = as_matrices([x, *operands]), _PASSES_IN_A_STEP * x.size * len(steps)
        shape = reads[0].shape
        y = self.add(Later(Elementwise, shape, steps), reads, shape, work=work)
        return self.reshaped(y, x.shape)

    def project(
        self, x: View, arrays: Sequence[Array], steps: tuple[Step, ...], operands: Sequence[View]
    ) -> View:
        """`arrays` are a product's weights, each (filters, depth, 1...), its scale and its bias."""
        *weights, scale, bias = arrays
        *outputs, depth = x.shape
        rows, filters = math.prod(outputs), sum(map(len, weights))
        x = self.reshaped(self.with_runs(x), (rows, depth))
        if (merged := _merged(operands)) is not None:
            operands = merged
        else:
            x = self.reshaped(x, (*outputs, depth))
        count = filters * depth
        work = count + rows * (count // _MULTIPLICATIONS_IN_A_PASS + 4 * filters)
        packs = projection.worth_packing(rows, count)
        kind = projection.PackedProjection if packs else projection.PlainProjection

        def pack(kernel: Any) -> Any:
            wide, details = map(float_rows, weights), (kind, kernel.product, kernel.epilogue.factor)
            return packings.get(arrays, lambda: kernel.pack(wide, scale, bias), details)

        own = [self.constant(floats(w).reshape(-1, depth)) for w in weights if not packs]
        shape = (*x.shape[:-1], filters)
        y = self.add(Later(kind, shape, depth, steps), [x, *own, *operands], shape, pack, work)
        return self.reshaped(y, (*outputs, filters))

    def average(self, x: View, *centres: View) -> View:
        """(samples, channels) from (samples, ..., channels).

        Given a centre for each, it is the mean deviations, and beside them their mean squares.
        """
        samples, *sizes, channels = x.shape
        shape, threads = (samples, math.prod(sizes), channels), self.settings.threads
        x = self.reshaped(self.with_runs(x), shape)
        reads = [x, *(self.by_channel(each, shape) for each in centres)]
        kernel = Later(PixelSums, shape, (Step("sub"),) * len(centres), threads)
        count, width = derived(run_count, *shape, threads), channels * (1 + len(centres))
        runs = self.add(kernel, reads, (samples, count, width), work=x.size * (4 if centres else 1))
        return self.add(Later(SmallFunction, mean_of_runs, (shape[1],)), [runs], (samples, width))

    def by_channel(self, values: View, shape: Shape) -> View:
        """(samples, channels), broadcast to an image of this shape."""
        sizes = values.shape[0], *[1] * (len(shape) - 2), values.shape[1]
        return self.reshaped(values, sizes).broadcast(shape)


def result_shape(node: Node) -> Shape:
    return node.outputs[0].shape  # type: ignore[return-value]  # a chain's shapes are all known


def channels_last(rank: int) -> Order:
    """The order in which the kernels keep the axes of (batch, channels, ...)."""
    return 0, *range(2, rank), 1


def with_plain_sizes(layer: Layer) -> Layer | Later:
    """The layer as an argument of a kernel."""
    return Later(layer.bound, BINDING) if held_sizes(layer) else layer


def _layout(x: View) -> Layout:
    """Kernels find repeats by their stride of 0, which an axis of size 1 therefore gets too."""
    axes = zip(x.shape, x.strides, strict=True)
    return x.shape, ITEM * x.offset, tuple([0 if same(n, 1) else ITEM * step for n, step in axes])


def _repeats(x: View) -> bool:
    return any(same(step, 0) and n != 1 for n, step in zip(x.shape, x.strides, strict=True))


def _merged(views: Sequence[View]) -> list[View] | None:
    """The views with their leading axes as one, if all allow it."""
    found = [x.viewed((math.prod(x.shape[:-1]), *(x.shape[-1:] or [1]))) for x in views]
    merged = [x for x in found if x is not None]
    return merged if len(merged) == len(views) else None


def as_matrices(views: Sequence[View]) -> Sequence[View]:
    """Views of one shape with as few axes as they allow, so that their bands can be even."""
    return _merged(views) or views
