"""Shapes: checking one against what is expected, and what an output reads of its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from planer_core._contract.errors import InputError

Shape: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Footprint:
    """Along one axis, output `i` reads inputs `floor(i * step) - before` to `... + after`.

    Moving the input by `step.numerator` must move the output by `step.denominator`. `axis` says
    where this axis is in the output, counted from the end, if the layer moves it.
    """

    step: int | Fraction = 1
    before: int = 0
    after: int = 0
    axis: int | None = None


def _fits(expected: Sequence[int | None], shape: Sequence[int]) -> bool:
    return len(expected) == len(shape) and all(
        wanted in (None, size) for wanted, size in zip(expected, shape, strict=True)
    )


def shape_problem(expected: Sequence[int | None], shape: Sequence[int]) -> str | None:
    """What was expected and what came, with the likely fix; None if the shape fits."""
    if _fits(expected, shape):
        return None
    shown = ", ".join("any" if size is None else str(size) for size in expected)
    message = f"expected shape ({shown}), got {tuple(shape)}"
    # A wrong layout is worth a hint even where the batch or the image's size is wrong too.
    channels_only = [size if axis == 1 else None for axis, size in enumerate(expected)]
    hint = _layout_hint(expected, shape)
    if hint is None and not _fits(channels_only, shape):
        hint = _layout_hint(channels_only, shape)
    return f"{message}. {hint}" if hint else message


def _layout_hint(expected: Sequence[int | None], shape: Sequence[int]) -> str | None:
    if _fits(expected, (1, *shape)):
        return "It seems to lack the batch axis: pass x[None]"
    if len(shape) >= 3 and _fits(expected, (1, shape[-1], *shape[:-1])):
        return "It looks like HWC, not NCHW: pass np.moveaxis(x, -1, 0)[None]"
    if len(shape) >= 3 and _fits(expected, (shape[0], shape[-1], *shape[1:-1])):
        return "It looks like NHWC, not NCHW: pass np.moveaxis(x, -1, 1)"
    if _fits(expected, (1, 1, *shape)):
        return "It seems to lack the batch and channel axes: pass x[None, None]"
    return None


def check_shape(shape: Sequence[int], expected: Sequence[int | None]) -> None:
    """Raise an InputError, with a hint on the layout, unless `shape` fits. None is any size."""
    if problem := shape_problem(expected, shape):
        raise InputError(problem)
