"""The stages that prepare an input or finish an output, each given as plain data.

A stage is `{"kind": ..., "value": ...}`, where the kind is an option of `planer run`. Each takes
and gives an Image whose first axes are N and C, and computes only the parts that are asked for.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from planer_core import Array, InputError
from planer_tools._errors import option
from planer_tools._images import statistics
from planer_tools._images.image import Image
from planer_tools._images.lazy import Lazy, blocks, everything, flipped, mapped, part_of, regrouped
from planer_tools._images.resampling import resampled
from planer_tools._tiling.padding import Padding
from planer_tools._tiling.storage import Where

Stage: TypeAlias = Mapping[str, Any]

MOVING = ("bgr", "resize", "crop")
"""The kinds that leave the range of values alone."""

_IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_PERCENTILES = (1.0, 99.8)
_OVERSHOOT = 1.1  # of white, as after bicubic resizing


def staged(image: Image, stages: Sequence[Stage]) -> Image:
    for stage in stages:
        image = _KINDS[stage["kind"]].apply(image, stage)
    return image


def is_per_pixel(stage: Stage) -> bool:
    """Whether the stage gives the same on a block as on the whole."""
    needs_all = stage["kind"] in ("depth", "resize", "crop", "normalize")
    return not needs_all or stage["value"] == "imagenet"


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _floats(x: Array) -> Array:
    return x if x.dtype.kind == "f" and x.dtype.itemsize >= 4 else x.astype(np.float32)


def _each_pixel(image: Image, function: Callable[[Array], Array]) -> Image:
    return replace(image, pixels=mapped(image.pixels, function))


def _per_channel(operation: np.ufunc, image: Image, stage: Stage) -> Image:
    values, channels = _listed(stage["value"]), image.shape[1]
    if len(values) not in (1, channels):
        raise InputError(
            f"{option(stage['kind'])} has {len(values)} values, for {channels} channel(s)"
        )
    column = np.array(values, np.float32).reshape(-1, *[1] * (len(image.shape) - 2))
    return _each_pixel(image, lambda x: operation(_floats(x), column))


def _bgr(image: Image, stage: Stage) -> Image:
    if not stage["value"]:
        return image
    return replace(image, pixels=flipped(image.pixels, 1), channels=image.channels[::-1])


def _depth(image: Image, stage: Stage) -> Image:
    """Cameras store 10 to 14 bits in 16, so a picture's depth is read from its values."""
    x, wanted, white = image.pixels, (1 << stage["value"]) - 1, image.white
    if white and 255 <= white <= wanted:
        return image
    if not white or white > wanted:
        values = functools.partial(_rows, x, range(x.shape[0]), everything(x.shape[2:]), 1)
        top = statistics.brightest(values, math.prod(x.shape[:-2]))
        is_float = not white and x.dtype.kind in "fb"
        if is_float and top < 2:  # 0 to 1, which filters overshoot
            white = 1
        elif not white and top <= wanted * (_OVERSHOOT if is_float else 1):
            if x.dtype.itemsize == 1:
                return image
            return _each_pixel(image, lambda x: np.minimum(_floats(x), wanted))  # hot pixels
        else:
            white = max(wanted, (1 << int(top).bit_length()) - 1)
    step, low = white / wanted, None if stage.get("signed") else 0
    return replace(
        _each_pixel(image, lambda x: (_floats(x) / step).clip(low, wanted)), white=wanted
    )


def ending_in_depth(stages: Sequence[Stage]) -> list[Stage]:
    """`depth` states the model's range, so it follows a normalisation that ends in 0 to 1."""
    depths = [stage for stage in stages if stage["kind"] == "depth"]
    others = [stage for stage in stages if stage["kind"] != "depth"]
    return others + depths if gives_0_to_1(others) else list(stages)


def gives_0_to_1(stages: Sequence[Stage]) -> bool:
    values = [s["value"] for s in stages if s["kind"] not in (*MOVING, "clip")]
    return values[-1:] in (["minmax"], ["percentile"])


def _clip(image: Image, stage: Stage) -> Image:
    low, high = stage["value"]
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return _each_pixel(image, lambda x: np.clip(_floats(x), low, high))


def _cast(image: Image, stage: Stage) -> Image:
    dtype = np.dtype(stage["value"])

    def cast(x: Array) -> Array:
        if dtype.kind in "iu" and x.size and not np.can_cast(x.dtype, dtype):
            limits = np.iinfo(dtype.name)
            if not limits.min - 1 < float(x.min()) <= float(x.max()) < limits.max + 1:
                raise InputError(f"it has values that {dtype} cannot hold: clip them first")
        return x.astype(dtype)

    return _each_pixel(image, cast)


def _apply(image: Image, stage: Stage) -> Image:
    if stage["value"] == "sigmoid":
        return _each_pixel(image, lambda x: np.exp(-np.logaddexp(0, -_floats(x))))
    if image.shape[1] == 1:
        raise InputError(
            f"{stage['value']} over one channel is the same everywhere: use "
            f"{option('threshold')}, after {option('apply', 'sigmoid')} if the result is a logit"
        )
    if stage["value"] == "argmax":
        return replace(_each_pixel(image, lambda x: x.argmax(1, keepdims=True)), channels=())

    def softmax(x: Array) -> Array:
        powers = np.exp(_floats(x) - x.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    return _each_pixel(image, softmax)


def _plane(image: Image, stage: Stage) -> tuple[int, int]:
    if len(image.shape) == 2 and image.shape[0] == 1:  # a vector
        raise InputError(f"{option(stage['kind'])} needs an image, and its shape is {image.shape}")
    return image.shape[-2], image.shape[-1]


def _moved(image: Image, pixels: Lazy, factors: Sequence[float], skipped: Sequence[int]) -> Image:
    calibration = dict(image.calibration)
    for axis, factor, count in zip(image.axes[-2:], factors, skipped, strict=False):
        if axis in calibration:
            calibration[axis] = calibration[axis].resampled(factor, count)
    return replace(image, pixels=pixels, calibration=calibration)


def _resize(image: Image, stage: Stage) -> Image:
    """With antialiasing, and the rounding of sizes, as in torchvision."""
    x, old, size = image.pixels, _plane(image, stage), _listed(stage["value"])
    if len(size) == 1:
        size = [side * size[0] // min(old) for side in old]
    elif fit := stage.get("fit"):
        ratio = (max if fit == "inside" else min)(old[0] / size[0], old[1] / size[1])
        size = [max(1, round(side / ratio)) for side in old]
    if tuple(size) == old:
        return image
    if len(x.shape) == 2:  # a plane without a batch
        batch = _resize(replace(image, pixels=regrouped(x, [[], [0], [1]])), stage)
        return replace(image, pixels=regrouped(batch.pixels, [[0, 1], [2]]))
    dtype = np.dtype(np.uint8 if stage.get("rounded") and x.dtype == np.uint8 else np.float32)

    @functools.lru_cache(1)
    def item(n: int) -> Array:
        read = getattr(x, "strided_part", None) or functools.partial(part_of, x)
        planes = read((slice(n, n + 1), *everything(x.shape[1:]))).reshape(-1, *old)
        resized = resampled(planes, size, stage.get("method", "bilinear"), dtype)
        return np.ascontiguousarray(resized).reshape(*x.shape[1:-2], *size)

    def part(where: Where) -> Array:
        return np.stack([item(n)[where[1:]] for n in range(x.shape[0])[where[0]]])

    factors = [before / after for before, after in zip(old, size, strict=True)]
    return _moved(image, Lazy((*x.shape[:-2], *size), dtype, part), factors, (0, 0))


def _crop(image: Image, stage: Stage) -> Image:
    """The middle, as in torchvision. `fill` surrounds a smaller picture, in shares of white."""
    x, old, size = image.pixels, _plane(image, stage), (_listed(stage["value"]) * 2)[:2]
    spare = [before - after for before, after in zip(old, size, strict=True)]
    if min(spare) < 0 and "fill" not in stage:
        raise InputError(f"it is {old[0]}x{old[1]}, too small to crop {size[0]}x{size[1]}")
    corner = [round(n / 2) if n > 0 else -(-n // 2) for n in spare]
    if stage.get("floor"):  # as in transformers
        corner = [n // 2 for n in spare]
    fill = np.array(_listed(stage.get("fill", 0))) * (image.white or 1)
    if len(fill) not in (1, x.shape[1]):
        raise InputError(
            f"{option('crop')} has {len(fill)} values to fill with, for {x.shape[1]} channel(s)"
        )
    fill = fill if x.dtype.kind == "f" else fill.round()

    def part(where: Where) -> Array:
        moved = [slice(p.start + k, p.stop + k) for p, k in zip(where[-2:], corner, strict=True)]
        padding = Padding(x.shape, (*where[:-2], *moved), "constant")
        colour = fill[where[1]].reshape(-1, *[1] * (len(where) - 2)) if len(fill) > 1 else fill
        return padding.added(part_of(x, padding.inside), colour)

    return _moved(image, Lazy((*x.shape[:-2], *size), x.dtype, part), (1, 1), corner)


def _normalize(image: Image, stage: Stage) -> Image:
    if stage["value"] == "imagenet":
        if image.shape[1] != 3:
            raise InputError(
                f"{option('normalize', 'imagenet')} has 3 values, for {image.shape[1]} channel(s)"
            )
        pairs = zip(("mean", "std"), _IMAGENET, strict=True)
        return staged(image, [{"kind": kind, "value": value} for kind, value in pairs])
    x, spanned = image.pixels, _spanned(image, stage.get("over"))
    shape = [1 if axis in spanned and axis else size for axis, size in enumerate(x.shape)]
    offset, spread = np.zeros((2, *shape), np.float32)
    for items in _item_groups(image, stage.get("over")):
        for index in np.ndindex(*shape[2:]):
            inner = [
                slice(0, x.shape[axis]) if axis in spanned else slice(k, k + 1)
                for axis, k in enumerate(index, 2)
            ]
            values = functools.partial(_rows, x, items, inner, shape[1])
            place = (items, slice(None), *index)
            offset[place], spread[place] = _measured(values, shape[1], stage)
    spread += np.float32(stage.get("eps", 0))
    spread[spread <= 0] = 1

    def part(where: Where) -> Array:
        own = tuple(p if size > 1 else slice(None) for p, size in zip(where, shape, strict=True))
        return (part_of(x, where).astype(np.float32) - offset[own]) / spread[own]

    white = None if stage["value"] == "standard" else 1
    return replace(image, pixels=Lazy(x.shape, np.dtype(np.float32), part), white=white)


def _spanned(image: Image, over: str | None) -> set[int]:
    """The axes after N that statistics span. Rows of features have only their second."""
    if len(image.shape) == 2:
        return {1}
    if over in (None, "stack") or not image.axes:
        return set(range(2, len(image.shape)))
    return {k for k, axis in enumerate(image.axes) if k and axis in f"{over}YX".upper()}


def _item_groups(image: Image, over: str | None) -> list[list[int]]:
    """The items of the batch that share their statistics."""
    stack, letters = image.stack or {"N": image.shape[0]}, (over or "").upper()
    if (
        len(stack) == 1
        and not set(stack) & set("TZ")
        and set(letters) & set("TZ") - set(image.axes)
    ):
        letters += "N"  # the one axis that a plain stack has
    shared = [k for k, axis in enumerate(stack) if over == "stack" or {axis, "N"} & set(letters)]
    items = np.arange(image.shape[0]).reshape(tuple(stack.values()))
    items = np.moveaxis(items, shared, range(-len(shared), 0))
    groups: list[list[int]] = items.reshape(
        -1, math.prod(items.shape[items.ndim - len(shared) :])
    ).tolist()
    return groups


def _rows(x: Any, items: Sequence[int], inner: Sequence[slice], groups: int) -> Iterator[Array]:
    for n in items:
        for where in blocks((slice(n, n + 1), slice(0, x.shape[1]), *inner), whole_axis=1):
            yield part_of(x, where).astype(np.float32, copy=False).reshape(groups, -1)


def _measured(values: statistics.Blocks, groups: int, stage: Stage) -> tuple[Array, Array]:
    if stage["value"] == "standard":
        return statistics.mean_and_deviation(values, groups)
    limits = stage.get("percentiles", _PERCENTILES) if stage["value"] == "percentile" else (0, 100)
    low, high = statistics.percentiles(values, groups, limits)
    return low, high - low


class _Rule(NamedTuple):
    wording: str
    holds: Callable[[Any], bool]


def _is_number(value: Any) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and abs(value) < 1e38


def _one_of(*names: str) -> _Rule:
    return _Rule(f"one of {', '.join(names)}", lambda value: value in names)


def _pair(wording: str, holds: Callable[[Any, Any], bool]) -> _Rule:
    return _Rule(wording, lambda v: isinstance(v, (list, tuple)) and len(v) == 2 and holds(*v))


_FLAG = _Rule("true or false", lambda value: isinstance(value, bool))
_NUMBERS = _Rule("numbers", lambda v: len(_listed(v)) > 0 and all(map(_is_number, _listed(v))))
_DIVISORS = _Rule("numbers, and cannot be 0", lambda v: _NUMBERS.holds(v) and all(_listed(v)))
_SIZES = _Rule(
    "one size, or a height and a width",
    lambda v: len(_listed(v)) in (1, 2) and all(type(n) is int and n > 0 for n in _listed(v)),
)
_LIMITS = _pair(
    "a low and a high value",
    lambda *v: all(n is None or _is_number(n) for n in v) and (None in v or v[0] <= v[1]),
)
_STATISTICS = {
    "value": _one_of("imagenet", "minmax", "percentile", "standard"),
    "over": _Rule(
        "the word stack, or letters of NTZCYX",
        lambda v: v == "stack" or (isinstance(v, str) and set(v.upper()) <= set("NTZCYX")),
    ),
    "percentiles": _pair(
        "two rising numbers from 0 to 100",
        lambda low, high: _is_number(low) and _is_number(high) and 0 <= low < high <= 100,
    ),
    "eps": _Rule("a number from 0", lambda value: _is_number(value) and value >= 0),
}
_BITS = _Rule("a number of bits from 1 to 32", lambda v: type(v) is int and 0 < v <= 32)
_METHODS = _one_of("bilinear", "bicubic", "nearest", "lanczos", "box", "hamming")
_FITS = _one_of("inside", "around")
_TYPES = _one_of(
    "bool",
    *(f"float{bits}" for bits in (16, 32, 64)),
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
)


class _Kind(NamedTuple):
    apply: Callable[[Image, Stage], Image]
    keys: Mapping[str, _Rule]


_KINDS = {
    "bgr": _Kind(_bgr, {"value": _FLAG}),
    "depth": _Kind(_depth, {"value": _BITS, "signed": _FLAG}),
    "scale": _Kind(functools.partial(_per_channel, np.multiply), {"value": _NUMBERS}),
    "resize": _Kind(_resize, {"value": _SIZES, "method": _METHODS, "rounded": _FLAG, "fit": _FITS}),
    "crop": _Kind(_crop, {"value": _SIZES, "fill": _NUMBERS, "floor": _FLAG}),
    "normalize": _Kind(_normalize, _STATISTICS),
    "mean": _Kind(functools.partial(_per_channel, np.subtract), {"value": _NUMBERS}),
    "std": _Kind(functools.partial(_per_channel, np.divide), {"value": _DIVISORS}),
    "clip": _Kind(_clip, {"value": _LIMITS}),
    "apply": _Kind(_apply, {"value": _one_of("sigmoid", "softmax", "argmax")}),
    "threshold": _Kind(functools.partial(_per_channel, np.greater), {"value": _NUMBERS}),
    "cast": _Kind(_cast, {"value": _TYPES}),
}
staged_order = tuple(_KINDS)
"""The order in which the options of `planer run` apply."""


def check_stages(stages: Any) -> None:
    """Raise an InputError unless this is a list of stages. It may come from a model's file."""
    if not isinstance(stages, (list, tuple)):
        raise InputError(f"stages must be a list; got {stages!r:.80}")
    for stage in stages:
        if not isinstance(stage, Mapping) or stage.get("kind") not in staged_order:
            kinds = ", ".join(staged_order)
            raise InputError(f"a stage has a kind ({kinds}) and a value; got {stage!r:.80}")
        kind, rules = stage["kind"], _KINDS[stage["kind"]].keys
        for key, value in {"value": None, **stage}.items():
            if key != "kind" and key not in rules:
                raise InputError(f"the stage {kind} has no {key!r:.80}, only {', '.join(rules)}")
            if key != "kind" and not rules[key].holds(value):
                name = option(kind) if key == "value" else f"the {key!r} of {option(kind)}"
                raise InputError(f"{name} takes {rules[key].wording}; got {value!r:.80}")
