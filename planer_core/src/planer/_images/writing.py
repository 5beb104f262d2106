"""Writes results as arrays, pictures or tables of classes."""

import csv
import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from planer._files import make_parent, replacing
from planer._images.reading import TIFF_SUFFIXES, pillow
from planer_core import Array, InputError
from planer_core.tools import require
from planer_drawing import printable

TABLE_SUFFIXES = (".csv", ".json", ".txt")
FORMATS = ("npy", "npz", "png", "jpg", "jpeg", "tif", "tiff")


def write_arrays(path: Path, arrays: dict[str, Array], limits: Any) -> None:
    """Write by the suffix. Only `.npz` takes several arrays."""
    suffix, y = path.suffix.lower(), next(iter(arrays.values()))
    make_parent(path)
    with replacing(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npz":
            np.savez(file, **arrays)
        elif suffix == ".npy":
            np.save(file, y)
        elif suffix in TIFF_SUFFIXES:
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
    image = pillow().fromarray(pixels)
    image.save(file, file_format, quality=95)


def _to_bytes(pixels: Array, limits: Any) -> Array:
    if np.isnan(pixels).any():
        raise InputError("the result holds NaN, which a picture cannot show: write .npy or .tif")
    low, high = (pixels.min(), pixels.max()) if limits == "auto" else limits or (0, 1)
    # Upscalers overshoot a little; logits and 0-255 values would come out black and white.
    if limits is None and np.mean(np.abs(pixels - 0.5) > 0.75) > 0.02:
        warnings.warn(
            "the result is well outside 0 to 1, and was clipped: see --apply and --range",
            stacklevel=1,
        )
    return (np.clip((pixels - low) / ((high - low) or 1), 0, 1) * 255).round().astype(np.uint8)


def classes_text(rows: list[dict[str, Any]]) -> str:
    batched = {row["file"] for row in rows if row["item"]}
    lines = []
    for row in rows:
        if row["rank"] == 1:
            lines.append(row["file"] + f"[{row['item']}]" * (row["file"] in batched))
        lines.append(f"{row['score']:8.1%}  {row['class']:>4}  {row['label']}".rstrip())
    return "".join(f"{printable(line)}\n" for line in lines)


def write_classes(path: Path, rows: list[dict[str, Any]]) -> None:
    make_parent(path)
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".csv":
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(rows)
        elif path.suffix.lower() == ".json":
            file.write(json.dumps(rows, indent=2, ensure_ascii=False) + "\n")
        else:
            file.write(classes_text(rows))
