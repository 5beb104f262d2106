"""Cuts an image into Winograd's tiles, and transforms blocks of them there and back.

Both transforms are small matrix products on strided views. Padding and concatenation cost no copy:
edge tiles use the columns of the matrix that meet the image, and each part writes its own channels.
In 3-D, each plane of the kernel counts as further input channels. A dilated convolution is an
ordinary one on each of the interleaved grids of the image.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels import memory
from planer_layers_basic._kernels.geometry import UNIT_AXIS, Axis, Geometry, length, overlap, split
from planer_layers_basic._kernels.kernel import Box
from planer_layers_basic._kernels.memory import shaped, split_axis
from planer_layers_basic._kernels.tape import Tape
from planer_layers_basic._kernels.winograd_matrices import transforms


class Block(NamedTuple):
    """Ranges of images (in 3-D, planes of one sample), of tile rows and of tile columns."""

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


def undilated(geometry: Geometry) -> Geometry | None:
    """The 3x3 convolution, with neither stride nor dilation, that this one amounts to."""
    if geometry.groups > 1 or len(geometry.axes) < 2 or any(a.stride > 1 for a in geometry.axes):
        return None
    *solid, vertical, horizontal = geometry.axes
    grids, axes = vertical.dilation * horizontal.dilation, []
    for size, kernel, _, step, before, out in vertical, horizontal:
        if kernel != 3 or size % step or before % step or out % step or (solid and grids > 1):
            return None
        if before > 2 * step or out > size + before:  # some tile would see only padding
            return None
        axes.append(Axis(size // step, 3, 1, 1, before // step, out // step))
    return geometry._replace(batch=geometry.batch * grids, axes=(*solid, *axes))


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
        self.planes = solid[0] if solid else UNIT_AXIS._replace(size=images, out=images)
        self.rows, self.columns = (-(-axis.out // m) for axis in plain.axes[-2:])
        self.count = len(self.samples) * self.planes.out * self.rows * self.columns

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
        self, tape: Tape, parts: Sequence[Array], block: Block, out: Array, spare: Array
    ) -> None:
        """Fill `out` (positions, tiles, depth): first along each row, then down the columns."""
        m, n, matrix = self.m, self.n, transforms(self.m).input
        images, rows, columns = block.counts
        height, top = rows * m + 2, block.rows.start * m - self.vertical.before
        inside, source_rows = overlap(top, height, self.vertical.size)
        planes = self.planes.kernel
        half = shaped(spare, n, images, height, columns, planes, out.shape[-1] // planes)
        tape.clear(half[:, :, : inside.start])
        tape.clear(half[:, :, inside.stop :])
        runs = list(self._runs(block.columns))
        for plane in range(planes):
            first = block.images.start + plane * self.planes.dilation - self.planes.before
            present, source_images = overlap(first, images, self.planes.size)
            if length(present) < images:
                tape.clear(half[..., plane, :])
            start = 0
            for part in parts if length(present) else ():
                source = part[(*block.sample, source_images, source_rows)]
                channels = slice(start, start := start + part.shape[-1])
                for tiles, used, pixels in runs:
                    windows = split_axis(source[:, :, pixels], 2, length(used), m)
                    target = half[:, present, inside, tiles, plane, channels]
                    tape(np.matmul, matrix[:, used], windows, target.transpose(1, 2, 3, 0, 4))
        # A whole row of tiles in each product, unless `out` has gaps for other channels.
        apart = 1 if out[0].flags.c_contiguous else columns
        windows = split_axis(half.reshape(n, images, height, apart, -1), 2, n, m).swapaxes(3, 4)
        target = out.reshape(n, n, images, rows, apart, -1).transpose(1, 2, 3, 4, 0, 5)
        tape(np.matmul, matrix, windows, target)

    def _runs(self, columns: slice) -> Iterator[tuple[slice, slice, slice]]:
        """Runs of tiles that meet the image alike: which, their inputs, and their pixels."""
        meets = [
            overlap(tile * self.m - self.horizontal.before, self.n, self.horizontal.size)
            for tile in range(columns.start, columns.stop)
        ]
        start = 0
        for inside, run in itertools.groupby(meets, key=lambda meet: meet[0]):
            pixels = [source for _, source in run]
            yield slice(start, start + len(pixels)), inside, slice(pixels[0].start, pixels[-1].stop)
            start += len(pixels)

    def box(self, block: Block) -> Box:
        """Where a block lies in the output. Its ends may be beyond the edge."""
        pixels = (slice(p.start * self.m, p.stop * self.m) for p in (block.rows, block.columns))
        return (*block.sample, block.images, *pixels)  # type: ignore[arg-type]

    def transform_back(
        self, tape: Tape, results: Array, bias: Array, block: Block, y: Array, spare: Array
    ) -> None:
        """Fill `y`, a block's box, from `results` (positions, tiles, filters), which it changes."""
        m, n, matrix = self.m, self.n, transforms(self.m).output
        (images, rows, columns), filters = block.counts, y.shape[-1]
        # The position of the point 1, both ways, adds equally to every output of its tile.
        tape(np.add, results[n + 1], bias, results[n + 1])
        half = shaped(spare, n, images, rows, m, columns * filters)
        source = results.reshape(n, n, images, rows, -1).transpose(1, 2, 3, 0, 4)
        tape(np.matmul, matrix, source, half)
        tiles = half.reshape(n, images, rows * m, columns, filters).transpose(1, 2, 3, 0, 4)
        tiles = tiles[:, : y.shape[1]]
        whole, rest = divmod(y.shape[2], m)
        if whole:
            tape(np.matmul, matrix, tiles[:, :, :whole], split_axis(y[:, :, : whole * m], 2, m))
        if rest:
            tape(np.matmul, matrix[:rest], tiles[:, :, whole], y[:, :, -rest:])
