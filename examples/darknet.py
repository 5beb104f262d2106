"""Finds objects in a picture with your own Darknet model, and draws them. Needs Pillow.

python examples/darknet.py yolov3.cfg dog.jpg --names coco.names
"""

import argparse
import sys
from pathlib import Path

from PIL import Image

from planer import PlanerError, read_net
from planer_layers_detection import Detector, draw_detections


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", help="the model's .cfg file")
    parser.add_argument("picture")
    parser.add_argument("--weights", help="default: the .weights file beside the .cfg")
    parser.add_argument("--names", type=Path, help="a text file with one class name a line")
    parser.add_argument("--size", type=int, help="the net's input size; default: the .cfg's")
    parser.add_argument("--threshold", type=float, default=0.25, help="the lowest score to show")
    parser.add_argument("--output", default="detections.png", help="default: %(default)s")
    given = parser.parse_args()

    names = given.names.read_text("utf-8-sig").splitlines() if given.names else None
    picture = Image.open(given.picture)
    detect = Detector(
        read_net(given.cfg, weights=given.weights), given.size, score_threshold=given.threshold
    )
    found = detect(picture)
    Image.fromarray(draw_detections(picture, found, names)).save(given.output)
    for box, score, label in zip(*found, strict=True):
        corners = " ".join(f"{value:.0f}" for value in box)
        print(f"{names[label] if names else label}: {score:.0%} at {corners}")
    print(f"Drew {len(found.boxes)} boxes in {given.output}")


if __name__ == "__main__":
    try:
        main()
    except (PlanerError, OSError) as error:
        sys.exit(f"error: {error}")
