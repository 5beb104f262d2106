"""The modules in which ONNX Runtime keeps its compiled part. Applications import from them."""

from planer_tools.onnxruntime.capi import _pybind_state, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_pybind11_state"]
