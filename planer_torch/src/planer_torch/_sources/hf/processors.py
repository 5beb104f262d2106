"""The recipe that does what a picture processor of transformers does.

Each family gives its settings a meaning of its own. So the settings only propose recipes, and the
one that prepares some test pictures as the processor does is taken.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, UnsupportedError

Recipe = dict[str, Any]

# Their margins around the usual crops round in each way, and the second meets DETR's longer limit.
_TEST_SIZES = (301, 454), (463, 210), (200, 209), (239, 200)
_METHODS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # by Pillow's numbers
_IMAGENET_CROP = 224 / 256
_LEVELS_APART = 0.5  # on average: PyTorch and Pillow round differently as they resize


def noise(height: int, width: int) -> Array:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def prepared(processor: Any, picture: Array) -> Array:
    given = processor(images=picture, return_tensors="pt", input_data_format="channels_last")
    return given["pixel_values"].numpy()


def matching_recipe(processor: Any, for_boxes: bool) -> Recipe:
    pictures = [noise(*size) for size in _TEST_SIZES]
    wanted = [prepared(processor, picture) for picture in pictures]
    if wanted[0].shape[:-2] == (1, 3):
        colours, level = _colours(processor)
        proposals = _for_boxes(processor) if for_boxes else _geometries(processor, wanted[0])
        for stages, task in proposals:
            recipe = {"inputs": [{"stages": stages + colours}], **task}
            with suppress(InputError):
                if all(
                    (x := _seen(recipe, picture)).shape == y.shape
                    and np.abs(x - y).mean() <= _LEVELS_APART * level
                    for picture, y in zip(pictures, wanted, strict=True)
                ):
                    return recipe
    raise UnsupportedError(
        f"no recipe prepares a picture as its {type(processor).__name__} does: convert a callable "
        "that builds the model, and give it the processor's arrays"
    )


def _colours(processor: Any) -> tuple[list[Recipe], float]:
    """The stages that turn flat colours into its values, and the size of one level of 255."""
    colours = np.array([[0, 0, 0], [255, 255, 255], [255, 0, 0]], np.uint8)
    black, white, red = (
        (x := prepared(processor, np.tile(colour, (64, 64, 1)))[0])[
            :, x.shape[1] // 2, x.shape[2] // 2
        ].astype(float)
        for colour in colours
    )
    std = 1 / (white - black)
    mean, std = ([float(f"{x:.6g}") + 0 for x in each] for each in (-black * std, std))
    stages: list[Recipe] = [{"kind": "bgr", "value": True}] * bool(red[2] != black[2])
    stages += [{"kind": "mean", "value": mean}] * any(mean)
    stages += [{"kind": "std", "value": std}] * (std != [1, 1, 1])
    return stages, float((white - black).mean()) / 255


def _sides(processor: Any) -> dict[str, int]:
    return {key: side for key, side in dict(getattr(processor, "size", None) or {}).items() if side}


def _geometries(processor: Any, sample: Array) -> Iterator[tuple[list[Recipe], Recipe]]:
    sides, final = _sides(processor), list(sample.shape[2:])
    stated = [sides[key] for key in ("shortest_edge", "height", "width") if key in sides] or final
    share = getattr(processor, "crop_pct", None) or _IMAGENET_CROP
    enlarged = [int(side / share) for side in stated]
    own = _METHODS[int(getattr(processor, "resample", None) or 0)]
    for method in dict.fromkeys([own, "bicubic", "bilinear"]):
        for size in stated, enlarged, enlarged[:1], final:
            resize = {"kind": "resize", "value": size, "method": method, "rounded": True}
            yield [resize], {}
            for way in {"floor": True}, {"floor": True, "fill": 0}, {"fill": 0}:
                yield [resize, {"kind": "crop", "value": final, **way}], {}
    yield [], {}


def _for_boxes(processor: Any) -> Iterator[tuple[list[Recipe], Recipe]]:
    sides = _sides(processor)
    for keys in ("shortest_edge", "longest_edge"), ("height", "width"):
        if sides.keys() >= set(keys):
            boxes = {"layout": "v10-fractions", "convention": "detr", "stretch": "width" in keys}
            yield [], {"boxes": boxes | {"size": [sides[key] for key in keys]}}


class _Recorder(Net):
    """Keeps what it is given, and finds no boxes."""

    given: Array

    def forward(self, x: Any) -> Any:
        if isinstance(x, np.ndarray):
            self.given = x
        return x[:, 0, :1, :6] * 0


def _seen(recipe: Recipe, picture: Array) -> Array:
    """What a net with this recipe is given."""
    from planer_tools import predict  # only `planer convert` comes here, and it is of that package

    recorder = _Recorder()
    recorder.meta["recipe"] = recipe
    predict(recorder, picture)
    return recorder.given
