"""Cuts an image into Winograd's tiles, and transforms blocks of them there and back.

Both transforms are small matrix products on strided views. Padding and concatenation cost no copy:
edge tiles use the columns of the matrix that meet the image, and each input fills its own channels.
In 3-D, each plane of the kernel counts as further input channels. A dilated convolution is an
ordinary one on each of the interleaved grids of the image.

Along a row, that takes one tiny product for each tile. Most of OpenBLAS's kernels take a global
lock for every product, at which the threads would queue. There, a copy first lines the tiles up
for a few wide products.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.geometry import Geometry, plain_axis, undilated
from planer_layers_basic._kernels.conv.winograd_matrices import transforms
from planer_layers_basic._kernels.runtime import blas, memory
from planer_layers_basic._kernels.runtime.bands import Band, equal_parts, length, overlap, split
from planer_layers_basic._kernels.runtime.memory import shaped, split_axis
from planer_layers_basic._kernels.runtime.tape import Tape

_WIDEST = 4096  # columns of a product whose operands stay in the core's cache
_SEARCH = 8  # runs of columns may be this many times narrower, so as to be equal


class Block(NamedTuple):
    """A band of tiles: ranges of images (in 3-D, planes of one sample), rows and columns."""

    sample: tuple[int, ...]
    images: slice
    rows: slice
    columns: slice

    @property
    def counts(self) -> tuple[int, int, int]:
        return length(self.images), length(self.rows), length(self.columns)

    @property
    def tiles(self) -> int:
        return math.prod(self.counts)


class Pair(NamedTuple):
    """Two flat buffers of scratch, for the two passes of a transform."""

    first: Array
    second: Array


class Tiles:
    """Tiles of `m` x `m` outputs, which read `n` x `n` inputs."""

    def __init__(self, geometry: Geometry, m: int) -> None:
        self.m, self.n, self.positions = m, m + 2, (m + 2) ** 2
        plain = undilated(geometry)
        assert plain is not None
        *solid, self.vertical, self.horizontal = plain.axes
        self.grids = down, across = tuple(axis.dilation for axis in geometry.axes[-2:])
        outer, images = [geometry.batch] * len(solid), geometry.batch
        if down * across > 1:
            outer, images = [geometry.batch, down], across
        self.samples = list(itertools.product(*map(range, outer)))
        self.planes = solid[0] if solid else plain_axis(images)
        self.rows, self.columns = (-(-axis.out // m) for axis in plain.axes[-2:])
        self.count = len(self.samples) * self.planes.out * self.rows * self.columns
        self.lined_up = not blas.favours_small_products()

    def blocks(self, most: int, threads: int) -> list[Block]:
        """Blocks of at most `most` tiles, in a number that the threads can share evenly."""
        images, rows = self.planes.out, self.rows
        most = min(most, -(-self.count // threads) + self.columns // 2)
        across = split(self.columns, most // min(rows, 2))
        widest, others = max(map(length, across)), len(self.samples) * len(across)
        if most >= rows * widest:
            stacks = split(images, most // (rows * widest), threads // math.gcd(others, threads))
            pieces = [(stack, slice(0, rows)) for stack in stacks]
        else:
            down = split(rows, most // widest, threads // math.gcd(others * images, threads))
            pieces = [(slice(n, n + 1), part) for n in range(images) for part in down]
        return [Block(s, *piece, part) for s in self.samples for piece in pieces for part in across]

    def view(self, image: Array) -> Array:
        """An array as blocks index it: (*sample, images, rows, columns, channels)."""
        down, across = self.grids
        if down * across == 1:
            return image
        return split_axis(split_axis(image, 2, across), 1, down).transpose(0, 2, 4, 1, 3, 5)

    def size(self, values: int) -> int:
        """Of so many values at each position. A line between positions avoids cache conflicts."""
        return self.positions * (memory.whole_lines(values) + memory.LINE)

    def by_position(self, flat: Array, rows: int, width: int) -> Array:
        """(positions, rows, width) in a buffer of `size(rows * width)`."""
        spaced = flat[: self.size(rows * width)].reshape(self.positions, -1)
        return split_axis(spaced[:, : rows * width], 1, width)

    def transform(
        self, tape: Tape, inputs: Sequence[Array], block: Block, out: Array, scratch: Pair
    ) -> None:
        """Fill `out` (positions, tiles, depth). It may be in `scratch.first`."""
        m, n, matrix = self.m, self.n, transforms(self.m).input
        (images, rows, columns), depth = block.counts, out.shape[-1]
        copied, half = (shaped(flat, n, images, rows * m + 2, columns, depth) for flat in scratch)
        self._along_rows(tape, inputs, block, copied if self.lined_up else half)
        if self.lined_up:
            _wide_product(tape, matrix, copied.reshape(n, -1), half.reshape(n, -1))
        gaps = not out[0].flags.c_contiguous  # for other channels
        copies = gaps and self.lined_up
        target = self.by_position(scratch.first, block.tiles, depth) if copies else out
        apart = columns if gaps and not self.lined_up else 1
        windows = split_axis(half.reshape(*half.shape[:3], apart, -1), 2, n, m).swapaxes(3, 4)
        by_tile_row = target.reshape(n, n, images, rows, apart, -1).transpose(1, 2, 3, 4, 0, 5)
        tape(np.matmul, matrix, windows, by_tile_row)
        if copies:
            tape.copy(target, out)

    def _along_rows(self, tape: Tape, inputs: Sequence[Array], block: Block, out: Array) -> None:
        """Fill `out` (n, images, height, tiles across, depth) with the tiles' rows.

        They are only copied if tiles are `lined_up`, and else transformed on the way.
        """
        m, matrix = self.m, transforms(self.m).input
        images, rows, _ = block.counts
        height, top = rows * m + 2, block.rows.start * m - self.vertical.before
        _, inside, source_rows = overlap(top, height, self.vertical.size)
        planes = self.planes.kernel
        half = split_axis(out, -1, out.shape[-1] // planes)
        tape.clear(half[:, :, : inside.start])
        tape.clear(half[:, :, inside.stop :])
        runs = list(self._runs(block.columns))
        for tiles, used, _ in runs if self.lined_up else ():
            tape.clear(half[: used.start, :, :, tiles])
            tape.clear(half[used.stop :, :, :, tiles])
        for plane in range(planes):
            first = block.images.start + plane * self.planes.dilation - self.planes.before
            _, present, source_images = overlap(first, images, self.planes.size)
            if length(present) < images:
                tape.clear(half[..., plane, :])
            start = 0
            for x in inputs if length(present) else ():
                source = x[(*block.sample, source_images, source_rows)]
                channels = slice(start, start := start + x.shape[-1])
                for tiles, used, pixels in runs:
                    windows = split_axis(source[:, :, pixels], 2, length(used), m)
                    target = np.moveaxis(half[:, present, inside, tiles, plane, channels], 0, 3)
                    if self.lined_up:
                        tape.copy(windows, target[..., used, :])
                    else:
                        tape(np.matmul, matrix[:, used], windows, target)

    def _runs(self, columns: slice) -> Iterator[tuple[slice, slice, slice]]:
        """Runs of tiles that meet the image alike: which, their inputs, and their pixels."""
        meets = [
            overlap(tile * self.m - self.horizontal.before, self.n, self.horizontal.size)
            for tile in range(columns.start, columns.stop)
        ]
        start = 0
        for inside, run in itertools.groupby(meets, key=lambda meet: meet.inside):
            pixels = [meet.source for meet in run]
            yield slice(start, start + len(pixels)), inside, slice(pixels[0].start, pixels[-1].stop)
            start += len(pixels)

    def band(self, block: Block) -> Band:
        """Where a block is in the output. Its ends may be beyond the edge."""
        pixels = (slice(p.start * self.m, p.stop * self.m) for p in (block.rows, block.columns))
        return (*block.sample, block.images, *pixels)  # type: ignore[arg-type]

    def transform_back(
        self, tape: Tape, results: Array, bias: Array, block: Block, y: Array, scratch: Pair
    ) -> None:
        """Fill `y`, a block's `band`, from `results` (positions, tiles, filters), which it changes.

        `results` may be in `scratch.second`.
        """
        m, n, matrix = self.m, self.n, transforms(self.m).output
        (images, rows, columns), filters = block.counts, y.shape[-1]
        # The position of the point 1, both ways, adds equally to every output of its tile.
        tape(np.add, results[n + 1], bias, results[n + 1])
        half = shaped(scratch.first, n, images, rows, m, columns * filters)
        source = results.reshape(n, n, images, rows, -1).transpose(1, 2, 3, 0, 4)
        tape(np.matmul, matrix, source, half)
        tiles = half.reshape(n, images, rows * m, columns, filters)
        if self.lined_up:
            tiles = shaped(scratch.second, m, *tiles.shape[1:])
            _wide_product(tape, matrix, half.reshape(n, -1), tiles.reshape(m, -1))
        tiles = np.moveaxis(tiles, 0, 3)[:, : y.shape[1]]
        whole, rest = divmod(y.shape[2], m)
        for start, count, width in (0, whole, m), (whole, 1, rest):
            if count and width:
                source = tiles[:, :, start : start + count]
                target = split_axis(y[:, :, start * m :][:, :, : count * width], 2, width)
                if self.lined_up:
                    tape.copy(source[..., :width, :], target)
                else:
                    tape(np.matmul, matrix[:width], source, target)


def _wide_product(tape: Tape, matrix: Array, x: Array, out: Array) -> None:
    """`out = matrix @ x` in runs of columns, since BLAS clears `out` in a pass of its own."""
    columns = x.shape[1]
    count = equal_parts(columns, _WIDEST, _SEARCH) or 1
    source, target = (split_axis(a, 1, columns // count).swapaxes(0, 1) for a in (x, out))
    tape(np.matmul, matrix, source, target)
