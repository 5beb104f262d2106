"""Turn a plate of pictures into a table of objects, beside the same job done by hand.

    python benchmarks/vision/plate.py [--count 96] [--side 2048] [--rounds 1]

Each picture is an OME-TIFF of two 16-bit channels. The net only passes its input on, so the times
are those of reading, thresholding, labelling, measuring and writing, each in a process of its own,
start included. It fails if the tables differ, if Planer is slower than scikit-image, or if its peak
memory on the whole plate is over a tenth above that on an eighth of it.
"""

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tifffile

ROOT = Path(__file__).resolve().parents[2]
PIXEL, THRESHOLD, MIN_SIZE = 0.65, 2700, 30
COLUMNS = "area", "centroid_y", "centroid_x", "mean_GFP"


def write_plate(folder, count, side):
    from PIL import Image

    import planer
    from planer_core import Builder, Value

    builder, x = Builder(), Value("x", (1, 1, None, None))
    graph = builder.graph([x], [builder.add(planer.Identity(), x)])
    planer.Net.from_graph(graph).save(folder / "net.planer")
    sample = np.asarray(Image.open(ROOT / "examples" / "nuclei.png")).astype(np.uint16) * 16 + 2000
    field, rng = np.tile(sample, [side // len(sample) + 2] * 2), np.random.default_rng(0)
    about = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    about |= {"PhysicalSizeX": PIXEL, "PhysicalSizeY": PIXEL}
    for well in range(count):
        top, left = rng.integers(len(sample), size=2)
        dapi = field[top : top + side, left : left + side]
        tifffile.imwrite(folder / f"{well:03}.ome.tif", [dapi, dapi.T // 2], metadata=about)


def with_scikit_image(dapi, gfp):
    from skimage import measure

    wanted = "area", "centroid", "intensity_mean"
    table = measure.regionprops_table(measure.label(dapi > THRESHOLD), gfp, wanted)
    return table.values()


def with_opencv(dapi, gfp):
    import cv2

    mask = dapi > THRESHOLD
    _, labels, stats, centres = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    areas = stats[1:, cv2.CC_STAT_AREA]
    return areas, centres[1:, 1], centres[1:, 0], np.bincount(labels[mask], gfp[mask])[1:] / areas


PEERS = {"scikit-image": with_scikit_image, "OpenCV": with_opencv}


def by_hand(peer, out, paths):
    with open(out, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file", *COLUMNS])
        for path in paths:
            with tifffile.TiffFile(path) as tiff:
                pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
                table = np.stack(list(PEERS[peer](*tiff.asarray())), 1)
            step = pixels["PhysicalSizeX"]
            rows = table[table[:, 0] >= MIN_SIZE] * [step**2, step, step, 1]
            writer.writerows([path, *row] for row in rows.tolist())


def measured(*command):
    """Seconds, and the peak memory in MB."""
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)]).pid, 0)
    if status:
        sys.exit(f"{command[:3]} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def values(path):
    """In an order that does not depend on the labels."""
    with path.open() as file:
        rows = [[float(row[name]) for name in COLUMNS] for row in csv.DictReader(file)]
    return np.sort(rows, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"count": 96, "side": 2048, "rounds": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as scratch:
        folder = Path(scratch)
        # A child's peak memory starts from its parent's, so the parent holds no picture.
        measured(__file__, "write", folder, options.count, options.side)
        paths = sorted(folder.glob("*.tif"))
        flags = f"--channels DAPI --scale 1 --threshold {THRESHOLD} --min-size {MIN_SIZE}"
        ours = ["-m", "planer", "run", folder / "net.planer", "-q", "--measure=GFP", *flags.split()]
        commands = {"Planer": [*ours, "-o"]} | {peer: [__file__, peer] for peer in PEERS}
        few = measured(*ours, "-o", folder / "few.csv", *paths[: max(2, len(paths) // 8)])[1]
        runs = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                runs[name].append(measured(*command, folder / f"{name}.csv", *paths))
        tables = {name: values(folder / f"{name}.csv") for name in commands}
    best = {name: min(each) for name, each in runs.items()}
    for name, (seconds, memory) in best.items():
        print(f"{name:12} {seconds:6.2f} s {memory:5.0f} MB {len(tables[name]):9,} objects")
        np.testing.assert_allclose(tables[name], tables["Planer"], rtol=1e-9)
    print(f"Planer on an eighth of the files: {few:.0f} MB")
    return int(best["Planer"][0] > best["scikit-image"][0] or best["Planer"][1] > 1.1 * few)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, count, side]:
            write_plate(Path(folder), int(count), int(side))
        case [peer, out, *paths] if peer in PEERS:
            by_hand(peer, out, paths)
        case _:
            sys.exit(main())
