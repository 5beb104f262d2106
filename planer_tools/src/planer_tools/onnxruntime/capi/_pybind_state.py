"""ONNX Runtime's second name for `onnxruntime_pybind11_state`."""

from planer_tools.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
