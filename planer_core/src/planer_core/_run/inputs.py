"""Takes arrays as people pass them, and says what is wrong with those that cannot work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from planer_core._contract.arrays import Array, namespace, owner
from planer_core._contract.errors import InputError, describe
from planer_core._contract.graph import Value


def prepare(given: Any, spec: Value) -> Array:
    """`given` as an array of the input's type, on the device where it was. It is never changed."""
    on_host = owner((given,)) is None
    array = host_array(given, spec.name) if on_host else given
    if array.dtype.kind not in "biuf":
        raise InputError(f"input {spec.name!r} must hold real numbers, and holds {array.dtype}")
    if spec.shape is not None and (problem := shape_problem(spec.shape, tuple(array.shape))):
        raise InputError(f"input {spec.name!r}: {problem}")
    wanted = spec.dtype or np.dtype(np.float32)
    if array.dtype == wanted:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(wanted)
        if not np.can_cast(array.dtype, wanted) and _lost_values(array, cast):
            raise InputError(f"input {spec.name!r} has values that {wanted} cannot hold")
    return cast


def _lost_values(array: Array, cast: Array) -> bool:
    if cast.dtype.kind == "f":
        xp = namespace(array)
        return bool((xp.isinf(cast) & xp.isfinite(array)).any())
    return bool((cast != array).any())


def host_array(given: Any, name: str) -> Array:
    if isinstance(given, np.ndarray) and bool(np.any(getattr(given, "mask", False))):
        raise InputError(f"input {name!r} has masked values: fill them first")
    try:
        if hasattr(given, "detach"):  # a PyTorch tensor
            given = given.detach()
            given = given.float() if str(given.dtype).endswith("bfloat16") else given
        return np.asarray(given)
    except Exception as error:
        raise InputError(f"input {name!r} is not an array: {describe(error)}") from error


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
