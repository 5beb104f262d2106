"""The names under which release 0.1.0 offered and pickled its session."""

from planer_tools.onnxruntime import InferenceSession, ModelMetadata, NodeArg

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]
