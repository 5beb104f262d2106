"""Option types, and the options that several commands share."""

from __future__ import annotations

import argparse
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import InputError, Net, Shape, read_net
from planer_core._files import format as _format
from planer_core._files.loading import find


def sizes(text: str) -> Shape:
    if not re.fullmatch(r"0*[1-9]\d*( ?[xX,] ?0*[1-9]\d*)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not positive sizes joined by x, as in 64x48")
    return tuple(map(int, re.findall(r"\d+", text)))


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least 1")
    return int(text)


def numbers(text: str) -> tuple[float, ...]:
    """Numbers joined by commas, each perhaps a quotient such as 1/255."""
    try:
        pairs = [part.partition("/") for part in text.split(",")]
        values = tuple(float(top) / float(bottom or 1) for top, _, bottom in pairs)
    except (ValueError, ZeroDivisionError):
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers joined by commas")
    return values


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a Planer model, or a file a plugin reads")
    parser.add_argument("--weights", metavar="FILE", help="its weights, if they lie elsewhere")


def add_shape(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument(
        "--shape",
        type=sizes,
        action="append",
        metavar="1x3x224x224",
        help=f"{purpose}; repeat it for each input",
    )


def add_backend(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--backend", default="numpy", metavar="MODULE", help="numpy (default), cupy or dpnp"
    )


def open_model(arguments: argparse.Namespace) -> Net:
    return read_net(arguments.model, arguments.weights)


def model_files(source: str, weights: str | None) -> list[Path]:
    """The files that reading this model may use."""
    path = find(source)
    beside = _format.weights_path(path) if path.suffix.lower() == ".json" else path
    return [path, beside if weights is None else Path(weights)]


def random_input(shape: Shape, dtype: Any = None) -> Any:
    """Seeded noise; zeros and ones where the input holds integers, which may be indices."""
    random, dtype = np.random.default_rng(0), np.dtype(dtype or np.float32)
    values = random.standard_normal(shape) if dtype.kind == "f" else random.integers(0, 2, shape)
    return np.asarray(values, dtype)


def refuse_overwriting(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Compares the files themselves, so that links and other spellings of a path count."""

    def identity(path: Path) -> object:
        try:
            status = os.stat(os.path.realpath(path))
        except OSError:
            return None
        return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)

    protected = {identity(path): path for path in inputs}
    for path in outputs:
        if (found := identity(path)) is not None and found in protected:
            raise InputError(f"that would overwrite the input {protected[found]}: change -o")
