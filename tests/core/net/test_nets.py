"""Nets built by hand and from lists."""

import numpy as np
import pytest

from planer import (
    Concatenate,
    Conv2d,
    Dense,
    InputError,
    Maxpool,
    Net,
    PlanerError,
    ReLU,
    Sigmoid,
    UpSample,
    read_net,
)
from support.accuracy import NETWORK, assert_matches
from support.toys import Affine, Scale

pytestmark = pytest.mark.usefixtures("toys")

X = np.float32([1, 2])


class Skip(Net):
    def __init__(self):
        self.conv = Conv2d(3, 64, 3, 1)
        self.relu = ReLU()
        self.pool = Maxpool(2)
        self.up = UpSample(2)
        self.concat = Concatenate()
        self.sigmoid = Sigmoid()

    def forward(self, x):
        x = self.relu(self.conv(x))
        return self.sigmoid(self.concat([x, self.up(self.pool(x))]))


def skip_from_lists():
    layers = [
        ("c1", "conv", (3, 64, 3, 1)),
        ("r", "relu", None),
        ("p", "maxpool", (2,)),
        ("u", "upsample", (2,)),
        ("j", "concat", None),
        ("s", "sigmoid", None),
    ]
    flow = [("x", ["c1", "r"], "x"), ("x", ["p", "u"], "y"), (["x", "y"], ["j", "s"], "z")]
    return Net().load_json(layers, flow)


@pytest.mark.parametrize("build", [Skip, skip_from_lists])
def test_the_skip_net_matches_pytorch(build, tmp_path):
    torch = pytest.importorskip("torch")
    random = np.random.default_rng(0)
    weight = random.standard_normal((64, 3, 3, 3), np.float32) / 5
    bias = random.standard_normal(64, np.float32)
    x = random.standard_normal((1, 3, 32, 32), np.float32)
    features = torch.conv2d(*map(torch.from_numpy, (x, weight, bias)), padding=1).relu()
    coarse = torch.nn.functional.interpolate(torch.max_pool2d(features, 2), scale_factor=2)
    expected = torch.cat([features, coarse], 1).sigmoid()

    net = build()
    np.testing.assert_array_equal(net(x), np.full((1, 128, 32, 32), 0.5, np.float32), strict=True)
    net.load_weights(np.concatenate([weight.ravel(), bias]))
    assert_matches(net(x), expected, NETWORK)
    net.save(tmp_path / "skip")
    assert_matches(read_net(tmp_path / "skip")(x), expected, NETWORK)


class Block(Net):
    def __init__(self):
        super().__init__()
        self.affine = Affine(2)

    def forward(self, x):
        return self.affine(x)


class Nested(Net):
    def __init__(self):
        self.first = Scale(2)
        self.layers = [Block(), {"last": Affine(2)}]
        self.again = self.first

    def forward(self, x, times=1):
        return self.again(self.layers[1]["last"](self.layers[0](self.first(x)))) * times


def test_weights_fill_each_layer_once_in_the_order_of_the_attributes(tmp_path):
    net, vector = Nested(), np.arange(1, 11, dtype=np.float32)
    net.load_weights(vector)
    expected = ((X * [1, 2] * [3, 4] + [5, 6]) * [7, 8] + [9, 10]) * [1, 2]
    np.testing.assert_array_equal(net(X), expected)
    net.save(tmp_path / "model")
    loaded = read_net(tmp_path / "model")
    assert list(loaded.layers)[:3] == ["first", "layers.0.affine", "layers.1.last"]
    np.testing.assert_array_equal(np.load(tmp_path / "model.npy"), vector)
    np.testing.assert_array_equal(loaded(X), expected)


@pytest.mark.parametrize("vector", [np.ones(9), np.ones(11), "weights.npy", None, [1e300] * 10])
def test_wrong_weights_are_refused_and_leave_the_net_as_it_was(vector):
    net = Nested()
    net.load_weights(np.arange(2, 12))
    before = net(X)
    with pytest.raises(PlanerError):
        net.load_weights(vector)
    np.testing.assert_array_equal(net(X), before)


def test_a_net_by_hand_casts_its_input_and_never_changes_it():
    class InPlace(Net):
        def forward(self, x, amount=200):
            x += len(range(amount))
            return x

    for given in np.uint8([100]), np.float32([100]):
        np.testing.assert_array_equal(InPlace()(given), np.float32([300]), strict=True)
        np.testing.assert_array_equal(InPlace()(x=given, amount=1), np.float32([101]), strict=True)
        np.testing.assert_array_equal(InPlace()(given, 2), np.float32([102]), strict=True)
        assert given[0] == 100
    with pytest.raises(InputError, match="InPlace.forward"):
        InPlace()(X, 1, 2)


def test_float64_constants_in_forward_do_not_upset_the_layers_after_them():
    class Normalising(Skip):
        def forward(self, x):
            return super().forward((x - np.array([0.1, 0.2, 0.3])[:, None, None]) / 0.5)

    net, random = Normalising(), np.random.default_rng(0)
    net.load_weights(random.normal(0, 0.2, 64 * 28))
    x = random.random((1, 3, 8, 8), np.float32)
    assert_matches(Net.from_graph(net.graph)(x), net(x).astype(np.float32))


def test_rows_take_dicts_share_layers_and_may_name_inputs_and_outputs():
    layers = [("plus", "toy.plus", {"amount": 1}), ("halves", "toy.halves", None)]
    flow = [("a", ["plus", "plus"], "a"), (["a", "b"], ["plus", "halves"], ["left", "right"])]
    left, right = Net().load_json(layers, flow, inputs=["a", "b"])(X, 10 * X)
    assert (left.tolist(), right.tolist()) == ([14], [25])
    result = Net().load_json(layers, flow[1:], outputs={"r": "right", "in": ["a"]})(X, X)
    assert_matches(result, {"r": np.float32([5]), "in": [X]})


def test_a_subclass_may_load_its_own_rows():
    class Listed(Net):
        def __init__(self):
            self.load_json([("d", "dense", (2, 1))], [("x", ["d"], "y")])

    net = Listed()
    net.load_weights([3, 4, 5])
    assert isinstance(net.layers["d"], Dense)
    np.testing.assert_array_equal(net(X[None]), [[16]])


RELU, FLOW = [("r", "relu", None)], [("x", ["r"], "y")]


@pytest.mark.parametrize(
    ("layers", "flow", "message"),
    [
        ([("r", "conv", (3, 64, 1, 3, 1, 1))], FLOW, "read_net"),
        ([("r", "rellu", None)], FLOW, "did you mean 'relu'"),
        ([("r", "maxpool", 2)], FLOW, "'r'.*a tuple, a dict or None"),
        ([("r", "relu")], FLOW, r"\(name, kind, arguments\)"),
        (RELU * 2, FLOW, "duplicate layer name 'r'"),
        (RELU, [("x", ["s"], "y")], "undefined layer 's'"),
        (RELU, [*FLOW, ("z", ["r"], "y")], "'z' is undefined"),
        (RELU, [("x", "y")], "flow row"),
        (RELU, [], "empty"),
        (None, None, "two lists"),
    ],
)
def test_mistakes_in_rows_are_named_and_keep_the_old_net(layers, flow, message):
    net = Net().load_json(RELU, FLOW)
    with pytest.raises(PlanerError, match=message):
        net.load_json(layers, flow)
    np.testing.assert_array_equal(net(-X), [0, 0])


def test_an_empty_net_and_a_wrong_number_of_inputs_are_named():
    with pytest.raises(PlanerError, match="empty"):
        Net()(X)
    with pytest.raises(InputError, match=r"takes 1 input.*got 2"):
        Net().load_json(RELU, FLOW)(X, X)


def test_convolution_pads_to_keep_the_size_and_takes_four_arguments_by_position():
    x = np.ones((1, 1, 9, 9), np.float32)
    assert Conv2d(1, 2, 5, 1, dilation=2)(x).shape == (1, 2, 9, 9)
    assert Conv2d(1, 2, 3, 2)(x).shape == (1, 2, 5, 5)
    with pytest.raises(TypeError):
        Conv2d(1, 2, 3, 1, 1)
