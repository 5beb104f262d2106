"""Lets the pickles of release 0.1.0 find the private modules that they name."""

import importlib
import sys

from planer_core._net import net

for _old, _new in (
    ("deferred", "_contract"),
    ("graph", "_contract"),
    ("executor", "_run"),
    ("rows", "_files"),
):
    sys.modules[f"planer_core._{_old}"] = importlib.import_module(f"planer_core.{_new}.{_old}")
vars(sys.modules["planer_core._net"])["Net"] = net.Net
