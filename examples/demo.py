"""Find the cell nuclei in a microscope picture with a small trained U-Net, on NumPy alone.

    python examples/demo.py [PICTURE] [-o RESULT.png]

The model comes from train_cells.py. It expects bright nuclei, 12 to 30 pixels wide, on a dark
background. The default picture, nuclei.png, is from the 2018 Data Science Bowl: image set
BBBC038v1 of the Broad Bioimage Benchmark Collection (Caicedo et al., Nature Methods 16, 2019), CC0.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

import planer

HERE = Path(__file__).resolve().parent


def read_grey(picture: Image.Image) -> np.ndarray:
    """Grey levels from 0 to 255, to draw on. Pillow would clip those of a deeper picture."""
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] not in "IF":
        return np.asarray(picture.convert("L"))
    levels = np.asarray(picture, np.float32)
    return (levels * (255 / (np.percentile(levels, 99.5) or 1))).clip(0, 255).astype(np.uint8)


def draw(grey: np.ndarray, inside: np.ndarray) -> Image.Image:
    """The picture, brightened, beside a copy with the nuclei outlined."""
    shown = np.repeat((np.sqrt(grey / 255) * 255).astype(np.uint8)[..., None], 3, axis=2)
    grown = np.asarray(Image.fromarray(inside.astype(np.uint8)).filter(ImageFilter.MaxFilter(3)))
    marked = shown.copy()
    marked[inside] = 0.7 * shown[inside] + (0, 70, 70)
    marked[(grown > 0) & ~inside] = (255, 200, 0)
    return Image.fromarray(np.hstack([shown, marked]))


def main() -> None:
    parser = argparse.ArgumentParser(description="Find the cell nuclei in a picture.")
    parser.add_argument("picture", nargs="?", type=Path, default=HERE / "nuclei.png")
    parser.add_argument("-o", "--output", type=Path, default=HERE.parent / "build" / "demo.png")
    options = parser.parse_args()
    if options.output.resolve() == options.picture.resolve():
        parser.error("the result would overwrite the picture")
    try:
        picture = Image.open(options.picture)
        grey = read_grey(picture)
    except OSError as error:
        parser.error(str(error))

    net = planer.read_net(HERE / "cells")
    start = time.perf_counter()
    inside = planer.predict(net, picture, threshold=0.5)[0, 0]
    seconds = time.perf_counter() - start

    options.output.parent.mkdir(parents=True, exist_ok=True)
    draw(grey, inside).save(options.output)
    height, width = grey.shape
    print(f"Segmented {options.picture.name} ({width}x{height}) in {seconds:.2f} s.")
    print(f"Nuclei cover {inside.mean():.0%} of it. The result is in {options.output.resolve()}")


if __name__ == "__main__":
    main()
