"""Computes again, as plain sums, the outputs that Winograd's rounding would spoil.

Its error follows the largest pixel of the tile, and direct convolution's the largest of the window.
They differ where a tile is uneven: beside a blank region, a mark for no data, a NaN or an infinity.
A pixel's size is taken from its energy, the sum of its channels' squares, since NumPy finds that
far quicker than their maximum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from planer_core import Array
from planer_layers_basic._kernels.conv.winograd_matrices import TAPS, transforms
from planer_layers_basic._kernels.conv.winograd_tiles import Block, Pair, Tiles
from planer_layers_basic._kernels.ops.product import Product
from planer_layers_basic._kernels.runtime.bands import length, overlap, split
from planer_layers_basic._kernels.runtime.memory import constant, empty, shaped
from planer_layers_basic._kernels.runtime.tape import Tape, sums_of_products

_WIDEST_RATIO = 32**2  # of a tile's largest energy to that of each of its windows
_FAINT = 1e-30  # below this energy, squares underflow
_AT_ONCE = 192  # outputs, whose patches stay in the cache
_FEW_CHANNELS = 48  # for which a dot product takes longer to start than to run
_ONES = constant(np.ones(_FEW_CHANNELS, np.float32))


class BlockInput:
    """The pixels that a block of tiles reads. `product` is the one at each of their positions."""

    def __init__(self, tiles: Tiles, block: Block, product: Product) -> None:
        self.m, self.planes, self.block, self.product = tiles.m, tiles.planes, block, product
        down, across = (
            overlap(at.start * tiles.m - axis.before, length(at) * tiles.m + 2, axis.size)
            for at, axis in ((block.rows, tiles.vertical), (block.columns, tiles.horizontal))
        )
        self.padded = length(block.images), down.extent, across.extent
        self.inside, self.source = (down.inside, across.inside), (down.source, across.source)
        self.shape = length(block.images), *map(length, self.source)  # without the padding

    def _pieces(self, inputs: Sequence[Array]) -> Iterator[tuple[slice, slice, Array]]:
        """For each plane of the kernel and each input: its images, its depth, and its pixels."""
        planes, images, start = self.planes, self.block.images, 0
        for plane in range(planes.kernel):
            first = images.start + plane * planes.dilation - planes.before
            _, present, source = overlap(first, length(images), planes.size)
            for x in inputs:
                depth = slice(start, start := start + x.shape[-1])
                if length(present):
                    yield present, depth, x[(*self.block.sample, source, *self.source)]

    def measure(
        self, tape: Tape, inputs: Sequence[Array], kept: Array, scratch: Pair, adds: bool
    ) -> Array:
        """Each pixel's energy, in `kept`. If it `adds`, that holds the energy of other inputs."""
        out = shaped(kept, *self.shape)
        for images, _, x in self._pieces(inputs):
            if not adds and len(x) == len(out):
                _energies(tape, x, scratch.first, out)
            else:
                if not adds:
                    tape.clear(out)
                _energies(tape, x, scratch.first, own := shaped(scratch.second, *x.shape[:-1]))
                tape(np.add, out[images], own, out[images])
            adds = True
        if not adds:
            tape.clear(out)
        return out

    def correct(
        self, energy: Array, weights: Array, bias: Array, *inputs: Array, out: Array
    ) -> None:
        """`out` is the block's result, and `weights` are the transformed ones."""
        # These take a third of the time of `min` and `max` to start, and also find a NaN.
        least, top = energy.item(energy.argmin()), energy.item(energy.argmax())
        if least > _FAINT and top / _WIDEST_RATIO < least:
            return
        with np.errstate(all="ignore"):
            self._correct(energy, weights, bias, inputs, out)

    def _correct(
        self, energy: Array, weights: Array, bias: Array, inputs: Sequence[Array], out: Array
    ) -> None:
        sizes = np.zeros(self.padded, np.float32)
        inside = sizes[(..., *self.inside)]
        inside[...] = energy
        if (faint := energy <= _FAINT).any():
            for images, _, x in self._pieces(inputs):  # tiny is not blank, and has no known size
                here = faint[images]
                if (values := x[here]).any():
                    inside[images][here] += np.where(values.any(-1), np.inf, 0)
        windows, spoilt = (a[:, : out.shape[1], : out.shape[2]] for a in _judged(sizes, self.m))
        if not spoilt.any():
            return
        out[spoilt & (windows == 0)] = bias
        needed = spoilt & (windows > 0)  # a window with a NaN has given NaN already
        if needed.any():
            self._convolve(needed.nonzero(), _taps(weights, self.m), bias, inputs, out)

    def _convolve(
        self, at: Sequence[Array], taps: Array, bias: Array, inputs: Sequence[Array], out: Array
    ) -> None:
        """Compute the outputs at these indices directly."""
        depth = self.product.depth
        product = self.product._replace(depth=TAPS * depth, chunks=1)
        pixels = np.zeros((*self.padded, depth), np.float32)
        for images, channels, x in self._pieces(inputs):
            pixels[(images, *self.inside, channels)] = x
        window = np.ravel_multi_index((0, *np.divmod(np.arange(TAPS), 3)), self.padded)
        reads: Array = np.add.outer(np.ravel_multi_index(at, self.padded), window)
        for part in split(len(reads), _AT_ONCE):
            patches = pixels.reshape(-1, depth).take(reads[part], 0).reshape(length(part), -1)
            results = np.empty((length(part), len(bias)), np.float32)
            product.multiply(Tape(), patches, taps, results, None, slice(0, len(bias)))
            out[tuple(indices[part] for indices in at)] = results + bias


def _energies(tape: Tape, x: Array, scratch: Array, out: Array) -> None:
    channels = x.shape[-1]
    if channels > _FEW_CHANNELS or x.size > len(scratch):
        tape(sums_of_products, x, x, out)
        return
    tape(np.square, x, squares := shaped(scratch, *x.shape))
    tape(np.matmul, squares.reshape(-1, channels), _ONES[:channels], out.reshape(-1))


def _judged(sizes: Array, m: int) -> tuple[Array, Array]:
    """For each output: the largest of its window's sizes, and whether its tile spoils it."""
    tall = np.maximum(np.maximum(sizes[:, :-2], sizes[:, 1:-1]), sizes[:, 2:])
    windows = np.maximum(np.maximum(tall[..., :-2], tall[..., 1:-1]), tall[..., 2:])
    images, height, width = windows.shape
    by_tile = windows.reshape(images, height // m, m, width // m, m)
    top = by_tile.max(2, keepdims=True).max(4, keepdims=True)
    even = (by_tile >= top / _WIDEST_RATIO) & (top < np.inf)
    return windows, ~even.reshape(windows.shape)


def _taps(weights: Array, m: int) -> Array:
    """The weights as they were before their transform: (panels, taps and depth, width)."""
    positions, matrix = transforms(m).taps
    panels, width = weights.shape[1], weights.shape[-1]
    by_panel = weights[positions].reshape(TAPS, panels, -1).swapaxes(0, 1)
    taps = np.matmul(matrix, by_panel, out=empty(by_panel.shape))
    return taps.reshape(panels, -1, width)
