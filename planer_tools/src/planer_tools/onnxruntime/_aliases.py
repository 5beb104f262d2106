"""Lets this package be imported under another name."""

import sys

_PACKAGE = __name__.rpartition(".")[0]


def alias(name: str) -> None:
    """Include the private modules, which the pickled sessions of release 0.1.0 name."""
    for known, module in list(sys.modules.items()):
        if f"{known}.".startswith(f"{_PACKAGE}."):
            sys.modules[name + known.removeprefix(_PACKAGE)] = module
