"""From a net's output to arrays, pictures or labels."""

from __future__ import annotations

import argparse
import json
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from planer._cli import _options
from planer._images import pictures as _pictures
from planer_core import Array, FileError, InputError
from planer_core._plugins.extras import require

FORMATS = ("npy", "npz", "png", "jpg", "jpeg", "tif", "tiff")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("writing the result").add_argument
    add("--format", choices=FORMATS, help="of the files in an output folder (default: npy)")
    add("--select", metavar="NAME", help="only this output (its key or position), or this layer")
    add("--apply", choices=("sigmoid", "softmax", "argmax"), help="along the channel axis")
    add(
        "--range",
        type=lambda text: text if text == "auto" else _options.numbers(text),
        metavar="LOW,HIGH|auto",
        help="the values that become black and white in PNG and JPEG (default: 0,1)",
    )
    add("--top", type=_options.count, metavar="K", help="list the K best classes of each input")
    add("--labels", type=Path, metavar="FILE", help="class names, one a line or as a JSON list")


def check_options(options: argparse.Namespace) -> None:
    limits = options.range
    if isinstance(limits, tuple) and (len(limits) != 2 or limits[0] == limits[1]):
        raise InputError("--range takes two different numbers, as in 0,255, or the word auto")


def applied(y: Array, function: str | None) -> Array:
    if function == "sigmoid":
        return np.exp(-np.logaddexp(0, -y))
    axis = min(1, y.ndim - 1)
    if function == "softmax":
        powers = np.exp(y - y.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)
    return y.argmax(axis, keepdims=True) if function == "argmax" else y


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block succeeds, so no half a result remains."""
    scratch = path.with_name(f".{os.getpid()}.{path.name[-100:]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        os.replace(scratch, path)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def write(path: Path, arrays: dict[str, Array], limits: Any) -> None:
    """Write by the suffix. Only `.npz` takes several arrays."""
    suffix, y = path.suffix.lower(), next(iter(arrays.values()))
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, **arrays)
        elif suffix == ".npy":
            np.save(file, y)
        elif suffix in _pictures.TIFF_SUFFIXES:
            _write_tiff(file, y)
        else:
            _write_picture(file, y, "PNG" if suffix == ".png" else "JPEG", limits)


def _write_tiff(file: Any, y: Array) -> None:
    if y.ndim not in (3, 4, 5):
        raise InputError(f"a result of shape {y.shape} is no picture: write .npy, or use --top")
    if y.dtype.kind in "biu":
        y = y.astype(np.result_type(np.min_scalar_type(y.min()), np.min_scalar_type(y.max())))
    y = y[:, None] if y.ndim == 3 else y
    y, axes = (y, "ZCYX") if y.ndim == 4 else (y.swapaxes(1, 2), "TZCYX")
    is_colour = y.shape[-3] == 3
    if is_colour:
        y, axes = np.moveaxis(y, -3, -1), axes.replace("CYX", "YXS")
    kept = [(a, n) for a, n in zip(axes, y.shape, strict=True) if n > 1 or a in "YX"]
    require("tifffile", "writing TIFF files").imwrite(
        file,
        y.reshape([size for _, size in kept]),
        photometric="rgb" if is_colour else "minisblack",
        metadata={"axes": "".join(axis for axis, _ in kept)},
    )


def _write_picture(file: Any, y: Array, file_format: str, limits: Any) -> None:
    planes = y[:, None] if y.ndim == 3 else y
    counts = (1, 3, 4) if file_format == "PNG" else (1, 3)
    if planes.ndim != 4 or len(planes) != 1 or planes.shape[1] not in counts:
        advice = "write .npy or .tif, or use --apply argmax" if y.ndim > 2 else "use --top or .npy"
        raise InputError(f"a result of shape {y.shape} is no {file_format} picture: {advice}")
    is_grey = planes.shape[1] == 1
    pixels: Array = planes[0, 0] if is_grey else np.moveaxis(planes[0], 0, -1)
    if pixels.dtype.kind in "iu" and limits is None:  # labels keep their values
        deepest = 65535 if file_format == "PNG" and is_grey else 255
        if pixels.min() < 0 or pixels.max() > deepest:
            raise InputError(f"its labels do not fit a {file_format} picture: write .npy or .tif")
        pixels = pixels.astype(np.min_scalar_type(pixels.max()))
    else:
        pixels = _to_bytes(pixels.astype(np.float32), limits)
    image = _pictures.pillow().fromarray(pixels)
    image.save(file, file_format, quality=95)


def _to_bytes(pixels: Array, limits: Any) -> Array:
    if np.isnan(pixels).any():
        raise InputError("the result holds NaN, which a picture cannot show: write .npy or .tif")
    low, high = (pixels.min(), pixels.max()) if limits == "auto" else limits or (0, 1)
    # Upscalers overshoot a little; logits and 0-255 values would come out black and white.
    if limits is None and np.mean(np.abs(pixels - 0.5) > 0.75) > 0.02:
        warnings.warn(
            "the result lies well outside 0 to 1, and was clipped: see --apply and --range",
            stacklevel=1,
        )
    return (np.clip((pixels - low) / ((high - low) or 1), 0, 1) * 255).round().astype(np.uint8)


def read_labels(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        labels = json.loads(text) if path.suffix.lower() == ".json" else text.rstrip().splitlines()
    except ValueError as error:
        raise InputError(f"{path} is not a list of labels in UTF-8: {error}") from None
    if not isinstance(labels, list):
        raise InputError(f"{path} must hold a JSON list of labels")
    return [str(label).strip() for label in labels]


def best_classes(y: Array, count: int, labels: list[str] | None) -> list[dict[str, Any]]:
    """The best classes of each item in the batch. Logits are turned into probabilities."""
    scores: Array = np.atleast_2d(y)
    if any(size != 1 for size in scores.shape[2:]) or scores.dtype.kind != "f":
        raise InputError(f"a {y.dtype} result of shape {y.shape} is not class scores")
    scores = scores.reshape(scores.shape[:2])
    if labels is not None and len(labels) != scores.shape[1]:
        raise InputError(f"there are {len(labels)} labels for {scores.shape[1]} classes")
    if np.isnan(scores).any():
        raise InputError("the result holds NaN, so no class is best")
    if scores.min() < 0 or scores.max() > 1:
        scores = applied(scores, "softmax" if scores.shape[1] > 1 else "sigmoid")
    return [
        {
            "item": item,
            "rank": rank,
            "class": int(index),
            "label": "" if labels is None else labels[index],
            "score": round(float(row[index]), 6),
        }
        for item, row in enumerate(scores)
        for rank, index in enumerate(np.argsort(-row, kind="stable")[:count], 1)
    ]
