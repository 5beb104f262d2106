"""Pins a release: run this with that release installed, and its own `tests` folder on the path.

PYTHONPATH=RELEASE/tests python tests/released/make_fixtures.py 0.1.0
"""

import gzip
import pickle
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
from plugins.test_our_layers import CHECKS
from torch import nn

import planer
from planer_core import Graph, Node, Value
from planer_layers_detection import Detector, YoloDecode
from support.layer_cases import noise

HERE = Path(__file__).parent


def one_layer_net(layer, inputs):
    """Declared weights that are still zero become noise, so that losing them would show."""
    for name in layer._parameters:
        if not (weight := getattr(layer, name)).any():
            setattr(layer, name, noise(*weight.shape))
    values = [Value(f"x{n}", dtype=x.dtype) for n, x in enumerate(inputs)]
    result = layer(inputs)
    outputs = tuple(Value() for _ in (result if isinstance(result, (tuple, list)) else [result]))
    return planer.Net.from_graph(Graph(values, [Node.of(layer, values, outputs)], outputs))


class Converted(nn.Module):
    """Has constants, a condition, and layers whose arguments follow from the input's size."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())

    def forward(self, x):
        y = nn.functional.interpolate(self.body(x), x.shape[2:]) * torch.arange(4.0)[:, None, None]
        return {"map": y.reshape(x.shape[0], -1), "rest": [y if x.shape[2] > 4 else -y]}


def callables():
    for layer, *given in CHECKS:
        inputs = [noise(*x) if isinstance(x, tuple) else x for x in given]
        if sum(x.size for x in inputs) < 5000:
            yield one_layer_net(layer, inputs), inputs
    image = noise(2, 3, 8, 9)
    with tempfile.TemporaryDirectory() as folder:
        yield planer.torch2planer(Converted(), f"{folder}/net", torch.randn(1, 3, 6, 7)), [image]
    rows = [("a", "conv", [3, 2, 3]), ("b", "leakyrelu", [0.1])], [("x", ["a", "b"], "y")]
    listed = planer.Net().load_json(*rows)
    listed.load_weights(noise(56))
    listed.layers["b"].slope = 0.5
    yield listed, [image]
    convolution = planer.Conv2d(3, 2, 3)
    convolution.weight = noise(2, 3, 3, 3)
    yield convolution, [image]
    head, decode = planer.Conv2d(3, 12, 8, 8, padding=0), YoloDecode([(10, 13), (33, 23)], 1, 8)
    head.weight = noise(12, 3, 8, 8) / 20
    x, features, boxes = Value("x", (None, 3, None, None)), Value(), Value()
    nodes = [Node.of(head, [x], [features]), Node.of(decode, [features], [boxes])]
    picture = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    yield Detector(planer.Net.from_graph(Graph([x], nodes, boxes)), 32), [picture]


def session():
    text = """<ir_version: 9, opset_import: ["": 17], metadata_props: ["alphabet": "abc"]>
        flip (float[batch, 2] x) => (float[batch, 2] y) { y = Neg(x) }"""
    return planer.InferenceSession(onnx.parser.parse_model(text).SerializeToString())


if __name__ == "__main__":
    stem = HERE / "fixtures" / sys.argv[1]
    # Each is called first, so that whatever a call leaves behind is pickled too.
    cases = [(model, inputs, model(*inputs)) for model, inputs in callables()]
    Path(f"{stem}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(cases), mtime=0))
    Path(f"{stem}.session.pickle").write_bytes(pickle.dumps(session()))
