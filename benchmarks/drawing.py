"""Times the drawing of ESRGAN, and with --docs redraws the pictures in docs/images.

python benchmarks/drawing.py [--docs]
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torchvision

import planer
import reference_models

IMAGES = Path(__file__).resolve().parents[1] / "docs" / "images"
TARGET_SECONDS = 10


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--docs", action="store_true")
    if parser.parse_args().docs:
        for name, model, shape in (
            ("unet", reference_models.UNet(), (1, 1, 256, 256)),
            ("resnet18", torchvision.models.resnet18(), (1, 3, 224, 224)),
            ("yolov3", reference_models.YOLOv3(), (1, 3, 416, 416)),
        ):
            net = planer.torch2planer(model, None, torch.rand(*shape[:2], 64, 64), verify=False)
            net.show(IMAGES / f"{name}.svg", shape)
        return 0

    with tempfile.TemporaryDirectory() as folder:
        model, example, slowest = Path(folder, "esrgan"), torch.rand(1, 3, 8, 8), 0.0
        net = planer.torch2planer(reference_models.ESRGAN(), model, example, verify=False)
        for suffix in "svg", "png":
            start = time.perf_counter()
            command = [sys.executable, "-m", "planer", "show", model, "-o", f"{model}.{suffix}"]
            subprocess.run(command, check=True)
            seconds = time.perf_counter() - start
            slowest = max(slowest, seconds)
            print(f"planer show, {len(net.layers)} layers, {suffix}: {seconds:.1f} s")
    return int(slowest >= TARGET_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
