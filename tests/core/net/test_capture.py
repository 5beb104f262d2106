"""A captured `forward` gives what the eager one gives, or is refused."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planer import (
    Concatenate,
    Embedding,
    Layer,
    Maxpool,
    Net,
    PlanerError,
    ReLU,
    Split,
    TopK,
    UnsupportedError,
    read_net,
)
from planer_core import Builder, Value
from support.accuracy import assert_matches

pytestmark = pytest.mark.usefixtures("toys")

X = np.random.default_rng(0).uniform(0.5, 2, (2, 3, 4, 4)).astype(np.float32)
MATRIX = X[0, 0]
relu = ReLU()


def net_of(function):
    return type("ByHand", (Net,), {"forward": staticmethod(function)})()


def in_place(x):
    alias = y = x * 2
    copy = +y
    y += x
    y /= 3
    return alias, copy


def unpacks(x):
    a, b = Split([1, 2], axis=1)(x)
    return Concatenate()([b, a]), TopK(2)(x)[1], Maxpool(2, indices="spatial")(x)[0]


def writes_to_its_argument(x):
    x += 1
    return x * 2


def writes_to_an_inner_nets_result(x):
    builder, value = Builder(), Value()
    y = Net.from_graph(builder.graph([value], value))(x)
    y += 1
    return x, y


def writes_through_a_view(x):
    view = x[:, :1]
    view += 1
    return x


def assigns(x):
    x[0] = 0
    return x


CAPTURED = {
    "arithmetic": lambda x: (1 - x) * 2 / (x + 0.5) + -(x**2) + 2**x + abs(1 - x),
    "division": lambda x: (x // 0.3, x % 0.3, 3 // x),
    "arrays": lambda x: MATRIX * x - np.float32(2) * x + MATRIX @ x @ MATRIX.T,
    "indexing": lambda x: (x[1], x[:, ::-1, 1:-1], x[..., None, 2], x[0, -1, np.int64(1), 3]),
    "lists of positions": lambda x: (x[:, [2, 1, 0]], x[None, ..., np.array([[0], [-1]]), 1:]),
    "in place": in_place,
    "several results": unpacks,
    "structure": lambda x: {"same": x, "pair": [relu(x - 1), relu(1 - x)], "constant": MATRIX},
    "inner net with a list": lambda x: net_of(lambda xs: Concatenate()(xs))([x, x * 2]),
    "inner net that writes": lambda x: net_of(writes_to_its_argument)(x) + x,
    "inner graph": writes_to_an_inner_nets_result,
}
REFUSED = {
    "ufunc": np.tanh,
    "function": lambda x: np.concatenate([x, x]),
    "method": lambda x: x.mean(),
    "shape": lambda x: x / x.shape[0],
    "branch": lambda x: x if x[0, 0, 0, 0] > 1 else -x,
    "loop": lambda x: sum(x),
    "mask": lambda x: x[np.array([True, False])],
    "list and integer": lambda x: x[0, :, [1, 2]],
    "write through a view": writes_through_a_view,
    "assignment": assigns,
    "complex": lambda x: x * 1j,
    "text among the results": lambda x: (x, "x"),
    "unknown number of results": lambda x: Split(1)(x)[0],
}


@pytest.mark.parametrize("case", CAPTURED)
def test_the_saved_net_equals_the_eager_one(case, tmp_path):
    net = net_of(CAPTURED[case])
    net.save(tmp_path / "model")
    assert_matches(read_net(tmp_path / "model")(X), net(X))


@pytest.mark.parametrize("case", REFUSED)
def test_anything_else_runs_and_is_refused_on_capture(case, tmp_path):
    net = net_of(lambda x: REFUSED[case](x))
    np.testing.assert_equal(net(X), REFUSED[case](X.copy()))
    with pytest.raises(UnsupportedError, match="cannot capture"):
        net.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


BOUND = st.none() | st.integers(-5, 5)
SLICE = st.builds(slice, BOUND, BOUND, st.sampled_from([None, 1, 2, -1, -2]))


@given(st.lists(SLICE | st.none() | st.integers(-2, 1), max_size=4), st.integers(0, 4))
def test_any_basic_index_is_captured_exactly(parts, at):
    net = net_of(lambda x: x[(*parts[:at], ..., *parts[at:])])
    np.testing.assert_array_equal(Net.from_graph(net.graph)(X), net(X), strict=True)


def test_inputs_are_named_after_the_arguments_of_forward():
    graph = net_of(lambda image, mask, gain=2: image * mask * gain).graph
    assert [value.name for value in graph.inputs] == ["image", "mask"]
    assert_matches(Net.from_graph(graph)(X, MATRIX), X * MATRIX * 2)


def test_an_undeclared_tuple_is_never_mistaken_for_an_array():
    class Pair(Layer):
        def forward(self, x):
            return x + 1, x + 2

    with pytest.raises(PlanerError, match="result_count"):
        Net.from_graph(net_of(lambda x: Pair()(x)[1]).graph)(X)


@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x + 1])
def test_an_inner_net_keeps_its_input_type_and_sizes(prepare):
    builder, tokens = Builder(), Value("tokens", (None, 2), "int64")
    rows = builder.add(Embedding(4, 4), tokens, weights={"weight": MATRIX})
    inner = Net.from_graph(builder.graph([tokens], rows))
    outer = net_of(lambda x: inner(prepare(x)))
    captured = Net.from_graph(outer.graph)
    assert_matches(captured([[0, 2]]), outer([[0, 2]]))
    with pytest.raises(PlanerError, match="size 2|any, 2"):
        captured([[0, 1, 2]])
