"""What planning may take for granted about other people's layers, and about freed weights."""

import sys
import types
import weakref

import numpy as np
import pytest

import planer
from planer_core import Footprint, Layer, WeightCache, keep_pickles
from support.fusion import Sketch


class Corner(planer.ReLU):
    def forward(self, x):
        return np.maximum(x, 0)[..., :4, :4]


class Centre(Layer):
    def forward(self, x):
        return x - x.mean(0, keepdims=True)

    def output_shape(self, shape):
        return shape

    def footprint(self, axis, *shapes):  # meant for tiles
        return Footprint()


class Pick(Layer):
    def forward(self, x):
        return x[x.mean((1, 2, 3)) > -10]


@pytest.fixture
def kept_pickles(monkeypatch):
    """The layers above come from a package that has called `keep_pickles`."""
    package = types.ModuleType("keeping_plugin")
    monkeypatch.setitem(sys.modules, package.__name__, package)
    for cls in Corner, Centre:
        monkeypatch.setattr(cls, "__module__", package.__name__)
        setattr(package, cls.__name__, cls)
    keep_pickles(package.__name__)


def test_an_entry_that_outlives_its_array_is_not_given_to_the_next_one_there(monkeypatch):
    cache, plain_reference = WeightCache(), weakref.ref
    with monkeypatch.context() as patch:  # as if Ctrl-C had cut the callback short
        patch.setattr(weakref, "ref", lambda item, callback: plain_reference(item))
        old = [np.zeros(3) for _ in range(50)]
        addresses = {id(array) for array in old if cache.get([array], lambda: "old")}
    del old
    new = [np.ones(3) for _ in range(300)]
    assert addresses & set(map(id, new))
    assert {cache.get([array], lambda: "new") for array in new} == {"new"}


def test_a_subclass_with_its_own_forward_inherits_no_description_of_the_old_one():
    class Described(planer.ReLU):
        def output_shape(self, shape):
            return shape

    class Cutting:
        def forward(self, x):
            return x[:1]

    class Mixed(Cutting, Described):
        pass

    class Renamed(Described):
        name = "renamed"

    for cls in Corner, Mixed:
        assert cls().output_shape((2, 8)) is cls().footprint(-1, (2, 8)) is None
    assert Renamed().output_shape((2, 8)) == (2, 8)
    assert Renamed().footprint(-1, (2, 8)) == Footprint()


def test_a_base_that_leaves_forward_abstract_may_describe_it():
    class Keeping(Layer):
        def output_shape(self, shape):
            return shape

    class Double(Keeping):
        def forward(self, x):
            return 2 * x

    assert Double().output_shape((3,)) == (3,)


@pytest.mark.parametrize("after_a_selection", [False, True])
def test_sizes_after_such_a_subclass_are_the_real_ones(kept_pickles, after_a_selection):
    sketch = Sketch()
    y = sketch(Pick(), sketch.input()) if after_a_selection else sketch.input()
    y = sketch(Corner(), sketch(planer.Conv2d(8, 8, 1), y))
    y, width = sketch.net(y, sketch.Size(y, axis=-1))(sketch.noise(2, 8, 16, 16))
    assert width == y.shape[-1] == 4


def test_a_plugin_that_keeps_pickles_gets_its_batch_whole(kept_pickles):
    sketch = Sketch()
    net = sketch.net(sketch(Centre(), sketch.input()))
    x = np.broadcast_to(np.arange(4, dtype=np.float32).reshape(4, 1, 1, 1), (4, 1, 1500, 1500))
    assert net(x)[0][:, 0, 0, 0].tolist() == [-1.5, -0.5, 0.5, 1.5]


def test_reshapes_that_undo_each_other_still_refuse_a_size_that_does_not_fit():
    sketch = Sketch()
    x = sketch.input(None, None)
    net = sketch.net(sketch.Reshape(sketch.Reshape(x, shape=[-1, 4]), shape=sketch.Size(x)))
    assert net(np.ones((2, 6)))[0].shape == (2, 6)
    with pytest.raises(planer.LayerError, match="do not fill"):
        net(np.ones((3, 3)))
