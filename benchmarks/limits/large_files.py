"""Report the peak memory of `planer run`, with no flag for tiles, on two large files.

    python benchmarks/limits/large_files.py [slide] [stack] [--side 20000]

`slide` is an OME-Zarr image, normalised by its percentiles and run through one convolution into
another OME-Zarr. `stack` is a 120x256x256 ImageJ stack through the demo's U-Net. The files go in a
temporary folder under build/. It fails past 500 MB, or if a sample of the result is wrong.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
import zarr
from PIL import Image

import planer

ROOT = Path(__file__).resolve().parents[2]
MEMORY_LIMIT, ERROR_LIMIT = 500e6, 3e-4
PICTURE = np.asarray(Image.open(ROOT / "examples" / "nuclei.png"))


def peak_of_run(*arguments: object) -> float:
    """In bytes. A child's peak counts its parent's memory, so a small process stands between."""
    command = [sys.executable, "-m", "planer", "run", "--quiet", *map(str, arguments)]
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", measure, *command]))
    return peak * (1 if sys.platform == "darwin" else 1024)


def slide(folder: Path, side: int) -> tuple[float, np.ndarray, np.ndarray]:
    group = zarr.open_group(folder / "slide.zarr", mode="w")
    image = group.create_array("0", shape=(side, side), chunks=(1024, 1024), dtype="u1")
    band = np.tile(PICTURE, (2, -(-side // 512)))[:, :side]
    counts = np.zeros(256, np.int64)
    for top in range(0, side, len(band)):
        image[top : top + len(band)] = rows = band[: side - top]
        counts += np.bincount(rows.ravel(), minlength=256)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [0.5, 0.5]}]}
    group.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": [level]}]}
    net = planer.Net().load_json([("blur", "conv", (1, 1, 3, 1))], [("x", ["blur"], "y")])
    net.load_weights(np.random.default_rng(0).random(10))
    net.save(folder / "blur")

    out = folder / "y.zarr"
    peak = peak_of_run(folder / "blur", folder / "slide.zarr", "--normalize=percentile", "-o", out)
    low, high = np.searchsorted(counts.cumsum(), np.multiply([0.01, 0.998], side**2))
    expected = net((image[-800:, -800:][None, None] - low) / (high - low))[0, 0, 1:, 1:]
    return peak, zarr.open_array(out / "0")[-799:, -799:], expected


def stack(folder: Path, side: int) -> tuple[float, np.ndarray, np.ndarray]:
    slices = np.stack([PICTURE[k : k + 256, 2 * k : 2 * k + 256] for k in range(120)])
    tifffile.imwrite(folder / "stack.tif", slices, imagej=True, metadata={"axes": "ZYX"})
    model, out = ROOT / "examples" / "cells", folder / "y.tif"
    peak = peak_of_run(model, folder / "stack.tif", "--raw", "--scale=1", "-o", out)
    return peak, tifffile.imread(out)[-3:], planer.read_net(model)(slices[-3:, None])[:, 0]


def main() -> None:
    cases = {"slide": slide, "stack": stack}
    parser = argparse.ArgumentParser(description="Measure the memory that large files need.")
    parser.add_argument("cases", nargs="*", default=list(cases), help="slide, stack or both")
    parser.add_argument("--side", type=int, default=20_000, help="of the slide, at least 800")
    options, is_over = parser.parse_args(), False
    (ROOT / "build").mkdir(exist_ok=True)
    for name in options.cases:
        with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
            peak, ours, expected = cases[name](Path(folder), options.side)
        error = np.abs(ours - expected).max() / np.abs(expected).max()
        print(f"{name}: peak resident memory {peak / 1e6:.0f} MB; error {error:.1e}", flush=True)
        is_over |= not (peak < MEMORY_LIMIT and error <= ERROR_LIMIT)
    sys.exit("over the limit" if is_over else 0)


if __name__ == "__main__":
    main()
