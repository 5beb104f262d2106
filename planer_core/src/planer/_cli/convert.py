"""`planer convert`: from a file that a plugin reads, or a PyTorch module, to a Planer model."""

from __future__ import annotations

import argparse
import ast
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

import planer
from planer._cli import _modules, _options
from planer._cli._console import Progress, say
from planer._images.preparing import read_array
from planer_core import Array, InputError, Net, read_net
from planer_core._files import format as _format
from planer_core._files import loading as _loading
from planer_core._plugins.registry import READERS, registry

_CHECKPOINT_SUFFIXES = (".pth", ".safetensors", ".ckpt", ".bin")


def add_parser(subparsers: Any) -> None:
    about = "convert a model into NAME.json and NAME.npy"
    parser = subparsers.add_parser("convert", help=about, description=about)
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
    add(
        "--frontend",
        choices=("auto", "trace", "export"),
        help="how a module is captured (default: auto)",
    )
    parser.set_defaults(run=run)


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals or not name.isidentifier():
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):
        return name, value


def run(options: argparse.Namespace) -> None:
    if options.output is None and not os.path.isfile(options.source):
        raise InputError(f"{options.source} is not a file, so -o must name the model to write")
    name = Path(options.source).stem if options.output is None else options.output
    if os.path.isdir(name) or not os.path.basename(name):
        raise InputError(f"-o takes the model's name, such as {os.path.join(name, 'model')}")
    graph_path = Path(name if name.lower().endswith(".json") else f"{name}.json")
    weights_path = _format.weights_path(graph_path)
    is_callable = not os.path.isfile(options.source) and re.fullmatch(r".+:[\w.]+", options.source)
    inputs = [Path(given) for given in (*(options.examples or ()), options.checkpoint) if given]
    if not is_callable:
        inputs += _options.model_files(options.source, options.checkpoint)
    _options.refuse_overwriting(inputs, [graph_path, weights_path])

    examples = tuple(map(_example, options.examples or ()))
    with Progress(f"converting {options.source}", options.quiet):
        if is_callable:
            net = _from_callable(options, examples, graph_path)
        else:
            net = _from_file(options, examples)
            graph_path.parent.mkdir(parents=True, exist_ok=True)
            net.save(graph_path, float16=options.float16)
    if not options.quiet:
        megabytes = weights_path.stat().st_size / 1e6
        say(f"wrote {graph_path} and {weights_path} ({len(net.layers)} layers, {megabytes:.1f} MB)")


def _example(text: str) -> Array:
    shape, _, dtype = text.partition(":")
    try:
        if text.lower().endswith(".npy"):
            return np.array(read_array(Path(text)))
        return _options.random_input(_options.sizes(shape), dtype)
    except (argparse.ArgumentTypeError, TypeError, InputError) as error:
        raise InputError(f"cannot use the example {text}: {error}") from error


def _from_callable(options: argparse.Namespace, examples: tuple[Array, ...], path: Path) -> Net:
    if not examples:
        raise InputError("a PyTorch module needs an example input: add --shape 1x3x224x224")
    torch2planer = planer.torch2planer
    model = _modules.build(options.source, dict(options.keywords or ()), options.checkpoint)
    if options.checkpoint is None:
        say(f"planer: note: no --checkpoint, so the weights are those that {options.source} sets")
    path.parent.mkdir(parents=True, exist_ok=True)
    frontend = options.frontend or "auto"
    return torch2planer(model, path, examples, float16=options.float16, frontend=frontend)


def _from_file(options: argparse.Namespace, examples: tuple[Array, ...]) -> Net:
    if options.keywords:
        raise InputError("--arg is for a module:callable source")
    path = _loading.find(options.source)
    readers = registry().named(READERS, path.suffix.lower()[1:])
    if not readers and path.suffix.lower() in _CHECKPOINT_SUFFIXES:
        raise InputError(
            f"{path} holds weights but no graph: "
            f"planer convert MODULE:CALLABLE --checkpoint {path} --shape 1x3x224x224"
        )
    given = {"example": examples, "frontend": options.frontend, "weights": options.checkpoint}
    given = {key: value for key, value in given.items() if value}
    if path.suffix.lower() == ".json":
        return read_net(path, **given)
    return _loading.offer(path, ("planer_convert", "planer_read"), given)
