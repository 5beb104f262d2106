"""From a file to a net's input: layout, channels, size and normalisation."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from planer._cli import _options
from planer._images import pictures as _pictures
from planer_core import Array, Graph, InputError, PlanerError
from planer_core._reports.shapes import sized
from planer_core._run.inputs import shape_problem
from planer_core._run.specializing import specialize

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_PERCENTILES = (1.0, 99.8)


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("preparing the input, in this order")
    add, sizes, numbers = group.add_argument, _options.sizes, _options.numbers
    add("--bgr", action="store_true", help="reverse the colour channels")
    add("--scale", type=numbers, metavar="F", help="multiply (default: pictures become 0 to 1)")
    add("--resize", type=sizes, metavar="N|HxW", help="resize the shorter side, or to this size")
    add("--crop", type=sizes, metavar="N|HxW", help="keep this much of the centre")
    add(
        "--normalize",
        choices=("imagenet", "minmax", "percentile", "standard"),
        help="by ImageNet's mean and deviation, or by each channel's own statistics",
    )
    add("--mean", type=numbers, metavar="M[,M...]", help="subtract: one value, or one a channel")
    add("--std", type=numbers, metavar="S[,S...]", help="divide: one value, or one a channel")


def check_options(options: argparse.Namespace) -> None:
    for name in "resize", "crop":
        if len(getattr(options, name) or ()) > 2:
            raise InputError(f"--{name} takes one size, or a height and a width")
    if 0 in (options.std or ()):
        raise InputError("--std cannot be 0")
    if options.normalize == "imagenet" and (options.mean or options.std):
        raise InputError("--normalize imagenet sets --mean and --std: give one or the other")


def read_array(path: Path) -> Array:
    """A `.npy` file, mapped into memory so that it may be larger than memory."""
    with path.open("rb") as file:
        if file.read(6) != b"\x93NUMPY":
            raise InputError("it is not a .npy file")
    try:
        return np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"it is damaged, or does not hold plain numbers ({error})") from None


class Preparer:
    """Reads files for one of a graph's inputs."""

    def __init__(self, graph: Graph, position: int, options: argparse.Namespace) -> None:
        self._graph, self._options = graph, options
        self._spec = graph.inputs[position]
        self._usual = self._spec.shape
        if self._usual is None or None in self._usual[1:2]:  # as in a net built by hand
            self._usual = sized(graph, None).graph.inputs[position].shape

    def read(self, path: Path) -> Array:
        options = self._options
        if path.suffix.lower() == ".npy":
            x = self._laid_out(read_array(path))
            names = "bgr", "scale", "resize", "crop", "normalize", "mean", "std"
            if not any(getattr(options, name) for name in names):
                return x
            x = x.astype(np.float32)
        else:
            x = self._picture(path)
        if options.bgr:
            x = x[:, ::-1]
        if options.scale:
            x *= _per_channel(options.scale, x, "--scale")
        if options.resize:
            x = _resized(x, options.resize)
        if options.crop:
            x = _cropped(x, options.crop)
        x = _normalized(x, options)
        fixed = (self._spec.shape or ())[-2:]
        is_image = x.ndim >= 4 and len(self._spec.shape or ()) == x.ndim
        if is_image and not options.tile and None not in fixed and fixed != x.shape[-2:]:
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
        if self._spec.shape is not None and shape_problem(self._spec.shape, shape):
            return False
        try:
            if len(self._graph.inputs) == 1:
                specialize(self._graph, [shape])
        except PlanerError:
            return False
        return True

    def _picture(self, path: Path) -> Array:
        pixels, has_alpha = _pictures.read_picture(path)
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
        if pixels.dtype.kind in "iu" and wants_floats and not self._options.scale:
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
    library = _pictures.pillow()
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


def _normalized(x: Array, options: argparse.Namespace) -> Array:
    mean, std = _IMAGENET if options.normalize == "imagenet" else (options.mean, options.std)
    if options.normalize not in (None, "imagenet"):
        over: dict[str, Any] = {"axis": tuple(range(min(2, x.ndim - 1), x.ndim)), "keepdims": True}
        if options.normalize == "standard":
            offset, spread = x.mean(**over), x.std(**over)
        else:
            limits = _PERCENTILES if options.normalize == "percentile" else (0.0, 100.0)
            offset, high = np.percentile(x, limits, **over).astype(np.float32)
            spread = high - offset
        x = (x - offset) / np.where(spread > 0, spread, np.float32(1))
    option = "--normalize imagenet" if options.normalize == "imagenet" else ""
    if mean:
        x -= _per_channel(mean, x, option or "--mean")
    if std:
        x /= _per_channel(std, x, option or "--std")
    return x
