"""The Layer ABC, in the long form of the contract and in the short one."""

import copy
import pickle

import numpy as np
import pytest

from planer import Dense, Layer, LayerError, Net, PlanerError, read_net, register_plugin
from planer_core import parameter
from support.toys import Affine, Plus, Scale

pytestmark = pytest.mark.usefixtures("toys")

X = np.float32([1, 2])


def around(layer):
    class Single(Net):
        def forward(self, x):
            return self.layer(x)

    net = Single()
    net.layer = layer
    return net


def saved(net, folder):
    register_plugin("mine", [type(net.layer)])
    net.save(folder / "model")
    return read_net(folder / "model")


def test_only_forward_is_abstract():
    assert Layer.__abstractmethods__ == {"forward"}
    with pytest.raises(TypeError):
        Layer()


def test_backward_says_inference_only():
    with pytest.raises(PlanerError, match="inference only") as caught:
        Plus().backward(X)
    assert isinstance(caught.value, NotImplementedError)


def test_a_subclass_never_inherits_the_name():
    class Special(Scale):
        pass

    assert (Scale.name, Special.name) == ("scale", "special")


def test_the_constructors_arguments_are_recorded():
    class Loose(Layer):
        def __init__(self, *sizes, **options):
            pass

        def forward(self, x):
            return x

    assert Affine(2, power=3).para() == {"size": 2, "power": 3}
    assert Affine(1, 1.0).para() == {"power": 1.0}
    assert repr(Affine(2)) == "Affine(size=2)"
    assert (Loose(1, 2).para(), Loose(mode="a").para()) == ((1, 2), {"mode": "a"})
    with pytest.raises(LayerError, match="para"):
        Loose(1, mode="a").para()


def test_declared_weights_start_at_zero_and_load_in_order():
    layer = Affine(2)
    np.testing.assert_array_equal(layer(X), [0, 0])
    assert layer.load(np.float32([1, 2, 30, 40, 99])) == 4
    np.testing.assert_array_equal(layer(X), [31, 44])
    with pytest.raises(LayerError, match="needs 4"):
        layer.load(np.float32([1, 2, 3]))


def test_a_weight_is_replaced_whole_and_never_follows_the_array_it_was_given():
    layer, given = Affine(2), np.array([1.0, 2.0])
    layer.weight = given
    given[:] = 0
    np.testing.assert_array_equal(layer.weight, X, strict=True)
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0] = 5
    with pytest.raises(LayerError, match=r"Affine.weight has shape \(2,\)"):
        layer.weight = np.ones(3)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_arguments_and_read_only_weights(clone):
    layer = Affine(2, 2)
    layer.weight = X
    twin = clone(layer)
    assert twin.para() == layer.para()
    assert not twin.weight.flags.writeable
    np.testing.assert_array_equal(twin(X), [1, 8])


def test_several_inputs_come_as_a_list_and_the_result_is_the_callers():
    class Same(Layer):
        def forward(self, x):
            return x

    np.testing.assert_array_equal(Plus()([X, X]), Plus()(X, X))
    assert not np.shares_memory(Same()(X), X)


def test_a_failure_names_the_layer_and_its_input_shapes():
    with pytest.raises(LayerError, match=r"Affine failed on input of shape \(2,\)"):
        Affine(3)(X)
    with pytest.raises(LayerError, match="takes one array"):
        Dense(2, 1)([X, X])
    with pytest.raises(LayerError, match="whole numbers"):
        Affine(-1)
    with pytest.raises(LayerError, match=r"'layer' \(affine\) failed on input of shape \(2,\)"):
        around(Affine(3))(X)


class LoadsPrivately:
    def load(self, buf):
        self._gain = buf[:2]
        return 2


class FromMixin(LoadsPrivately, Layer):
    def forward(self, x):
        return x * self._gain


class Shifted(Scale):
    def load(self, buf):
        used = super().load(buf)
        self.shift = buf[used]
        return used + 1

    def forward(self, x):
        return super().forward(x) + self.shift


class Holder(Layer):
    def __init__(self):
        self.inner = Dense(2, 1, bias=False)

    def forward(self, x):
        return self.inner(x)


class LoadingHolder(Holder):
    def load(self, buf):
        return self.inner.load(buf)


@pytest.mark.parametrize(
    ("layer", "weights", "expected"),
    [
        (Scale(2), [3, 4], [3, 8]),
        (FromMixin(), [3, 4], [3, 8]),
        (Shifted(2), [3, 4, 10], [13, 18]),
        (LoadingHolder(), [3, 4], [11]),
    ],
)
def test_a_layer_with_its_own_load_saves_the_slice_it_took(layer, weights, expected, tmp_path):
    net = around(layer)
    net.load_weights(weights)
    np.testing.assert_array_equal(saved(net, tmp_path)(X), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "model.npy"), weights)


def test_weights_that_a_file_would_lose_are_refused(tmp_path):
    class Random(Plus):
        def __init__(self):
            self._noise = np.random.default_rng().random(2)

    scale, holder = Scale(2), Holder()
    scale.gain[:] = 5
    holder.inner.weight = [[3, 4]]
    for layer in scale, holder, Random():
        with pytest.raises(PlanerError, match="would be lost"):
            saved(around(layer), tmp_path)


@pytest.mark.parametrize("count", [None, -1, 3, 1.0])
def test_load_must_return_a_possible_count(count):
    class Miscounts(Plus):
        def load(self, buf):
            return count

    with pytest.raises(LayerError, match="must return how many"):
        Miscounts().load(X)


class Picks(Layer):
    def __init__(self, index):
        self.index = index

    def forward(self, x):
        return x[self.index]


class Pairs(Picks):
    def __init__(self, index):
        self.index = index if isinstance(index, tuple) else (index, index)


@pytest.mark.parametrize("layer", [Picks((0, 1)), Picks([0, 1]), Picks(([1], 0)), Pairs((0, 1))])
def test_tuples_and_lists_among_the_arguments_stay_what_they_are(layer, tmp_path):
    x = np.float32([[1, 2], [3, 4]])
    np.testing.assert_array_equal(saved(around(layer), tmp_path)(x), layer(x), strict=True)


def test_integer_weights_survive_saving_exactly(tmp_path):
    class Table(Layer):
        def __init__(self):
            self.rows = parameter((2,), dtype="int64")

        def forward(self, x):
            return self.rows

    net = around(Table())
    net.layer.rows = [2**62 + 1, -1]
    assert saved(net, tmp_path)(X).tolist() == [2**62 + 1, -1]


def test_saving_an_unregistered_layer_says_how_to_register_it(tmp_path):
    with pytest.raises(PlanerError, match=r"register_plugin\('mine', \[Holder\]\)"):
        around(Holder()).save(tmp_path / "model")
    assert not list(tmp_path.iterdir())
