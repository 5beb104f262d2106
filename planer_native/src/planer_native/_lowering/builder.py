"""Collects the operations and buffers of one program, as its layers are lowered one by one."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array, Shape, Value
from planer_core.sizes import is_symbolic, same
from planer_layers_basic.engines import Order, Use, View, dense_strides, with_innermost
from planer_native._lowering.axes import MOST_AXES, Axes, axes_in_order, image_axes
from planer_native._lowering.binding import Rewrite, SymbolicTable, Writer
from planer_native._runtime import records
from planer_native._runtime.memory import Block, address_of

FLOAT32 = np.dtype(np.float32)
NOWHERE = 0, 0
_CROWDED_ROW, _GAP = 512, 64  # bytes
_LONGEST_CROWDED = 1 << 16  # Longer rows are logits, whose gaps would cost a copy.
NO_VIEW = (0,) * (2 + MOST_AXES)


def shape_of(value: Value) -> Shape:
    return value.shape  # type: ignore[return-value]  # only layers with known shapes get here


def dtype_of(value: Value) -> np.dtype[Any]:
    """A type that planning does not know is float32, or the run is left to NumPy."""
    return value.dtype or FLOAT32


def _in_buffer_zero(array: Array) -> View:
    """An aligned array, which that buffer reaches by its address."""
    strides = tuple([stride // array.itemsize for stride in array.strides])
    return View(0, address_of(array) // array.itemsize, array.shape, strides, array.itemsize)


class Builder:
    """`winograd` says whether convolutions may use that method."""

    is_heavy = False
    """Whether the net is too large to hold its weights a second time, packed."""

    def __init__(self, winograd: bool) -> None:
        self.winograd = winograd
        self.tensors: dict[Value, View] = {}
        self.part_of: dict[Value, tuple[Value, int]] = {}
        """For a value that is to be concatenated: the whole, and its first channel there."""
        self.wholes: dict[tuple[Value, ...], Value] = {}
        """The concatenations that the graph has no value for, by their parts."""
        self.rounded: set[Value] = set()
        """The values whose rows are followed by their integers."""
        self.levels: dict[object, tuple[View, View]] = {}
        """The levels and grids of what a product has rounded, which others may read too."""
        self.kept: list[object] = []
        """The owners of the memory that the table points to."""
        self.fault_buffer = 0
        """That of the byte which says that an index was out of range, if one can be."""
        self._fields: list[int] = []
        self._rewrites: list[Rewrite] = []
        self._reserved: dict[Value, View] = {}
        # For each buffer: its bytes, and the first and the last operation that need it.
        self.sizes, self._firsts, self._lasts = [0], [0], [0]
        self._clock = 0

    def emit(self, operation: list[int]) -> None:
        """Add what a function of `records` has made."""
        self._fields += operation
        self._clock += 1

    def emit_for_each_size(self, write: Writer, *groups: Sequence[int]) -> None:
        """The operations that `write(binding, *groups)` gives, once the fields are integers."""
        ends = list(itertools.accumulate(map(len, groups), initial=len(self._fields)))
        self._rewrites.append(Rewrite(write, ends))
        self._fields += itertools.chain(*groups)
        self._clock += 1

    def place(self, tensor: View) -> tuple[int, int]:
        """The fields of a `place`, for the operation that is emitted next."""
        self._lasts[tensor.buffer] = self._clock
        return tensor.buffer, tensor.offset * tensor.itemsize

    def view(self, tensor: View, axes: Axes) -> tuple[int, ...]:
        """The fields of a `view`, for the operation that is emitted next."""
        return *self.place(tensor), *axes.pick((*tensor.strides, 0))

    def fixed(self, block: Block | None) -> tuple[int, int]:
        """The fields of a `place` that holds weights."""
        if block is None:
            return NOWHERE
        self.kept.append(block)
        return 0, block.address

    def fault(self) -> tuple[int, int]:
        """The fields of the `place` of that byte."""
        self.fault_buffer = self.fault_buffer or self.buffer(1)
        return self.fault_buffer, 0

    def constant(self, array: Array, dtype: Any = FLOAT32) -> View:
        if array.dtype != dtype or not array.flags.aligned:
            array = array.astype(dtype)
        self.kept.append(array)
        return _in_buffer_zero(array)

    def buffer(self, size: int) -> int:
        self.sizes.append(size)
        self._firsts.append(self._clock)
        self._lasts.append(self._clock)
        return len(self.sizes) - 1

    def new(self, shape: Shape, order: Order | None = None, itemsize: int = 4) -> View:
        buffer = self.buffer(itemsize * math.prod(shape))
        return View(buffer, 0, shape, dense_strides(shape, order), itemsize)

    def new_rows(self, shape: Shape, order: Order, itemsize: int = 4) -> View:
        """Like `new`, with gaps between rows that would otherwise compete for a few cache sets."""
        axis = order[-1]
        size = shape[axis] * itemsize
        if is_symbolic(size) or size % _CROWDED_ROW or size > _LONGEST_CROWDED:
            return self.new(shape, order, itemsize)
        wider = *shape[:axis], shape[axis] + _GAP // itemsize, *shape[axis + 1 :]
        return self.new(wider, order, itemsize)._replace(shape=shape)

    def read(self, value: Value) -> View:
        return self.tensors.get(value) or self.constant(value.constant, dtype_of(value))

    def read_dense(self, value: Value, axis: int) -> View:
        """The value with `axis` innermost. A copy that this takes serves later readers too."""
        tensor = self.tensors[value] = self.dense_along(self.read(value), axis)
        return tensor

    def dense_along(self, x: View, axis: int) -> View:
        if x.is_dense_along(axis):
            return x
        return self.copied(x, with_innermost(x.order(), axis % len(x.shape)))

    def image_for(self, value: Value) -> View:
        """Room for a value with its channels last: within its concatenation, if it has one."""
        shape = shape_of(value)
        tensor = self._reserved.get(value)
        if tensor is None:
            if found := self.part_of.get(value):
                tensor = self.image_for(found[0]).sliced(1, found[1], shape[1])
            else:
                tensor = self.new_rows(
                    shape, image_axes(len(shape)).order, dtype_of(value).itemsize
                )
            self._reserved[value] = tensor
        self.tensors[value] = tensor
        return tensor

    def room_like(self, x: View, value: Value) -> tuple[View, Axes]:
        """Room for a value of x's shape that is laid out as x is, and its axes for C."""
        if len(x.shape) > 2 and x.strides[1] == 1 < x.shape[1]:
            return self.image_for(value), image_axes(len(x.shape))
        axes = axes_in_order(x.order())
        y = self.tensors[value] = self.new(x.shape, axes.order, dtype_of(value).itemsize)
        return y, axes

    def reshaped(self, x: View, shape: Shape) -> View:
        return x.viewed(shape) or self.reshaped(self.copied(x), shape)

    def copied(self, x: View, order: Order | None = None) -> View:
        y = self.new(x.shape, order, x.itemsize)
        self.copy(x, y)
        return y

    def copy(self, x: View, y: View) -> None:
        """Write x, which has y's shape and size of item, to y."""
        assert x.itemsize == y.itemsize
        if x == y or 0 in x.shape:
            return
        sizes, x_strides, y_strides, starts = _copies(x.shape, x.strides, y.strides)
        for x_start, y_start in starts:
            source = *self.place(x._replace(offset=x.offset + x_start)), *x_strides
            target = *self.place(y._replace(offset=y.offset + y_start)), *y_strides
            self.emit(records.copy(sizes=sizes, itemsize=x.itemsize, x=source, y=target))

    def table(self, external: Sequence[int]) -> SymbolicTable:
        """The finished table, in which all but the `external` buffers are in an arena."""
        uses = list(map(Use, self._firsts, self._lasts, self.sizes))
        return SymbolicTable(self._fields, self._rewrites, uses, external, self.kept)


def _copies(
    shape: Shape, x_strides: Shape, y_strides: Shape
) -> tuple[Shape, Shape, Shape, list[tuple[int, int]]]:
    """A copy in five axes: its sizes, both sides' strides, and their offsets for each repeat."""
    axes: list[tuple[int, int, int]] = []  # y's stride, x's stride and the size
    given = [axis for axis in zip(y_strides, x_strides, shape, strict=True) if axis[2] != 1]
    for y_stride, x_stride, size in sorted(given, key=lambda axis: axis[0]):
        y_inner, x_inner, inner = axes[-1] if axes else (0, 0, 0)
        if axes and same(y_stride, y_inner * inner) and same(x_stride, x_inner * inner):
            axes[-1] = y_inner, x_inner, inner * size
        else:
            axes.append((y_stride, x_stride, size))
    # The axis along which x is dense comes next to y's, so that the two make a transposition.
    axes[1:] = sorted(axes[1:], key=lambda axis: axis[1] != 1)
    if len(axes) > MOST_AXES:  # a size that is counted out in repeats cannot be symbolic
        axes[2:] = sorted(axes[2:], key=lambda axis: not is_symbolic(axis[2]))
    axes += [(0, 0, 1)] * (MOST_AXES - len(axes))
    y_steps, x_steps, sizes = zip(*axes[MOST_AXES - 1 :: -1], strict=True)
    outer = [[(i * x, i * y) for i in range(size)] for y, x, size in axes[MOST_AXES:]]
    starts = [
        (sum(x for x, _ in steps), sum(y for _, y in steps)) for steps in itertools.product(*outer)
    ]
    return sizes, x_steps, y_steps, starts
