"""How an image is cut and padded for a net, as the user or the model's recipe states it."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from planer_core import InputError

Sizes: TypeAlias = int | Sequence[int] | None

PAD_MODES = ("reflect", "symmetric", "edge", "constant")
BLENDS = ("linear", "gaussian", "constant")
_LEAST = {"tile": 1, "margin": 0, "window": 1, "overlap": 0, "step": 1, "minimum": 0, "halo": 0}


@dataclass(frozen=True)
class Sizing:
    """Each size is one number of input pixels, or one for each spatial axis.

    Attributes:
        tile: The most that a tile covers.
        margin: The context to blend over, where tiles cannot be exact.
        window: The one size that the net is to see, in place of tiles. None leaves an axis whole.
        overlap: What neighbouring windows share: a quarter of a window, unless it is given.
        step: Sides are padded to `minimum` plus a multiple of this.
        minimum: The shortest side that the net takes.
        pad: One of PAD_MODES, which mean what they do in NumPy. The default is to reflect.
        fill: The stored value that constant padding stands for. Without it, the net gets 0.
        halo: The rim of the net's input whose results are unreliable. The image is padded by it,
            and windows drop it where they would otherwise be blended.
        blend: How windows are joined. "linear", the default, fades across the middle of an
            overlap. The others place, pad and weigh them as MONAI's modes of these names do.
    """

    tile: Sizes = None
    margin: Sizes = None
    window: int | Sequence[int | None] | None = None
    overlap: Sizes = None
    step: Sizes = None
    minimum: Sizes = None
    pad: str | None = None
    fill: float | None = None
    halo: Sizes = None
    blend: str | None = None

    def __post_init__(self) -> None:
        for name in _LEAST:
            self._sizes(name)
        if self.pad is not None and self.pad not in PAD_MODES:
            raise InputError(f"pad must be one of {', '.join(PAD_MODES)}; got {self.pad!r}")
        if not isinstance(self.fill, int | float | None):
            raise InputError(f"fill must be a number; got {self.fill!r:.60}")
        if self.window is not None and (self.tile is not None or self.margin is not None):
            raise InputError("a window takes the place of tile and margin: give it an overlap")
        if self.window is None and self.overlap is not None:
            raise InputError("overlap needs a window; tiles take a margin")
        if self.blend is not None and self.blend not in BLENDS:
            raise InputError(f"blend must be one of {', '.join(BLENDS)}; got {self.blend!r:.60}")
        if self.window is None and self.blend is not None:
            raise InputError("blend needs a window")

    @property
    def weights(self) -> str | None:
        """The blend, if it is one of MONAI's."""
        return None if self.blend == "linear" else self.blend

    @property
    def padding(self) -> str:
        return self.pad or ("constant" if self.weights else "reflect")

    def along(self, name: str, axes: Sequence[int]) -> dict[int, int]:
        """One of the sizes for each of these axes, or nothing if it was not given."""
        sizes = self._sizes(name)
        if len(sizes) not in (0, 1, len(axes)):
            raise InputError(
                f"{name} must be one number, or one for each of the {len(axes)} spatial axes; "
                f"got {getattr(self, name)!r}"
            )
        pairs = zip(axes, sizes * len(axes), strict=False)
        return {axis: size for axis, size in pairs if size is not None}

    def _sizes(self, name: str) -> list[int | None]:
        given: Any = getattr(self, name)
        if given is None:
            return []
        try:
            listed = given if hasattr(given, "__len__") else [given]
            sizes = [n if n is None and name == "window" else operator.index(n) for n in listed]
        except TypeError:
            sizes = []
        least = min((n for n in sizes if n is not None), default=-1)
        if least < _LEAST[name] or isinstance(given, bool):
            raise InputError(
                f"{name} must be a whole number of at least {_LEAST[name]}, or one for each "
                f"spatial axis; got {given!r}"
            )
        return sizes
