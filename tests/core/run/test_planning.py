"""What planning does once for a net, what it keeps, and when a batch goes through in pieces."""

import gc
import types

import numpy as np
import pytest

import planer
from planer_core import Footprint, Graph, Layer, Node, Plan, Value, hookimpl, register_plugin
from planer_core._run import planning
from planer_core.testing import isolated_registry
from support import strict_arrays
from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.fusion import Sketch, check


def features(s, x):
    y = s(planer.BatchNorm(4), s(planer.Conv2d(3, 4, 3), x))
    return s.Maxpool(s.ReLU(y), kernel=2)


def test_fusion_is_not_repeated_for_a_new_size():
    calls = []

    class Own(Layer):
        def forward(self, x):
            return x

    hooks = types.SimpleNamespace(
        planer_api=2,
        planer_layers=hookimpl(lambda: [Own]),
        planer_fuse=hookimpl(lambda shapes: calls.append(list(shapes))),
    )
    with isolated_registry():
        register_plugin("spy", hooks)
        s = Sketch()
        net = s.net(s(Own(), s.input(None, None, 3)), s.input(None, None))  # of unknown shape
        for n in 4, 5, 6:
            net(np.ones((1, n, 3)), np.ones((1, n)))
    assert calls == [[(1, "size0", 3), (1, "size1")]]


@pytest.mark.slow
def test_nothing_accumulates_over_many_sizes():
    s = Sketch()
    x = s.input(1, 3, 4, None)
    y = s.Mul(s(planer.Conv2d(3, 3, 1), x), s.Cast(s.Size(x, axis=3), dtype="float32"))
    net, counts = s.net(features(s, y)), []
    for widths in range(2, 22), range(22, 62):
        for width in widths:
            net(np.ones((1, 3, 4, width)))
        gc.collect()
        counts.append(sum(map({Value, Graph, Plan}.__contains__, map(type, gc.get_objects()))))
    assert counts[1] <= counts[0]


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(planning, "LARGEST_PIECE", 3 * 4 * 6 * 6)


def is_in_pieces(net, *inputs):
    assert_matches(net(*inputs), Plan(net.graph).run(inputs))
    return [node.op for node in net.plan(*(x.shape for x in inputs)).graph.nodes] == ["pieces"]


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("batch", [3, 4, 7, 9])
def test_a_large_batch_goes_through_in_pieces(batch):
    s = Sketch()
    x, gain = s.input(None, 3, None, None), s.input(1, 4, 1, 1)
    y = s.Mul(features(s, x), gain)
    scores = s(planer.Dense(36, 2), s.Reshape(y, shape=[s.Size(x, axis=0), -1]))
    net = s.net(y, s.Softmax(scores), y)
    assert is_in_pieces(net, s.noise(batch, 3, 6, 6), s.noise(1, 4, 1, 1)) == (batch > 3)


@pytest.mark.usefixtures("small_pieces")
def test_pieces_compute_with_the_size_of_the_whole_batch():
    s = Sketch()
    y = features(s, s.input(None, 3, 6, 6))
    y = s.Clip(s.Div(y, s.Cast(s.Size(y, axis=0), dtype="float32")), high=s.Size(y, axis=0))
    net = s.net(y)
    assert all(is_in_pieces(net, 100 * s.noise(batch, 3, 6, 6)) for batch in (8, 7))


class Centred(Layer):
    def forward(self, x):
        return x - x.mean(0)

    def output_shape(self, *shapes):
        return shapes[0]


MIXING = {
    "softmax over samples": lambda s, y: s.Softmax(y, axis=0),
    "mean of the batch": lambda s, y: s.Sub(y, s.Reduce(y, function="mean", axes=0, keepdims=True)),
    "position in the batch": lambda s, y: s.Add(
        y,
        s.Reshape(s.Arange(start=0, stop=s.Size(y, axis=0), dtype="float32"), shape=[-1, 1, 1, 1]),
    ),
    "constant for each sample": lambda s, y: s.Add(y, s.noise(8, 1, 1, 1)),
    "pairs of samples": lambda s, y: s.Reshape(y, shape=[-1, 8, 3, 3]),
    "reversal": lambda s, y: s.Flip(y, axes=0),
    "first samples": lambda s, y: s.Index(y, index=[[0, 5, 1]]),
    "samples last": lambda s, y: s.Permute(y),
    "a stranger's layer": lambda s, y: s(Centred(), y),
}


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("name", MIXING)
def test_a_batch_stays_whole_where_samples_may_meet(name):
    s = Sketch()
    net = s.net(MIXING[name](s, features(s, s.input(None, 3, 6, 6))))
    assert not is_in_pieces(net, 5 * s.noise(8, 3, 6, 6))


def test_a_device_needs_fewer_launches_and_no_weights_for_a_new_size():
    s = Sketch()
    y = s.Permute(s.Flatten(features(s, s.input(1, 3, None, None)), start=2), axes=[0, 2, 1])
    q, k, v = (s.Reshape(s(planer.Dense(4, 4), y), shape=[1, -1, 2, 2]) for _ in range(3))
    y = s.Attention(*(s.Permute(each, axes=[0, 2, 1, 3]) for each in (q, k, v)))
    net = s.net(s.Flatten(s.Permute(y, axes=[0, 2, 1, 3]), start=2))
    x, traffic = s.noise(1, 3, 6, 8), strict_arrays.traffic
    with planer.use_backend("support.strict_arrays") as xp:
        net(s.noise(1, 3, 4, 4))
        traffic.clear()
        (y,) = net(xp.asarray(x))
        fused = traffic.copy()
        traffic.clear()
        expected = Plan(net.graph, net.plan(x.shape).backend).run([xp.asarray(x)])
    assert fused["calls"] <= traffic["calls"] - 10
    assert fused["up"] <= x.size + 1 and not fused["down"] + fused["scalars"]
    assert_matches(xp.asnumpy(y), xp.asnumpy(expected[0]))


class ForTilesOnly(Centred):
    def footprint(self, axis, *shapes):
        return Footprint()


@pytest.mark.usefixtures("small_pieces")
def test_the_footprint_of_a_strangers_layer_says_nothing_of_samples():
    s = Sketch()
    net = s.net(s(ForTilesOnly(), features(s, s.input(None, 3, 6, 6))))
    assert not is_in_pieces(net, s.noise(8, 3, 6, 6))


class Positive(Layer):
    """The samples that begin with a positive value."""

    def forward(self, x):
        return x[x.reshape(len(x), -1)[:, 0] > 0]


def selecting(s, count, *shape):
    x = s.noise(4, *shape)
    x.reshape(4, -1)[:, 0] = np.where(np.arange(4) < count, 1, -1)
    return x


def test_layers_after_a_selection_are_planned_when_they_are_reached():
    s = Sketch()
    y = features(s, s(Positive(), s.input(None, 3, 6, 6)))
    net = s.net(s(planer.Dense(36, 2), s.Reshape(y, shape=[s.Size(y, axis=0), 36])), y)
    assert "segment 2, which is planned once the call" in str(net.plan((4, 3, 6, 6)))
    for count in 3, 0, 1, 3:
        x = selecting(s, count, 3, 6, 6)
        for found in on_each_engine(net, x, must_use_c=count > 0):
            assert_matches(found, Plan(net.graph).run([x]))
    assert all(kind in str(net.profile(x, repeat=1)) for kind in ("conv", "dense"))


@pytest.mark.parametrize("counts", [(1, 3), (3, 1), (3, 3)])
def test_a_sum_of_unknown_shapes_may_broadcast(counts):
    s = Sketch()
    a, b = (s(Positive(), s.input(None, 8)) for _ in range(2))
    summed = s(planer.LayerNorm(8), s.Add(s.Softmax(a), s.Softmax(b)))
    net = s.net(s.Add(s(planer.Dense(8, 8), a), b), summed)
    check(net, *(selecting(s, count, 8) for count in counts))


@pytest.mark.parametrize("shape", [(2, 40, 40, 40), (40,)])
@pytest.mark.parametrize(
    "norm",
    [planer.BatchNorm(3), planer.LayerNorm(3), planer.RMSNorm(3), planer.GroupNorm(1, 3)],
    ids=repr,
)
def test_each_engine_refuses_a_norm_of_another_width(norm, shape):
    s = Sketch()
    net = s.net(s(norm, s.input()))

    def refuses():
        with pytest.raises(planer.LayerError):
            net(s.noise(*shape))

    on_each_engine(refuses)


class Cropping(planer.Conv2d):
    def forward(self, x):
        return super().forward(x)[..., 1:]


def test_a_subclass_after_a_selection_may_give_other_shapes_than_its_base():
    s = Sketch()
    y = s(Cropping(3, 3, 1), s(Positive(), s.input(None, 3, 6, 6)))
    check(s.net(s.Size(y), s(planer.Dense(5, 2), y)), selecting(s, 2, 3, 6, 6))


def test_an_optimizer_that_fails_in_a_later_segment_is_dropped(lenient):
    class Broken(Layer):
        def forward(self, x):
            raise RuntimeError("no")

    @hookimpl
    def optimize(graph):
        nodes = [
            Node.of(Broken(), n.inputs, n.outputs) if n.op == "dense" and n.inputs[0].shape else n
            for n in graph.nodes
        ]
        return Graph(graph.inputs, nodes, graph.outputs)

    s = Sketch()
    net, x = s.net(s(planer.Dense(8, 2), s(Positive(), s.input(None, 8)))), selecting(s, 2, 8)
    with isolated_registry(["basic"]):
        hooks = types.SimpleNamespace(planer_api=2, planer_optimize=optimize)
        register_plugin("broken", hooks, group="planer.optimizers")
        with pytest.warns(RuntimeWarning, match="goes on without it"):
            assert_matches(net(x), Plan(net.graph).run([x]))
