"""What the task gives: a table, with the label image and the outlines behind it."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_tools._files import protect_inputs
from planer_tools._images import Image, name_and_suffix, write_image, write_npz
from planer_tools._images.lazy import blocks, everything, part_of
from planer_tools._recipes.tables import Row, is_table, new_table

_YELLOW = 255, 200, 0
_DRAWN = ("png", "jpg", "jpeg")
_SAMPLES = 1 << 18  # are enough to choose a drawing's brightness


class Found(list[Row]):
    """A row for each object. `image` has their labels, with the stack's axes and calibration."""

    def __init__(
        self, rows: Iterable[Row], columns: Sequence[str], file: str, image: Image, picture: Image
    ) -> None:
        super().__init__(rows)
        self.columns, self.file, self.image, self._picture = columns, file, image, picture

    def __reduce__(self) -> tuple[Any, ...]:
        lazy = self.image, self._picture
        images = (replace(x, pixels=np.asarray(x), indices=None) for x in lazy)
        return Found, (list(self), self.columns, self.file, *images)

    @cached_property
    def labels(self) -> Array:
        return np.asarray(self.image)

    def outlines(self, step: int = 1) -> Array:
        """Every `step`th pixel of the first plane, brightened, with its objects outlined in RGB."""
        labels, grey = (_first_plane(x, step) for x in (self.image, self._picture))
        some = grey.ravel()[:: grey.size // _SAMPLES | 1].astype(np.float32)
        some = some[np.isfinite(some)]
        low, high = np.percentile(some, (0, 99.9)).tolist() if len(some) else (0, 1)
        grey = np.nan_to_num((grey.astype(np.float32) - low) / (high - low or 1)).clip(0, 1)
        shown = np.repeat((np.sqrt(grey) * 255).astype(np.uint8)[..., None], 3, 2)
        near = np.pad(labels, 1)
        for other in near[:-2, 1:-1], near[2:, 1:-1], near[1:-1, :-2], near[1:-1, 2:]:
            shown[(labels > 0) & (labels != other)] = _YELLOW
        return shown

    def save(self, path: str | os.PathLike[str]) -> None:
        """By the suffix: the table, the outlines as PNG or JPEG, or else the labels."""
        path = Path(path)
        protect_inputs([Path(self.file)], [path])
        if is_table(path):
            with new_table() as table:
                table.add([{"file": self.file} | row for row in self])
                table.write(path, self.columns)
        elif (suffix := name_and_suffix(path)[1]) == "npz":
            write_npz(path, {"labels": self.labels})
        elif suffix not in _DRAWN:
            write_image(path, self.image)
        elif any(size > 1 for size in self.image.shape[:-2]):
            raise InputError("outlines are drawn on one plane: write a stack's labels to .tif")
        else:
            write_image(path, self.outlines())


def _first_plane(image: Image, step: int) -> Array:
    """The brightest of its first three channels."""
    counts = [min(n, 3 if axis == "C" else 1) for axis, n in list(image.sizes.items())[:-2]]
    plane = np.empty(image.shape[-2:], image.pixels.dtype)
    for where in blocks(everything(plane.shape)):
        block = part_of(image.pixels, (*everything(tuple(counts)), *where))
        plane[where] = block.reshape(-1, *block.shape[-2:]).max(0)
    return plane[::step, ::step]
