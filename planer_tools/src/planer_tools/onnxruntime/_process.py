"""ONNX Runtime's functions that concern the whole process."""

from typing import Any

__all__ = [
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

# Applications look for this name before they run anything. `planer.core` chooses the device.
PROVIDER = "CPUExecutionProvider"


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def set_seed(seed: int) -> None:
    """Seed the random ops that have no seed of their own."""
    import planer_layers_basic

    planer_layers_basic.set_seed(seed)


def _ignored(*arguments: Any, **options: Any) -> None:
    """Planer has no telemetry, no log and no libraries to preload."""


get_all_providers = get_available_providers
disable_telemetry_events = enable_telemetry_events = preload_dlls = _ignored
set_default_logger_severity = set_default_logger_verbosity = _ignored
