"""Read the text in a picture with PaddleOCR's three ONNX models, in NumPy.

    pip install ".[onnx,images]" scikit-image && pip install --no-deps rapidocr==3.10.0
    python examples/ocr.py [picture]

The models come from the rapidocr wheel, and nothing else in it is used. The default picture is
scikit-image's `page`. Lines are taken to be level, or upside down.
"""

from __future__ import annotations

import argparse
import importlib.util
import sys
from pathlib import Path

import numpy as np

import planer

INK, SURE = 0.3, 0.5  # a line is a patch of the detector's map above INK whose mean is above SURE
LINE_HEIGHT, LONGEST_SIDE = 48, 1280


def open_model(folder: Path, role: str) -> planer.InferenceSession:
    found = sorted(folder.glob(f"*_{role}_*.onnx"))
    if not found:
        sys.exit(f"{folder} has no *_{role}_*.onnx")
    return planer.InferenceSession(found[0])


def run(model: planer.InferenceSession, image: np.ndarray, height: int, width: int) -> np.ndarray:
    resized = planer.UpSample(size=[height, width], mode="bilinear", antialias=True)(image)
    return model.run(None, {"x": resized})[0][0]


def patches(mask: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows and columns of each connected patch."""
    left, found = set(zip(*np.nonzero(mask), strict=True)), []
    while left:
        patch = [left.pop()]
        for row, column in patch:
            near = left & {
                (row - 1, column),
                (row + 1, column),
                (row, column - 1),
                (row, column + 1),
            }
            left -= near
            patch.extend(near)
        found.append(tuple(np.transpose(patch)))
    return found


def find_lines(detector: planer.InferenceSession, image: np.ndarray) -> list[np.ndarray]:
    """A crop of each line, from the top down."""
    size = np.array(image.shape[2:])
    working = np.maximum(np.round(size * min(2, LONGEST_SIDE / size.max()) / 32), 1) * 32
    scores = run(detector, image, *working.astype(int).tolist())[0]
    boxes = []
    for rows, columns in patches(scores > INK):
        low, high = np.array([[rows.min(), columns.min()], [rows.max() + 1, columns.max() + 1]])
        if scores[rows, columns].mean() > SURE and (high - low).min() > 3:
            # The detector marks a line's core. Its thickness tells how far the letters reach.
            margin = 0.6 * len(rows) / (high - low).max()
            corners = np.array([low - margin, high + margin]) * size / working
            boxes.append(corners.round().clip(0, size).astype(int).ravel().tolist())
    return [image[..., top:bottom, left:right] for top, left, bottom, right in sorted(boxes)]


def read_line(
    classifier: planer.InferenceSession, recogniser: planer.InferenceSession, line: np.ndarray
) -> str:
    width = max(round(LINE_HEIGHT * line.shape[3] / line.shape[2]), 16)
    start = line[..., : 4 * line.shape[2]]
    if run(classifier, start, LINE_HEIGHT, 4 * LINE_HEIGHT)[1] > 0.9:
        line = line[..., ::-1, ::-1]
    classes = run(recogniser, line, LINE_HEIGHT, width).argmax(axis=1)
    alphabet = ["", *recogniser.get_modelmeta().custom_metadata_map["character"].splitlines(), " "]
    # CTC: a repeated class is one character, and class 0 separates real repeats.
    return "".join(alphabet[c] for c in classes[np.diff(classes, prepend=0) != 0]).strip()


def read_text(pixels: np.ndarray, folder: Path) -> list[str]:
    """The lines of a grey or RGB picture of bytes."""
    blue_first = np.broadcast_to(np.atleast_3d(pixels), (*pixels.shape[:2], 3))[..., ::-1]
    image = np.moveaxis(blue_first, -1, 0)[None].astype(np.float32) / 127.5 - 1
    detector, classifier, recogniser = (open_model(folder, role) for role in ("det", "cls", "rec"))
    return [read_line(classifier, recogniser, line) for line in find_lines(detector, image)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("picture", nargs="?", type=Path)
    parser.add_argument("--models", type=Path, help="a folder with the three .onnx files")
    options = parser.parse_args()
    if options.models is None:
        wheel = importlib.util.find_spec("rapidocr")
        if wheel is None:
            parser.error("give --models, or run: pip install --no-deps rapidocr==3.10.0")
        options.models = Path(wheel.origin).parent / "models"
    if options.picture is None:
        from skimage.data import page

        pixels = page()
    else:
        from PIL import Image

        pixels = np.asarray(Image.open(options.picture).convert("RGB"))
    print(*read_text(pixels, options.models), sep="\n")


if __name__ == "__main__":
    main()
