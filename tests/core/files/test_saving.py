"""What a save keeps, and what it refuses."""

import json
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from planer import (
    Conv2d,
    Dense,
    FileError,
    InputError,
    Layer,
    ModelError,
    Net,
    PluginError,
    ReLU,
    read_net,
    register_plugin,
)
from planer_core import Graph, Value
from planer_core._files.rows import DTYPES
from planer_core._plugins import registry as _registry
from support.accuracy import assert_matches
from support.model_files import COUNT, IMAGE, saved, small_net


class ByHand(Net):
    def __init__(self, layer):
        self.layer, self.relu = layer, ReLU()

    def forward(self, x):
        y = self.layer(x)
        return {"twice": self.layer(self.relu(y)) * 0.5 + x, "corner": y[:, :1, :2]}


def test_a_net_built_by_hand(tmp_path):
    net = ByHand(Conv2d(3, 3, 3, 1))
    net.load_weights(np.random.default_rng(0).normal(size=84))
    net.save(tmp_path / "m")
    assert_matches(read_net(tmp_path / "m")(IMAGE), net(IMAGE))
    assert np.load(tmp_path / "m.npy").shape == (84,)


def test_saving_again_changes_no_byte(tmp_path):
    first = saved(tmp_path)
    read_net(first[0]).save(tmp_path / "again.json")
    for path in first:
        assert path.with_stem("again").read_bytes() == path.read_bytes()


@given(arrays.arrays(st.sampled_from(DTYPES), arrays.array_shapes(min_dims=0, min_side=0)))
def test_constants_are_exact_even_through_a_javascript_formatter(tmp_path, constant):
    graph = Graph([Value("x")], [], Value("c", constant=constant))
    Net.from_graph(graph).save(tmp_path / "m", float16=constant.dtype != np.float32)
    text = (tmp_path / "m.json").read_text()

    def as_double(word):
        return int(float(word)) if float(word).is_integer() else float(word)

    text = json.dumps(json.loads(text, parse_int=as_double, parse_float=as_double), allow_nan=False)
    back = read_net(text.encode(), tmp_path / "m.npy")(IMAGE)
    np.testing.assert_array_equal(back, constant, strict=True)
    np.testing.assert_array_equal(np.signbit(back[back == 0]), np.signbit(constant[constant == 0]))


def test_a_returned_constant_is_the_callers_to_change():
    net = Net.from_graph(Graph([Value("x")], [], Value(constant=np.arange(3))))
    for each in net, pickle.loads(pickle.dumps(net)):
        each(IMAGE)[:] = 7
        assert each(IMAGE).tolist() == [0, 1, 2]


def test_float16_halves_the_weights(tmp_path):
    small_net().save(tmp_path / "half", float16=True)
    stored = np.load(tmp_path / "half.npy")
    assert (stored.dtype, stored.shape) == (np.float16, (COUNT,))
    assert_matches(read_net(tmp_path / "half")(IMAGE), small_net()(IMAGE), 5e-3)


def test_float16_refuses_overflow_and_keeps_the_old_model(tmp_path):
    graph, _ = saved(tmp_path)
    net = small_net()
    net.layers["last"].bias = [1, 65520]
    with pytest.raises(ModelError, match="'last' has weights that overflow float16"):
        net.save(graph, float16=True)
    assert_matches(read_net(graph)(IMAGE), small_net()(IMAGE))


class Gain(Layer):
    def __init__(self, offset=None):
        self.gain, self.offset, self.inner = np.ones(1, np.float32), offset, Dense(1, 1)

    def forward(self, x):
        return x * self.gain + (self.offset or 0)

    def load(self, buf):
        self.gain[:] = buf[:1]
        return 1


@pytest.fixture
def registered(monkeypatch):
    monkeypatch.setattr(_registry, "_current", None)
    register_plugin("mine", [Gain])


def test_a_layer_with_its_own_load(tmp_path, registered):
    net = ByHand(Gain(2))
    net.load_weights([3])
    net.save(tmp_path / "m")
    assert_matches(read_net(tmp_path / "m")(IMAGE), net(IMAGE))


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.gain.fill(5),
        lambda layer: setattr(layer, "offset", None),
        lambda layer: setattr(layer, "table", np.ones(2)),
        lambda layer: setattr(layer.inner, "bias", [1]),
    ],
)
def test_state_that_a_file_would_lose_is_refused(tmp_path, registered, change):
    net = ByHand(Gain(2))
    change(net.layer)
    with pytest.raises(ModelError, match="would be lost"):
        net.save(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_a_layer_of_no_plugin(tmp_path):
    with pytest.raises(PluginError, match="register_plugin"):
        ByHand(Gain()).save(tmp_path / "m")


def test_any_text_is_a_name(tmp_path):
    name = 'a "b"\n\\\udc80\u2028'
    Net().load_json([(name, "relu", None)], [("x", [name], "y")]).save(tmp_path / "m")
    assert list(read_net(tmp_path / "m").layers) == [name]


def test_paths_that_cannot_hold_a_model(tmp_path):
    for path in "", f"{tmp_path}/", None:
        with pytest.raises(InputError):
            small_net().save(path)
    (tmp_path / "file").touch()
    (tmp_path / "taken.npy").mkdir()
    for path in tmp_path / "file" / "m", tmp_path / "taken", tmp_path / "a\0b":
        with pytest.raises(FileError, match="cannot save"):
            small_net().save(path)
    assert sorted(os.listdir(tmp_path)) == ["file", "taken.npy"]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_private_model_stays_private(tmp_path):
    for path in saved(tmp_path):
        path.chmod(0o600)
    assert [path.stat().st_mode & 0o777 for path in saved(tmp_path, seed=1)] == [0o600] * 2
