"""Segment a 16,000x16,000 image from disk to disk with the demo's U-Net, and report peak memory.

    python benchmarks/limits/large_image.py [--side 16000] [--tile 512] [--format npy|zarr]

The image is the demo's picture, repeated. The files (1.3 GB) go in a temporary folder under build/.
It fails if the process ever held 1 GB, or if sampled regions differ from an untiled run.
"""

from __future__ import annotations

import argparse
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import planer

ROOT = Path(__file__).resolve().parents[2]
MEMORY_LIMIT, ERROR_LIMIT = 1e9, 3e-4
REGION, BORDER = 800, 64  # a region spans a seam; its border exceeds the net's reach


def write_image(path: Path, side: int):
    picture = np.asarray(Image.open(ROOT / "examples" / "nuclei.png"))
    band = np.tile(picture, (1, -(-side // picture.shape[1])))[:, :side]
    bands = ((top, band[: side - top]) for top in range(0, side, len(band)))
    if path.suffix == ".zarr":
        import zarr

        shape, chunks = (1, 1, side, side), (1, 1, *picture.shape)
        image = zarr.open_array(str(path), mode="w", shape=shape, chunks=chunks, dtype="u1")
        for top, rows in bands:
            image[0, 0, top : top + len(rows)] = rows
        return image
    with path.open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False, "shape": (1, 1, side, side)}
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(rows.tobytes() for _, rows in bands)
    return np.load(path, mmap_mode="r")


def worst_error(net: planer.Net, image, result, side: int) -> float:
    """Against untiled runs on the first corner, the middle and the last corner."""
    errors = []
    for start in 0, (side - REGION) // 8 * 4, (side - REGION) // 4 * 4:
        region = slice(start, side if side - start < REGION + 4 else start + REGION)
        sound = slice(BORDER if start else 0, None if region.stop == side else -BORDER)
        expected = net(image[:, :, region, region])[:, :, sound, sound]
        ours = result[:, :, region, region][:, :, sound, sound]
        errors.append(np.abs(ours - expected).max() / expected.max())
    return max(errors)


def main() -> None:
    parser = argparse.ArgumentParser(description="Segment a large image from disk to disk.")
    parser.add_argument("--side", type=int, default=16_000, help=f"at least {REGION}")
    parser.add_argument("--tile", type=int, default=512)
    parser.add_argument("--format", choices=["npy", "zarr"], default="npy")
    options = parser.parse_args()
    net = planer.read_net(ROOT / "examples" / "cells")

    def show(done: int, total: int) -> None:
        if done % 64 == 0 or done == total:
            print(f"tile {done} of {total}", flush=True)

    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        image = write_image(Path(folder, f"image.{options.format}"), options.side)
        out = Path(folder, f"nuclei.{options.format}")
        wall, cpu = time.perf_counter(), time.process_time()
        result = planer.run_tiled(net, image, options.tile, out=out, progress=show)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        error = worst_error(net, image, result, options.side)
    print(f"{options.side}x{options.side}: {wall:.0f} s ({cpu:.0f} s of CPU)")
    print(f"peak resident memory {peak / 1e6:.0f} MB; error {error:.1e}")
    sys.exit(0 if peak < MEMORY_LIMIT and error <= ERROR_LIMIT else "over the limit")


if __name__ == "__main__":
    main()
