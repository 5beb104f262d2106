"""Option types, and the options that several commands share."""

import argparse
import math
import re

from planer_core import Shape


def sizes(text: str) -> Shape:
    if not re.fullmatch(r"0*[1-9]\d*( ?[xX,] ?0*[1-9]\d*)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not positive sizes joined by x, as in 64x48")
    return tuple(map(int, re.findall(r"\d+", text)))


def widths(text: str) -> Shape:
    if not re.fullmatch(r"-?\d+( ?[xX,] ?\d+)*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not sizes joined by x, as in 8 or 0x16x16")
    return tuple(map(int, re.findall(r"-?\d+", text)))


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
    parser.add_argument("--weights", metavar="FILE", help="its weights, if they are elsewhere")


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
