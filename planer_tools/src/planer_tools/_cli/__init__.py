"""The `planer` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import atexit
import functools
import gc
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from contextvars import copy_context
from typing import Any, NoReturn

from planer_tools._console import say
from planer_tools._errors import explain, in_command

_COMMANDS = {
    "convert": "convert a model into Planer's format, with the recipe for its use",
    "run": "run a model on arrays, pictures or folders of them",
    "inspect": "list a model's layers with their shapes, parameters and FLOPs",
    "show": "draw a model, in a window or into a file",
    "bench": "time a model on random input",
    "plugins": "list the installed plugins and what they provide",
    "new-plugin": "write a plugin package with a layer, converters and tests",
}
_USAGE, _INTERRUPTED = 2, 130


class _Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # Otherwise `--range -1,1` reads as an unknown option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parse = functools.partial(super().parse_known_args, args, namespace)
        with_tasks = self.get_default("parse")
        return (
            with_tasks(self, parse, bool({"-h", "--help"} & set(args))) if with_tasks else parse()
        )

    def error(self, message: str) -> NoReturn:
        say(f"planer: error: {message} (see `{self.prog} --help`)")
        self.exit(_USAGE)


def _parser(first_word: str = "") -> argparse.ArgumentParser:
    """If the first word names a command, only that one is imported."""
    parser = _Parser(prog="planer", description="Neural-network inference in plain NumPy.")
    if first_word not in _COMMANDS:
        version = importlib.import_module("importlib.metadata").version("planer-core")
        parser.add_argument("--version", action="version", version=f"planer {version}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        module = importlib.import_module(f"planer_tools._cli.{name.replace('-', '_')}")
        command = subparsers.add_parser(name, help=_COMMANDS[name], description=_COMMANDS[name])
        command.set_defaults(run=module.run)
        module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. PLANER_DEBUG=1 lets tracebacks through."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # names may not fit the locale
    if argv is None:  # the process is ours, and the collections at its exit take up to 80 ms
        atexit.register(gc.freeze)
    return copy_context().run(_run, argv)


def _run(argv: Sequence[str] | None) -> int:
    in_command.set(True)
    try:
        words = sys.argv[1:] if argv is None else argv
        arguments = _parser(*words[:1]).parse_args(words)
    except SystemExit as stop:
        return int(stop.code or 0)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: say(f"planer: warning: {message}")
            status = int(arguments.run(arguments) or 0)
        sys.stdout.flush()
    except KeyboardInterrupt:
        say("planer: interrupted")
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("PLANER_DEBUG"):
            raise
        say(f"planer: error: {explain(error)}")
        return 1
    return status
