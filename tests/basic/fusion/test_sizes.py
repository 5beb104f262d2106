"""What fusion concludes about free sizes holds at every size."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from support.accuracy import assert_matches
from support.engines import on_each_engine
from support.fusion import Sketch

POSITIONS = np.linspace(-1, 1, 20, dtype=np.float32).reshape(1, 5, 4)


def rearranged(s, x, kind):
    """Another (a, b, 4) array, by way of sizes that the net computes."""
    a, b = s.sizes(x, 2)
    match kind:
        case "swap":
            return s.Reshape(x, shape=[b, a, 4])
        case "transpose":
            return s.Permute(x, axes=[1, 0, 2])
        case "merge":
            return s.Reshape(s.Reshape(x, shape=[s.Mul(a, b), 4]), shape=[1, -1, 4])
        case "halve":
            return s.Reshape(x, shape=[s.Div(a, 2, rounding="floor"), -1, 4])
        case "quarter":  # below 4, this is a 0 that copies the size
            quarter = s.Div(a, 4, rounding="floor")
            return s.Reshape(x, shape=[quarter, -1, 4], copy_zeros=True)
        case "count":
            return s.Add(x, s.Reduce(s.Full(shape=[a], value=1.0), function="sum"))
        case "even":
            twice = s.Mul(s.Div(b, 2, rounding="floor"), 2)
            return s.Index(x, index=[[None] * 3, [0, twice, 1]])
        case "cap":
            return s.Index(x, index=[[None] * 3, [0, 3, 1]])
        case "shorten":
            return s.Index(x, index=[[None] * 3, [0, s.Sub(b, 3), 1]])
        case "double":
            return s.Concatenate(x, x, axis=0)
        case "pool":
            return s.Maxpool(x, kernel=[1, 1], stride=[2, 1])
        case "positions":
            return s.Add(x, s.Index(POSITIONS, index=[[None] * 3, [0, b, 1]]))
        case "expand":
            first = s.Index(x, index=[[0, 1, 1]])
            return s.Expand(first, shape=[s.Where(s.Compare(b, 2, relation="eq"), 1, b), -1, 4])
        case "restore":
            return s.Reshape(x, shape=s.Size(s.inputs[0]))
    return s.Mul(x, s.Cast(s.Add(a, b), dtype="float32"))


def pooled(x):
    if not x.shape[1]:
        raise ValueError("a window needs a pixel")
    return x[:, ::2]


# The same in NumPy, which raises a ValueError for the sizes that a net must refuse.
IN_NUMPY = {
    "swap": lambda x, a, b, first: x.reshape(b, a, 4),
    "transpose": lambda x, a, b, first: x.transpose(1, 0, 2),
    "merge": lambda x, a, b, first: x.reshape(1, a * b, 4),
    "halve": lambda x, a, b, first: x.reshape(a // 2, -1, 4),
    "quarter": lambda x, a, b, first: x.reshape(a // 4 or a, -1, 4),
    "count": lambda x, a, b, first: x + np.float32(a),
    "even": lambda x, a, b, first: x[:, : b // 2 * 2],
    "cap": lambda x, a, b, first: x[:, :3],
    "shorten": lambda x, a, b, first: x[:, : b - 3],
    "double": lambda x, a, b, first: np.concatenate([x, x]),
    "pool": lambda x, a, b, first: pooled(x),
    "positions": lambda x, a, b, first: x + POSITIONS[:, :b],
    "expand": lambda x, a, b, first: x[:1] * np.ones((1 if b == 2 else b, 1, 1), np.float32),
    "restore": lambda x, a, b, first: x.reshape(first.shape),
    "scale": lambda x, a, b, first: x * np.float32(a + b),
}


@settings(max_examples=150)
@given(st.lists(st.sampled_from(list(IN_NUMPY)), min_size=1, max_size=5))
def test_one_net_is_right_at_every_size_and_refuses_those_that_numpy_refuses(steps):
    s = Sketch()
    y = s.input(None, None, 4)
    for kind in steps:
        y = rearranged(s, y, kind)
    net = s.net(y)
    for shape in (2, 2), (2, 3), (3, 2), (4, 5), (6, 4), (5, 7), (1, 4), (4, 1), (0, 2), (8, 4):
        expected = x = s.noise(*shape, 4)
        try:
            for kind in steps:
                expected = IN_NUMPY[kind](expected, *expected.shape[:2], x)
        except ValueError:
            on_each_engine(pytest.raises, planer.LayerError, net, x)
        else:
            for (found,) in on_each_engine(net, x):
                assert_matches(found, expected)


def test_arithmetic_that_only_restates_sizes_is_gone():
    s = Sketch()
    ids, other = s.input(None, None, dtype="int64"), s.input(None, None, 8)
    batch, length = s.sizes(ids, 2)
    y = s.Add(s(planer.Embedding(9, 8), ids), other)
    net = s.net(s.Reshape(y, shape=[batch, length, -1, 2]))
    assert "Reshape(shape=[0, 0, 4, 2], copy_zeros=True)" in str(net.plan((2, 3), (2, 3, 8)))


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (1, 1, 4)])
def test_empty_and_single_sizes(shape):
    s = Sketch()
    net = s.net(s.ReLU(rearranged(s, s.input(None, None, 4), "swap")))
    for x in s.noise(2, 3, 4), s.noise(*shape):
        np.testing.assert_array_equal(net(x)[0], np.maximum(x, 0).reshape(*x.shape[1::-1], 4))


@pytest.mark.parametrize(("source", "sizes"), [("quotient", (3, 8)), ("slice", (4, 6))])
def test_a_computed_size_may_be_a_zero_that_copies(source, sizes):
    s = Sketch()
    x = s.input(None, None)
    if source == "quotient":
        count = s.Div(s.Size(x, axis=0), 4, rounding="floor")
    else:
        count = s.Size(s.Index(x, index=[[4, None, 1]]), axis=0)
    y = s.Reshape(x, shape=[count, -1], copy_zeros=True)
    net = s.net(s.Full(shape=[s.Size(y, axis=0)], value=1.0))
    assert [len(net(np.ones((rows, 6)))[0]) for rows in sizes] == [sizes[0], 2]


def test_sizes_that_cannot_be_zero_still_cancel_where_zeros_copy():
    s = Sketch()
    x = s.Flatten(s.Maxpool(s.input(None, 4, None, None), kernel=[2, 2]), start=2)
    batch, _, length = s.sizes(x, 3)
    y = s.Reshape(s.Permute(x, axes=[0, 2, 1]), shape=[batch, 1, length, 4], copy_zeros=True)
    printed = str(s.net(y).plan((2, 4, 6, 8)))
    assert "Reshape(shape=[0, 1, -1, 4], copy_zeros=True)" in printed and "pinned" not in printed


def test_indexing_by_integer_arrays_has_a_known_shape():
    s = Sketch()
    x, rows = s.input(None, None), s.input(None, 1, dtype="int64")
    net = s.net(s.ArrayIndex(x, rows, np.arange(3)))
    assert net.plan((4, 5), (2, 1)).graph.results[0].shape == (2, 3)
    np.testing.assert_array_equal(net(np.eye(4), [[2], [0]])[0], [[0, 0, 1], [1, 0, 0]])


@pytest.mark.parametrize("declared", [(6, 4), (None, 4)])
def test_an_argument_that_comes_from_the_data_leaves_the_shape_unknown(declared):
    s = Sketch()
    x, count = s.input(*declared), s.Index(s.input(1, dtype="int64"), index=[0])
    first = s.Index(x, index=[[0, count, 1]])
    net = s.net(s.Size(first), s.Reshape(first, shape=[s.Size(first, axis=0), 2, 2]))
    for n in 2, 5:
        sizes, y = net(np.ones((6, 4)), [n])
        assert (sizes.tolist(), y.shape) == ([n, 4], (n, 2, 2))


def test_an_expansion_that_does_not_fit_still_fails():
    s = Sketch()
    x, other = s.input(3), s.input(None)
    net = s.net(s.ReLU(s.Expand(x, shape=s.Size(other))))
    assert net(np.ones(3), np.ones(3))[0].shape == (3,)
    with pytest.raises(planer.LayerError, match="expand"):
        net(np.ones(3), np.ones(4))


def test_a_resize_that_keeps_the_aspect_has_free_sizes():
    s = Sketch()
    y = s.UpSample(s.input(1, 2, None, None), size=[8, 8], aspect="not_larger")
    net = s.net(s.Size(y))
    for sides, expected in ((4, 16), [2, 8]), ((16, 4), [8, 2]):
        assert net(s.noise(1, 2, *sides))[0][2:].tolist() == expected
