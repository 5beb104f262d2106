"""Which backend computes, and what crosses to and from its device."""

import gc
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planer
import planer_layers_basic as basic
from planer_core import Builder, Value
from planer_core._contract import arrays
from planer_core._plugins import backends
from support import strict_arrays
from support.accuracy import assert_matches
from support.layer_cases import noise
from support.models.small_nets import UNet, chain, seeded

X = noise(1, 1, 16, 16)


@pytest.fixture
def traffic():
    with planer.use_backend(strict_arrays):
        pass
    strict_arrays.traffic.clear()
    strict_arrays.threads.clear()
    yield strict_arrays.traffic
    planer.core(np)


def small_net():
    return chain(("c", "conv", (1, 4, 3, 1)), ("r", "relu", None), ("p", "maxpool", (2,)))


@pytest.mark.parametrize("make", [small_net, lambda: seeded(UNet())])
def test_results_stay_where_the_input_was(xp, make):
    net = make()
    expected, on_device = net(X), xp.asarray(X)
    assert type(net(on_device)) is type(on_device)
    assert_matches(xp.cpu(net(on_device)), expected)
    with planer.use_backend(xp):
        for each in net, make():  # made before the switch, and after it
            assert type(each(X)) is np.ndarray
            assert_matches(each(X), expected)


def test_a_device_array_needs_no_selection(xp, monkeypatch):
    if xp.__name__ == strict_arrays.__name__:
        pytest.skip("only libraries with a plugin are recognised unasked")
    net, x = small_net(), xp.asarray(X)
    monkeypatch.setattr(backends, "_by_module", {})
    monkeypatch.delitem(arrays.BY_ARRAY_TYPE, type(x), raising=False)
    assert type(net(x)) is type(x)


def test_results_are_the_callers_own(xp):
    x = xp.asarray(X)
    y = chain(("i", "identity", None))(x)
    y[...] = 0
    assert_matches(xp.asnumpy(x), X, 0)


def test_device_input_is_cast_like_any_other(xp):
    pixels, net = (abs(X) * 30).astype(np.uint8), small_net()
    assert_matches(xp.asnumpy(net(xp.asarray(pixels))), net(pixels))


def test_threads_share_a_net(xp):
    net, inputs = small_net(), [X * k for k in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda x: xp.asnumpy(net(xp.asarray(x))), inputs))
    assert_matches(results, [net(x) for x in inputs])


def test_core_selects_by_module_or_name_and_patches_nothing(traffic):
    names = set(vars(strict_arrays))
    for wanted in strict_arrays, strict_arrays.__name__, planer.core(strict_arrays):
        library = planer.core(wanted)
        assert isinstance(library.zeros(2), strict_arrays.Array)
        assert type(library.cpu(library.zeros(2))) is np.ndarray
    assert set(vars(strict_arrays)) == names
    assert_matches(planer.core(np).asnumpy(X), X, 0)
    assert not hasattr(np, "asnumpy")


def test_the_current_backend_computes_for_numpy_input(traffic):
    net = small_net()
    planer.core(strict_arrays)
    y = net(X)
    assert traffic["down"] == y.size
    planer.core("numpy")
    traffic.clear()
    net(X)
    assert not traffic


def test_a_block_selects_for_its_own_thread_alone(traffic):
    net = small_net()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # the thread exists before the block
        with planer.use_backend(strict_arrays):
            pool.submit(net, X).result()
            assert not traffic
            with planer.use_backend(np):
                net(X)
            assert not traffic
            net(X)
            assert traffic["calls"]
    with pytest.raises(ZeroDivisionError), planer.use_backend(strict_arrays):
        1 / 0  # noqa: B018
    assert planer.core().zeros is np.zeros


@pytest.mark.parametrize("make", [small_net, lambda: seeded(UNet(0))])
def test_weights_move_once_and_nothing_comes_back(traffic, make):
    net, inputs = make(), [strict_arrays.asarray(x) for x in (X, X, noise(2, 1, 300, 300))]
    traffic.clear()
    for x in inputs:
        net(x)
    assert traffic["up"] == 4 * 9 + 4
    assert traffic["down"] == traffic["scalars"] == 0
    assert strict_arrays.threads == {threading.get_ident()}


def test_folded_weights_move_once_for_all_sizes(traffic):
    net = chain(("c", "conv", (1, 4, 3, 1)), ("b", "batchnorm", (4,)))
    inputs = [strict_arrays.asarray(x) for x in (X, noise(2, 1, 9, 9))]
    traffic.clear()
    for x in inputs:
        net(x)
    assert traffic["up"] == 4 * 9 + 4


@pytest.mark.parametrize("outputs", ["y", ("y", "inner")])
@pytest.mark.parametrize("bias", [True, False])
def test_folding_follows_the_weights(xp, outputs, bias):
    arguments = {"in_channels": 1, "out_channels": 4, "kernel": 3, "bias": bias}
    rows = [("c", "conv", arguments), ("b", "batchnorm", (4,))]
    flow = [("x", ["c"], "inner"), ("inner", ["b"], "y")]
    net = planer.Net().load_json(rows, flow, outputs=outputs)
    for seed in 0, 1:
        net.load_weights(abs(noise(52 + 4 * bias, seed=seed)))
        with planer.use_backend(xp):
            y = net(X)
        assert_matches(y, net(X))


def test_new_weights_reach_the_device(xp):
    net, x = small_net(), xp.asarray(X)
    net(x)
    net.load_weights(noise(40))
    assert_matches(xp.asnumpy(net(x)), net(X))


def test_device_weights_go_with_their_net(traffic):
    moved = arrays._device_copies
    gc.collect()
    before, net = len(moved), small_net()
    net(strict_arrays.asarray(X))
    assert len(moved) > before
    del net
    gc.collect()
    assert len(moved) == before


def test_size_arithmetic_stays_on_the_host(traffic):
    """Also for a size that no plan can know."""
    builder, x = Builder(), Value("x")
    found = builder.add(basic.NonZero(), x)
    twice = builder.add(basic.Mul(), builder.add(basic.Size(0), found), 2)
    builder.add(basic.Require("too few"), builder.add(basic.Compare("gt"), twice, 1), outputs=0)
    y = builder.add(basic.Reshape, found, shape=[twice, -1])
    net, given = planer.Net.from_graph(builder.graph([x], y)), strict_arrays.asarray(X)
    traffic.clear()
    assert net(given).shape == (2 * X.size, 2)
    assert traffic["up"] == traffic["down"] == traffic["scalars"] == 0


def test_a_library_whose_arrays_are_numpys():
    module = types.ModuleType("lookalike")
    module.__getattr__ = lambda name: getattr(np, name)
    net = small_net()
    with planer.use_backend(module):
        y = net(X)
    assert_matches(y, net(X))


def without_a_device():
    def refuse(*args):
        raise RuntimeError("no device found")

    return types.SimpleNamespace(__name__="clpy", asarray=refuse, matmul=refuse, zeros=refuse)


@pytest.mark.parametrize(
    ("wanted", "complaint"),
    [
        ("cupy", "pip install cupy-cuda12x"),
        ("dpnp", "pip install dpnp"),
        ("no_such_array_library", "not usable"),
        ("json", "not an array library"),
        (without_a_device(), "no usable device"),
    ],
    ids=["cupy", "dpnp", "unknown", "foreign", "no device"],
)
def test_an_unusable_library_is_refused(wanted, complaint, monkeypatch):
    for name in "cupy", "dpnp":
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(planer.BackendError, match=complaint):
        planer.core(wanted)
    assert planer.core().zeros is np.zeros


def test_the_strict_library_is_strict():
    x = strict_arrays.asarray(X)
    for mistake in [
        lambda: x + X,
        lambda: X + x,
        lambda: np.exp(x),
        lambda: np.asarray(x),
        lambda: x[np.array([0])],
        lambda: strict_arrays.exp(X),
        lambda: strict_arrays.exp(x, order="C"),
    ]:
        with pytest.raises(TypeError):
            mistake()
