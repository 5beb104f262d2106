"""This is not ONNX Runtime. Importing it gives `planer.onnxruntime`, which has the same API."""

import sys

import planer.onnxruntime

del sys.modules[__name__]
planer.onnxruntime.install()
