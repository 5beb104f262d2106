"""Collects the operations and buffers of one program, as its layers are lowered one by one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from planer_core import Array, Shape, Value
from planer_native._lowering.tensors import (
    MOST_AXES,
    Axes,
    Order,
    Tensor,
    dense_strides,
    image_axes,
    with_innermost,
)
from planer_native._runtime.memory import Block, address_of, place
from planer_native._runtime.table import Kind, Table

NOWHERE = 0, 0
_CROWDED_ROW, _GAP = 128, 16  # floats
NO_VIEW = (0,) * (2 + MOST_AXES)


def shape_of(value: Value) -> Shape:
    return value.shape  # type: ignore[return-value]  # only layers with known shapes get here


def tensor_of(array: Array, buffer: int = 0) -> Tensor:
    """An aligned float32 array that starts a buffer, or that buffer 0 reaches by its address."""
    offset = 0 if buffer else address_of(array) // 4
    return Tensor(buffer, offset, array.shape, tuple([stride // 4 for stride in array.strides]))


class Builder:
    """`winograd` says whether convolutions may use that method."""

    def __init__(self, winograd: bool) -> None:
        self.winograd = winograd
        self.tensors: dict[Value, Tensor] = {}
        self.homes: dict[Value, tuple[Value, int]] = {}
        """For a value that is to be concatenated: the whole, and its first channel there."""
        self.wholes: dict[tuple[Value, ...], Value] = {}
        """The concatenations that the graph has no value for, by their parts."""
        self.kept: list[object] = []
        """The owners of the memory that the table points to."""
        self._fields: list[int] = []
        self._reserved: dict[Value, Tensor] = {}
        # For each buffer: its floats, and the first and the last operation that need it.
        self.sizes, self._firsts, self._lasts = [0], [0], [0]
        self._clock = 0

    def emit(self, kind: Kind, *fields: int) -> None:
        self._fields += kind, len(fields), *fields
        self._clock += 1

    def place(self, tensor: Tensor) -> tuple[int, int]:
        """The fields of a `place`, for the operation that is emitted next."""
        self._lasts[tensor.buffer] = self._clock
        return tensor.buffer, tensor.offset

    def view(self, tensor: Tensor, axes: Axes) -> tuple[int, ...]:
        """The fields of a `view`, for the operation that is emitted next."""
        buffer, offset, _, strides = tensor
        self._lasts[buffer] = self._clock
        return buffer, offset, *axes.pick((*strides, 0))

    def fixed(self, block: Block | None) -> tuple[int, int]:
        """The fields of a `place` that holds weights."""
        if block is None:
            return NOWHERE
        self.kept.append(block)
        return 0, block.address // 4

    def constant(self, array: Array) -> Tensor:
        if array.dtype != np.float32 or not array.flags.aligned:
            array = array.astype(np.float32)
        self.kept.append(array)
        return tensor_of(array)

    def buffer(self, size: int) -> int:
        self.sizes.append(size)
        self._firsts.append(self._clock)
        self._lasts.append(self._clock)
        return len(self.sizes) - 1

    def new(self, shape: Shape, order: Order | None = None) -> Tensor:
        return Tensor(self.buffer(math.prod(shape)), 0, shape, dense_strides(shape, order))

    def new_rows(self, shape: Shape, order: Order) -> Tensor:
        """Like `new`, with gaps between rows that would otherwise compete for a few cache sets."""
        axis = order[-1]
        if shape[axis] % _CROWDED_ROW:
            return self.new(shape, order)
        wider = self.new((*shape[:axis], shape[axis] + _GAP, *shape[axis + 1 :]), order)
        return Tensor(wider.buffer, 0, shape, wider.strides)

    def read(self, value: Value) -> Tensor:
        return self.tensors.get(value) or self.constant(value.constant)

    def read_dense(self, value: Value, axis: int) -> Tensor:
        """The value with `axis` innermost. A copy that this takes serves later readers too."""
        tensor = self.tensors[value] = self.dense_along(self.read(value), axis)
        return tensor

    def dense_along(self, x: Tensor, axis: int) -> Tensor:
        if x.strides[axis] == 1 or x.shape[axis] == 1:
            return x
        return self.copied(x, with_innermost(x.order(), axis % len(x.shape)))

    def image_for(self, value: Value) -> Tensor:
        """Room for a value with its channels last: within its concatenation, if it has one."""
        shape = shape_of(value)
        tensor = self._reserved.get(value)
        if tensor is None:
            if home := self.homes.get(value):
                tensor = self.image_for(home[0]).sliced(1, home[1], shape[1])
            else:
                tensor = self.new_rows(shape, image_axes(len(shape)).order)
            self._reserved[value] = tensor
        self.tensors[value] = tensor
        return tensor

    def reshaped(self, x: Tensor, shape: Shape) -> Tensor:
        return x.viewed(shape) or self.reshaped(self.copied(x), shape)

    def copied(self, x: Tensor, order: Order | None = None) -> Tensor:
        y = self.new(x.shape, order)
        self.copy(x, y)
        return y

    def copy(self, x: Tensor, y: Tensor) -> None:
        """Write x, which has y's shape, to y."""
        if x == y or 0 in x.shape:
            return
        sizes, x_strides, y_strides, starts = _copies(x.shape, x.strides, y.strides)
        for x_start, y_start in starts:
            self._lasts[x.buffer] = self._lasts[y.buffer] = self._clock
            source = x.buffer, x.offset + x_start, *x_strides
            self.emit(Kind.COPY, *sizes, *source, y.buffer, y.offset + y_start, *y_strides)

    def table(self, external: Sequence[int]) -> Table:
        """The finished table, in which all but the `external` buffers are in an arena."""
        sizes = self.sizes.copy()
        for buffer in external:
            sizes[buffer] = 0
        return Table(self._fields, *place(sizes, self._firsts, self._lasts), external)


@functools.lru_cache(maxsize=256)
def _copies(
    shape: Shape, x_strides: Shape, y_strides: Shape
) -> tuple[Shape, Shape, Shape, list[tuple[int, int]]]:
    """A copy in five axes: its sizes, both sides' strides, and their offsets for each repeat."""
    axes: list[tuple[int, int, int]] = []  # y's stride, x's stride and the size
    for y_stride, x_stride, size in sorted(zip(y_strides, x_strides, shape, strict=True)):
        if axes and (y_stride, x_stride) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = *axes[-1][:2], axes[-1][2] * size
        elif size > 1:
            axes.append((y_stride, x_stride, size))
    # The axis along which x is dense comes next to y's, so that the two make a transposition.
    axes[1:] = sorted(axes[1:], key=lambda axis: axis[1] != 1)
    axes += [(0, 0, 1)] * (MOST_AXES - len(axes))
    y_steps, x_steps, sizes = zip(*axes[MOST_AXES - 1 :: -1], strict=True)
    outer = [[(i * x, i * y) for i in range(size)] for y, x, size in axes[MOST_AXES:]]
    starts = [
        (sum(x for x, _ in steps), sum(y for _, y in steps)) for steps in itertools.product(*outer)
    ]
    return sizes, x_steps, y_steps, starts
