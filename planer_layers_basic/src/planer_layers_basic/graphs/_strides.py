"""Finds the multiples that a net asks of an image's sides, by trying sizes on its graph."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from planer_core import Graph, PlanerError, Shape
from planer_core.tools import specialize

# Between them, these are multiples of every likely stride and attention window.
_COMMON_MULTIPLES = (64, 576, 448, 320, 1024)


def padded_sides(accepts: Callable[[Shape], bool], sides: Shape) -> tuple[Shape, Shape] | None:
    """For sides that are not accepted: the multiple that each must be, and the next that are.

    It is None where multiples are not what is wrong.
    """
    for common in _COMMON_MULTIPLES:
        base = tuple(side + -side % common for side in sides)
        if accepts(base) and accepts(tuple(side + common for side in base)):
            break
    else:
        return None

    def step_along(k: int) -> int:
        for step in range(1, common):
            grown = ((*base[:k], base[k] + n * step, *base[k + 1 :]) for n in (1, 3))
            if common % step == 0 and all(map(accepts, grown)):
                return step
        return common

    steps = tuple(map(step_along, range(len(sides))))
    for least in 1, 2, 4:  # the deepest level may need more than one pixel
        padded = tuple(max(n + -n % k, least * k) for n, k in zip(sides, steps, strict=True))
        if max(steps) > 1 and accepts(padded):
            return steps, padded
    return None


def add_stride_advice(error: Exception, graph: Callable[[], Graph], inputs: Sequence[Any]) -> None:
    """Name the multiple in the error of a call, if padding its inputs to that would mend it."""
    shapes = [tuple(getattr(item, "shape", ())) for item in inputs]
    if max(map(len, shapes), default=0) >= 3:
        with suppress(PlanerError):  # a `forward` that cannot be captured
            if advice := _advice(graph(), shapes):
                error.args = (f"{str(error).rstrip('. ')}. {advice}",)


def _advice(graph: Graph, shapes: Sequence[Shape]) -> str:
    if len(shapes) != len(graph.inputs):
        return ""
    image = max(shapes, key=len)
    declared = graph.inputs[shapes.index(image)].shape or (None,) * len(image)
    first = 1 if len(image) > 3 and declared[1] is None and declared[-1] is not None else 2
    axes = [axis for axis in range(first, len(image)) if declared[axis] is None]
    sides = tuple(image[axis] for axis in axes)

    def accepts(tried: Shape) -> bool:
        changed = [list(shape) for shape in shapes]
        for shape in changed:
            for axis, side in zip(axes, tried, strict=True):
                if len(shape) == len(image) and shape[axis] == image[axis]:
                    shape[axis] = side
        try:
            specialize(graph, [tuple(shape) for shape in changed])
        except PlanerError:
            return False
        return True

    if not axes or accepts(sides) or not (found := padded_sides(accepts, sides)):
        return ""
    steps, padded = found
    multiple = "x".join(map(str, steps if len(set(steps)) > 1 else steps[:1]))
    return (
        f"The net takes sides that are multiples of {multiple}: pad {'x'.join(map(str, sides))} "
        f"to {'x'.join(map(str, padded))}, or use planer.run_tiled, which pads and crops"
    )
