"""Says whose code a frame runs, and notes the code that a model runs."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, TypeAlias

from planer_torch._compat.lookup import package_of
from planer_torch._compat.torchscript import DISPATCH_FILES

# Code, with its globals.
Ran: TypeAlias = dict[CodeType, dict[str, Any]]
MACHINERY = frozenset({"torch", "sympy", "planer_torch", "planer_core"})
# These are written to be captured: the path that they then take means what the usual one does,
# without its short cuts for some data or sizes.
CAPTURE_AWARE = frozenset({"torchvision", "timm", "transformers", "einops"})
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_models_own(namespace: dict[str, Any]) -> bool:
    """Whether these globals belong to neither Python, PyTorch nor a capture-aware library."""
    package = str(namespace.get("__name__")).partition(".")[0]
    file = str(namespace.get("__file__", _STANDARD_LIBRARY))
    is_standard = package in sys.stdlib_module_names and file.startswith(_STANDARD_LIBRARY)
    return not is_standard and package not in MACHINERY | CAPTURE_AWARE


def asker() -> FrameType:
    """The code that called a tensor's method, or anything else that Planer has taken over."""
    frame = sys._getframe()
    while frame.f_back is not None and only_passes_on(frame):
        frame = frame.f_back
    return frame


def only_passes_on(frame: FrameType) -> bool:
    return package_of(frame) == "planer_torch" or frame.f_code.co_filename in DISPATCH_FILES


def site_of(frame: FrameType) -> str:
    """The file and line that a frame is at, with the line's text if there is a source."""
    file = frame.f_code.co_filename
    line = linecache.getline(file, frame.f_lineno).strip()
    return f"{os.path.basename(file)}:{frame.f_lineno}" + f" (`{line[:80]}`)" * bool(line)


@contextmanager
def noting_code(ran: Ran) -> Iterator[None]:
    """Add the code that runs in the block, except PyTorch's and Planer's."""

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and package_of(frame) not in MACHINERY:
            ran[frame.f_code] = frame.f_globals

    profiler: Any = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        # Before Python 3.12, `cProfile` leaves an object here that only it can put back.
        profiler.enable() if hasattr(profiler, "enable") else sys.setprofile(profiler)
