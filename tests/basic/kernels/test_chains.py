"""A planned net gives what its layers give one by one, whatever the graph."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from planer_core import Builder, Plan, Value
from planer_layers_basic._engine import chains
from planer_layers_basic._engine.chains import Chain
from planer_layers_basic._engine.dense_blocks import dense_blocks
from planer_layers_basic._kernels.ops import pixelwise, product, resampling
from planer_layers_basic._kernels.runtime import kernel, workers
from planer_layers_basic.settings import use_threads
from support.accuracy import assert_matches
from support.fusion import Sketch


def filled(layer, rng):
    for name in layer._parameters:
        like = getattr(layer, name)
        spread = like[0].size ** -0.5
        draw = rng.uniform(0.5, 1.5, like.shape) if name == "variance" else None
        setattr(layer, name, rng.normal(0, spread, like.shape) if draw is None else draw)
    return layer


def one_by_one(graph, x):
    """In float64, which none of the fast kernels takes."""
    known = {graph.inputs[0]: x.astype("float64")}
    for node in graph.nodes:
        arrays = [known.get(value, value.constant) for value in node.inputs]
        known[node.outputs[0]] = node.layer.forward(arrays if len(arrays) > 1 else arrays[0])
    return [known[value].astype("float32") for value in graph.results]


def check(graph, shape, rng):
    net, kept = planer.Net.from_graph(graph), []
    for _ in range(4):  # direct, recorded, then replayed on fixed views
        x = rng.normal(size=shape).astype("float32")
        kept.append((net(x), one_by_one(graph, x)))
    for results, expected in kept:
        assert_matches(results, expected)


def planned(graph, shape):
    """The layers that compute, without the checks."""
    return [node for node in planer.Net.from_graph(graph).plan(shape).graph.nodes if node.outputs]


class Opaque(planer.Layer):
    """Hides its shape from the planner."""

    def forward(self, x):
        return x[..., ::-1]


@st.composite
def graphs(draw):
    rng, builder = np.random.default_rng(draw(st.integers(0, 99))), Builder()
    values = [(Value("x"), 16)]

    def pick():
        return values[-1] if draw(st.integers(0, 3)) else draw(st.sampled_from(values))

    kinds = "conv conv conv depthwise norm activation add gate scale concat pool resize opaque"
    for kind in draw(st.lists(st.sampled_from(kinds.split()), min_size=2, max_size=14)):
        (x, channels), inputs = pick(), []
        if kind == "conv":
            width = draw(st.sampled_from([16, 32]))
            layer, channels = planer.Conv2d(channels, width, draw(st.sampled_from([1, 3]))), width
        elif kind == "concat":
            other, more = draw(st.sampled_from(values))
            layer, inputs, channels = planer.Concatenate(), [other], channels + more
        elif kind == "add":
            layer = planer.Add()
            inputs = [draw(st.sampled_from([v for v, n in values if n == channels]))]
        elif kind == "gate":
            layer, inputs = draw(st.sampled_from([planer.Mul, planer.Add]))(), [None]
            inputs[0] = builder.add(planer.GlobalPool(), x)
        elif kind == "scale":
            layer, inputs = planer.Mul(), [-0.5]
        elif kind == "resize":
            mode = draw(st.sampled_from(["nearest", "bilinear"]))
            x, layer = builder.add(planer.UpSample(2, mode), x), planer.Maxpool(2)
        else:
            choices = {
                "depthwise": [planer.Conv2d(channels, channels, 3, groups=channels)],
                "norm": [planer.BatchNorm(channels, 0.1)],
                "pool": [planer.Maxpool(3, 1, 1), planer.Identity(), planer.Pad(0)],
                "opaque": [Opaque()],
                "activation": [
                    *(planer.ReLU(), planer.LeakyReLU(0.2), planer.LeakyReLU(-1.5)),
                    *(planer.Clip(-1, 0.5), planer.HardSigmoid(0.3), planer.GELU()),
                    *(planer.SiLU(), planer.GELU("tanh")),
                ],
            }
            layer = draw(st.sampled_from(choices[kind]))
        values.append((builder.add(filled(layer, rng), x, *inputs), channels))
    outputs = [values[-1][0], *draw(st.lists(st.sampled_from([v for v, _ in values]), max_size=2))]
    shape = (draw(st.integers(1, 2)), 16, draw(st.integers(1, 40)), draw(st.integers(1, 40)))
    return builder.graph([values[0][0]], outputs), shape, rng


@settings(max_examples=150)
@given(graphs())
def test_any_graph(case):
    check(*case)


@settings(max_examples=100)
@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=3),
    st.integers(1, 3),
    st.sampled_from([1, 3, 20]),
    st.sampled_from([planer.Mul, planer.Add]),
    st.booleans(),
    st.sampled_from([(4, 50), (7, 10**6), (512, 10**6)]),
)
def test_a_gated_classifier_is_one_chain(sizes, batch, channels, combine, gate_first, limits):
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    conv = getattr(planer, f"Conv{len(sizes)}d")
    image = builder.add(filled(conv(2, channels, 3), rng), x)
    gate = builder.add(
        filled(conv(channels, channels, 1), rng), builder.add(planer.GlobalPool(), image)
    )
    gated = builder.add(combine(), *((gate, image) if gate_first else (image, gate)))
    squared = builder.add(planer.Mul(), gated, gated)
    features = builder.add(planer.Flatten(), builder.add(planer.GlobalPool(), squared))
    scores = builder.add(filled(planer.Dense(channels, 5), rng), features)
    graph, shape = builder.graph([x], [scores, features, gated]), (batch, 2, *sizes)
    assert [type(node.layer) for node in planned(graph, shape)] == [Chain]
    with (
        mock.patch.multiple(resampling, _LONGEST_SUM=limits[0], _AVERAGED_BAND=limits[1]),
        mock.patch.object(pixelwise, "_BAND", limits[1]),
    ):
        check(graph, shape, rng)


def test_a_dense_layer_before_a_convolution_of_another_input():
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    scores = builder.add(filled(planer.Dense(60, 5), rng), builder.add(planer.Flatten(), x))
    image = builder.add(filled(planer.Conv2d(3, 4, 3), rng), x)
    check(builder.graph([x], [scores, image]), (2, 3, 4, 5), rng)


def test_an_average_of_many_pixels_keeps_its_digits():
    builder, x = Builder(), Value("x")
    y = builder.add(planer.GlobalPool(), builder.add(planer.Maxpool(1), x))
    net = planer.Net.from_graph(builder.graph([x], y))
    np.testing.assert_allclose(net(np.full((1, 2, 1500, 1500), 0.1)), 0.1, rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 70), (3, 5, 70), (2100, 70), (70,)])
def test_a_transformer_block(shape):
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    y = builder.add(filled(planer.LayerNorm(70, 0.01, bias=len(shape) > 1), rng), x)
    y = builder.add(planer.GELU(), builder.add(filled(planer.Dense(70, 900), rng), y))
    y = builder.add(planer.Add(), x, builder.add(filled(planer.Dense(900, 70), rng), y))
    check(builder.graph([x], [y]), shape, rng)


@pytest.mark.slow
@pytest.mark.usefixtures("either_blas")
@settings(max_examples=15)
@given(st.integers(1, 2), st.integers(1, 70), st.integers(1, 70), st.integers(2, 4), st.booleans())
def test_dense_blocks_share_their_transforms(batch, height, width, depth, winograd):
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    y = x
    for _ in range(2):
        features = [y]
        for count in range(1, depth + 1):
            joined = builder.add(planer.Concatenate(), *features) if count > 1 else y
            y = builder.add(filled(planer.Conv2d(32 * count, 32, 3), rng), joined)
            features.append(y := builder.add(planer.LeakyReLU(0.2), y))
    graph, shape = builder.graph([x], [y]), (batch, 32, height, width)
    (chain,) = planned(graph, shape)
    blocks = dense_blocks(chain.layer.graph.nodes).values()
    assert [block.known for block in blocks] == [*range(0, 32 * depth, 32)] * 2
    previous = planer.configure(winograd=winograd)
    try:
        check(graph, shape, rng)
    finally:
        planer.configure(**previous)


@pytest.mark.parametrize("gain_shape", [(24, 1, 1), (1, 24, 1, 1), (5, 1), (), (2, 1, 1, 1, 1)])
def test_scaling_and_adding_after_a_permute(gain_shape):
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    y = builder.add(filled(planer.Dense(24, 24), rng), builder.add(planer.Permute([0, 2, 3, 1]), x))
    y = builder.add(planer.Permute([0, -1, 1, 2]), y)
    y = builder.add(planer.Mul(), rng.normal(size=gain_shape).astype("float32"), y)
    graph = builder.graph([x], [builder.add(planer.Add(), y, x)])
    check(graph, (2, 24, 5, 7), rng)


def residual_block(rng, activation):
    builder, x = Builder(), Value("x")
    y = builder.add(filled(planer.Conv2d(32, 16, 3), rng), builder.add(planer.Concatenate(), x, x))
    y = builder.add(planer.Add(), x, builder.add(filled(planer.BatchNorm(16), rng), y))
    return builder.graph([x], [builder.add(activation, y)])


def test_a_residual_block_is_one_step():
    graph = residual_block(np.random.default_rng(0), planer.ReLU())
    assert [len(node.layer.graph.nodes) for node in planned(graph, (1, 16, 8, 8))] == [1]


def test_a_subclass_keeps_its_own_forward():
    class Doubled(planer.ReLU):
        def forward(self, x):
            return 2 * x

    rng = np.random.default_rng(0)
    check(residual_block(rng, Doubled()), (1, 16, 8, 8), rng)


def test_other_types_go_through_the_original_layers():
    rng = np.random.default_rng(0)
    graph = residual_block(rng, planer.ReLU())
    graph.inputs[0].dtype = np.dtype("float64")
    x = rng.normal(size=(1, 16, 9, 9))
    (y,) = planer.Net.from_graph(graph)(x)
    assert y.dtype == np.float64
    assert_matches(y.astype("float32"), one_by_one(graph, x)[0], 1e-7)


def test_a_layer_that_misstates_its_shape_gives_no_wrong_result():
    class Transposing(planer.Layer):
        def forward(self, x):
            return x.swapaxes(2, 3).copy()

        def output_shape(self, *shapes):
            return shapes[0]

    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    y = builder.add(filled(planer.Conv2d(4, 4, 3), rng), builder.add(Transposing(), x))
    check(builder.graph([x], [y]), (1, 4, 5, 8), rng)


def inverted_residuals(count):
    rng, builder, x = np.random.default_rng(0), Builder(), Value("x")
    y = x
    for _ in range(count):
        block = y
        for layer in (
            *(planer.Conv2d(24, 96, 1), planer.HardSwish()),
            *(planer.Conv2d(96, 96, 5, groups=96), planer.ReLU(), planer.Conv2d(96, 24, 1)),
        ):
            block = builder.add(filled(layer, rng), block)
        y = builder.add(planer.Add(), y, block)
    return planer.Net.from_graph(builder.graph([x], y))


def test_sizes_share_an_outline_and_equal_layers_a_kernel():
    net, x = inverted_residuals(3), np.ones((1, 24, 20, 60), "float32")
    with (
        mock.patch.object(chains, "Builder", wraps=chains.Builder) as outline,
        mock.patch.object(kernel, "Launcher", wraps=kernel.Launcher) as launcher,
    ):
        for width in range(2, 60):
            launcher.reset_mock()
            net(x[..., :width].copy())
            assert launcher.call_count <= 6  # for 9 layers and a copy
    assert outline.call_count == 1


@pytest.mark.parametrize("value", [0, -2.5])
def test_margins_that_follow_from_sizes_stay_within_a_chain(value):
    s = Sketch()
    x = s.input(1, 3, None, None)
    y = s(planer.UpSample(4), s(planer.Maxpool(4), s(planer.Conv2d(3, 5, 3), x)))
    gaps = [s.Sub(s.Size(x, axis=axis), s.Size(y, axis=axis)) for axis in (2, 3)]
    padded = s.Pad(y, padding=[[gaps[0], 0], [0, gaps[1]]], value=value)
    net = s.net(s(planer.Conv2d(8, 2, 3), s.Concatenate(x, padded, axis=1)))
    assert [type(node.layer) for node in planned(net.graph, (1, 3, 8, 8))] == [Chain]
    for sides in (8, 8), (9, 8), (8, 11), (14, 15), (12, 16), (5, 4):
        x = np.random.default_rng(0).standard_normal((1, 3, *sides), np.float32)
        for _ in range(3):
            assert_matches(net(x), Plan(net.graph).run([x]))


def test_a_new_size_packs_nothing_and_a_recent_one_records_nothing():
    net, x = inverted_residuals(3), np.ones((1, 24, 20, 40), "float32")
    net(x)
    with (
        mock.patch.object(product.Product, "pack") as pack,
        mock.patch.object(kernel, "Recording", wraps=kernel.Recording) as record,
    ):
        for is_new in True, False:
            record.reset_mock()
            for width in [*range(20, 40)] * 2:
                net(x[..., :width])
            assert not pack.called and record.called == is_new


def test_threads_wait_for_each_other_only_before_a_depthwise_layer():
    x = np.ones((1, 28, 28, 24), "float32").transpose(0, 3, 1, 2)
    net = inverted_residuals(3)
    with use_threads(2):
        net(x)
        with mock.patch.object(workers, "run_stages", wraps=workers.run_stages) as run:
            net(x)
    assert [len(stage) for stage in run.call_args.args[0]] == [2] * 4


@pytest.mark.parametrize("shape", [(1, 32, 301, 151), (3, 32, 97, 131)])
def test_bands_of_one_shape_share_a_recording(shape):
    s, rng = Sketch(), np.random.default_rng(0)
    x = s.input(*shape)
    y = s(planer.GELU(), s(planer.Conv2d(32, 32, 1), x))
    net = s.net(s.Mul(s.Add(y, x), s.GlobalPool(x)))
    with use_threads(2), mock.patch.object(kernel, "Recording", wraps=kernel.Recording) as record:
        for _ in range(3):
            x = rng.standard_normal(shape, np.float32)
            assert_matches(net(x), Plan(net.graph).run([x]))
    tasks = [getattr(call.args[0], "func", None) for call in record.call_args_list]
    products = [task.__self__ for task in tasks if "Projection" in repr(task)]
    assert 1 <= len(products) <= 4 < len(products[0].bands)  # two shapes, in at most two calls
