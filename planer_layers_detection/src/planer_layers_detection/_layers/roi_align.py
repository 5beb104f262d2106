"""RoI align. The host works out where to sample, and the map's own backend gathers and pools."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from planer_core import Array, LayerError, Shape, check_shape, core, namespace
from planer_layers_basic.arguments import choice, flag, integers, number
from planer_layers_detection._layers.base import DetectionLayer, inputs

# How many values are gathered at a time: what fits a processor's cache, or keeps a device busy.
_HOST_VALUES, _DEVICE_VALUES = 1 << 18, 1 << 24


def gather_budget(x: Array) -> int:
    return _HOST_VALUES if namespace(x) is np else _DEVICE_VALUES


def _taps(start: Array, step: Array, bins: Array, samples: int, size: int) -> tuple[Array, Array]:
    """Along one axis, the pixels that each bin reads and their weights, as (bins, 2 * samples)."""
    offsets = (np.arange(samples, dtype=start.dtype) + 0.5) * step[:, None] / samples
    positions = (start + bins.astype(start.dtype) * step)[:, None] + offsets
    inside = np.tile((positions >= -1) & (positions <= size), 2)
    positions = positions.clip(0, size - 1)
    low = np.floor(positions)
    pixels = np.hstack([low, np.minimum(low + 1, size - 1)]).astype(np.int64)
    return pixels, np.hstack([1 - (positions - low), positions - low]) * inside


class RoiAlign(DetectionLayer):
    """Pools regions of (batch, channels, height, width) to (regions, channels, *output_size).

    Takes `[x, regions]` with rows of (image, x1, y1, x2, y2), or `[x, boxes, images]` with the
    first column as an array of its own.

    Args:
        output_size: The bins of a region, as one integer or (height, width).
        spatial_scale: The factor from the regions' coordinates to the map's.
        sampling_ratio: The samples along each side of a bin. 0 or less takes about one a pixel.
        aligned: Whether coordinates are moved back by half a pixel, as in torchvision.
        mode: "average", or ONNX's "max": the largest of the weighted pixels that a bin reads.
    """

    name = "roi_align"
    family = "pooling"

    def __init__(
        self,
        output_size: int | Sequence[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        mode: str = "average",
    ) -> None:
        self.output_size = integers("output_size", output_size, 1, 2)
        self.spatial_scale = number("spatial_scale", spatial_scale)
        self.sampling_ratio = int(number("sampling_ratio", sampling_ratio))
        self.aligned, self.mode = flag("aligned", aligned), choice("mode", mode, ("average", "max"))

    def forward(self, x: list[Array]) -> Array:
        maps, *regions = inputs(x, "[x, regions] or [x, boxes, images]", 2, 3)
        xp = namespace(maps)
        count, channels, high, wide = self.output_shape(*(array.shape for array in x))
        table = xp.ascontiguousarray(maps.transpose(0, 2, 3, 1)).reshape(-1, channels)
        pooled = xp.zeros((count * high * wide, channels), dtype=maps.dtype)
        for bins, pixels, weights in self._readings(maps, *map(core().asnumpy, regions)):
            read = xp.take(table, xp.asarray(pixels.ravel()), axis=0)
            read = read.reshape(*pixels.shape, channels)
            if self.mode == "max":
                result = (read * xp.asarray(weights[..., None])).max(axis=1)
            else:
                result = xp.matmul(xp.asarray(weights[:, None]), read)[:, 0]
                result /= pixels.shape[1] // 4
            pooled[xp.asarray(bins)] = result
        return pooled.reshape(count, high, wide, channels).transpose(0, 3, 1, 2)

    def _readings(
        self, maps: Array, boxes: Array, images: Array = None
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Batches of bins, with the rows of the pixel table that each reads and their weights."""
        if images is None:
            images, boxes = boxes[:, 0], boxes[:, 1:]
        batch, channels, height, width = maps.shape
        if not ((images >= 0) & (images < batch)).all():
            raise LayerError(f"a region names an image outside the batch of {batch}")
        start, step, samples = self._bins(boxes)
        high, wide = self.output_size
        for down, across in np.unique(samples[(samples > 0).all(axis=1)], axis=0).tolist():
            regions = np.flatnonzero((samples == (down, across)).all(axis=1))
            every_bin = (regions[:, None] * high * wide + np.arange(high * wide)).ravel()
            at_once = max(gather_budget(maps) // (4 * down * across * channels), 1)
            for first in range(0, len(every_bin), at_once):
                bins = every_bin[first : first + at_once]
                region, row, column = np.unravel_index(bins, (len(boxes), high, wide))
                ys, y_weights = _taps(start[region, 0], step[region, 0], row, down, height)
                xs, x_weights = _taps(start[region, 1], step[region, 1], column, across, width)
                ys += images[region, None].astype(np.int64) * height
                pixels = ys[:, :, None] * width + xs[:, None]
                weights = (y_weights[:, :, None] * x_weights[:, None]).astype(maps.dtype)
                yield bins, pixels.reshape(len(bins), -1), weights.reshape(len(bins), -1)

    def _bins(self, boxes: Array) -> tuple[Array, Array, Array]:
        """Each region's first corner, bin size and samples a bin, all as (y, x) rows."""
        if not np.isfinite(boxes).all():
            raise LayerError("a region has a coordinate that is not finite")
        boxes = boxes.astype(np.promote_types(boxes.dtype, np.float32))
        scaled = boxes[:, [1, 0, 3, 2]] * self.spatial_scale - (0.5 if self.aligned else 0.0)
        start, size = scaled[:, :2], scaled[:, 2:] - scaled[:, :2]
        bins = np.array(self.output_size, size.dtype)
        step = (size if self.aligned else np.maximum(size, 1)) / bins
        fixed = self.sampling_ratio > 0
        samples = np.full(step.shape, self.sampling_ratio) if fixed else np.ceil(step)
        return start, step, samples.astype(np.int64)

    def output_shape(self, *shapes: Shape) -> Shape:
        check_shape(shapes[0], (None,) * 4)
        check_shape(shapes[1], (None, 5 if len(shapes) == 2 else 4))
        if len(shapes) > 2:
            check_shape(shapes[2], shapes[1][:1])
        return shapes[1][0], shapes[0][1], *self.output_size

    def flops(self, *shapes: Shape) -> int | None:
        if self.sampling_ratio <= 0:
            return None  # it depends on the regions' sizes
        return 8 * self.sampling_ratio**2 * math.prod(self.output_shape(*shapes))
