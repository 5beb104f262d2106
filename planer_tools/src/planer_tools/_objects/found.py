"""What the task gives: a table, with the label image and the outlines behind it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_tools._images import Image
from planer_tools._images.lazy import blocks, everything, part_of
from planer_tools._images.statistics import percentiles

_YELLOW = 255, 200, 0


class Found(list[dict[str, Any]]):
    """A row for each object. `image` has their labels, with the stack's axes and calibration."""

    def __init__(self, rows: Iterable[dict[str, Any]], image: Image, picture: Image) -> None:
        super().__init__(rows)
        self.image, self._picture = image, picture

    def __reduce__(self) -> tuple[Any, ...]:
        images = (
            replace(x, pixels=np.asarray(x), indices=None) for x in (self.image, self._picture)
        )
        return Found, (list(self), *images)

    @cached_property
    def labels(self) -> Array:
        return np.asarray(self.image)

    def outlines(self, step: int = 1) -> Array:
        """Every `step`th pixel of the brightened picture as RGB, with the objects outlined."""
        if any(n > 1 for n in self.image.shape[:-2]):
            raise InputError("outlines are drawn on one plane: write a stack's labels to .tif")
        x = self._picture.pixels
        labels = self.image.to_array(self.image.axes[-2:])[::step, ::step]
        grey = np.empty(x.shape[-2:], np.float32)
        for where in blocks(everything(x.shape), whole_axis=1):
            grey[where[-2:]] = part_of(x, where)[0, :3].max(0)
        grey = grey[::step, ::step]
        [low], [high] = percentiles(lambda: [grey.reshape(1, -1)], 1, (0, 99.9))
        grey = np.nan_to_num((grey - float(low)) / (float(high - low) or 1)).clip(0, 1)
        shown = np.repeat((np.sqrt(grey) * 255).astype(np.uint8)[..., None], 3, 2)
        near = np.pad(labels, 1)
        for other in near[:-2, 1:-1], near[2:, 1:-1], near[1:-1, :-2], near[1:-1, 2:]:
            shown[(labels > 0) & (labels != other)] = _YELLOW
        return shown
