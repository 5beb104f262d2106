"""One plan serves many sizes: how few are made, and that each binding is as good as a new plan."""

import itertools
import os
import sys
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planer
from planer_core import Graph, Layer, Node, Plan, Value, hookimpl
from planer_core._run import planning
from planer_core.testing import isolated_registry
from support.accuracy import assert_matches
from support.engines import on_each_engine, was_interrupted
from support.fusion import Sketch, net_of

SEEDS = range(*map(int, os.environ.get("PLANER_TEST_SEEDS", "0:30").split(":")))


@pytest.fixture
def plans(monkeypatch):
    """Gains an entry for each plan that is made."""
    made, make = [], planning._Stages._optimized
    monkeypatch.setattr(planning._Stages, "_optimized", lambda *a: made.append(1) or make(*a))
    return made


def decoder():
    """From tokens and the keys so far, to scores and the longer keys."""
    s = Sketch()
    tokens, past = s.input(1, None, dtype="int64"), s.input(1, 2, None, 8)
    new, seen = s.Size(tokens, axis=1), s.Size(past, axis=2)
    positions = s.Arange(start=seen, stop=s.Add(seen, new))
    x = s.Add(s(planer.Embedding(20, 16), tokens), s(planer.Embedding(400, 16), positions))
    q = s.Permute(s.Reshape(s(planer.Dense(16, 16), x), shape=[1, new, 2, 8]), axes=[0, 2, 1, 3])
    keys = s.Concatenate(past, q, axis=2)
    everywhere = s.Arange(start=0, stop=s.Size(keys, axis=2))
    mask = s.Compare(everywhere, s.Unsqueeze(positions, axes=1), relation="le")
    y = s.Permute(s.Attention(q, keys, keys, mask), axes=[0, 2, 1, 3])
    return s.net(s(planer.Dense(16, 20), s.Reshape(y, shape=[1, new, 16])), keys)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bound_plan_gives_the_bits_of_a_plan_for_that_size_alone(seed):
    pytest.importorskip("onnxruntime")
    from support.models import many_sizes

    net, shapes = many_sizes.case(seed)
    assert all(worked >= 3 for worked in on_each_engine(many_sizes.check, net, shapes))


@pytest.mark.parametrize("prompt", [[3], [3, 1, 4, 1, 5]])
def test_generation_makes_at_most_three_plans(prompt, plans):
    def generate():
        net, tokens, keys = decoder(), [prompt], np.zeros((1, 2, 0, 8), np.float32)
        plans.clear()
        for _ in range(200):
            expected = Plan(net.graph).run([np.array(tokens), keys])
            scores, keys = net(tokens, keys)
            assert_matches([scores, keys], expected)
            tokens = [[scores[0, -1].argmax()]]
        return len(plans)

    assert set(on_each_engine(generate, must_use_c=True)) == {3 if len(prompt) == 1 else 2}


def test_a_length_that_meets_another_size_by_chance_needs_no_plan(plans):
    net = decoder()
    for length in range(2, 40):
        net(np.ones((1, length), int), np.zeros((1, 2, 5, 8)))
    assert len(plans) == 1


def test_a_size_that_comes_from_the_data_starts_a_segment_that_binds_too(plans):
    s = Sketch()
    x = s.input(1, 4, None)
    length = s.Cast(s.Reduce(s.Unary(x, function="abs"), function="sum"), dtype="int64")
    stretched = s.UpSample(x, size=[length], mode="linear")
    net = s.net(s(planer.Conv1d(4, 4, 3), stretched))
    for width in range(4, 30):
        x = s.noise(1, 4, width)
        assert_matches(net(x), Plan(net.graph).run([x]))
    assert len(plans) == 2


def test_a_small_input_that_decides_a_branch_is_a_guard(plans):
    def branch(layer):
        x, y = Value(), Value()
        return Graph([x], [Node.of(layer, [x], [y])], (y,))

    s = Sketch()
    x, rate = s.input(None), s.input(1, dtype="int64")
    choice = planer.If(branch(planer.Neg()), branch(planer.ReLU()))
    net = s.net(s(choice, s.Compare(rate, 16000, relation="eq"), x))
    for given in 16000, 8000, 16000, 44100, 0:
        assert net([1, -2], [given])[0].tolist() == ([-1, 2] if given == 16000 else [1, 0])
    assert len(plans) == 2


def test_a_strangers_layer_sees_plain_integers_and_pins_nothing(plans):
    class Halving(Layer):
        def forward(self, x):
            return x[..., ::2]

        def output_shape(self, shape):
            assert set(map(type, shape)) == {int}
            return *shape[:-1], len(range(shape[-1])[::2])

    net = net_of(planer.Conv1d(2, 2, 3), Halving(), planer.Conv1d(2, 2, 3))
    for width in range(4, 20):
        x = np.ones((1, 2, width), np.float32)
        assert_matches(net(x), Plan(net.graph).run([x]))
    assert len(plans) == 2
    assert net.plan((1, 2, 9)).graph.results[0].shape == (1, 2, 5)


def test_a_strangers_optimizer_sees_plain_integers_for_each_size():
    seen = []
    optimize = hookimpl(lambda graph, shapes: seen.append((*shapes, graph.results[0].shape)))
    net = net_of(planer.Conv1d(2, 3, 3))
    with isolated_registry():
        hooks = types.SimpleNamespace(planer_optimize=optimize)
        planer.register_plugin("plain", hooks, group="planer.optimizers")
        for width in 4, 5, 4:
            net(np.ones((1, 2, width)))
        assert "takes no symbolic sizes" in str(net.plan((1, 2, 4)))
    assert seen[:2] == [((1, 2, n), (1, 3, n)) for n in (4, 5)]
    assert set(map(type, itertools.chain(*itertools.chain(*seen)))) == {int}


def test_inlined_may_give_one_bare_result_and_keeps_sizes_symbolic(plans):
    class Twice(Layer):
        def forward(self, x):
            return 2 * x

        def inlined(self, *constants):
            x, y = Value(), Value()
            return Graph([x], [Node.of(planer.Add(), [x, x], [y])], y)

    net = net_of(Twice(), planer.ReLU())
    assert [net(np.ones(count)).sum() for count in (2, 3, 4)] == [4, 6, 8]
    assert len(plans) == 1 and "Twice" not in str(net.plan((5,)))


@pytest.mark.skipif(sys.platform == "emscripten", reason="has no threads")
def test_threads_at_different_sizes_get_their_own_results():
    calls = [
        (np.arange(new)[None] % 20, np.full((1, 2, seen, 8), 0.1, np.float32))
        for new, seen in itertools.product((1, 2, 5, 9), (0, 1, 3, 30, 31))
    ]

    def run():
        expected, net = [decoder()(*call) for call in calls], decoder()
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(lambda call: net(*call), calls * 5))
        np.testing.assert_equal(found, expected * 5)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        on_each_engine(run)
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_anywhere_in_a_binding_leaves_every_result_right():
    def inputs(seen):
        return [[1, 2]], np.linspace(0, 1, seen * 16, dtype=np.float32).reshape(1, 2, seen, 8)

    def sweep():
        net, reference = decoder(), decoder()
        net(*inputs(2))
        for at in itertools.count(0, 7):
            given = inputs(3 + at % 100)
            if not was_interrupted(lambda given=given: net(*given), at):
                return at
            np.testing.assert_equal(net(*given), reference(*given))

    assert min(on_each_engine(sweep)) > 300


def test_a_fast_path_that_fails_is_named_in_the_plan_or_is_an_error_when_strict(monkeypatch):
    hooks = types.SimpleNamespace(planer_optimize=hookimpl(lambda graph: 1 / 0))
    with isolated_registry():
        planer.register_plugin("faulty", hooks, group="planer.optimizers")
        with pytest.raises(planer.PluginError, match="PLANER_STRICT"):
            net_of(planer.ReLU())([1.0])
        monkeypatch.delenv("PLANER_STRICT")
        with pytest.warns(RuntimeWarning, match="goes on without it"):
            assert "failed to plan: ZeroDivisionError" in str(net_of(planer.ReLU()).plan((1,)))
