"""Any convolution as a matrix product: each band's patches, one a row, by the weights.

A 1x1 convolution is the case in which the input already is that matrix.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.kernel import (
    Box,
    Kernel,
    Operands,
    sliding,
    window,
    window_size,
)
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.runtime import memory, team
from planer_layers_basic._kernels.runtime.geometry import UNIT_AXIS, Geometry, bands, length
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_BAND = 400_000  # values of patches and results
_FEWEST_PIXELS = 192  # that a fetch of the weights should serve
_STRIPS = 1 << 17  # weights that are worth fetching again for each row of the image
_WORTH_A_THREAD = 3_000_000  # multiplications
_FETCH = 10  # multiplications that take as long as fetching a weight


class Im2col(Kernel):
    def __init__(self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int) -> None:
        super().__init__(geometry, steps, threads)
        groups, pixels = geometry.groups, math.prod(geometry.outputs)
        depth = geometry.taps * geometry.channels
        self.product = self.product_of(depth // groups, geometry.filters // groups)
        self.layout = type(self), self.product
        vertical = geometry.axes[0]
        self.by_columns = (
            len(geometry.axes) == 2
            and groups == vertical.dilation == 1
            and vertical.kernel > vertical.stride
            and geometry.axes[1].out >= 24
            and depth * geometry.filters <= (_STRIPS if self.product.small else 1 << 14)
        )
        weights = depth * geometry.filters // groups
        if (pixels + _FETCH) * weights + 16 * pixels * (depth + geometry.filters) < _WORTH_A_THREAD:
            threads = 1
        copied = depth * vertical.stride // vertical.kernel if self.by_columns else depth
        band = max(
            _BAND // (copied + geometry.filters), _FEWEST_PIXELS * (1 if self.product.small else 3)
        )
        # On a small map each thread takes some of the filters, and so fetches only their weights.
        by_filters = groups == 1 and pixels <= 2 * band and pixels < geometry.filters
        self.columns = self.product.column_ranges(threads if by_filters else 1)
        if len(self.columns) > 1:
            self.boxes = bands(geometry.outputs, 2 * band)
        else:
            self.boxes = bands(geometry.outputs, band, threads)

    product_of = staticmethod(Product.of)

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        groups, product = self.geometry.groups, self.product
        packed = memory.empty((groups, *product.packed_shape))
        by_tap = weight.reshape(groups, product.columns, -1, self.geometry.taps).transpose(
            0, 3, 2, 1
        )
        factors = scale.reshape(groups, 1, 1, -1)

        def fill(columns: slice) -> None:
            panel, start = divmod(columns.start, product.width)
            target = packed[:, panel, :, start : start + length(columns)]
            target = memory.split_axis(target, 1, by_tap.shape[2])
            np.multiply(by_tap[..., columns], factors[..., columns], out=target)

        team.run(fill, product.column_ranges(product.columns))
        return [packed, epilogue.repeated(shift)]

    def stages(self, io: Operands) -> list[list[Task]]:
        pieces = [(box, columns) for columns in self.columns for box in self.boxes]
        return [[functools.partial(self._band, io, *piece) for piece in pieces]]

    def multiply(
        self, tape: Tape, a: Array, packed: Array, out: Array, spare: Array, columns: slice
    ) -> None:
        self.product.multiply(tape, a, packed, out, spare, columns)

    def _band(self, io: Operands, box: Box, columns: slice, tape: Tape) -> None:
        geometry, groups = self.geometry, self.geometry.groups
        channels = columns if groups == 1 else slice(None)
        target = io.out[(*box, channels)]
        pixels = math.prod(target.shape[:-1])
        padded, patches, result, spare = tape.scratch(
            window_size(geometry, box),
            pixels * geometry.taps * geometry.channels,
            target.size,
            max(self.product.scratch_for(target.size), target.size),
        )
        padded = window(tape, io.parts, geometry, box, padded)
        y = target if io.out.flags.c_contiguous else memory.shaped(result, *target.shape)
        if self.by_columns:
            a, out = self._columns(tape, padded, patches), y
            packed = io.packed[0][None]
        else:
            a, out = (
                self._patches(tape, padded, patches),
                y.reshape(pixels, groups, -1).swapaxes(0, 1),
            )
            packed = io.packed[0]
        self.multiply(tape, a, packed, out, spare, columns)
        self.finish(tape, io, y, (*box, channels), io.packed[1][:, channels], spare)
        if y is not target:
            tape.copy(y, target)

    def _patches(self, tape: Tape, padded: Array, spare: Array) -> Array:
        """(groups, pixels, depth)."""
        geometry = self.geometry
        view = memory.split_axis(
            sliding(padded, geometry), -1, geometry.channels // geometry.groups
        )
        view = np.moveaxis(view, -2, padded.ndim - 1)
        if not view.flags.c_contiguous:
            patches = memory.shaped(spare, *view.shape)
            tape.copy(view, patches)
            view = patches
        return view.reshape(-1, geometry.groups, self.product.depth).swapaxes(0, 1)

    def _columns(self, tape: Tape, padded: Array, spare: Array) -> Array:
        """(batch, height, width, depth), from one strip of the window for each output column.

        The patches down a column overlap within its strip, so each row is copied once, not for
        every tap that meets it.
        """
        vertical, horizontal = self.geometry.axes
        rows = self.geometry._replace(axes=(UNIT_AXIS, horizontal))
        view = sliding(padded, rows)[:, :, :, 0].swapaxes(1, 2)
        strips = memory.shaped(spare, *view.shape)
        tape.copy(view, strips)
        step = vertical.stride * horizontal.kernel * self.geometry.channels
        flat = strips.reshape(*strips.shape[:2], -1)
        return memory.split_axis(flat, 2, self.product.depth, step).swapaxes(1, 2)


class Rows(Im2col):
    """For Dense, which takes arrays of any rank whose leading axes are all rows."""

    def stages(self, io: Operands) -> list[list[Task]]:
        x, *residuals = (a.reshape(1, -1, a.shape[-1]) for a in (*io.parts, *io.residuals))
        shape = io.out.shape
        residuals = [
            memory.strided(a, shape, (0, 0, 4)) if a.shape != shape else a for a in residuals
        ]
        return super().stages(io._replace(parts=[x], residuals=residuals))


class UnpackedRows(Rows):
    """Multiplies by the weights where they lie, where a second copy would gain nothing."""

    @staticmethod
    def product_of(depth: int, columns: int) -> Product:
        return Product(depth, columns, columns, 1, small=False)

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        return [np.ascontiguousarray(weight), epilogue.repeated(shift)]

    def multiply(
        self, tape: Tape, a: Array, packed: Array, out: Array, spare: Array, columns: slice
    ) -> None:
        tape(np.matmul, a, packed[columns].T, out)
