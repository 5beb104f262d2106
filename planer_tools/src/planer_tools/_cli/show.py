"""`planer show`: draws a model."""

import argparse
import warnings
from pathlib import Path

from planer_core import InputError, read_net
from planer_core.tools import model_files
from planer_tools._cli import options
from planer_tools._files import files_opened, make_parent, protect_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("-o", "--output", type=Path, help="an .svg or .png file")
    options.add_shape(parser, "the input shape to label the layers for")


def run(arguments: argparse.Namespace) -> None:
    with files_opened() as opened:
        net = read_net(arguments.model, arguments.weights)
    if arguments.output is not None:
        protect_inputs(opened + model_files(arguments.model, arguments.weights), [arguments.output])
        make_parent(arguments.output)
    warnings.filterwarnings("error", "there is no display")
    try:
        net.show(arguments.output, *arguments.shape or ())
    except UserWarning:
        raise InputError("there is no display to open a window on: add -o net.svg") from None
