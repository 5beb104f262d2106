"""The page's Python, which runs in Pyodide: from a picture's pixels to the same, outlined."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import planer

LUMINANCE = np.float32([0.299, 0.587, 0.114])
YELLOW = 255, 200, 0

net = planer.read_net(Path(__file__).with_name("cells"))


def outline(
    pixels: Any, width: int, height: int, compiled: bool, progress: Callable[[int, int], None]
) -> dict[str, Any]:
    """`pixels` is the JavaScript array of a canvas, which receives the drawing."""
    colours = np.frombuffer(pixels.to_bytes(), np.uint8).reshape(height, width, 4).copy()
    grey = colours[..., :3] @ LUMINANCE
    planer.optimizers_off(*([] if compiled else ["native"]))
    start = time.perf_counter()
    inside = planer.run_tiled(net, grey[None, None], progress=progress)[0, 0] > 0.5
    seconds = time.perf_counter() - start

    padded = np.pad(inside, 1)
    near = padded[:-2, 1:-1] | padded[2:, 1:-1] | padded[1:-1, :-2] | padded[1:-1, 2:]
    colours[..., :3] = np.sqrt(grey / 255)[..., None] * 255  # dim nuclei become visible
    colours[..., 3] = 255
    colours[near & ~inside, :3] = YELLOW
    pixels.assign(colours.reshape(-1))
    return {"seconds": seconds, "covered": float(inside.mean())}
