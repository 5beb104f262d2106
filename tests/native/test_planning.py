"""What the plugin takes from a net, what it leaves, and what it promises about values."""

import gc
import pickle
import types

import numpy as np
import pytest

import planer
from planer_core import Plan, hookimpl
from planer_core.testing import isolated_registry
from planer_layers_basic.engines import Use, assign_slots
from planer_native._lowering import weights, winograd
from support.accuracy import assert_matches
from support.fusion import Sketch, net_of

X = np.random.default_rng(0).standard_normal((1, 32, 24, 24), np.float32)


class Stranger(planer.Layer):
    def __init__(self, dtype="float32", claimed=None):
        self.dtype, self.claimed = dtype, claimed

    def forward(self, x):
        return np.cbrt(x).astype(self.dtype)

    def output_shape(self, shape):
        return self.claimed or shape


def conv(kernel=3):
    return planer.Conv2d(32, 32, kernel)


def engines(net, x):
    plan = net.plan(x.shape)
    return [plan.engine(node) for node in plan.graph.nodes if node.outputs]


def assert_right(net, x):
    assert_matches(net(x), Plan(net.graph).run([x]))


def test_layers_on_parallel_branches_that_c_lacks_split_a_net_only_once(c_runs):
    sketch = Sketch()
    x = sketch.input()
    branches = [sketch(conv(1), sketch.Accumulate(sketch(conv(1), x))) for _ in range(3)]
    net = sketch.net(sketch.Concatenate(*branches))
    assert engines(net, X) == ["native", "numpy", "numpy", "numpy", "native"]
    assert "native leaves Accumulate to NumPy, since it has no kernel" in str(net.plan(X.shape))
    net(X)
    assert c_runs.call_count == 2


def test_a_subclass_keeps_its_own_forward(c_runs):
    class Negated(planer.Maxpool):
        def forward(self, x):
            return -super().forward(x)

    net = net_of(conv(), Negated(2))
    assert engines(net, X) == ["native", "numpy"]
    assert_right(net, X)


@pytest.mark.parametrize("is_pinned", [False, True])
@pytest.mark.parametrize("stranger", [Stranger("float64"), Stranger(claimed=(1, 32, 90, 90))])
def test_c_never_sees_an_array_that_the_plan_did_not_expect(stranger, is_pinned, c_runs):
    net = net_of(stranger, conv())
    with isolated_registry():
        if is_pinned:  # then a plan believes what the stranger says of its shape
            hooks = types.SimpleNamespace(planer_optimize=hookimpl(lambda graph: None))
            planer.register_plugin("plain", hooks, group="planer.optimizers")
        assert engines(net, X) == ["numpy", "native"]
        assert_right(net, X)
    assert c_runs.called == (stranger.dtype == "float32" and not is_pinned)


def test_unaligned_and_broadcast_inputs(c_runs):
    net = net_of(conv(), planer.ReLU())
    unaligned = np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1).reshape(X.shape)
    for x in unaligned, np.broadcast_to(X[:, :1, :1], X.shape), X[:, ::-1, :, ::-1]:
        assert_right(net, x)
    assert c_runs.call_count == 3


def test_a_profile_times_each_layer(c_runs):
    profile = net_of(conv(), planer.ReLU(), planer.Maxpool(2), Stranger()).profile(X, repeat=1)
    rows = [(row.kind, engine) for row, engine in zip(profile.layers, profile.engines, strict=True)]
    assert rows[-3:] == [("conv", "native"), ("maxpool", "native"), ("stranger", "numpy")]


def test_a_used_net_pickles_and_follows_new_weights(c_runs):
    layer = conv()
    net = net_of(layer)
    y = net(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(net))(X), y)
    layer.weight = -layer.weight
    assert_right(net, X)
    assert c_runs.call_count == 3


def test_all_sizes_share_one_packing_which_goes_with_the_net(c_runs):
    gc.collect()
    before, net = len(weights.cache), net_of(conv())
    for side in 3, 7, 24:
        assert_right(net, X[..., :side, :side])
    assert len(weights.cache) == before + 1
    del net
    gc.collect()
    assert len(weights.cache) == before


def test_direct_convolutions_keep_exact_zeros(c_runs):
    layer, x = planer.Conv2d(32, 32, 3, bias=False), X.copy()
    net, x[:, 1:, 8:16, 8:16] = net_of(layer), 0
    # A channel that the filters ignore keeps the tiles even.
    layer.weight = weight = layer.weight * np.arange(32).reshape(32, 1, 1).astype(bool)
    assert net(x)[..., 9:15, 9:15].any()
    planer.configure(winograd=False)
    try:
        assert not net(x)[..., 9:15, 9:15].any()
    finally:
        planer.configure(winograd=True)
    net = net_of(layer, planer.Unary("square"), planer.Unary("sqrt"))
    layer.weight = weight
    assert not net(x)[..., 9:15, 9:15].any()


@pytest.mark.parametrize("mark", [np.nan, np.inf, -9999])
@pytest.mark.parametrize("kernel", [(3, 3), (5, 5), (1, 3), (5, 1)], ids=str)
def test_a_mark_for_no_data_stays_within_the_kernels_reach(kernel, mark, c_runs, monkeypatch):
    chosen, choose = [], winograd.choose
    monkeypatch.setattr(winograd, "choose", lambda *s: chosen.append(choose(*s)) or chosen[-1])
    net, x = net_of(conv(1), conv(kernel)), X.copy()
    clean, x[0, 5, 11, 11] = net(x), mark
    assert chosen[-1] is not None
    beyond = np.ones(X.shape, bool)
    beyond[(..., *(slice(11 - size // 2, 12 + size // 2) for size in kernel))] = False
    assert_matches(net(x)[beyond], clean[beyond])
    assert c_runs.call_count == 2


@pytest.mark.parametrize("layer", [planer.LayerNorm(24), planer.GroupNorm(4, 32)], ids=repr)
def test_a_constant_normalises_to_exactly_the_bias(layer, c_runs):
    y = net_of(layer)(np.full_like(X, 1234.567))
    assert {*y.ravel()} == {*layer.bias} and c_runs.called


def test_buffers_overlap_only_when_their_uses_do_not():
    rng = np.random.default_rng(0)
    sizes, firsts = rng.integers(0, 500, 200).tolist(), np.sort(rng.integers(0, 100, 200)).tolist()
    lasts = (firsts + rng.integers(0, 8, 200)).tolist()
    slots, slot_sizes = assign_slots(list(map(Use, firsts, lasts, sizes)))
    *starts, total = np.cumsum([0, *slot_sizes])
    offsets = [starts[slot] for slot in slots]
    users = np.zeros((110, total), int)
    for offset, size, first, last in zip(offsets, sizes, firsts, lasts, strict=True):
        users[first : last + 1, offset : offset + size] += 1
    assert users.max() == 1 and total < sum(sizes) / 4
