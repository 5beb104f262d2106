"""`planer new-plugin`: starts a plugin package."""

import argparse
import shlex
from pathlib import Path

from planer_tools._tasks.scaffold import KINDS, write_plugin


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "the folder to write: acme and planer-acme both give the namespace acme"
    parser.add_argument("name", metavar="NAME", help=about)
    about = "what it adds (default: layer); repeat it for several"
    parser.add_argument("--kind", choices=KINDS, action="append", help=about)


def run(arguments: argparse.Namespace) -> None:
    names = write_plugin(folder := Path(arguments.name), kinds := arguments.kind or ["layer"])
    parts = (f"the {kind} {names['namespace']}" + ".wave" * (kind == "layer") for kind in kinds)
    print(f"Wrote {names['distribution']}, with {' and '.join(parts)}. Next:\n")
    print(f'  cd {shlex.quote(str(folder))}\n  pip install -e ".[test]"\n  pytest')
