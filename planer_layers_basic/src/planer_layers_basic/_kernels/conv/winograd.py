"""3x3 convolution by Winograd's F(m x m, 3x3): (m + 2)^2 multiplications in place of 9 m^2.

Tiles are transformed, multiplied by the transformed weights at each of their (m + 2)^2 positions,
and transformed back. The two classes differ in how the threads share that work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.kernel import Kernel, Operands
from planer_layers_basic._kernels.conv.winograd_matrices import transforms
from planer_layers_basic._kernels.conv.winograd_tiles import Block, Tiles
from planer_layers_basic._kernels.ops import epilogue
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.runtime import memory, team
from planer_layers_basic._kernels.runtime.geometry import Geometry, length, split
from planer_layers_basic._kernels.runtime.tape import Tape, Task

_BAND = 600_000  # transformed values, in and out
_FEWEST_TILES = 64  # that a fetch of the weights should serve
_ROUND = 4_000_000  # transformed values, in and out, that a fetch of heavy weights serves
_MANY_TILES = 100  # from here on, transforming the weights is a small part of a call


class Shared(NamedTuple):
    """In a dense block, each layer reads the input of the one before and some more channels.

    Their transforms are then kept in a store of `total` channels, `known` of which are filled.
    """

    known: int
    total: int


class _Winograd(Kernel):
    def __init__(
        self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int, m: int
    ) -> None:
        super().__init__(geometry, steps, threads)
        self.tiles = Tiles(geometry, m)
        self.depth = geometry.channels * self.tiles.planes.kernel
        self.product = Product.of(self.depth, geometry.filters)
        self.per_tile = self.tiles.positions * (self.depth + geometry.filters)
        self.fewest_tiles = _FEWEST_TILES * (1 if self.product.small else 2)

    @property
    def layout(self) -> tuple[object, ...]:  # type: ignore[override]
        return "winograd", None if self.starts_early else self.tiles.m, self.product

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        product, matrix = self.product, transforms(self.tiles.m).weight
        packed = memory.empty((9 if self.starts_early else len(matrix), *product.packed_shape))
        packed[:, -1, :, product.columns % product.width or product.width :] = 0
        by_tap = weight.reshape(len(weight), -1, self.tiles.planes.kernel, 9).transpose(3, 2, 1, 0)

        def fill(columns: slice) -> None:
            panel, start = divmod(columns.start, product.width)
            target = packed[:, panel, :, start : start + length(columns)]
            taps = np.multiply(by_tap[..., columns], scale[columns], order="C")
            taps = taps.reshape(9, self.depth, -1)
            if self.starts_early:
                target[...] = taps
            else:
                np.matmul(matrix, taps.swapaxes(0, 1), out=target.swapaxes(0, 1))

        team.run(fill, product.column_ranges(product.columns))
        return [packed, shift]

    def _viewed(self, io: Operands) -> Operands:
        parts, residuals = (list(map(self.tiles.view, xs)) for xs in (io.parts, io.residuals))
        return io._replace(parts=parts, residuals=residuals, out=self.tiles.view(io.out))

    def _multiply(self, tape: Tape, a: Array, weights: Array, out: Array, spare: Array) -> None:
        self.product.multiply(tape, a, weights, out, spare, slice(0, self.geometry.filters))

    def _back(
        self, tape: Tape, io: Operands, block: Block, results: Array, spares: list[Array]
    ) -> None:
        box = self.tiles.box(block)
        self.tiles.transform_back(tape, results, io.packed[1], block, io.out[box], spares)
        self.finish(tape, io, io.out[box], box, None, spares[0])


class Banded(_Winograd):
    """For light weights: a thread takes a block of tiles all the way, within its own cache."""

    def __init__(
        self,
        geometry: Geometry,
        steps: Sequence[epilogue.Step],
        threads: int,
        m: int,
        shared: Shared | None = None,
    ) -> None:
        super().__init__(geometry, steps, threads, m)
        tiles, self.shared = self.tiles, shared
        if shared is None:
            self.blocks = tiles.blocks(max(_BAND // self.per_tile, self.fewest_tiles), threads)
        else:  # the same for every layer that shares the store
            self.blocks = tiles.blocks(2 * _FEWEST_TILES, threads)
            self.store = sum(tiles.size(block.tiles * shared.total) for block in self.blocks)
            self.continues = shared.known > 0
        # Transformed weights are 2 to 7 times as large. Where they serve many tiles, making them
        # anew on each call costs no more than fetching them from memory would.
        self.starts_early = tiles.count >= _MANY_TILES
        if self.starts_early:
            self.workspace = tiles.size(math.prod(self.product.packed_shape))

    def stages(self, io: Operands) -> list[list[Task]]:
        io = self._viewed(io)
        early: list[list[Task]] = []
        if self.starts_early:
            size = math.prod(self.product.packed_shape)
            weights = self.tiles.by_position(io.workspace, 1, size)[:, 0]
            early.append(self._weight_tasks(io.packed[0].reshape(9, size), weights))
            io = io._replace(packed=[weights.reshape(-1, *self.product.packed_shape), io.packed[1]])
        total = self.shared.total if self.shared else 0
        starts = itertools.accumulate(
            (self.tiles.size(b.tiles * total) for b in self.blocks), initial=0
        )
        return [*early, [partial(self._band, io, b, next(starts)) for b in self.blocks]]

    def _weight_tasks(self, taps: Array, weights: Array) -> list[Task]:
        run = math.gcd(taps.shape[1], 1024)
        source, target = (memory.split_axis(x, 1, run).swapaxes(0, 1) for x in (taps, weights))

        def transform(part: slice, tape: Tape) -> None:
            tape(np.matmul, transforms(self.tiles.m).weight, source[part], target[part])

        parts = split(len(source), _BAND // (run * len(weights)), self.threads)
        return [partial(transform, part) for part in parts]

    def _band(self, io: Operands, block: Block, start: int, tape: Tape) -> None:
        tiles, filters, shared = self.tiles, self.geometry.filters, self.shared
        known = shared.known if shared else 0
        size = tiles.size(block.tiles * max(self.depth - known, filters))
        first, second, spare = tape.scratch(size, size, self.product.scratch_for(size))
        home, width = (io.store[start:], shared.total) if shared else (first, self.depth)
        inputs = tiles.by_position(home, block.tiles, width)[..., : self.depth]
        results = tiles.by_position(second, block.tiles, filters)
        parts = zip(io.parts, self.geometry.channel_ranges(), strict=True)
        new = [part for part, channels in parts if channels.start >= known]
        tiles.transform(tape, new, block, inputs[..., known:], [first, second])
        self._multiply(tape, inputs, io.packed[0], results, spare)
        self._back(tape, io, block, results, [first, second])


class Staged(_Winograd):
    """For heavy weights: the threads transform many tiles, and then share out the positions.

    Each weight is then fetched once, by one thread, for a whole round of tiles.
    """

    def __init__(
        self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int, m: int
    ) -> None:
        super().__init__(geometry, steps, threads, m)
        self.blocks = self.tiles.blocks(max(2 * _BAND // self.per_tile, 8), threads)
        count = -(-self.tiles.count // max(_ROUND // self.per_tile, 3 * self.fewest_tiles))
        sets = -(-len(self.blocks) // threads)  # of one block for each thread
        ranges = split(sets, -(-sets // count))
        self.rounds = [self.blocks[part.start * threads : part.stop * threads] for part in ranges]
        most = max(sum(block.tiles for block in blocks) for blocks in self.rounds)
        self.workspace = sum(self.tiles.size(most * n) for n in (self.depth, geometry.filters))

    def stages(self, io: Operands) -> list[list[Task]]:
        return [stage for blocks in self.rounds for stage in self._round(self._viewed(io), blocks)]

    def _round(self, io: Operands, blocks: list[Block]) -> list[list[Task]]:
        tiles, filters = self.tiles, self.geometry.filters
        *starts, count = itertools.accumulate((block.tiles for block in blocks), initial=0)
        inputs = tiles.by_position(io.workspace, count, self.depth)
        results = tiles.by_position(io.workspace[tiles.size(count * self.depth) :], count, filters)

        def there(block: Block, start: int, tape: Tape) -> None:
            spares = tape.scratch(*[tiles.size(block.tiles * self.depth)] * 2)
            tiles.transform(tape, io.parts, block, inputs[:, start : start + block.tiles], spares)

        def multiply(at: slice, tape: Tape) -> None:
            (spare,) = tape.scratch(self.product.scratch_for(results[at].size))
            self._multiply(tape, inputs[at], io.packed[0][at], results[at], spare)

        def back(block: Block, start: int, tape: Tape) -> None:
            spares = tape.scratch(*[tiles.size(block.tiles * filters)] * 2)
            self._back(tape, io, block, results[:, start : start + block.tiles], spares)

        places = list(zip(blocks, starts, strict=True))
        at_once = 12_000_000 // (count * self.depth * filters)  # a task of about 0.2 ms
        return [
            [partial(there, *place) for place in places],
            [partial(multiply, at) for at in split(tiles.positions, at_once, self.threads)],
            [partial(back, *place) for place in places],
        ]
