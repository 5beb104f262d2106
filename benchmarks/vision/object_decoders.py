"""Compare the objects that Planer decodes with those of the `cellpose` and `stardist` packages.

    python benchmarks/vision/object_decoders.py [--fixtures FILE.npz]

Each package makes a net's ideal outputs from a label image. They are decoded as they are, and with
noise. It fails if the counts differ by over 1%, or if under 99% of the objects have an IoU of 0.9.
`--fixtures` saves small cases with the packages' answers, for tests/tools/objects.
"""

import argparse
import sys
import time
from importlib.metadata import version
from pathlib import Path

import numpy as np
import stardist
import torch
from cellpose import dynamics
from PIL import Image
from scipy import ndimage
from skimage import measure, segmentation

import planer
from planer_core import Builder, Value
from planer_layers_basic import Identity

NUCLEI = Path(__file__).parents[2] / "tests/tools/tiling/fixtures" / "nuclei_labels.png"
CPU, RNG = torch.device("cpu"), np.random.default_rng(0)


def crowd(shape, count, radius):
    """Cells that press on each other."""
    seeds = np.zeros(shape, int)
    seeds[tuple(RNG.integers(shape, size=(count, len(shape))).T)] = np.arange(count) + 1
    return measure.label(segmentation.expand_labels(seeds, radius))


def noise(shape, level):
    field = ndimage.gaussian_filter(RNG.normal(size=shape), [0] + [1.5] * (len(shape) - 1))
    return field / field.std() * level


def as_stored(maps):
    return maps.astype(np.float16).astype(np.float32)


def cellpose_case(labels, level):
    make = dynamics.masks_to_flows_gpu if labels.ndim == 2 else dynamics.masks_to_flows_gpu_3d
    flows = make(labels, device=CPU)
    flows = flows[0] if isinstance(flows, tuple) else flows
    maps = np.concatenate([5 * flows, np.where(labels > 0, 4, -4)[None]])
    maps = as_stored(maps + noise(maps.shape, level * 7))

    def theirs():
        is_3d = labels.ndim == 3
        return dynamics.resize_and_compute_masks(maps[:-1], maps[-1], do_3D=is_3d, device=CPU)

    return "cellpose", maps, 1, theirs


def stardist_case(labels, level, grid=1, rays=32):
    lengths = np.moveaxis(stardist.star_dist(labels, rays), 2, 0)
    maps = np.concatenate([stardist.edt_prob(labels)[None], lengths])
    maps = as_stored(maps * (1 + noise(maps.shape, level) + noise(maps.shape, 0.003)))
    seen = maps[:, ::grid, ::grid]
    # Equal scores would leave the order of the candidates to each program's sort.
    seen[0] += np.linspace(0, 2e-4, seen[0].size, dtype=np.float32).reshape(seen[0].shape)

    def theirs():
        lengths = np.maximum(np.moveaxis(seen[1:], 0, 2), 1e-3)
        points, scores, lengths = stardist.non_maximum_suppression(
            lengths, seen[0], (grid, grid), prob_thresh=0.5, nms_thresh=0.4
        )
        return stardist.polygons_to_label(lengths, points, labels.shape, scores)

    return "stardist", maps, grid, theirs


def passing_on(maps, grid):
    """A net that gives its input, at every `grid`th pixel."""
    builder, x = Builder(), Value("x", (1, len(maps), *[None] * (maps.ndim - 1)))
    layer = planer.Maxpool(1, grid) if grid > 1 else Identity()
    return planer.Net.from_graph(builder.graph([x], [builder.add(layer, x)]))


def overlaps(ours, theirs):
    """The best IoU of each of their objects."""
    both = np.zeros((theirs.max() + 1, ours.max() + 1))
    np.add.at(both, (theirs, ours), 1)
    either = both.sum(0) + both.sum(1, keepdims=True) - both
    return (both / np.maximum(either, 1))[np.unique(theirs)[1:], 1:].max(1, initial=0)


def timed(call, *arguments, **options):
    start = time.process_time()
    return call(*arguments, **options), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fixtures", type=Path)
    path = parser.parse_args().fixtures
    nuclei, cells = np.array(Image.open(NUCLEI)).astype(int), crowd((300, 401), 200, 14)
    small = crowd((64, 80), 16, 9)
    cases = {
        "flows": cellpose_case(small, 0.1),
        "polygons": stardist_case(small, 0.05, 2, 16),
        "flows_in_3d": cellpose_case(crowd((14, 24, 28), 5, 6), 0),
    }
    if path:
        saved = {f"{name}_labels": case[3]() for name, case in cases.items()}
        for name, (_, maps, grid, _) in cases.items():
            saved[name] = maps[:, ::grid, ::grid] if grid > 1 else maps.astype(np.float16)
        np.savez_compressed(path, **saved)
    for name, labels in ("nuclei", nuclei), ("crowd", cells):
        for level in 0, 0.1, 0.2:
            cases[f"{name}, noise {level}"] = cellpose_case(labels, level)
            cases[f"{name}, noise {level}, grid 2"] = stardist_case(labels, level, 2)
        cases[f"{name}, grid 1"] = stardist_case(labels, 0)
    cases["volume"] = cellpose_case(crowd((32, 64, 72), 30, 8), 0.1)

    print(f"cellpose {version('cellpose')}, stardist {version('stardist')}; times are of the CPU")
    is_good = True
    for name, (kind, maps, grid, decode) in cases.items():
        theirs, their_time = timed(decode)
        found, our_time = timed(planer.predict, passing_on(maps, grid), maps[None], decode=kind)
        shares = overlaps(found.labels, theirs)
        is_good &= abs(len(found) - len(shares)) <= len(shares) / 100
        is_good &= (shares >= 0.9).mean() >= 0.99
        print(
            f"{kind} {name:26} {len(found):3} objects for {len(shares):3}, {(shares == 1).sum():3}"
            f" identical, least IoU {shares.min():.3f}; {our_time:.2f} s for {their_time:.2f} s"
        )
    return int(not is_good)


if __name__ == "__main__":
    sys.exit(main())
