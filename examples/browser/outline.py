"""The page's Python, which runs in Pyodide: from a file to outlines and a table of its nuclei."""

import math
import struct
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

import planer
from planer_tools import chosen_task

MOST_PIXELS = 16_000_000
WIDEST_PREVIEW = 16_000  # browsers draw nothing that is much wider

net = planer.read_net(Path(__file__).with_name("cells"))


def check_size(*sides: int) -> None:
    if math.prod(sides) > MOST_PIXELS:
        size = "x".join(map(str, sides))
        raise planer.InputError(f"it is {size}, and this page takes 16 million pixels")


def read(content: bytes, shape: list[int]) -> Any:
    """A TIFF, a PNG, or the pixels of this shape that the browser decoded."""
    if shape:
        check_size(*shape)
        return np.frombuffer(content, np.uint8).reshape(*shape, 4)
    if content.startswith(b"\x89PNG"):  # Planer's reader for it needs Pillow, which has no wheel
        try:
            check_size(*struct.unpack(">II", content[16:24]))
            return imagecodecs.png_decode(content)
        except (imagecodecs.PngError, struct.error) as error:
            raise planer.InputError(f"it is damaged ({error})") from error
    Path("picture.tif").write_bytes(content)
    image = planer.read_image("picture.tif", lazy=True)
    check_size(*(size for axis, size in image.sizes.items() if axis not in "CS"))
    return image


def outline(request: Any, progress: Callable[[int, int], None]) -> dict[str, Any]:
    planer.optimizers_off(*([] if request.compiled else ["native"]))
    task = chosen_task(net, {"objects": True, "channels": request.channel.strip() or None})
    task.progress = progress
    try:
        picture = read(request.content.to_bytes(), list(request.shape))
        start = time.perf_counter()
        found = task.predict(picture)
        seconds = time.perf_counter() - start
    except planer.PlanerError as error:
        return {"problem": str(error).removeprefix("picture.tif: ")}

    found.file = request.name
    found.save("nuclei.csv")
    # A picture that the browser shrinks loses its thin outlines, so they are drawn at its size.
    *stack, height, width = found.image.shape
    step = math.ceil(max(min(height, width) / request.room, max(height, width) / WIDEST_PREVIEW))
    return {
        "count": len(found),
        "planes": math.prod(stack),
        "covered": int(np.count_nonzero(found.labels)) / found.labels.size,
        "seconds": seconds,
        "table": Path("nuclei.csv").read_bytes(),
        "outlines": imagecodecs.png_encode(found.outlines(), level=1),
        "preview": imagecodecs.png_encode(found.outlines(step), level=1),
    }
