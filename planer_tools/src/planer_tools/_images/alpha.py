"""What opacity does to a picture's colours."""

from dataclasses import replace

import numpy as np

from planer_core import Array
from planer_tools._images.image import Image
from planer_tools._images.lazy import blocks, everything, mapped, part_of

_GROUND_SHARE = 0.05  # of clear pixels
_LIGHT_DRAWING = 0.75  # of white


def _like(values: Array, dtype: np.dtype[np.generic]) -> Array:
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def unpremultiplied(image: Image) -> Image:
    """From colours that were stored times their opacity."""
    axis, white = image.axes.index("S"), image.white or 1

    def straight(x: Array) -> Array:
        colour, alpha = np.split(x.astype(np.float32), [-1], axis)
        colour = colour * white / np.where(alpha > 0, alpha, white)
        return _like(
            np.concatenate([colour.clip(None, image.white or np.inf), alpha], axis), x.dtype
        )

    return replace(image, pixels=mapped(image.pixels, straight, axis))


def on_its_ground(image: Image) -> Image:
    """An image of N and C first, with a transparent ground made white, or black if it is light.

    A picture without such a ground keeps its colours, as in the libraries that models are trained
    with. Some programs leave alpha at 0 all over.
    """
    x, white = image.pixels, image.white or 1
    clear, count, light, cover = 0, 0, 0.0, 0.0
    extremes = []
    for where in blocks(everything(x.shape), whole_axis=1):
        block = np.moveaxis(part_of(x, where), 1, 0).reshape(x.shape[1], -1)
        alpha = block[-1].astype(np.float32)
        clear, count = clear + int((alpha == 0).sum()), count + len(alpha)
        light += float((block[:-1].mean(0, np.float32) * alpha).sum())
        cover += float(alpha.sum())
        extremes += [block.min(1), block.max(1)]
    *colours_vary, alpha_varies = (np.array(extremes) != extremes[0]).any(0)
    if not alpha_varies or (any(colours_vary) and clear < _GROUND_SHARE * count):
        return image
    ground = 0 if light > _LIGHT_DRAWING * white * cover else white

    def laid(x: Array) -> Array:
        colour, alpha = np.split(x.astype(np.float32), [-1], 1)
        return _like(
            np.concatenate([ground + (colour - ground) * alpha / white, alpha], 1), x.dtype
        )

    return replace(image, pixels=mapped(x, laid))
