"""3x3 convolution by Winograd's F(m x m, 3x3): (m + 2)^2 multiplications for 9 m^2.

Tiles are transformed by small matrix products on strided views, multiplied by the transformed
weights at each of the (m + 2)^2 positions, and transformed back. Padding and concatenation cost
no copy: edge tiles use the columns of the matrix that meet the image, and each part writes its
own channels. In 3-D, each plane of the kernel counts as further input channels.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels import epilogue, memory, team
from planer_layers_basic._kernels.geometry import UNIT_AXIS, Geometry, length, overlap, split
from planer_layers_basic._kernels.kernel import Kernel, Operands
from planer_layers_basic._kernels.memory import shaped, split_axis
from planer_layers_basic._kernels.product import Product
from planer_layers_basic._kernels.tape import Tape, Task
from planer_layers_basic._kernels.winograd_matrices import transforms

import os

_BAND = int(os.environ.get("WB", 260_000))  # transformed values, in and out
_FEWEST_TILES = int(os.environ.get("WT", 48))  # that a fetch of the weights should serve
_HEAVY = int(os.environ.get("WH", 1_500_000))  # weights too large to fetch again for each band
_SHARED = int(os.environ.get("WS", 5_000_000))  # transformed values that such a fetch serves


class Block(NamedTuple):
    """Ranges of images (planes of one sample, in 3-D), of tile rows and of tile columns."""

    sample: int
    images: slice
    rows: slice
    columns: slice

    @property
    def counts(self) -> tuple[int, int, int]:
        return length(self.images), length(self.rows), length(self.columns)

    @property
    def tiles(self) -> int:
        return math.prod(self.counts)


def applies(geometry: Geometry) -> bool:
    axes = geometry.axes
    return (
        geometry.groups == 1
        and len(axes) >= 2
        and all(axis.stride == 1 for axis in axes)
        and all((axis.kernel, axis.dilation) == (3, 1) and axis.before <= 2 for axis in axes[-2:])
        and all(axis.out <= axis.size + axis.before for axis in axes[-2:])
    )


class Winograd(Kernel):
    def __init__(
        self, geometry: Geometry, steps: Sequence[epilogue.Step], threads: int, m: int
    ) -> None:
        super().__init__(geometry, steps, threads)
        self.m, self.n, self.positions = m, m + 2, (m + 2) ** 2
        self.solid = len(geometry.axes) == 3
        self.planes = (
            geometry.axes[0]
            if self.solid
            else UNIT_AXIS._replace(size=geometry.batch, out=geometry.batch)
        )
        self.depth = geometry.channels * self.planes.kernel
        self.product = Product.of(self.depth, geometry.filters)
        self.per_tile = self.positions * (self.depth + geometry.filters)
        fewest = _FEWEST_TILES * (1 if self.product.small else 2)
        # Heavy weights: the threads first transform many tiles, and then share out the positions.
        weights = self.positions * self.depth * geometry.filters
        self.staged = weights > _HEAVY
        most = max(_BAND // self.per_tile, 16 if self.staged else fewest)
        self.blocks = self._blocks(most)
        self.rounds: list[list[Block]] = []
        # Light ones are transformed on each call: faster than fetching them, and much smaller.
        self.starts_early = not self.staged
        self.layout = "winograd", self.staged and m, self.product
        size = math.prod(self.product.packed_shape)
        self.workspace = self.positions * (memory.whole_lines(size) + memory.LINE)
        if self.staged:
            total = sum(block.tiles for block in self.blocks)
            count = -(-total // max(_SHARED // self.per_tile, 4 * fewest))
            ranges = split(len(self.blocks), -(-len(self.blocks) // count))
            self.rounds = [self.blocks[part] for part in ranges]
            self.workspace = max(sum(self._sizes(_tiles(blocks))) for blocks in self.rounds)

    def _blocks(self, most: int) -> list[Block]:
        """Near-square blocks of at most `most` tiles, which the threads can share evenly."""
        samples, images = self.geometry.batch if self.solid else 1, self.planes.out
        rows, columns = (-(-axis.out // self.m) for axis in self.geometry.axes[-2:])
        most = min(most, -(-samples * images * rows * columns // self.threads))
        across = split(columns, max(most // min(rows, 2), 1))
        widest = max(map(length, across))
        stacked = most // (rows * widest)
        others = samples * len(across)
        if stacked:
            pieces = [
                (part, slice(0, rows)) for part in split(images, stacked, self._lacking(others))
            ]
        else:
            down = split(rows, most // widest, self._lacking(others * images))
            pieces = [(slice(n, n + 1), part) for n in range(images) for part in down]
        return [
            Block(n, *piece, part) for n in range(samples) for piece in pieces for part in across
        ]

    def _lacking(self, count: int) -> int:
        return self.threads // math.gcd(count, self.threads)

    def pack(self, weight: Array, scale: Array, shift: Array) -> list[Array]:
        product = self.product
        packed = memory.empty((self.positions if self.staged else 9, *product.packed_shape))
        by_tap = weight.reshape(len(weight), -1, self.planes.kernel, 9).transpose(3, 2, 1, 0)
        packed[:, -1, :, product.columns % product.width or product.width :] = 0

        def fill(columns: slice) -> None:
            panel, start = divmod(columns.start, product.width)
            taps = np.multiply(by_tap[..., columns], scale[columns], order="C")
            target = packed[:, panel, :, start : start + length(columns)]
            taps = taps.reshape(9, self.depth, -1)
            if self.staged:
                np.matmul(transforms(self.m).weight, taps.swapaxes(0, 1), out=target.swapaxes(0, 1))
            else:
                target[...] = taps

        team.run(fill, product.column_ranges(product.columns))
        return [packed, np.ascontiguousarray(shift, np.float32)]

    def stages(self, io: Operands) -> list[list[Task]]:
        if self.staged:
            return [stage for blocks in self.rounds for stage in self._round(io, blocks)]
        size = math.prod(self.product.packed_shape)
        taps, weights = (
            io.packed[0].reshape(9, size),
            self._by_position(io.workspace, 1, size)[:, 0],
        )
        run = math.gcd(size, 1024)

        def transform(part: slice, tape: Tape) -> None:
            source, target = (split_axis(x, 1, run).swapaxes(0, 1)[part] for x in (taps, weights))
            tape(np.matmul, transforms(self.m).weight, source, target)

        parts = split(size // run, 400_000 // (run * self.positions))
        panels = weights.reshape(self.positions, *self.product.packed_shape)
        ready = io._replace(packed=[panels, io.packed[1]])
        return [
            [functools.partial(transform, part) for part in parts],
            [functools.partial(self._band, ready, block) for block in self.blocks],
        ]

    def _sizes(self, tiles: int) -> list[int]:
        """Of the transformed inputs and outputs. A line between positions avoids cache conflicts."""
        widths = self.depth, self.geometry.filters
        return [self.positions * (memory.whole_lines(tiles * n) + memory.LINE) for n in widths]

    def _by_position(self, flat: Array, tiles: int, width: int) -> Array:
        step = memory.whole_lines(tiles * width) + memory.LINE
        return split_axis(shaped(flat, self.positions, step)[:, : tiles * width], 1, width)

    def _band(self, io: Operands, block: Block, tape: Tape) -> None:
        filters = self.geometry.filters
        size = max(self._sizes(block.tiles))
        first, second, spare = tape.scratch(size, size, self.product.scratch_for(size))
        inputs = self._by_position(first, block.tiles, self.depth)
        results = self._by_position(second, block.tiles, filters)
        self._transform(tape, io, block, inputs, second)
        self.product.multiply(tape, inputs, io.packed[0], results, spare, slice(0, filters))
        self._transform_back(tape, io, block, results, first)

    def _round(self, io: Operands, blocks: list[Block]) -> list[list[Task]]:
        tiles, filters = _tiles(blocks), self.geometry.filters
        inputs = self._by_position(io.workspace, tiles, self.depth)
        results = self._by_position(io.workspace[self._sizes(tiles)[0] :], tiles, filters)

        def transform(block: Block, at: slice, tape: Tape) -> None:
            self._transform(
                tape, io, block, inputs[:, at], *tape.scratch(self._sizes(block.tiles)[0])
            )

        def multiply(at: slice, tape: Tape) -> None:
            (spare,) = tape.scratch(self.product.scratch_for(results[at].size))
            self.product.multiply(
                tape, inputs[at], io.packed[0][at], results[at], spare, slice(0, filters)
            )

        def back(block: Block, at: slice, tape: Tape) -> None:
            self._transform_back(
                tape, io, block, results[:, at], *tape.scratch(self._sizes(block.tiles)[1])
            )

        ends = itertools.accumulate(block.tiles for block in blocks)
        places = [(b, slice(end - b.tiles, end)) for b, end in zip(blocks, ends, strict=True)]
        at_once = max(1, 20_000_000 // (tiles * self.depth * filters))
        return [
            [functools.partial(transform, *place) for place in places],
            [
                functools.partial(multiply, at)
                for at in split(self.positions, at_once, self.threads)
            ],
            [functools.partial(back, *place) for place in places],
        ]

    def _images(self, array: Array, block: Block) -> Array:
        return array[block.sample] if self.solid else array

    def _runs(self, columns: slice) -> Iterator[tuple[slice, slice, slice]]:
        """Runs of tiles that meet the image alike: which, their inputs, and the pixels they span."""
        axis = self.geometry.axes[-1]
        meets = [
            overlap(tile * self.m - axis.before, self.n, axis.size)
            for tile in range(columns.start, columns.stop)
        ]
        start = 0
        for inside, run in itertools.groupby(meets, key=lambda meet: meet[0]):
            pixels = [source for _, source in run]
            yield slice(start, start + len(pixels)), inside, slice(pixels[0].start, pixels[-1].stop)
            start += len(pixels)

    def _transform(self, tape: Tape, io: Operands, block: Block, out: Array, spare: Array) -> None:
        """Fill `out` (positions, tiles, depth): first along each row, then down the columns."""
        m, n, matrix = self.m, self.n, transforms(self.m).input
        (images, rows, columns), vertical = block.counts, self.geometry.axes[-2]
        height = rows * m + 2
        inside, source_rows = overlap(block.rows.start * m - vertical.before, height, vertical.size)
        half = shaped(spare, n, images, height, columns, self.planes.kernel, self.geometry.channels)
        tape.clear(half[:, :, : inside.start])
        tape.clear(half[:, :, inside.stop :])
        runs = list(self._runs(block.columns))
        for plane in range(self.planes.kernel):
            first = block.images.start + plane * self.planes.dilation - self.planes.before
            present, source_images = overlap(first, images, self.planes.size)
            if length(present) < images:
                tape.clear(half[..., plane, :])
            if not length(present):
                continue
            for part, channels in zip(io.parts, self.geometry.channel_ranges(), strict=True):
                source = self._images(part, block)[source_images, source_rows]
                for tiles, used, pixels in runs:
                    windows = split_axis(source[:, :, pixels], 2, length(used), m)
                    target = half[:, present, inside, tiles, plane, channels]
                    tape(np.matmul, matrix[:, used], windows, target.transpose(1, 2, 3, 0, 4))
        windows = split_axis(half.reshape(n, images, height, -1), 2, n, m)
        target = out.reshape(n, n, images, rows, -1).transpose(1, 2, 3, 0, 4)
        tape(np.matmul, matrix, windows, target)

    def _transform_back(
        self, tape: Tape, io: Operands, block: Block, results: Array, spare: Array
    ) -> None:
        m, n, matrix = self.m, self.n, transforms(self.m).output
        (images, rows, columns), filters = block.counts, self.geometry.filters
        # The position of the point 1, both ways, adds equally to every output of its tile.
        tape(np.add, results[n + 1], io.packed[1], results[n + 1])
        half = shaped(spare, n, images, rows, m, columns * filters)
        source = results.reshape(n, n, images, rows, -1).transpose(1, 2, 3, 0, 4)
        tape(np.matmul, matrix, source, half)
        at = block.images, *(slice(p.start * m, p.stop * m) for p in (block.rows, block.columns))
        y = self._images(io.out, block)[at]
        tiles = half.reshape(n, images, rows * m, columns, filters).transpose(1, 2, 3, 0, 4)
        tiles = tiles[:, : y.shape[1]]
        whole, rest = divmod(y.shape[2], m)
        if whole:
            tape(np.matmul, matrix, tiles[:, :, :whole], split_axis(y[:, :, : whole * m], 2, m))
        if rest:
            tape(np.matmul, matrix[:rest], tiles[:, :, whole], y[:, :, -rest:])
        self.finish(tape, io, y, (block.sample, *at) if self.solid else at, None, spare)


def _tiles(blocks: Sequence[Block]) -> int:
    return sum(block.tiles for block in blocks)
