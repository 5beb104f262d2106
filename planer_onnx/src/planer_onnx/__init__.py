"""Opens ONNX files in Planer. `read_net("model.onnx")` finds this package by itself."""

from planer_onnx._session import InferenceSession

__all__ = ["InferenceSession"]
