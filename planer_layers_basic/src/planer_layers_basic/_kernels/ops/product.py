"""Multiplies by weights that were laid out once, in the blocks that this machine's BLAS likes.

Most BLAS kernels repack both matrices on every call, and want one large product. OpenBLAS on
AVX-512 does small products in place, a third faster, so there the weights are kept as panels:
strips of columns, each contiguous in memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from planer_core import Array, Shape
from planer_layers_basic._kernels.runtime import blas, memory, workers
from planer_layers_basic._kernels.runtime.bands import equal_parts, length, split
from planer_layers_basic._kernels.runtime.memory import split_axis
from planer_layers_basic._kernels.runtime.tape import Tape

_SMALL = 1_000_000  # OpenBLAS's limit, in multiplications
_PANEL, _ROWS = 64, 6  # the block that its kernel holds in registers
_DEEPEST = 1024  # a deeper product is summed from chunks
_SEARCH = 4  # chunks and blocks of rows may be this many times smaller than is best
_FEW_WEIGHTS = 128 * _PANEL  # too few to gain from panels
# In rows' worth of time: fetching the weights again from the core's cache, or from beyond it.
_REFETCH_NEAR, _REFETCH_FAR = 4, 22
_NEAR = 2 * memory.CACHED  # weights that stay in the core's cache
_PAIR = 4  # in rows' worth of time: a pass over the panel for one or two rows that are left over
_HEIGHTS = 256  # the most that are tried
_OVERLAP = 8  # rows; blocks may overlap by fewer than this

# In C order, every block of rows meets one panel before the next panel is fetched.
_matmul_by_panel = functools.partial(np.matmul, order="C")


class Product(NamedTuple):
    """(..., rows, depth) by (..., depth, columns), as panels of `width` and `chunks` of depth."""

    depth: int
    columns: int
    width: int
    chunks: int
    small: bool

    @classmethod
    def of(cls, depth: int, columns: int) -> Product:
        chunks = 1 if depth <= _DEEPEST else equal_parts(depth, _DEEPEST // 2, _SEARCH)
        if not chunks or not blas.favours_small_products():
            return cls(depth, columns, columns, 1, small=False)
        narrow = columns < 2 * _PANEL or depth * columns <= _FEW_WEIGHTS
        return cls(depth, columns, columns if narrow else _PANEL, chunks, small=True)

    @property
    def packed_shape(self) -> Shape:
        """(panels, depth, width). The last panel may be partly unused."""
        return -(-self.columns // self.width), self.depth, self.width

    def pack(self, count: int, fill: Callable[[slice, Array], None]) -> Array:
        """`count` matrices, each in `packed_shape`. `fill(columns, out)` writes those columns."""
        packed = memory.empty((count, *self.packed_shape))
        packed[:, -1, :, self.columns % self.width or self.width :] = 0

        def fill_range(columns: slice) -> None:
            panel, start = divmod(columns.start, self.width)
            fill(columns, packed[:, panel, :, start : start + length(columns)])

        at_once = self.width == self.columns and packed.size <= _NEAR
        workers.run(fill_range, self.column_ranges(1 if at_once else self.columns))
        return packed

    def column_ranges(self, count: int) -> list[slice]:
        """About `count` ranges of columns that `multiply` can do on their own."""
        unit = self.width if self.width < self.columns else _PANEL
        units = -(-self.columns // unit)
        parts = split(units, units, count)
        return [slice(p.start * unit, min(p.stop * unit, self.columns)) for p in parts]

    def scratch_for(self, outputs: int) -> int:
        return outputs * self.chunks if self.chunks > 1 else 0

    def multiply(
        self, tape: Tape, a: Array, packed: Array, out: Array, scratch: Array, columns: slice
    ) -> None:
        """`out = a @ weights[..., columns]`. `scratch` holds `scratch_for(out.size)` values."""
        if self.chunks == 1:
            self._by_panels(tape, a, packed, out, columns)
            return
        step = self.depth // self.chunks
        partial = scratch[: self.scratch_for(out.size)].reshape(self.chunks, *out.shape)
        a_chunks = np.moveaxis(split_axis(a, -1, step), -2, 0)
        b_chunks = np.moveaxis(split_axis(packed, -2, step), -3, 0)
        self._by_panels(tape, a_chunks, b_chunks, partial, columns)
        tape(np.add.reduce, partial, out)

    def _by_panels(self, tape: Tape, a: Array, packed: Array, out: Array, columns: slice) -> None:
        if self.width == self.columns:
            self._by_rows(tape, a, packed[..., 0, :, columns], out)
            return
        first = columns.start // self.width
        count, rest = divmod(length(columns), self.width)
        if count:
            panels = split_axis(out[..., : count * self.width], -1, self.width).swapaxes(-2, -3)
            weights = packed[..., first : first + count, :, :]
            self._by_rows(tape, a[..., None, :, :], weights, panels)
        if rest:
            self._by_rows(tape, a, packed[..., first + count, :, :rest], out[..., -rest:])

    def _by_rows(self, tape: Tape, a: Array, b: Array, out: Array) -> None:
        rows, most = a.shape[-2], _SMALL // (b.shape[-2] * b.shape[-1])
        if not self.small or rows <= most or most < _ROWS:
            tape(_matmul_by_panel, a, b, out)
            return
        refetch = _REFETCH_FAR if b.size > _NEAR else _REFETCH_NEAR
        block, step = _row_blocks(rows, most, refetch)
        a_blocks, out_blocks = (split_axis(x, -2, block, step) for x in (a, out))
        tape(_matmul_by_panel, a_blocks, b[..., None, :, :], out_blocks)
        done = (rows - block) // step * step + block
        if done < rows:
            tape(_matmul_by_panel, a[..., done:, :], b, out[..., done:, :])


@functools.lru_cache(maxsize=4096)
def _row_blocks(rows: int, most: int, refetch: int) -> tuple[int, int]:
    """The height and step of the blocks that waste least. Overlap can save a call for the rest."""
    heights, steps, of_block, of_rest = _blocks_and_costs(most, refetch)
    more, rest = np.divmod(rows - heights, steps)
    best = ((more + 1) * of_block + of_rest[rest]).argmin()
    return int(heights[best]), int(steps[best])


@functools.lru_cache(maxsize=32)
def _blocks_and_costs(most: int, refetch: int) -> tuple[Array, Array, Array, Array]:
    """Each choice's height, step and cost for a block, and the cost of any rows left over."""
    rows = np.arange(most + 1, dtype=np.int32)
    passes = rows // _ROWS * _ROWS + _PAIR * -(-(rows % _ROWS) // 2) + 1
    heights = np.arange(most, max(_ROWS - 1, most // _SEARCH), -1)[:_HEIGHTS, None]
    steps, heights = np.maximum(heights - np.arange(_OVERLAP), 1).ravel(), heights.repeat(_OVERLAP)
    return heights, steps, passes[heights], np.where(rows, passes + refetch, 0)
