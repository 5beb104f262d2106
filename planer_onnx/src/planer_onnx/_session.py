"""Where the pickled sessions of the first release look for their classes."""

from planer_tools.onnxruntime import InferenceSession, ModelMetadata, NodeArg

__all__ = ["InferenceSession", "ModelMetadata", "NodeArg"]
