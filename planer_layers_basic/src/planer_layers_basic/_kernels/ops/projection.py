"""Dense layers and 1x1 convolutions, whose input already is the left matrix of their product."""

from __future__ import annotations

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.ops.steps import Step, by_channel, ready
from planer_layers_basic._kernels.runtime import blas, memory
from planer_layers_basic._kernels.runtime.bands import Band, bands
from planer_layers_basic._kernels.runtime.kernel import Banded, Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape

_BAND = 400_000  # values read and written
_FEWEST_ROWS = 192  # that a fetch of the weights should serve
_REPACKING = 3  # how many times more it should serve where BLAS repacks them
_MANY_ROWS = 16  # from here on, a BLAS that multiplies in place gains from packed weights
_HEAVY = 1 << 17  # weights whose copy costs more memory and time than it gains elsewhere
# Threads that share out the filters each fetch only their own weights, but must read each other's
# values and wait for each other. These are the costs, in weights fetched.
_FOREIGN_INPUT, _FOREIGN_OUTPUT, _WAITING = 1.5, 0.6, 150_000


def worth_packing(rows: int, weights: int) -> bool:
    if blas.favours_small_products():
        return rows >= _MANY_ROWS
    return weights < _HEAVY and rows > 1


class _Projection(Banded):
    """From (..., depth), whose leading axes can be merged, to (..., filters).

    Its bands have a range of filters as their last axis.
    """

    is_packed = False

    def __init__(self, shape: Shape, depth: int, steps: tuple[Step, ...], threads: int) -> None:
        self.epilogue = ready(steps, self.is_packed)
        self.step_input_count = self.epilogue.input_count
        outputs, filters = shape[:-1], shape[-1]
        self.product, rows = self._product(depth, filters), math.prod(outputs)
        fewest = _FEWEST_ROWS * (1 if self.product.small else _REPACKING)
        most = max(_BAND // (depth + filters), fewest)
        sharing = rows * (depth * _FOREIGN_INPUT + filters * _FOREIGN_OUTPUT) + _WAITING
        if rows < threads or (rows <= 2 * most and depth * filters > sharing and threads > 1):
            count = threads * -(-rows * filters // (_BAND * threads))
            (whole,) = bands(outputs, rows)
            self.bands = [(*whole, columns) for columns in self.product.column_ranges(count)]
        else:
            self.divide(outputs, most, threads, pixelwise=True)
            self.alike = self.bands if self.is_packed else ()  # or the weights are operands
            self.bands = [(*band, slice(0, filters)) for band in self.bands]

    @abstractmethod
    def _product(self, depth: int, filters: int) -> Product: ...

    @abstractmethod
    def pack(self, weights: Iterable[Array], scale: Array, bias: Array) -> Packed: ...

    @abstractmethod
    def _multiply(self, tape: Tape, io: Operands, x: Array, y: Array, columns: slice) -> None: ...

    def compute(self, io: Operands, band: Band, tape: Tape) -> None:
        x, y, columns = io.inputs[0][band[:-1]], io.out[band], band[-1]
        rows = y.reshape(-1, y.shape[-1])
        self._multiply(tape, io, x.reshape(len(rows), -1), rows, columns)
        if io.bias is not None:
            by_channel(tape, np.add, rows, io.bias[:, columns], rows)
        self.epilogue.take(tape, y, y, [operand[band] for operand in io.step_inputs])


class PackedProjection(_Projection):
    is_packed = True

    def _product(self, depth: int, filters: int) -> Product:
        return Product.of(depth, filters)

    def pack(self, weights: Iterable[Array], scale: Array, bias: Array) -> Packed:
        first, *others = weights
        joined = np.concatenate([first, *others]) if others else first
        matrix, factor = joined.reshape(len(joined), -1).T, self.epilogue.factor
        factors = np.full(len(joined), factor, np.float32) if scale is None else scale * factor

        def fill(columns: slice, out: Array) -> None:
            np.multiply(matrix[:, columns], factors[columns], out=out[0])

        repeated = None if bias is None else memory.repeated(bias * factor)
        return Packed(self.product.pack(1, fill)[0], repeated)

    def _multiply(self, tape: Tape, io: Operands, x: Array, y: Array, columns: slice) -> None:
        if not self.product.small:
            tape(np.matmul, x, io.weight[0, :, columns], y)
            return
        (sums,) = tape.scratch(self.product.scratch_for(y.size))
        self.product.multiply(tape, x, io.weight, y, sums, columns)


class PlainProjection(_Projection):
    """Its further inputs are the layer's own weights, (filters, depth), one after another."""

    def _product(self, depth: int, filters: int) -> Product:
        return Product(depth, filters, width=filters, chunks=1, small=False)

    def pack(self, weights: Iterable[Array], scale: Array, bias: Array) -> Packed:
        return Packed(*(None if x is None else memory.repeated(x) for x in (scale, bias)))

    def _multiply(self, tape: Tape, io: Operands, x: Array, y: Array, columns: slice) -> None:
        weights = io.inputs[1:]
        starts = itertools.accumulate(map(len, weights), initial=0)
        for weight, start in zip(weights, starts, strict=False):
            own = weight[max(columns.start - start, 0) : max(columns.stop - start, 0)]
            if len(own):
                first = max(start - columns.start, 0)
                tape(np.matmul, x, own.T, y[:, first : first + len(own)])
        if io.weight is not None:
            by_channel(tape, np.multiply, y, io.weight[:, columns], y)
