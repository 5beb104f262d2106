"""Stands in for ONNX Runtime. Importing this module gives the one that implements it."""

from typing import TYPE_CHECKING

from planer import _lazy

if TYPE_CHECKING:
    from planer_tools.onnxruntime import *  # noqa: F403

_lazy("onnxruntime.alias")(__name__)
