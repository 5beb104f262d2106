"""Weights that 16 bits hold exactly. The fixture is for good: never regenerate or edit it."""

import json
import pickle
import shutil
import tracemalloc

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import planer_core
from planer import Conv2d, Dense, Embedding, ModelError, Net, read_net
from planer_core.tools import as_float32, as_halves
from support.accuracy import assert_matches
from support.engines import HAS_NATIVE, in_c, on_each_engine
from support.model_files import FIXTURES, edit

IDS = np.int64([[3, 0, -1]])


def exactly(form, *shape):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    if form == "bfloat16":
        return (values.view(np.uint32) & 0xFFFF0000).view(np.float32) * np.float32(2**-30)
    return values.astype(form).astype(np.float32)


class Tied(Net):
    def __init__(self, table):
        self.table, self.head = Embedding(*table.shape), Dense(*table.shape[::-1], bias=False)
        self.table.weight = table
        self.head.weight = self.table.weight

    def forward(self, ids):
        return self.head(self.table(ids))


def tied(table):
    graph = Tied(table).graph
    graph.inputs[0].dtype = np.dtype(np.int64)
    return Net.from_graph(graph)


@pytest.mark.parametrize("name", ["format3", "format3.planer"])
def test_the_fixture_opens(name):
    net = read_net(FIXTURES / name)
    assert net.layers["mix"].weight.tolist() == [[1, -(2.0**100)], [0.5, 2.0**-100]]
    assert net(np.float32([[2, 0]])).tolist() == [[2.25, -2]]


def test_only_format_3_has_bfloat16(tmp_path):
    for suffix in "json", "npy":
        shutil.copy(FIXTURES / f"format3.{suffix}", tmp_path)
    path = tmp_path / "format3.json"
    with open(f"{planer_core.__path__[0]}/schema.json", "rb") as file:
        schema = jsonschema.Draft202012Validator(json.load(file))
    assert schema.is_valid(json.loads(path.read_bytes()))
    edit(path, ["format"], 2)
    assert not schema.is_valid(json.loads(path.read_bytes()))
    with pytest.raises(ModelError, match="'weights' entry is malformed"):
        read_net(path)


@given(arrays.arrays(np.uint32, 70), st.sampled_from([0xFFFFFFFF, 0xFFFF0000, 0xC7FFE000]))
def test_halving_loses_no_bit(bits, kept):
    values = (bits & np.uint32(kept)).view(np.float32)
    assert as_float32(as_halves(values)).tobytes() == values.tobytes()
    assert as_halves(values).itemsize == 2 or kept != 0xFFFF0000


@pytest.mark.parametrize(
    ("form", "rows", "version", "width"),
    [
        ("bfloat16", 2000, 3, 2),
        ("float16", 2000, 1, 2),
        ("float32", 2000, 1, 4),
        ("bfloat16", 1900, 1, 4),
    ],
)
def test_exact_halves_are_saved_so_and_change_no_result(tmp_path, form, rows, version, width):
    table = exactly(form, rows, 256)
    net = tied(table)
    net.save(tmp_path / "m")
    assert json.loads((tmp_path / "m.json").read_bytes())["format"] == version
    assert (tmp_path / "m.npy").stat().st_size // table.size == width
    loaded = read_net(tmp_path / "m")
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again.npy").read_bytes() == (tmp_path / "m.npy").read_bytes()
    (tmp_path / "m.npy").unlink()
    copied = pickle.loads(pickle.dumps(loaded))
    for ids in IDS, np.arange(40)[None]:
        for before, *after in on_each_engine(lambda x: [n(x) for n in (net, loaded, copied)], ids):
            assert_matches(before, table[ids] @ table.T)
            assert all(np.array_equal(each, before) for each in after)
    for layer in loaded.layers.values():
        assert layer.weight.dtype == np.float32
        assert np.array_equal(layer.weight, table)
        assert not layer.weight.flags.writeable


def test_a_narrow_weight_can_be_replaced_and_rounded(tmp_path):
    tied(exactly("bfloat16", 2000, 256)).save(tmp_path / "m")
    net, other = read_net(tmp_path / "m"), exactly("float32", 2000, 256)
    net.save(tmp_path / "small", int8=True, example=IDS)
    assert_matches(read_net(tmp_path / "small")(IDS), net(IDS), 2e-2)
    net.layers["head"].weight = other
    assert_matches(net(IDS), net.layers["table"].weight[IDS] @ other.T)


def test_other_layers_widen_their_weights_and_free_the_file(tmp_path):
    net = Net().load_json([("conv", "conv", (256, 256, 3))], [("x", ["conv"], "y")])
    conv: Conv2d = net.layers["conv"]
    conv.weight, conv.bias = exactly("bfloat16", 256, 256, 3, 3), exactly("float32", 256)
    net.save(tmp_path / "m")
    loaded = read_net(tmp_path / "m").layers["conv"]
    assert np.array_equal(loaded.weight, conv.weight)
    assert np.array_equal(loaded.bias, conv.bias)
    assert loaded.bias.base is None


@pytest.mark.skipif(not HAS_NATIVE, reason="NumPy multiplies in float32")
def test_running_and_describing_make_no_wide_copy(tmp_path):
    table = exactly("bfloat16", 8000, 256)
    tied(table).save(tmp_path / "m")

    def used():
        net = read_net(tmp_path / "m")
        net(IDS), net(IDS[:, :1]), str(net.plan(IDS.shape)), str(net.summary(IDS.shape))
        net.save(tmp_path / "again")
        return net

    with in_c():
        used()  # so that imports are not counted
        tracemalloc.start()
        try:
            net = used()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert len(net.layers) == 2
    assert held < 0.7 * table.nbytes
