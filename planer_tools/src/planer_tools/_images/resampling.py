"""Resizes planes with Pillow, whose filters are those that models are trained with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core import Array
from planer_layers_basic.engines import run_on_threads
from planer_tools._images.file_types.pictures import STRIP_PIXELS, pillow

_TALLEST = 100  # times its width. Beyond that, Pillow resizes a picture's columns first.


def resampled(planes: Array, size: Sequence[int], method: str, dtype: np.dtype[Any]) -> Array:
    """Planes of shape (count, height, width) at another size, computed in uint8 or float32.

    Pillow resizes the rows and then the columns. So the rows of a large picture can go first in
    strips, which stay in the cache and are shared among threads, and the result is the same.
    """
    library, (count, height, width) = pillow(), planes.shape
    kernel = library.Resampling[method.upper()]

    def resize(x: Array, rows: int) -> Array:
        def picture(pixels: Array) -> Array:
            given = library.fromarray(np.ascontiguousarray(pixels, dtype))
            return np.asarray(given.resize((size[1], rows), kernel))

        if dtype == np.uint8 and count == 3 and x.strides[0] == 1:  # RGB takes one pass, not three
            return picture(x.transpose(1, 2, 0)).transpose(2, 0, 1)
        return np.stack(list(map(picture, x)))

    if height * width > 2 * STRIP_PIXELS and width > size[1] and height <= _TALLEST * size[1]:
        strips = np.array_split(planes, min(height, height * width // STRIP_PIXELS), axis=1)

        def narrow(n: int) -> None:
            strips[n] = resize(strips[n], strips[n].shape[1])

        run_on_threads(narrow, range(len(strips)))
        planes = np.concatenate(strips, axis=1)
    return resize(planes, size[0])
