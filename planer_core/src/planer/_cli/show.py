"""`planer show`: draws a model."""

from __future__ import annotations

import argparse
import warnings
from pathlib import Path
from typing import Any

from planer._cli import _options
from planer_core import InputError


def add_parser(subparsers: Any) -> None:
    about = "draw a model, in a window or into a file"
    parser = subparsers.add_parser("show", help=about, description=about)
    _options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, help="an .svg or .png file")
    _options.add_shape(parser, "the input shape to label the layers for")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from planer_core._reports.drawing import NO_DISPLAY

    net = _options.open_model(arguments)
    if arguments.output is not None:
        sources = _options.model_files(arguments.model, arguments.weights)
        _options.refuse_overwriting(sources, [arguments.output])
        arguments.output.parent.mkdir(parents=True, exist_ok=True)
    warnings.filterwarnings("error", NO_DISPLAY)
    try:
        net.show(arguments.output, *arguments.shape or ())
    except UserWarning:
        raise InputError(f"{NO_DISPLAY}: add -o net.svg") from None
