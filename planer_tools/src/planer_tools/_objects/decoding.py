"""Tells touching objects apart: by their shape, by Cellpose's flows or by StarDist's polygons."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from planer_core import Array, Shape
from planer_core.tools import require
from planer_tools._objects.regions import Reader, Regions
from planer_tools._tiling.storage import Where, scratch_array

_WINDOWS = {2: (2048, 192), 3: (192, 48)}  # by rank, the side of a core and the margin around it
_FLOW_GAIN = 5  # Cellpose trains on unit vectors times this
_RINGS = np.sqrt((np.arange(8) + 0.5) / 8)  # cut a triangle into parts of equal area


def _library(name: str) -> Any:
    distribution = "scipy" if name.startswith("scipy") else "scikit-image"
    return require(name, "separating objects", distribution)


def split(regions: Regions, spacing: Sequence[float]) -> Regions:
    """A watershed of each object's distance map, from the peaks that stand a pixel above a neck."""
    ndimage, morphology, segmentation = map(
        _library, ("scipy.ndimage", "skimage.morphology", "skimage.segmentation")
    )

    def pieces() -> Iterator[tuple[Where, Array]]:
        count = 0
        for label, box in enumerate(zip(*regions.boxes(), strict=True), 1):
            where = tuple(map(slice, *box))
            inside = np.pad(regions[where] == label, 1)
            depth = ndimage.distance_transform_edt(inside, np.divide(spacing, min(spacing)))
            peaks = morphology.local_maxima(morphology.reconstruction(depth - 1, depth)) & inside
            seeds, found = ndimage.label(peaks, np.ones((3,) * inside.ndim))
            parts = inside.astype(int)
            if found > 1:
                parts = segmentation.watershed(-depth, seeds, inside.ndim, mask=inside)
            yield where, ((parts + count) * inside)[(slice(1, -1),) * inside.ndim]
            count += max(found, 1)

    return Regions.encoded(regions.shape, pieces())


def in_windows(shape: Shape, decode: Reader) -> Regions:
    """Each object comes from the window whose core holds the corner of its box."""
    (side, usual), count = _WINDOWS[len(shape)], 0
    labels = scratch_array(shape, np.dtype(np.int32))
    for corner in map(np.array, itertools.product(*(range(0, n, side) for n in shape))):
        for margin in (usual << k for k in itertools.count()):
            low, high = np.maximum(corner - margin, 0), np.minimum(corner + side + margin, shape)
            where = tuple(map(slice, low.tolist(), high.tolist()))
            found = Regions.read(tuple(high - low), decode(where).__getitem__)
            found = found.numbered(found.label)
            start, stop = (ends + low for ends in found.boxes())
            is_own = ((corner <= start) & (start < corner + side)).all(1)
            if not ((stop == high) & (high < shape))[is_own].any():
                break
        block = found.only(is_own)[tuple(slice(0, n) for n in found.shape)]
        labels[where] = np.where(block > 0, block + count, labels[where])
        count += int(is_own.sum())
    return Regions.read(shape, labels.__getitem__)


def from_flows(
    maps: Array, where: Where, shape: Shape, threshold: float, error: float, steps: int
) -> Array:
    """Pixels that flow to the same place are one cell. `maps` is that part of flows and logits."""
    ndimage, inside = _library("scipy.ndimage"), maps[-1] > threshold
    flows, size = maps[:-1].astype(np.float32) / _FLOW_GAIN, np.array(inside.shape)[:, None]
    points, field = np.array(np.nonzero(inside), float), flows * inside
    # Cellpose samples up to half a pixel off, by where a point lies in the whole picture.
    stretch = 1 / np.maximum(np.array(shape) - 1, 1)[:, None]
    offset = np.array([[part.start] for part in where]) * stretch - 0.5
    follows = np.arange(points.shape[1])
    for step in range(1, steps + 1):
        at = points * (1 + stretch) + offset
        points += [ndimage.map_coordinates(f, at, order=1, mode="grid-constant") for f in field]
        points = points.clip(0, size - 1)
        if step % 10 == 0:  # points that have met go on as one
            keys = np.ravel_multi_index(tuple((points * 256).astype(int)), size.ravel() * 256)
            _, kept, merged = np.unique(keys, return_index=True, return_inverse=True)
            points, follows = points[:, kept], merged[follows]
    ends = np.ravel_multi_index(tuple(points.astype(int)), inside.shape)[follows]
    counts = np.bincount(ends, minlength=inside.size).reshape(inside.shape)
    seeds = np.flatnonzero((counts > 10) & (counts == ndimage.maximum_filter(counts, 5)))
    sinks, labels = np.zeros((2, *inside.shape), np.int32)
    sinks.flat[seeds[np.argsort(counts.flat[seeds], kind="stable")]] = np.arange(len(seeds)) + 1
    for _ in range(5):
        sinks = ndimage.maximum_filter(sinks, 3) * (counts > 2)
    labels[inside] = sinks.flat[ends]
    labels *= (np.bincount(labels.ravel()) <= 0.4 * np.prod(shape))[labels]
    if error and labels.ndim == 2 and labels.any():
        labels *= (_flow_errors(labels, flows) <= error)[labels]
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        if box:
            labels[box][ndimage.binary_fill_holes(labels[box] == label)] = label
    return np.asarray(labels)


def _flow_errors(labels: Array, flows: Array) -> Array:
    """By label, the mean squared distance from the flows of heat that spreads from its centre."""
    y, x = np.nonzero(labels)
    own, index, centres, steps = labels[y, x], np.full(np.add(labels.shape, 2), len(y)), [], 0
    index[y + 1, x + 1] = np.arange(len(y))
    for label, box in enumerate(_library("scipy.ndimage").find_objects(labels), 1):
        if box:
            pixels = np.argwhere(labels[box] == label)
            row, column = pixels[np.square(pixels - pixels.mean(0).round()).sum(1).argmin()]
            centres.append(index[box[0].start + row + 1, box[1].start + column + 1])
            steps = max(steps, 2 * (sum(labels[box].shape) + 2))
    near = np.stack([index[y + dy, x + dx] for dy in range(3) for dx in range(3)], 1)
    weights = (np.append(own, 0)[near] == own[:, None]) / 9
    spread = _library("scipy.sparse").csr_array(
        (weights.ravel(), near.ravel(), np.arange(0, near.size + 1, 9)), (len(y), len(y) + 1)
    )
    heat = np.zeros(len(y) + 1)
    for _ in range(steps):
        heat[centres] += 1
        heat[:-1] = spread @ heat
    slope = heat[near[:, [7, 5]].T] - heat[near[:, [1, 3]].T]
    errors = np.square(slope / (np.hypot(*slope) + 1e-60) - flows[:, y, x]).sum(0)
    return np.asarray(np.bincount(own, errors) / np.maximum(np.bincount(own), 1))


def from_polygons(
    centres: Array, scores: Array, rays: Array, zoom: Array, shape: Shape, overlap: float
) -> Array:
    """The best polygons. One goes if it and a better one share that much of the smaller's area."""
    fill: Callable[..., tuple[Array, Array]] = _library("skimage.draw").polygon
    angles = np.linspace(0, 2 * np.pi, rays.shape[1], endpoint=False)
    directions = np.array([np.sin(angles), np.cos(angles)]) / zoom[:, None]
    order = np.argsort(scores)[::-1]
    centres, rays = centres[order], np.maximum(rays[order], 1e-3)
    sectors = rays * np.roll(rays, -1, 1)  # in proportion to the areas between two rays
    areas, reach = sectors.sum(1), rays.max(1) / zoom.min()
    tree, widest = _library("scipy.spatial").KDTree(centres), reach.max(initial=0)
    labels, covered = np.zeros(shape, np.int32), np.zeros(shape, bool)
    is_open, kept = np.ones(len(centres), bool), []
    for k in (k for k in range(len(centres)) if is_open[k]):
        y, x = fill(*(rays[k] * directions).astype(np.float32) + centres[k, :, None], shape)
        kept.append((y, x))
        is_open[k], covered[y, x] = False, True
        near = np.array(tree.query_ball_point(centres[k], reach[k] + widest))
        near = near[is_open[near]]
        corners = rays[near, None] * directions
        points = ((corners + np.roll(corners, -1, 2)) / 2)[..., None] * _RINGS
        points += centres[near, :, None, None] + 0.5
        # Samples beyond the picture count as its nearest pixel does.
        rows, columns = (points[:, n].astype(int).clip(0, shape[n] - 1) for n in (0, 1))
        shared = (covered[rows, columns].mean(2) * sectors[near]).sum(1)
        is_open[near] = shared <= overlap * np.minimum(areas[near], areas[k])
        covered[y, x] = False
    for label, pixels in enumerate(reversed(kept), 1):
        labels[pixels] = label
    return labels
