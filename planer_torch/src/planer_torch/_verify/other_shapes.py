"""Input shapes other than the example's, on which to try a net."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from planer_core import Shape

# Each takes a size, and 0 or 1 so that height and width differ. Odd sizes find the most faults,
# and small ones are quick. The later ones suit models that need multiples, squares or ratios.
_RESIZES: tuple[Callable[[int, int], int], ...] = (
    lambda size, which: (size * (5 + which) // 8) | 1 if size >= 48 else (size + 2 + 4 * which) | 1,
    lambda size, which: size - 32 * (1 + which) if size > 96 else size + 32 * (1 + which),
    lambda size, which: size + 32,
    lambda size, which: size - 2 if size > 2 else size + 2,
    lambda size, which: size * 2,
)


def other_batch(shapes: list[Shape], free: list[list[bool]]) -> list[Shape]:
    """The inputs' shapes with another batch. `free` says of each axis whether it may change."""
    batch = next((shape[0] for shape in shapes if shape), None)
    other = 3 if batch == 2 else 2
    return [
        (other, *shape[1:]) if shape and axes[0] and shape[0] == batch else shape
        for shape, axes in zip(shapes, free, strict=True)
    ]


def other_sizes(shapes: list[Shape], free: list[list[bool]]) -> Iterator[list[Shape]]:
    """The inputs' shapes with other lengths or image sizes, the most revealing first."""
    # The last two change one axis only, for a model that needs the other as it is.
    one_axis = [lambda size, which, k=k: size + 3 * (which == k) for k in (0, 1)]
    for resize in (*_RESIZES, *one_axis):
        resized = [
            tuple(
                resize(size, (len(shape) - axis) % 2)
                if axes[axis] and axis >= (2 if len(shape) > 3 else 1)
                else size
                for axis, size in enumerate(shape)
            )
            for shape, axes in zip(shapes, free, strict=True)
        ]
        if resized != shapes:
            yield resized
