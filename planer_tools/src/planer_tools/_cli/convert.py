"""`planer convert`: from a file that a plugin reads, or a PyTorch module, to a Planer model."""

import argparse
import ast
import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError, Net, PluginError
from planer_core.tools import (
    list_plugins,
    model_files,
    read_trusted,
    registry,
    saved_files,
)
from planer_tools._cli import options, recipe
from planer_tools._console import Progress, say
from planer_tools._files import files_opened, protect_inputs
from planer_tools._images import open_image
from planer_tools._quantizing import check_budget, quantize
from planer_tools._quantizing.examples import example_files, read_examples
from planer_tools._recipes.options import set_recipe, spelled_out
from planer_tools._recipes.predictor import chosen_task
from planer_tools._tasks.timing import random_input

_CHECKPOINT_SUFFIXES = {"pth", "safetensors", "ckpt", "bin"}
_SOURCES = "planer.sources"
_SHAPE = re.compile(r"\d[\dxX, ]*(:\w+)?")
_FOR_SOURCES = ("checkpoint", "key", "frontend", "float16", "int8", "quiet")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a model file, PREFIX:NAME such as timm:NAME, module:callable or file.py:callable",
    )
    add("-o", "--output", metavar="NAME[.planer]", help="the model (default: the file's stem)")
    add(
        "--checkpoint",
        "--weights",
        type=Path,
        metavar="FILE",
        help="a state dict or .safetensors for the callable, or the weights of a model file",
    )
    add("--float16", action="store_true", help="store the weights at half the size")
    add("--int8", action="store_true", help="round the weights to a quarter of the size")
    add(
        "--max-error",
        type=float,
        metavar="1e-3",
        help="compute in integers wherever that is quicker, within this error on the examples",
    )
    add(
        "--example",
        dest="examples",
        action="append",
        metavar="FILE_OR_FOLDER",
        help="real input to measure an error on, or an .npy file in place of --shape",
    )
    add("-q", "--quiet", action="store_true", help="show no progress")
    add = parser.add_argument_group("PyTorch sources").add_argument
    add(
        "--shape",
        dest="examples",
        action="append",
        metavar="1x3x224x224",
        help="an input's shape, such as 1x3x224x224 or 1x16:int64; one for each input",
    )
    add(
        "--arg",
        dest="keywords",
        type=_keyword,
        action="append",
        metavar="NAME=VALUE",
        help="an argument for the callable, or an option for the reader of a file",
    )
    add("--key", help="the checkpoint's entry that holds the weights, such as model_ema")
    add(
        "--frontend",
        choices=("auto", "trace", "export"),
        help="how a module is captured (default: auto)",
    )
    add = parser.add_argument_group("the recipe, which also takes the flags below").add_argument
    add("--description", metavar="TEXT", help="what the model does, and on which data")
    add("--license", "--licence", metavar="TEXT", help="the terms of its use")
    recipe.add_flags(parser)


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
    written = saved_files(name)
    is_file = _is_file(arguments.source)
    if arguments.key is not None and (is_file or not arguments.checkpoint):
        raise InputError("--key is for the --checkpoint of a module:callable source")
    traced, measured = _sorted_examples(arguments)
    files = [file for path in measured for file in example_files(path)]
    read: list[Any] = [*traced, *files, arguments.checkpoint, arguments.labels]
    inputs = [Path(given) for given in read if given]
    if is_file:
        inputs += model_files(arguments.source, arguments.checkpoint)
    protect_inputs(inputs, written)

    given = spelled_out(recipe.given_options(arguments))
    examples = tuple(map(_example, traced))
    with Progress(f"converting {arguments.source}", arguments.quiet):
        with files_opened() as opened:
            net = (_from_file if is_file else _from_source)(arguments, examples)
        protect_inputs(opened, written)
        set_recipe(net, {} if arguments.raw else None, **given)
        if given:
            chosen_task(net, {}).check()
    if measured:
        with Progress("reading the examples", arguments.quiet), files_opened() as opened:
            calls = read_examples(net, measured, _note)
        protect_inputs(opened, written)
        if arguments.max_error is None:
            examples = calls[0] if isinstance(calls[0], tuple) else (calls[0],)
        else:
            net = quantize(net, calls, arguments.max_error, quiet=arguments.quiet)
    with Progress(f"writing {name}", arguments.quiet):
        error = net.save(name, float16=arguments.float16, int8=arguments.int8, example=examples)
    if error is not None and not arguments.quiet:
        flag, subject = "int8" if arguments.int8 else "float16", "example" if examples else "noise"
        _note(f"--{flag} changes the {subject}'s result by {error:.1e}")
    if not arguments.quiet:
        megabytes = written[-1].stat().st_size / 1e6
        figures = f"{len(net.layers)} layers, {megabytes:.1f} MB"
        figures += ", with a recipe" * ("recipe" in net.meta)
        say(f"wrote {' and '.join(map(str, written))} ({figures})")


def _sorted_examples(arguments: argparse.Namespace) -> tuple[list[str], list[Path]]:
    """Those that a PyTorch source is captured with, and those that the recipe must read."""
    given = arguments.examples or []
    if arguments.max_error is None:
        files = [text for text in given if os.path.exists(text) and text[-4:].lower() != ".npy"]
        if not (files and (arguments.float16 or arguments.int8)):
            return given, []
        if len(files) > 1 or len(example_files(Path(files[0]))) > 1:
            raise InputError("--float16 and --int8 measure their error on one --example")
        return [text for text in given if text not in files], [Path(files[0])]
    check_budget(arguments.max_error)
    if arguments.float16 or arguments.int8:
        raise InputError("--max-error chooses the types itself: leave out --float16 and --int8")
    shapes = [text for text in given if _SHAPE.fullmatch(text) and not os.path.exists(text)]
    paths = [Path(text) for text in given if text not in shapes]
    if not paths:
        raise InputError("--max-error needs real input to measure on: add --example FILE_OR_FOLDER")
    arrays = [[f for f in example_files(path) if f.suffix.lower() == ".npy"] for path in paths]
    return shapes or [str(files[0]) for files in arrays if files], paths


def _example(text: str) -> Array:
    shape, _, dtype = text.partition(":")
    try:
        if text.lower().endswith(".npy"):
            return np.array(open_image(Path(text)))
        return random_input(options.sizes(shape), dtype)
    except (argparse.ArgumentTypeError, TypeError, InputError) as error:
        raise InputError(f"cannot use the example {text}: {error}") from error


def _from_source(arguments: argparse.Namespace, examples: tuple[Array, ...]) -> Net:
    """`PREFIX:NAME` goes to the plugin of that prefix, and the rest to the one named `callable`."""
    given = {key: vars(arguments)[key] for key in _FOR_SOURCES}
    given |= {"example": examples, "arguments": dict(arguments.keywords or ())}
    for prefix, name in arguments.source.split(":", 1), ("callable", arguments.source):
        plugin = registry().only(_SOURCES, prefix)
        net = plugin and plugin.call("planer_source", name=name, options=given, note=_note)
        if isinstance(net, Net):
            return net
        if plugin and net is not None:
            raise PluginError(f"{plugin.label} gave a {type(net).__name__}, not a Net")
    raise PluginError(f"no plugin converts {arguments.source}: for PyTorch, install planer-torch")


def _is_file(source: str) -> bool:
    prefix, _, name = source.partition(":")
    is_named = (name and registry().named(_SOURCES, prefix)) or re.fullmatch(r".+:[\w.]+", source)
    return os.path.isfile(source) or not is_named


def _note(text: str) -> None:
    say(f"planer: note: {text}")


def _from_file(arguments: argparse.Namespace, examples: tuple[Array, ...]) -> Net:
    path = model_files(arguments.source)[0]
    readers = {p["name"] for p in list_plugins(load=False) if p["group"] == "planer.readers"}
    if path.suffix.lower()[1:] in _CHECKPOINT_SUFFIXES - readers:
        raise InputError(
            f"{path} holds weights but no graph: "
            f"planer convert MODULE:CALLABLE --checkpoint {path} --shape 1x3x224x224"
        )
    is_rounded = arguments.int8 or arguments.float16 or arguments.max_error
    if is_rounded and path.suffix.lower() not in (".pt", ".pt2"):
        examples = ()  # they only measure the rounding
    given = {"example": examples, "frontend": arguments.frontend, "weights": arguments.checkpoint}
    given = {key: value for key, value in given.items() if value}
    return read_trusted(path, **dict(arguments.keywords or ()) | given)
