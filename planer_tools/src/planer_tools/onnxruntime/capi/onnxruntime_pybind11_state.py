"""ONNX Runtime's errors, and the other names that applications take from its compiled module.

Each error is the Planer error that is raised in its place, so one `except` serves both names.
"""

from planer_core import (
    BackendError,
    InputError,
    LayerError,
    MissingFileError,
    ModelError,
    PlanerError,
    UnsupportedError,
)
from planer_tools.onnxruntime._description import ModelMetadata as ModelMetadata
from planer_tools.onnxruntime._description import NodeArg as NodeArg
from planer_tools.onnxruntime._options import ExecutionMode as ExecutionMode
from planer_tools.onnxruntime._options import ExecutionOrder as ExecutionOrder
from planer_tools.onnxruntime._options import GraphOptimizationLevel as GraphOptimizationLevel
from planer_tools.onnxruntime._options import RunOptions as RunOptions
from planer_tools.onnxruntime._options import SessionOptions as SessionOptions
from planer_tools.onnxruntime._process import *  # noqa: F403
from planer_tools.onnxruntime._session import InferenceSession as InferenceSession

Fail = PlanerError
InvalidArgument = InputError
NoSuchFile = MissingFileError
InvalidProtobuf = InvalidGraph = NoModel = ModelError
NotImplemented = UnsupportedError
RuntimeException = LayerError
EPFail = EngineError = DeviceReset = BackendError


class _NeverRaised(PlanerError):
    """Stands for the errors of features that Planer lacks, which applications may still name."""


ModelLoaded = ModelLoadCanceled = ModelRequiresCompilation = NotFound = _NeverRaised
