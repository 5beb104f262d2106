"""Small ONNX models for tests, and their comparison with ONNX Runtime."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import planer
from support.accuracy import LAYER, assert_matches
from support.engines import on_each_engine

needs_recent_runtime = pytest.mark.skipif(
    onnxruntime.__version__.startswith("1.23."),
    reason="ONNX Runtime 1.23, the last for Python 3.10, lacks this or differs from later releases",
)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def attributes(**given):
    """A node's attributes in ONNX's text syntax."""
    texts = (f"{name} = {json.dumps(value)}" for name, value in given.items())
    return f"<{', '.join(texts)}>" if given else ""


def make_model(body, inputs, constants=None, opset=17, outputs="y", functions="", domains=()):
    """A model from nodes in ONNX's text syntax. Inputs have their arrays' ranks, at any size."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    text = f"<ir_version: 10, opset_import: [{imports}]> g () => ({outputs}) {{ {body} }}"
    model = onnx.parser.parse_model(text + functions)
    for name, array in inputs.items():
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        sizes = [f"{name}{axis}" for axis in range(array.ndim)]
        model.graph.input.append(helper.make_tensor_value_info(name, code, sizes))
    for name, array in (constants or {}).items():
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def open_model(model):
    return planer.InferenceSession(model.SerializeToString())


def runtime(source):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = source.SerializeToString() if isinstance(source, onnx.ModelProto) else source
    return onnxruntime.InferenceSession(source, options)


def assert_as_runtime(body, inputs, constants=None, limit=LAYER, **options):
    """Compares the two, and returns the kinds of Planer's layers."""
    model = make_model(body, inputs, constants, **options)
    session = open_model(model)
    expected = runtime(model).run(None, inputs)
    for found in on_each_engine(session.run, None, inputs):
        assert_matches(found, expected, limit)
    return [node.layer.name for node in session.net.graph.nodes]
