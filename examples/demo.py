"""Find the cell nuclei in a microscope picture with a small trained U-Net, on NumPy alone.

    python examples/demo.py [PICTURE] [-o OUTLINES.png | LABELS.tif | TABLE.csv]

The model comes from train_cells.py. It expects bright nuclei, 12 to 30 pixels wide, on a dark
background. The default picture, nuclei.png, is from the 2018 Data Science Bowl: image set
BBBC038v1 of the Broad Bioimage Benchmark Collection (Caicedo et al., Nature Methods 16, 2019), CC0.
"""

import argparse
import time
from pathlib import Path

import planer

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the cell nuclei in a picture.")
    parser.add_argument("picture", nargs="?", type=Path, default=HERE / "nuclei.png")
    parser.add_argument("-o", "--output", type=Path, default=HERE.parent / "build" / "demo.png")
    options = parser.parse_args()
    net = planer.read_net(HERE / "cells")
    try:
        start = time.perf_counter()
        found = planer.predict(net, options.picture, objects=True)
        seconds = time.perf_counter() - start
        found.save(options.output)
    except planer.PlanerError as error:
        parser.error(str(error))

    print(f"Found {len(found)} nuclei in {options.picture.name} in {seconds:.2f} s.")
    print(f"They cover {(found.labels > 0).mean():.0%} of it. See {options.output.resolve()}")


if __name__ == "__main__":
    main()
