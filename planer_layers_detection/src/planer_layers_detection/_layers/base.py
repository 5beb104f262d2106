"""What this package's layers share."""

from __future__ import annotations

from typing import Any

from planer_core import Array, Layer, LayerError, map_leaves

_FLAGS = "activated", "aligned", "bias", "centered"


class DetectionLayer(Layer):
    family = "detection"

    @classmethod
    def upgrade_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        # Release 0.1.0 took any true value as a flag, even "false", and True as the number 1.
        return {
            name: bool(given) if name in _FLAGS else map_leaves(given, bool, int)
            for name, given in arguments.items()
        }


def inputs(x: Any, usage: str, *counts: int) -> list[Array]:
    """A layer's inputs as a list, which must have one of these lengths."""
    arrays = x if isinstance(x, list) else [x]
    if len(arrays) not in counts:
        raise LayerError(f"it takes {usage}, and was given {len(arrays)} arrays")
    return arrays
