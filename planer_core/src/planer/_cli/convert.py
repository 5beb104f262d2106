"""`planer convert`: from a file that a plugin reads, or a PyTorch module, to a Planer model."""

import argparse
import ast
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

import planer
from planer._cli import options
from planer._cli.console import Progress, say
from planer._files import make_parent, protect_inputs
from planer._images.reading import read_array
from planer._tasks.checkpoints import build_module
from planer._tasks.timing import random_input
from planer_core import Array, InputError, Net
from planer_core.tools import list_plugins, model_files, read_trusted

_CHECKPOINT_SUFFIXES = {"pth", "safetensors", "ckpt", "bin"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a model file, module:callable or file.py:callable")
    add("-o", "--output", metavar="NAME", help="the model to write (default: the file's stem)")
    add(
        "--checkpoint",
        "--weights",
        type=Path,
        metavar="FILE",
        help="a state dict or .safetensors for the callable, or the weights of a model file",
    )
    add("--float16", action="store_true", help="store the weights at half the size")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add = parser.add_argument_group("PyTorch sources").add_argument
    add(
        "--shape",
        "--example",
        dest="examples",
        action="append",
        metavar="1x3x224x224|FILE.npy",
        help="an example input, such as 1x3x224x224, 1x16:int64 or x.npy; one for each input",
    )
    add(
        "--arg",
        dest="keywords",
        type=_keyword,
        action="append",
        metavar="NAME=VALUE",
        help="an argument for the callable",
    )
    add("--key", help="the checkpoint's entry that holds the weights, such as model_ema")
    add(
        "--frontend",
        choices=("auto", "trace", "export"),
        help="how a module is captured (default: auto)",
    )


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def run(arguments: argparse.Namespace) -> None:
    if arguments.output is None and not os.path.isfile(arguments.source):
        raise InputError(f"{arguments.source} is not a file, so -o must name the model to write")
    name = Path(arguments.source).stem if arguments.output is None else arguments.output
    if os.path.isdir(name) or not os.path.basename(name):
        raise InputError(f"-o takes the model's name, such as {os.path.join(name, 'model')}")
    graph_path = Path(name if name.lower().endswith(".json") else f"{name}.json")
    weights_path = graph_path.with_suffix(".npy")
    is_callable = not os.path.isfile(arguments.source) and re.fullmatch(
        r".+:[\w.]+", arguments.source
    )
    if arguments.key is not None and not (is_callable and arguments.checkpoint):
        raise InputError("--key is for the --checkpoint of a module:callable source")
    inputs = [Path(given) for given in (*(arguments.examples or ()), arguments.checkpoint) if given]
    if not is_callable:
        inputs += model_files(arguments.source, arguments.checkpoint)
    protect_inputs(inputs, [graph_path, weights_path])

    examples = tuple(map(_example, arguments.examples or ()))
    with Progress(f"converting {arguments.source}", arguments.quiet):
        if is_callable:
            net = _from_callable(arguments, examples, graph_path)
        else:
            net = _from_file(arguments, examples)
            make_parent(graph_path)
            net.save(graph_path, float16=arguments.float16)
    if not arguments.quiet:
        megabytes = weights_path.stat().st_size / 1e6
        say(f"wrote {graph_path} and {weights_path} ({len(net.layers)} layers, {megabytes:.1f} MB)")


def _example(text: str) -> Array:
    shape, _, dtype = text.partition(":")
    try:
        if text.lower().endswith(".npy"):
            return np.array(read_array(Path(text)))
        return random_input(options.sizes(shape), dtype)
    except (argparse.ArgumentTypeError, TypeError, InputError) as error:
        raise InputError(f"cannot use the example {text}: {error}") from error


def _from_callable(arguments: argparse.Namespace, examples: tuple[Array, ...], path: Path) -> Net:
    if not examples:
        raise InputError("a PyTorch module needs an example input: add --shape 1x3x224x224")
    torch2planer = planer.torch2planer
    keywords = dict(arguments.keywords or ())
    model = build_module(arguments.source, keywords, arguments.checkpoint, arguments.key, _note)
    if arguments.checkpoint is None:
        _note(f"no --checkpoint, so the weights are those that {arguments.source} sets")
    make_parent(path)
    frontend = arguments.frontend or "auto"
    return torch2planer(model, path, examples, float16=arguments.float16, frontend=frontend)


def _note(text: str) -> None:
    say(f"planer: note: {text}")


def _from_file(arguments: argparse.Namespace, examples: tuple[Array, ...]) -> Net:
    if arguments.keywords:
        raise InputError("--arg is for a module:callable source")
    path = model_files(arguments.source)[0]
    readers = {p["name"] for p in list_plugins(load=False) if p["group"] == "planer.readers"}
    if path.suffix.lower()[1:] in _CHECKPOINT_SUFFIXES - readers:
        raise InputError(
            f"{path} holds weights but no graph: "
            f"planer convert MODULE:CALLABLE --checkpoint {path} --shape 1x3x224x224"
        )
    given = {"example": examples, "frontend": arguments.frontend, "weights": arguments.checkpoint}
    return read_trusted(path, **{key: value for key, value in given.items() if value})
