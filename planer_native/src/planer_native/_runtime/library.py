"""Finds and loads the library for this processor. `csrc/runtime/library.c` is the other side."""

from __future__ import annotations

import ctypes
import functools
import importlib
import os
import sys
from pathlib import Path

from planer_core import PluginError
from planer_native._runtime.records import LAYOUT

_FOLDER = Path(__file__).parent.parent / "_libraries"
_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
_X86_LEVELS = {"sse2": 1, "avx2": 3, "avx512": 4, "avx512vnni": 5}
_POINTER, _INT = ctypes.c_void_p, ctypes.c_int


class Library:
    """One build of the kernels. `lanes` floats make a vector. A tile is `tile_rows` by `panel`."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self._loaded = ctypes.CDLL(str(path))
        if not hasattr(self._loaded, "planer_layout") or self.function("layout", _INT)() != LAYOUT:
            raise PluginError(f"{path} was built from other sources: install planer-native again")
        self.lanes: int = self.function("lanes", _INT)()
        self.tile_rows: int = self.function("tile_rows", _INT)()
        self.panel: int = self.function("panel", _INT)()
        self.largest_quad_weight: int = self.function("largest_quad_weight", _INT)()
        self.measure = self.function("measure", None, _POINTER)
        self.run = self.function("run", _INT, _POINTER)
        self.team_bytes = self.function("team_bytes", _INT, _INT)
        self.form_team = self.function("form_team", None, _POINTER, _POINTER)
        self.assist = self.function("assist", None, _POINTER, _INT)

    def function(
        self, name: str, result: type | None, *arguments: type
    ) -> ctypes._NamedFuncPointer:
        function = self._loaded[f"planer_{name}"]
        function.restype, function.argtypes = result, arguments
        return function


def _has_arm_dot() -> bool:
    """Only the system knows, and NumPy has asked it."""
    features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__
    return bool(features.get("ASIMDDP"))


def usable_builds() -> list[Path]:
    """The installed libraries that this processor can run, with the fastest last."""
    found = {path.stem: path for path in _FOLDER.glob(f"*{_SUFFIX}")}
    if "sse2" not in found:
        return [found[name] for name in sorted(found) if name != "neondot" or _has_arm_dot()]
    level = Library(found["sse2"]).function("x86_level", _INT)()
    return [found[name] for name, needs in _X86_LEVELS.items() if needs <= level and name in found]


@functools.cache
def library() -> Library:
    """The fastest build, or the one whose name or path is in PLANER_NATIVE_BUILD."""
    asked = os.environ.get("PLANER_NATIVE_BUILD", "")
    if os.path.isabs(asked):
        return Library(Path(asked))
    builds = {path.stem: path for path in usable_builds()}
    if not builds:
        raise PluginError("planer-native has no library for this system: uninstall it")
    if asked and asked not in builds:
        raise PluginError(f"PLANER_NATIVE_BUILD is {asked!r}: choose from {', '.join(builds)}")
    return Library(builds[asked or [*builds][-1]])
