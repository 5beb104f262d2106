"""`planer new-plugin`: starts a plugin package."""

import argparse
import shlex
from pathlib import Path

from planer_tools._tasks.scaffold import write_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "the folder to write: acme and planer-acme both give the namespace acme"
    parser.add_argument("name", metavar="NAME", help=about)


def run(arguments: argparse.Namespace) -> None:
    names = write_plugin(folder := Path(arguments.name))
    print(f"Wrote {names['distribution']}, with the layer {names['namespace']}.wave. Next:\n")
    print(f'  cd {shlex.quote(str(folder))}\n  pip install -e ".[test]"\n  pytest')
