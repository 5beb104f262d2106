"""The names of ONNX Runtime's Python API that applications use, over Planer nets.

Write `import planer.onnxruntime as ort`, or call `install()` before code that you cannot edit.
"""

import sys as _sys
import warnings as _warnings

from planer_tools.onnxruntime import _aliases
from planer_tools.onnxruntime import capi as capi
from planer_tools.onnxruntime._binding import IOBinding, OrtValue
from planer_tools.onnxruntime._description import ModelMetadata, NodeArg
from planer_tools.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from planer_tools.onnxruntime._process import (
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_device,
    preload_dlls,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_seed,
)
from planer_tools.onnxruntime._session import InferenceSession

# The release whose API this follows. Applications compare it with the oldest that they support.
__version__ = "1.32.0"

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]


def install() -> None:
    """Make `import onnxruntime` give this module, for the rest of the process."""
    own = _sys.modules[__name__]
    if _sys.modules.get("onnxruntime") not in (None, own):
        _warnings.warn(
            "onnxruntime was imported before planer.onnxruntime.install(), "
            "so the code that imported it keeps using ONNX Runtime",
            stacklevel=2,
        )
    _aliases.alias("onnxruntime")
