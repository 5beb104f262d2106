"""Format 2 is for good. The fixture uses every feature of it: never regenerate or edit it."""

import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from planer import Conv2d, Dense, If, ModelError, Net, PlanerError, ReLU, read_net
from planer_core import Graph, Node, Value
from planer_core._files.rows import DTYPES
from support.accuracy import assert_matches, error
from support.model_files import FIXTURES, IMAGE, edit, small_net

X = np.float32([[1, 2], [-3, 0.5]])


def assert_is_the_fixture(net):
    first = X @ np.float32([[0.5, -1], [254, 6]]).T + np.float32([0.5, -1])
    expected = [X, first * np.float32([4, 0.0625])], np.int64([0, 1, 2]), np.int64([2**40 + 1, -3])
    assert_matches(net(X, 3, [X]), (*expected, np.array([True, False, True])))
    assert net.meta["source"]["properties"] == {"character": "一\n二"}
    assert net.meta["notes"] == [1, 2.5, None, {"$float": "plain data"}]


def document_of(net, folder, **options):
    net.save(folder / "m", **options)
    return json.loads((folder / "m.json").read_bytes())


@pytest.mark.parametrize("name", ["format2", "format2.planer"])
def test_the_fixture_opens_saves_and_pickles(tmp_path, name):
    net = read_net(FIXTURES / name)
    assert_is_the_fixture(net)
    net.save(tmp_path / name)
    assert_is_the_fixture(read_net(tmp_path / name))
    assert_is_the_fixture(pickle.loads(pickle.dumps(net)))


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (["format"], 1, "'graphs' is unknown"),
        (["meta"], [], "'meta' entry is malformed"),
        (["graphs", "first", "flow", 0, 1], ["repeat"], "not an earlier layer"),
        (["graphs", "first", "flow", 0, 1], ["choose"], "not an earlier layer"),
        (["graphs", "first", "flow", 0, 0], "rounds", "'rounds' is undefined"),
        (["graphs", "spare"], {"inputs": [], "outputs": [], "flow": []}, "belongs to no layer"),
        (["layers", 7, 2, "then"], {"$graph": "first"}, "used twice"),
        (["weights", "layers", "gain", 0], [24, 4], "wrong arguments or weights"),
        (["weights", "layers", "gain", 0, 2], "int8", "wrong arguments or weights"),
        (["weights", "layers", "large", 0], [0, 16, "float16"], "wrong arguments or weights"),
        (["weights", "layers", "flags", 0, 0], 39, "two different spans"),
    ],
)
def test_faults_are_named(tmp_path, keys, value, message):
    graph = shutil.copyfile(FIXTURES / "format2.json", tmp_path / "m.json")
    edit(graph, keys, value)
    with pytest.raises(PlanerError, match=message):
        read_net(graph, FIXTURES / "format2.npy")


@pytest.mark.parametrize(("levels", "uses", "limit"), [(25, 2, "steps"), (33, 1, "deeper")])
def test_graphs_cannot_multiply_or_nest_without_limit(tmp_path, levels, uses, limit):
    document = document_of(small_net(), tmp_path) | {"format": 2, "graphs": {}}
    inner = "last"
    for level in range(levels):
        flow = [["x", [inner] * uses, "x"]]
        document["graphs"][f"g{level}"] = {"inputs": ["x"], "outputs": ["x"], "flow": flow}
        document["layers"].append([inner := f"l{level}", "loop", [{"$graph": f"g{level}"}]])
    with pytest.raises(ModelError, match=limit):
        read_net(json.dumps(document).encode(), tmp_path / "m.npy")


def test_a_layer_that_two_graphs_share_is_stored_once(tmp_path):
    dense, flag, x, y, z = Dense(2, 2), Value("flag", dtype=bool), Value("x"), Value(), Value()
    dense.weight = X
    inner = Graph([x], [Node.of(dense, [x], [y])], (y,))
    nodes = [Node.of(dense, [x], [y]), Node.of(If(inner, inner), [flag, y], [z])]
    document = document_of(Net.from_graph(Graph([flag, x], nodes, z)), tmp_path)
    assert [row[1] for row in document["layers"]] == ["dense", "if"]
    assert_matches(read_net(tmp_path / "m")(False, X), X @ X.T @ X.T)


def test_meta_is_saved_and_calls_for_format_2(tmp_path):
    net = small_net()
    assert (net.meta, document_of(net, tmp_path)["format"]) == ({}, 1)
    net.meta["notes"] = {"sizes": (1, 2)}
    assert document_of(net, tmp_path)["format"] == 2
    assert read_net(tmp_path / "m").meta == {"notes": {"sizes": [1, 2]}}
    assert np.load(tmp_path / "m.npy").dtype == np.float32
    copy = Net.from_graph(net.graph)
    copy.meta["notes"].clear()
    assert net.meta["notes"]


@pytest.mark.parametrize("odd", [np.zeros(2), float("nan"), {1: 2}, b""])
def test_meta_that_json_would_change_is_refused(tmp_path, odd):
    net = small_net()
    net.meta = {"a": [0, odd]}
    with pytest.raises(ModelError, match=r"meta\['a'\]\[1\]"):
        net.save(tmp_path / "m")


def test_a_subclass_may_use_the_name_meta_for_a_layer(tmp_path):
    class Own(Net):
        def __init__(self):
            self.meta = ReLU()

        def forward(self, x):
            return self.meta(x)

    assert document_of(Own(), tmp_path)["format"] == 1
    assert_matches(read_net(tmp_path / "m")(X), np.maximum(X, 0))


def test_a_subclass_with_arrays_in_its_meta_is_saved_with_a_warning(tmp_path):
    net = Wide()
    net.meta = {"mean": X}
    with pytest.warns(UserWarning, match="without its meta"):
        assert document_of(net, tmp_path)["format"] == 1


@settings(max_examples=25)
@given(st.lists(arrays.arrays(st.sampled_from(DTYPES), st.integers(17, 40)), max_size=4))
def test_weights_are_exact_at_their_own_width(tmp_path, constants):
    constants = [np.arange(1001).astype(np.int8), *constants]
    Net.from_graph(Graph([Value("x")], [], [Value(constant=c) for c in constants])).save(
        tmp_path / "m"
    )
    assert np.load(tmp_path / "m.npy").nbytes == sum(c.nbytes for c in constants)
    for back, constant in zip(read_net(tmp_path / "m")(X), constants, strict=True):
        assert (back.dtype, back.tobytes()) == (constant.dtype, constant.tobytes())


class Wide(Net):
    def __init__(self):
        self.first, self.second = Conv2d(3, 64, 1), Conv2d(64, 96, 3)

    def forward(self, x):
        return self.second(self.first(x))


@pytest.mark.parametrize("float16", [False, True])
def test_int8_takes_a_quarter_and_keeps_each_channel(tmp_path, float16):
    net, rng = Wide(), np.random.default_rng(0)
    gains = np.logspace(-6, 0, 96).reshape(-1, 1, 1, 1)
    gains[5] = 0
    net.first.weight = rng.normal(size=(64, 3, 1, 1))
    net.second.weight = rng.normal(size=(96, 64, 3, 3)) * gains
    net.save(tmp_path / "full")
    net.save(tmp_path / "m", int8=True, float16=float16)
    assert np.load(tmp_path / "m.npy").nbytes < 0.26 * np.load(tmp_path / "full.npy").nbytes
    back = read_net(tmp_path / "m")
    assert max(map(error, back.layers["second"].weight, net.second.weight)) < 1 / 127
    lost = (back.layers["second"].weight - net.second.weight).sum((1, 2, 3))
    assert (abs(lost) <= abs(net.second.weight).max((1, 2, 3)) / 126).all()  # rounding cancels
    assert error(back.layers["first"].weight, net.first.weight) <= 1e-3 * float16
    assert 0 < error(back(IMAGE), net(IMAGE)) < 2e-2


def test_int8_leaves_a_mask_with_infinities_as_it_is(tmp_path):
    mask = np.triu(np.full((40, 40), -np.inf, np.float32))
    net = Net.from_graph(Graph([Value("x")], [], Value(constant=mask)))
    assert document_of(net, tmp_path, int8=True)["format"] == 1
    assert_matches(read_net(tmp_path / "m")(X), mask)


@pytest.mark.parametrize("text", ['"[[[', '\\"[', "\\\\", "]]]"])
def test_brackets_in_strings_do_not_count_as_nesting(tmp_path, text):
    net = small_net()
    net.meta["text"] = [text * 100, text, "[" * 100]
    net.save(tmp_path / "m")
    assert read_net(tmp_path / "m").meta == net.meta
    deep = f"[{json.dumps(text * 100)}, {'[' * 100}{']' * 100}]"
    with pytest.raises(ModelError, match="nested deeper"):
        read_net(deep.encode(), b"")
