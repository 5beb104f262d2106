"""From a file to a net's input: layout, channels, size and normalisation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from planer._images.reading import pillow, read_array, read_picture
from planer_core import Array, Graph, InputError, PlanerError, Shape, Value, check_shape
from planer_core.tools import specialize, with_shapes

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_PERCENTILES = (1.0, 99.8)


@dataclass(frozen=True)
class Preparation:
    """What is done to an input, in this order. Each field is an option of `planer run`."""

    bgr: bool = False
    scale: tuple[float, ...] | None = None
    resize: Shape | None = None
    crop: Shape | None = None
    normalize: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None

    def __post_init__(self) -> None:
        for name in "resize", "crop":
            if len(getattr(self, name) or ()) > 2:
                raise InputError(f"--{name} takes one size, or a height and a width")
        if 0 in (self.std or ()):
            raise InputError("--std cannot be 0")
        if self.normalize == "imagenet" and (self.mean or self.std):
            raise InputError("--normalize imagenet sets --mean and --std: give one or the other")

    def applied(self, x: Array) -> Array:
        """The prepared array. `x` is float32, and may be overwritten."""
        if self.bgr:
            x = x[:, ::-1]
        if self.scale:
            x *= _per_channel(self.scale, x, "--scale")
        if self.resize:
            x = _resized(x, self.resize)
        if self.crop:
            x = _cropped(x, self.crop)
        return _normalized(x, self)


class Preparer:
    """Reads files for one of a graph's inputs."""

    def __init__(self, graph: Graph, spec: Value, steps: Preparation, is_tiled: bool) -> None:
        self._graph, self._spec, self._steps, self._is_tiled = graph, spec, steps, is_tiled
        self._usual = spec.shape
        if self._usual is None or None in self._usual[1:2]:  # as in a net built by hand
            self._usual = with_shapes(graph).inputs[graph.inputs.index(spec)].shape

    def read(self, path: Path) -> Array:
        if path.suffix.lower() == ".npy":
            x = self._laid_out(read_array(path))
            if self._steps == Preparation():
                return x
            x = self._steps.applied(x.astype(np.float32))
        else:
            x = self._steps.applied(self._picture(path))
        fixed = (self._spec.shape or ())[-2:]
        is_image = x.ndim >= 4 and len(self._spec.shape or ()) == x.ndim
        if is_image and not self._is_tiled and None not in fixed and fixed != x.shape[-2:]:
            raise InputError(
                f"it is {x.shape[-2]}x{x.shape[-1]}, and the model takes one size: "
                f"add --resize {fixed[0]}x{fixed[1]}"
            )
        return x

    def _laid_out(self, array: Array) -> Array:
        """The array as it is, or with the batch and channel axes that it plainly lacks."""
        expected = self._spec.shape or (self._usual and (None,) * len(self._usual))
        if not expected or not 0 < len(expected) - array.ndim <= 2 or self._accepts(array.shape):
            return array
        choices = [array[(None,) * (len(expected) - array.ndim)]]
        if array.ndim == len(expected) - 1 >= 3:
            choices += [np.moveaxis(array, -1, 0)[None]]
        return next((x for x in choices if self._accepts(x.shape)), choices[0])

    def _accepts(self, shape: tuple[int, ...]) -> bool:
        try:
            if self._spec.shape is not None:
                check_shape(shape, self._spec.shape)
            if len(self._graph.inputs) == 1:
                specialize(self._graph, [shape])
        except PlanerError:
            return False
        return True

    def _picture(self, path: Path) -> Array:
        pixels, has_alpha = read_picture(path)
        usual = self._usual or (None,) * 4
        if len(usual) not in (4, 5):
            raise InputError(f"the model takes {len(usual)} axes, not pictures: give a .npy file")
        own = pixels.shape[1] - has_alpha
        wanted = usual[1] or own
        is_free = self._spec.shape is None or self._spec.shape[1] is None
        sizes = pixels.shape[2:] if len(usual) == 4 else (len(pixels), *pixels.shape[2:])
        as_it_is = (1, own, *(guess or size for guess, size in zip(usual[2:], sizes, strict=True)))
        if is_free and wanted != own and self._accepts(as_it_is):
            wanted = own
        x = pixels[:, : own + (has_alpha and wanted == own + 1 != 3)].astype(np.float32)
        wants_floats = self._spec.dtype is None or self._spec.dtype.kind == "f"
        if pixels.dtype.kind in "iu" and wants_floats and not self._steps.scale:
            x /= np.iinfo(pixels.dtype).max
        if (own, wanted) == (3, 1):
            x = np.einsum("nchw,c->nhw", x, _LUMA)[:, None]
            x = x if wants_floats else x.round()
        elif (own, wanted) == (1, 3):
            x = x.repeat(3, 1)
        elif x.shape[1] != wanted:
            raise InputError(f"it has {own} channel(s), and the model takes {wanted}")
        return x.swapaxes(0, 1)[None] if len(usual) == 5 else x


def _per_channel(values: tuple[float, ...], x: Array, option: str) -> Array:
    channels = x.shape[1] if x.ndim > 1 else 1
    if len(values) not in (1, channels):
        raise InputError(f"{option} has {len(values)} values, for {channels} channel(s)")
    return np.array(values, np.float32).reshape(-1, *[1] * (x.ndim - 2))


def _resized(x: Array, size: tuple[int, ...]) -> Array:
    """Bilinear with antialiasing, and the rounding of sizes, as in torchvision."""
    library = pillow()
    if len(size) == 1:
        size = tuple(side * size[0] // min(x.shape[-2:]) for side in x.shape[-2:])
    planes = [
        library.fromarray(np.ascontiguousarray(plane)).resize(size[::-1], library.BILINEAR)
        for plane in x.reshape(-1, *x.shape[-2:])
    ]
    return np.stack([np.asarray(plane) for plane in planes]).reshape(*x.shape[:-2], *size)


def _cropped(x: Array, size: tuple[int, ...]) -> Array:
    height, width = size[0], size[-1]
    if height > x.shape[-2] or width > x.shape[-1]:
        raise InputError(f"it is {x.shape[-2]}x{x.shape[-1]}, too small to crop {height}x{width}")
    top, left = round((x.shape[-2] - height) / 2), round((x.shape[-1] - width) / 2)
    return x[..., top : top + height, left : left + width]


def _normalized(x: Array, steps: Preparation) -> Array:
    mean, std = _IMAGENET if steps.normalize == "imagenet" else (steps.mean, steps.std)
    if steps.normalize not in (None, "imagenet"):
        over: dict[str, Any] = {"axis": tuple(range(min(2, x.ndim - 1), x.ndim)), "keepdims": True}
        if steps.normalize == "standard":
            offset, spread = x.mean(**over), x.std(**over)
        else:
            limits = _PERCENTILES if steps.normalize == "percentile" else (0.0, 100.0)
            offset, high = np.percentile(x, limits, **over).astype(np.float32)
            spread = high - offset
        x = (x - offset) / np.where(spread > 0, spread, np.float32(1))
    option = "--normalize imagenet" if steps.normalize == "imagenet" else ""
    if mean:
        x -= _per_channel(mean, x, option or "--mean")
    if std:
        x /= _per_channel(std, x, option or "--std")
    return x
