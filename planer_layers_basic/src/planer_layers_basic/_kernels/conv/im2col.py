"""Any convolution as a matrix product: each band's patches, one a row, by the weights."""

from __future__ import annotations

import math

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel, padded, sliding
from planer_layers_basic._kernels.conv.geometry import Geometry, plain_axis
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import Band
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 400_000  # values of patches and results
_FEWEST_PIXELS = 192  # that a fetch of the weights should serve
_REPACKING = 3  # how many times more it should serve where BLAS repacks them
# Weights that are worth fetching again for each row of the image, without and with repacking.
_LIGHT_IN_PLACE, _LIGHT_REPACKED = 1 << 17, 1 << 14
_WIDE = 24  # outputs in a row that are enough for a product of their own
_WORTH_A_THREAD = 3_000_000  # multiplications
_FETCH, _COPY = 10, 16  # multiplications that take as long as fetching a weight, or moving a value


class Im2col(ConvKernel, Banded):
    """Its bands have a range of each group's filters as their last axis."""

    def set_up(self, geometry: Geometry, threads: int) -> None:
        groups, filters, pixels = geometry.groups, geometry.filters, math.prod(geometry.outputs)
        depth, vertical = geometry.taps * geometry.channels, geometry.axes[0]
        self.product = Product.of(depth // groups, filters // groups)
        self.layout = type(self), self.product
        weights = depth * filters // groups
        self.by_columns = (
            len(geometry.axes) == 2
            and groups == vertical.dilation == 1
            and vertical.kernel > vertical.stride
            and geometry.axes[1].out >= _WIDE
            and weights <= (_LIGHT_IN_PLACE if self.product.small else _LIGHT_REPACKED)
        )
        if (pixels + _FETCH) * weights + _COPY * pixels * (depth + filters) < _WORTH_A_THREAD:
            threads = 1
        copied = depth * vertical.stride // vertical.kernel if self.by_columns else depth
        fewest = _FEWEST_PIXELS * (1 if self.product.small else _REPACKING)
        most = max(_BAND // (copied + filters), fewest)
        # On a small map each thread takes some of the filters, and so fetches only their weights.
        small_map = 2 * most
        by_filters = groups == 1 and pixels <= small_map and pixels < filters
        columns = self.product.column_ranges(threads if by_filters else 1)
        if len(columns) > 1:
            self.divide(geometry.outputs, small_map, 1)
            self.shares = None
        else:
            self.divide(geometry.outputs, most, threads)
        self.bands = [(*band, at) for at in columns for band in self.bands]

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        groups, taps = self.geometry.groups, self.geometry.taps
        by_tap = weight.reshape(groups, self.product.columns, -1, taps).transpose(0, 3, 2, 1)
        factors = scale.reshape(groups, 1, 1, -1)

        def fill(columns: slice, out: Array) -> None:
            out = memory.split_axis(out, 1, by_tap.shape[2])
            np.multiply(by_tap[..., columns], factors[..., columns], out=out)

        return Packed(self.product.pack(groups, fill), memory.repeated(shift))

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        band, columns = band[:-1], band[-1]
        geometry, groups = self.geometry, self.geometry.groups
        channels = columns if groups == 1 else slice(None)
        target = io.out[(*band, channels)]
        pixels = math.prod(target.shape[:-1])
        size = self.padded_size(band)
        x, planes, patches, result, scratch = tape.scratch(
            size,
            size * (groups > 1),
            pixels * geometry.taps * geometry.channels,
            target.size,
            self.product.scratch_for(target.size),
        )
        x = padded(tape, io.inputs, geometry.axes, band, x)
        y = target if io.out.flags.c_contiguous else memory.shaped(result, *target.shape)
        if self.by_columns:
            rows, weight, out = self._columns(tape, x, patches), io.weight[None], y
        else:
            rows, weight = self._patches(tape, x, patches, planes), io.weight
            out = y.reshape(pixels, groups, -1).swapaxes(0, 1)
        self.product.multiply(tape, rows, weight, out, scratch, columns)
        self.finish(tape, io, y, (*band, channels), io.bias[:, channels])
        if y is not target:
            tape.copy(y, target)

    def _patches(self, tape: Tape, x: Array, scratch: Array, planes: Array) -> Array:
        """(groups, pixels, depth)."""
        groups = self.geometry.groups
        if groups > 1:  # as further samples, so that a row of a patch is one run to copy
            by_group = np.moveaxis(memory.split_axis(x, -1, x.shape[-1] // groups), -2, 0)
            planes = memory.shaped(planes, *by_group.shape)
            tape.copy(by_group, planes)
            x = planes.reshape(-1, *planes.shape[2:])
        view = sliding(x, self.geometry.axes)
        if not view.flags.c_contiguous:
            patches = memory.shaped(scratch, *view.shape)
            tape.copy(view, patches)
            view = patches
        return view.reshape(groups, -1, self.product.depth)

    def _columns(self, tape: Tape, x: Array, scratch: Array) -> Array:
        """(batch, height, width, depth), from one strip of the input for each output column.

        The patches down a column overlap within its strip, so each row is copied once, not for
        every tap that meets it.
        """
        vertical, horizontal = self.geometry.axes
        view = sliding(x, (plain_axis(1), horizontal))[:, :, :, 0].swapaxes(1, 2)
        strips = memory.shaped(scratch, *view.shape)
        tape.copy(view, strips)
        step = vertical.stride * horizontal.kernel * self.geometry.channels
        flat = strips.reshape(*strips.shape[:2], -1)
        return memory.split_axis(flat, 2, self.product.depth, step).swapaxes(1, 2)
