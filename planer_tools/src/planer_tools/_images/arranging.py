"""Brings an image's axes and channels into the form that one of a model's inputs takes."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from planer_core import Array, Graph, InputError, PlanerError, Shape, check_shape
from planer_layers_basic.graphs import shapes_of
from planer_tools._errors import option
from planer_tools._images.alpha import on_its_ground
from planer_tools._images.image import UNNAMED, Image
from planer_tools._images.lazy import mapped, regrouped, taken
from planer_tools._images.opening import listed_channels
from planer_tools._tiling.exact import measure_locally
from planer_tools._tiling.frame import spatial_axes

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def usual_axes(rank: int, has_channels_last: bool = False) -> str:
    """The letters of a model's input or output of this rank, if it can be an image or a signal."""
    spatial = "TZYX"[6 - rank :]
    if not 3 <= rank <= 6:
        return ""
    return f"N{spatial}C" if has_channels_last else f"NC{spatial}"


def spatial_letters(axes: str) -> str:
    return axes.replace("N", "").replace("C", "")


def reordered(image: Image, axes: str) -> Image:
    """With these axes. Those that it lacks get length 1, and those left out must have that."""
    groups = [[image.axes.index(axis)] if axis in image.axes else [] for axis in axes]
    groups[0] = [k for k, axis in enumerate(image.axes) if axis not in axes] + groups[0]
    return replace(image, pixels=regrouped(image.pixels, groups), axes=axes)


def unstacked(image: Image) -> Image:
    """A result with the axes of its file in place of N. One channel stays only if that had some."""
    if "N" not in image.axes or not image.source_axes:
        return image
    whole = reordered(image, "N" + image.axes.replace("N", ""))
    stack, source = image.stack or {"N": whole.shape[0]}, image.source_axes.replace("S", "C")
    axes = "".join(stack) + whole.axes[1:]
    whole = replace(
        whole, pixels=np.asarray(whole).reshape(*stack.values(), *whole.shape[1:]), axes=axes
    )
    kept = [a for a, n in whole.sizes.items() if n > 1 or a in source]
    places = {a: k for k, a in enumerate(source)}
    beside_the_plane = places.get("Y", 0) - 0.5
    whole = reordered(whole, "".join(sorted(kept, key=lambda a: places.get(a, beside_the_plane))))
    return replace(whole, pixels=np.asarray(whole), stack={})


class Inlet:
    """One of a graph's inputs, with the axes that its recipe may state."""

    def __init__(self, graph: Graph, position: int, axes: str | None) -> None:
        self._graph, self._position = graph, position
        self.spec = graph.inputs[position]
        self._usual = self.spec.shape
        if axes and self._usual is not None and len(axes) != len(self._usual):
            raise InputError(f"the axes {axes} do not fit a model that takes {len(self._usual)}")
        self._stated = axes
        if self._usual is None or self._channels(self._usual) is None:  # as in a net built by hand
            self._usual = shapes_of(graph).inputs[position]
        self.rank = len(axes or self._usual or ())

    def axes(self, rank: int) -> str:
        """The model's axes, for an input of this rank."""
        if self._stated and len(self._stated) == rank:
            return self._stated
        return usual_axes(rank, 1 in spatial_axes(self._graph, self._position, rank))

    def axes_for(self, image: Image) -> str:
        """The model's axes for a named image."""
        axes = self.axes(self.rank or 4)
        if self._stated or not image.keeps_order:
            return axes
        spatial = spatial_letters(axes)
        ordered = sorted(spatial, key=(image.axes + spatial).index)
        return axes.replace(spatial, "".join(ordered))

    @property
    def takes_pictures(self) -> bool:
        return {"Y", "X"} <= set(self.axes(self.rank or 4))

    @property
    def fixed_channels(self) -> int | None:
        """The number of channels, if the model states one."""
        shape = self.spec.shape
        return self._channels(shape) if shape and self.takes_pictures else None

    @property
    def label_type(self) -> np.dtype[Any] | None:
        """Its type, if it may take a map of labels."""
        dtype = self.spec.dtype
        if dtype is None or dtype.kind not in "iu":
            return None
        return dtype if (self.fixed_channels or (3 if dtype == np.uint8 else 1)) == 1 else None

    def _channels(self, shape: tuple[int | None, ...]) -> int | None:
        axes = self.axes(len(shape))
        return shape[axes.index("C")] if "C" in axes else 1

    def _accepts(self, shape: Shape) -> bool:
        try:
            if self.spec.shape is not None:
                check_shape(shape, self.spec.shape)
            if len(self._graph.inputs) == 1:
                shapes_of(self._graph, [shape], measure_locally)
        except PlanerError:
            return False
        return True

    def laid_out(self, image: Image) -> Image:
        """An unnamed array as it is, or with the batch and channel axes that it plainly lacks."""
        x, own = image.pixels, [[axis] for axis in range(len(image.shape))]
        missing = self.rank - len(own)
        if 0 < missing <= 2 and not self._accepts(image.shape):
            choices: list[list[Any]] = [[[]] * missing + own]
            if self.axes(self.rank).endswith("C"):
                grey = [*[[]] * (missing - 1), *own, []]
                choices = [grey] if missing == 2 else [*choices, grey, [[], *own[1:], own[0]]]
            elif missing == 1 and len(own) >= 3:
                choices += [[[], own[-1], *own[:-1]]]
            arrays = [regrouped(x, groups) for groups in choices]
            # One that has the right channels may only need padding, or a window.
            wanted = self._channels(self._usual or ())
            fitting = [each for each in arrays if self._channels(each.shape) == wanted]
            accepted = [each for each in arrays if self._accepts(each.shape)]
            if wanted and self.rank > 3 and not accepted + fitting:
                raise InputError(
                    f"the model takes {wanted} channel(s) as {self.axes(self.rank)}, and it has "
                    f"shape {image.shape}: name its axes as in {option('axes', 'ZYX')} for a stack"
                )
            x = [*accepted, *fitting, *arrays][0]
        return replace(image, pixels=x, axes=self.axes(len(x.shape)))

    def arranged(self, image: Image) -> Image:
        """A named image, stacked and with the model's channels."""
        return self._with_channels(self.stacked(image), "S" in image.axes)

    def stacked(self, image: Image) -> Image:
        """A named image as N, C and the model's spatial axes. N holds all of its other axes."""
        axes = self.axes_for(image)
        if not self.takes_pictures:
            raise InputError(
                f"the model takes {self.rank} axes, not pictures: give a .npy file, or name them "
                f"as in {option('model_axes', 'NYX')}"
            )
        spatial, count = spatial_letters(axes), self._channels(self._usual or (None,) * len(axes))
        may_be_channels = image.keeps_order and not set(image.axes) & set("CS")
        if may_be_channels and "T" not in spatial and image.sizes.get("T", 1) == count != 1:
            image = replace(image, axes=image.axes.replace("T", "C"))
        channel = "S" if "S" in image.axes else "C"
        letters = _with_depth(image, spatial)
        stack = {
            a: n for a, n in zip(letters, image.shape, strict=True) if a not in spatial + channel
        }
        if "N" not in axes and math.prod(stack.values()) > 1:
            raise InputError(f"the model takes one image ({axes}), and this is {image.axes}")
        groups = [
            [letters.index(a) for a in each if a in letters] for each in (stack, channel, *spatial)
        ]
        return replace(
            image,
            pixels=regrouped(image.pixels, groups),
            axes=f"NC{spatial}",
            stack={**image.stack} if list(stack) == ["N"] else stack,
            source_axes=image.source_axes or letters,
        )

    def _with_channels(self, image: Image, is_colour: bool) -> Image:
        axes = self.axes_for(image)
        x, own = image.pixels, image.shape[1] - image.has_alpha
        usual = self._usual if len(self._usual or ()) == len(axes) else None
        wanted = self._channels(usual or (None,) * len(axes)) or own
        if (
            wanted != own
            and usual
            and self._channels(self.spec.shape or (None,) * len(axes)) is None
        ):
            sizes = zip(axes, usual, strict=True)
            if self._accepts(tuple(own if a == "C" else n or image.sizes[a] for a, n in sizes)):
                wanted = own
        if own == 1 < wanted and any(image.stack.get(axis) == wanted for axis in UNNAMED):
            raise InputError(
                f"it does not say whether its {wanted} planes are channels or slices: add "
                + option("axes", image.source_axes.replace(UNNAMED[0], "C"))
            )
        if image.has_alpha and wanted == own + 1 != 3:
            return image
        x = on_its_ground(image).pixels if image.has_alpha else x
        if (own, wanted, is_colour) == (3, 1, True):
            x = mapped(x, _luminance)
        elif own == wanted or (own, wanted) == (1, 3):
            positions = list(range(own)) * (wanted // own)
            x = x if positions == list(range(image.shape[1])) else taken(x, 1, positions)
        else:
            advice = (
                f": pick with {option('channels')} from {listed_channels(image.channels, own)}, "
                f"or say what its axes ({image.source_axes}) are with {option('axes')}"
            )
            raise InputError(
                f"it has {own} channel(s), and the model takes {wanted}{advice * (own > wanted)}"
            )
        return replace(image, pixels=x, has_alpha=False)


def _luminance(x: Array) -> Array:
    return np.einsum("nc...,c->n...", x[:, :3].astype(np.float32), _LUMA)[:, None]


def _with_depth(image: Image, spatial: str) -> str:
    """The image's axes. For a model of volumes, a stack's one unnamed axis is its depth."""
    missing = [axis for axis in spatial if axis not in image.axes]
    others = [a for a, n in image.sizes.items() if a not in spatial + "CSN" and n > 1]
    unnamed = [axis for axis in others if axis in UNNAMED]
    if not missing or not others:
        return image.axes
    if len(missing) == len(unnamed) == 1:
        return image.axes.replace(unnamed[0], missing[0])
    raise InputError(
        f"the model takes {spatial} volumes, and its axes, {image.axes} of shape {image.shape}, "
        f"have no {missing[0]}: name them with {option('axes')}"
    )
