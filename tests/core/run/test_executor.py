"""The executor plans once, frees values early, and holds no state between calls."""

import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from planer import Layer, LayerError, Net, register_plugin
from planer_core import hookimpl
from support.accuracy import assert_matches
from support.toys import Affine

pytestmark = pytest.mark.usefixtures("toys")

X = np.float32([1, 2])


def sequence(*rows, **options):
    layers = [(f"n{i}", kind, arguments) for i, (kind, arguments) in enumerate(rows)]
    return Net().load_json(layers, [("x", [name for name, *_ in layers], "y")], **options)


def test_a_net_is_planned_once_for_each_input_shape_and_again_after_an_edit():
    planned = []

    class Watched(Affine):
        pass

    hooks = types.SimpleNamespace(
        planer_layers=hookimpl(lambda: [Watched]),
        planer_optimize=hookimpl(lambda shapes: planned.append(shapes[0])),
    )
    register_plugin("spy", hooks)
    net = sequence(("spy.watched", None))
    for x in X, X + 1, X[:1], X, X[:1]:
        net(x)
    assert planned == [(2,), (1,)]
    net.layers["n0"].bias = [5]
    np.testing.assert_array_equal([net(X), net(X)], [[5, 5], [5, 5]])
    assert planned == [(2,), (1,), (2,)]


def test_each_value_is_freed_after_its_last_use():
    made, alive = [], []

    class Counts(Layer):
        def forward(self, x):
            alive.append(sum(ref() is not None for ref in made))
            y = sum(x) if isinstance(x, list) else x + 1
            made.append(weakref.ref(y))
            return y

    register_plugin("spy", [Counts])
    flow = [("x", ["c"], "skip"), ("skip", ["c"] * 4, "y"), (["skip", "y"], ["c"] * 3, "y")]
    Net().load_json([("c", "spy.counts", None)], flow)(X)
    assert alive == [0, 1, 2, 2, 2, 2, 1, 1]
    assert all(ref() is None for ref in made)


def test_results_belong_to_the_caller():
    net = sequence(("identity", None), outputs=("x", "y", "y"))
    x = X.copy()
    for result in net(x):
        np.testing.assert_array_equal(result, X)
        result[:] = 0
    np.testing.assert_array_equal(x, X)


def test_a_failed_call_leaves_the_net_as_it_was():
    net = sequence(("toy.plus", (1,)), ("toy.scale", (2,)))
    net.load_weights([3, 4])
    with pytest.raises(LayerError, match=r"'n1' \(scale\) failed on input of shape \(3,\)"):
        net(np.ones(3))
    np.testing.assert_array_equal(net(X), [6, 12])


def fusable(seed):
    net = sequence(("conv", (3, 8, 3, 1)), ("batchnorm", (8,)), ("relu", None))
    net.load_weights(np.random.default_rng(seed).uniform(0.1, 1, 8 * 28 + 4 * 8))
    return net


def layer_by_layer(net, x):
    for layer in net.layers.values():
        x = layer(x)
    return x


def test_edits_take_effect_although_the_plan_folds_weights():
    net, x = fusable(0), np.random.default_rng(1).standard_normal((1, 3, 8, 8), np.float32)
    conv, norm, _ = net.layers.values()
    edits = [
        lambda: setattr(conv, "weight", -conv.weight),
        lambda: setattr(norm, "bias", norm.bias + 1),
        lambda: setattr(norm, "eps", 1.0),
        lambda: net.load_weights(np.full(8 * 32, 0.5)),
    ]
    for edit in edits:
        before = net(x)
        edit()
        assert not np.allclose(net(x), before)
        assert_matches(net(x), layer_by_layer(net, x))


def test_threads_share_a_net_at_more_sizes_than_it_keeps_plans_for():
    net, random = fusable(0), np.random.default_rng(1)
    inputs = [random.standard_normal((1, 3, 4, 4 + n % 12), np.float32) for n in range(48)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(net, inputs), strict=True):
            assert_matches(y, layer_by_layer(net, x))
