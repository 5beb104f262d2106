"""Today's pickles name only what is public, and hold what the layers' constructors cannot give."""

import copy
import gzip
import io
import pickle
import pickletools
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import planer
from planer_core import Layer, keep_pickles
from support.layer_cases import noise

RELEASED = Path(__file__).parent / "fixtures/0.1.0.pickle.gz"
CLONES = [copy.deepcopy, *(lambda x, n=n: pickle.loads(pickle.dumps(x, n)) for n in (0, 2, 5))]
X = noise(1, 3, 6, 6)


def private_modules(data):
    texts = {text for _, text, _ in pickletools.genops(io.BytesIO(data)) if isinstance(text, str)}
    return {text for text in texts if re.match(r"planer\w*\._", text)}


def test_no_net_or_layer_names_a_private_module():
    old = gzip.decompress(RELEASED.read_bytes())
    assert "planer_core._net" in private_modules(old)
    cases = [case for case in pickle.loads(old) if isinstance(case[0], (planer.Net, Layer))]
    for model, inputs, _ in cases:
        model(*inputs)
    assert len(cases) > 100
    assert private_modules(pickle.dumps([model for model, _, _ in cases])) == set()


class Doubled(planer.Conv2d):
    def __init__(self, path):
        super().__init__(3, 2, 1)
        self._gain = float(Path(path).read_text())

    def forward(self, x):
        return super().forward(x) * self._gain


class Counted(Layer):
    built = 0

    def __init__(self):
        Counted.built += 1
        self._gain = 1

    def forward(self, x):
        return x * self._gain


class Pair(planer.Net):
    def __init__(self):
        self.first = self.second = planer.LeakyReLU(0.1)

    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize("clone", CLONES)
def test_edits_and_shared_layers_survive(clone):
    net = Pair()
    net.first.slope = 0.5
    for twin in clone(net), clone(planer.Net.from_graph(net.graph)):
        np.testing.assert_array_equal(twin(np.float32([-4, 1])), [-1, 1])
        assert [repr(layer) for layer in twin.layers.values()] == ["LeakyReLU(slope=0.5)"]


@pytest.mark.parametrize("clone", CLONES)
def test_another_plugins_layer_keeps_its_state_and_is_not_built_again(clone):
    layer = Counted()
    layer._gain, built = 3, Counted.built
    np.testing.assert_array_equal(clone(layer)(X), 3 * X)
    assert Counted.built == built


def test_a_subclass_of_our_layer_keeps_its_own_state(tmp_path):
    (path := tmp_path / "gain").write_text("2")
    layer = Doubled(path)
    layer.weight, layer._gain = noise(2, 3, 1, 1), 5
    data, expected = pickle.dumps(layer), layer(X)
    assert private_modules(data) == set()
    np.testing.assert_array_equal(pickle.loads(data)(X), expected)
    path.unlink()  # its constructor now fails
    np.testing.assert_array_equal(pickle.loads(data)(X), expected)


def test_a_package_may_move_its_layers_and_change_their_private_state(monkeypatch):
    def release(module, private):
        class Gain(Layer):
            def __init__(self, factor):
                setattr(self, private, factor)

            def forward(self, x):
                return x * getattr(self, private)

        Gain.__module__, Gain.__qualname__ = f"moving.{module}", "Gain"
        for name in "moving", f"moving.{module}":
            monkeypatch.setitem(sys.modules, name, type(sys)(name))
            sys.modules[name].Gain = Gain
        return Gain

    first = release("_old", "_factor")(3)
    before = pickle.dumps(first)
    keep_pickles("moving")
    after = pickle.dumps(first)
    assert b"_old" in before and b"_old" not in after and b"_factor" not in after

    del sys.modules["moving._old"]
    release("_new", "_gain")
    keep_pickles("moving", ["_old"])
    for data in before, after:
        np.testing.assert_array_equal(pickle.loads(data)(X), 3 * X)
