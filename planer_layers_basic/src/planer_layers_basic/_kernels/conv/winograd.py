"""3x3 convolution by Winograd's F(m x m, 3x3): (m + 2)^2 multiplications in place of 9 m^2.

Tiles are transformed, multiplied by the transformed weights at each of their (m + 2)^2 positions,
and transformed back. The two classes differ in how the threads share that work.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.base import ConvKernel
from planer_layers_basic._kernels.conv.geometry import DenseBlock, Geometry
from planer_layers_basic._kernels.conv.uneven_tiles import BlockInput
from planer_layers_basic._kernels.conv.winograd_matrices import TAPS, transforms
from planer_layers_basic._kernels.conv.winograd_tiles import Block, Pair, Tiles
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.runtime import memory
from planer_layers_basic._kernels.runtime.bands import split
from planer_layers_basic._kernels.runtime.kernel import Operands, Packed
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_BAND = 600_000  # transformed values, in and out
_FEWEST_TILES = 64  # that a fetch of the weights should serve
_REPACKING = 2  # how many times more it should serve where BLAS repacks them
_FAR = 3  # and how many times more again for heavy weights, which come from beyond the cache
_ROUND = 4_000_000  # transformed values, in and out, that a fetch of heavy weights serves
_MANY_TILES = 100  # from here on, transforming the weights is a small part of a call
_WEIGHT_RUN = 1024  # the most weights that one product transforms
_SMALLEST_BLOCK = 8  # tiles, for heavy weights
_TASK = 12_000_000  # multiplications: about 0.2 ms


@dataclass(eq=False)
class _Winograd(ConvKernel):
    m: int

    def set_up(self, geometry: Geometry, threads: int) -> None:
        self.tiles = Tiles(geometry, self.m)
        self.depth = geometry.channels * self.tiles.planes.kernel
        self.product = Product.of(self.depth, geometry.filters)
        self.per_tile = self.tiles.positions * (self.depth + geometry.filters)
        self.fewest_tiles = _FEWEST_TILES * (1 if self.product.small else _REPACKING)
        self.layout = "winograd", self.m, self.product

    def pack(self, weight: Array, scale: Array, shift: Array) -> Packed:
        """A matrix for each position, or for each tap where the first stage transforms them."""
        matrix = transforms(self.m).weight
        by_tap = weight.reshape(len(weight), -1, self.tiles.planes.kernel, TAPS).T

        def fill(columns: slice, out: Array) -> None:
            taps = np.multiply(by_tap[..., columns], scale[columns], order="C")
            taps = taps.reshape(TAPS, self.depth, -1)
            if self.starts_early:
                out[...] = taps
            else:
                np.matmul(matrix, taps.swapaxes(0, 1), out=out.swapaxes(0, 1))

        return Packed(self.product.pack(TAPS if self.starts_early else len(matrix), fill), shift)

    def _viewed(self, io: Operands) -> Operands:
        inputs, others = (list(map(self.tiles.view, xs)) for xs in (io.inputs, io.step_inputs))
        return io._replace(inputs=inputs, step_inputs=others, out=self.tiles.view(io.out))

    def _input_of(self, block: Block) -> BlockInput:
        return BlockInput(self.tiles, block, self.product)

    def _multiply(self, tape: Tape, a: Array, weights: Array, out: Array, sums: Array) -> None:
        self.product.multiply(tape, a, weights, out, sums, slice(0, self.geometry.filters))

    def _back(
        self, tape: Tape, io: Operands, block: Block, results: Array, scratch: Pair, energy: Array
    ) -> None:
        band = self.tiles.band(block)
        self.tiles.transform_back(tape, results, io.bias, block, io.out[band], scratch)
        tape(self._input_of(block).correct, energy, io.weight, io.bias, *io.inputs, io.out[band])
        self.finish(tape, io, io.out[band], band, None)


@dataclass(eq=False)
class Light(_Winograd):
    """For light weights: a thread takes a block of tiles all the way, within its own cache."""

    dense: DenseBlock | None = None

    def set_up(self, geometry: Geometry, threads: int) -> None:
        super().set_up(geometry, threads)
        tiles, dense = self.tiles, self.dense
        if dense is None:
            self.blocks = tiles.blocks(max(_BAND // self.per_tile, self.fewest_tiles), threads)
        else:  # the same for every layer that shares the carryover
            self.blocks = tiles.blocks(_REPACKING * _FEWEST_TILES, threads)
            self.carryover_size = sum(map(self._carried, self.blocks))
            self.continues = dense.known > 0
        # Transformed weights are 2 to 7 times as large. Where they serve many tiles, making them
        # anew on each call costs no more than fetching them from memory would.
        self.starts_early = tiles.count >= _MANY_TILES
        if self.starts_early:
            self.layout = "untransformed", self.product
            self.workspace_size = tiles.size(math.prod(self.product.packed_shape))

    def _carried(self, block: Block) -> int:
        """The size of a block's energies and transformed inputs in the carryover."""
        widths = (1, self.dense.total) if self.dense else ()
        return sum(self.tiles.size(block.tiles * width) for width in widths)

    def stages(self, io: Operands) -> list[list[Task]]:
        io = self._viewed(io)
        early: list[list[Task]] = []
        if self.starts_early:
            size = math.prod(self.product.packed_shape)
            weights = self.tiles.by_position(io.workspace, 1, size)[:, 0]
            early.append(self._weight_tasks(io.weight.reshape(TAPS, size), weights))
            io = io._replace(weight=weights.reshape(-1, *self.product.packed_shape))
        starts = itertools.accumulate(map(self._carried, self.blocks), initial=0)
        return [*early, [partial(self._compute, io, b, next(starts)) for b in self.blocks]]

    def _weight_tasks(self, taps: Array, weights: Array) -> list[Task]:
        run = math.gcd(taps.shape[1], _WEIGHT_RUN)
        source, target = (memory.split_axis(x, 1, run).swapaxes(0, 1) for x in (taps, weights))

        def transform(part: slice, tape: Tape) -> None:
            tape(np.matmul, transforms(self.m).weight, source[part], target[part])

        parts = split(len(source), _BAND // (run * len(weights)), self.threads)
        return [partial(transform, part) for part in parts]

    def _compute(self, io: Operands, block: Block, start: int, tape: Tape) -> None:
        tiles, filters, dense = self.tiles, self.geometry.filters, self.dense
        known = dense.known if dense else 0
        size = tiles.size(block.tiles * max(self.depth - known, filters))
        pixels = tiles.size(block.tiles)
        first, second, sums, kept = tape.scratch(size, size, self.product.scratch_for(size), pixels)
        transformed, width, scratch = first, self.depth, Pair(first, second)
        if dense:
            kept, transformed, width = (
                io.carryover[start:],
                io.carryover[start + pixels :],
                dense.total,
            )
        inputs = tiles.by_position(transformed, block.tiles, width)[..., : self.depth]
        results = tiles.by_position(second, block.tiles, filters)
        parts = zip(io.inputs, self.geometry.channel_ranges(), strict=True)
        new = [part for part, channels in parts if channels.start >= known]
        energy = self._input_of(block).measure(tape, new, kept, scratch, adds=self.continues)
        tiles.transform(tape, new, block, inputs[..., known:], scratch)
        self._multiply(tape, inputs, io.weight, results, sums)
        self._back(tape, io, block, results, scratch, energy)


class Heavy(_Winograd):
    """For heavy weights: the threads transform many tiles, and then share out the positions.

    A round is the blocks that go through these stages together. Each weight is fetched once for a
    round, by one thread.
    """

    def set_up(self, geometry: Geometry, threads: int) -> None:
        super().set_up(geometry, threads)
        most = 2 * _BAND // self.per_tile  # a task holds only one of "in" and "out"
        self.blocks = self.tiles.blocks(max(most, _SMALLEST_BLOCK), threads)
        count = -(-self.tiles.count // max(_ROUND // self.per_tile, _FAR * self.fewest_tiles))
        sets = -(-len(self.blocks) // threads)  # of one block for each thread
        ranges = split(sets, -(-sets // count))
        self.rounds = [self.blocks[part.start * threads : part.stop * threads] for part in ranges]
        most = max(sum(block.tiles for block in blocks) for blocks in self.rounds)
        self.workspace_size = sum(self.tiles.size(most * n) for n in (self.depth, geometry.filters))

    def stages(self, io: Operands) -> list[list[Task]]:
        return [stage for blocks in self.rounds for stage in self._round(self._viewed(io), blocks)]

    def _round(self, io: Operands, blocks: list[Block]) -> list[list[Task]]:
        tiles, filters = self.tiles, self.geometry.filters
        *starts, count = itertools.accumulate((block.tiles for block in blocks), initial=0)
        inputs = tiles.by_position(io.workspace, count, self.depth)
        results = tiles.by_position(io.workspace[tiles.size(count * self.depth) :], count, filters)

        def there(block: Block, start: int, tape: Tape) -> None:
            scratch = Pair(*tape.scratch(*[tiles.size(block.tiles * self.depth)] * 2))
            tiles.transform(tape, io.inputs, block, inputs[:, start : start + block.tiles], scratch)

        def multiply(at: slice, tape: Tape) -> None:
            (sums,) = tape.scratch(self.product.scratch_for(results[at].size))
            self._multiply(tape, inputs[at], io.weight[at], results[at], sums)

        def back(block: Block, start: int, tape: Tape) -> None:
            size, own = tiles.size(block.tiles * filters), results[:, start : start + block.tiles]
            *pair, kept = tape.scratch(size, size, tiles.size(block.tiles))
            energy = self._input_of(block).measure(tape, io.inputs, kept, Pair(*pair), adds=False)
            self._back(tape, io, block, own, Pair(*pair), energy)

        places = list(zip(blocks, starts, strict=True))
        at_once = _TASK // (count * self.depth * filters)
        return [
            [partial(there, *place) for place in places],
            [partial(multiply, at) for at in split(tiles.positions, at_once, self.threads)],
            [partial(back, *place) for place in places],
        ]
