"""`float16` and `int8` round only weights, and write nothing that they have spoilt."""

import os

import numpy as np
import pytest

from planer import Dense, InputError, ModelError, Net, read_net
from planer_core import Graph, Node, Value
from planer_layers_basic import Add, ArgMax, BatchNorm, MatMul, Permute, Random, Softmax

FORMS = [{"int8": True}, {"float16": True}, {"int8": True, "float16": True}]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def net_of(shape, *steps):
    """Each step is a layer, and then the constants that it takes beside the result before."""
    values, nodes = [Value("x", shape)], []
    for layer, *constants in steps:
        inputs = [values[-1], *(Value(constant=array) for array in constants)]
        values.append(Value())
        nodes.append(Node.of(layer, inputs, values[-1:]))
    return Net.from_graph(Graph(values[:1], nodes, values[-1]))


@pytest.mark.parametrize("form", FORMS)
def test_a_mask_keeps_its_values(tmp_path, form):
    steps = np.arange(64)
    mask = np.where(np.tri(64, dtype=bool), (steps - steps[:, None]) / 3, -1e9).astype("f4")
    net, x = net_of((64, 64), (Add(), mask), (Softmax(-1),)), noise(64, 64)
    assert net.save(tmp_path / "m", **form) == 0
    np.testing.assert_array_equal(read_net(tmp_path / "m")(x), net(x))


def test_a_constant_is_a_weight_where_it_feeds_a_product(tmp_path):
    x, weight, turned, y = Value("x", (None, 300)), Value(constant=noise(40, 300)), Value(), Value()
    nodes = [Node.of(Permute([1, 0]), [weight], [turned]), Node.of(MatMul(), [x, turned], [y])]
    assert 0 < Net.from_graph(Graph([x], nodes, y)).save(tmp_path / "m", int8=True) < 2e-2
    assert np.load(tmp_path / "m.npy").nbytes < 0.3 * weight.constant.nbytes


@pytest.mark.parametrize("form", FORMS[1:])
def test_a_tiny_variance_is_not_flushed_to_zero(tmp_path, form):
    norm = BatchNorm(32, eps=1e-12)
    norm.weight, norm.variance = np.ones(32), np.r_[1e-8, np.ones(31)]
    net, x = net_of((None, 32, 4, 4), (norm,)), noise(1, 32, 4, 4) * 1e-4
    net.save(tmp_path / "m", **form)
    np.testing.assert_array_equal(read_net(tmp_path / "m")(x), net(x))


def test_a_mean_far_from_zero_is_not_moved(tmp_path):
    norm = BatchNorm(4)
    norm.weight, norm.mean, norm.variance = np.ones(4), np.full(4, 1000.2), np.ones(4)
    net, x = net_of((None, 4, 4, 4), (norm,)), noise(1, 4, 4, 4) + 1000
    net.save(tmp_path / "m", float16=True)
    np.testing.assert_array_equal(read_net(tmp_path / "m")(x), net(x))


def test_a_matrix_of_tiny_weights_is_not_flushed_to_zero(tmp_path):
    net, x = net_of((None, 8), (MatMul(), noise(8, 8) * np.float32(1e-9))), noise(2, 8)
    net.save(tmp_path / "m", float16=True)
    np.testing.assert_array_equal(read_net(tmp_path / "m")(x), net(x))


@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("example", [None, noise(200, 256, seed=1)])
def test_changed_labels_are_an_error(tmp_path, form, example):
    weight = noise(256, 1) + noise(256, 64, seed=2) / 300
    net = net_of((None, 256), (MatMul(), weight), (ArgMax(1),))
    with pytest.raises(ModelError, match="and the limit is"):
        net.save(tmp_path / "m", example=example, **form)
    assert os.listdir(tmp_path) == []
    assert net.save(tmp_path / "m", verify=False, **form) is None
    assert read_net(tmp_path / "m")(noise(3, 256)).shape == (3,)


def test_the_example_decides_and_the_old_model_stays(tmp_path):
    dense, x = Dense(64, 64), noise(3, 64)
    dense.weight, x[:, 0] = np.c_[np.full(64, 100), noise(64, 63)], 0
    net = net_of((None, 64), (dense,))
    net.save(tmp_path / "m.planer")
    with pytest.raises(ModelError, match="for the example by"):
        net.save(tmp_path / "m.planer", int8=True, example=x)
    with pytest.raises(InputError, match="input 'x'"):
        net.save(tmp_path / "m.planer", int8=True, example=x.T)
    np.testing.assert_array_equal(read_net(tmp_path / "m.planer")(x), net(x))


def test_int8_is_not_written_unmeasured(tmp_path):
    net = net_of((None, 64), (Random(),), (MatMul(), noise(64, 64)))
    with pytest.raises(ModelError, match="draws random numbers"):
        net.save(tmp_path / "m", int8=True)
