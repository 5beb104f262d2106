"""Each way in which a model's files can be wrong gets an error with the file and the cause."""

import io
import json
import os
import pickle
import tracemalloc

import numpy as np
import pytest

from planer import MissingFileError, PlanerError, read_net
from planer_core._files import format as _format
from support.model_files import COUNT, edit, saved


@pytest.fixture
def pair(tmp_path):
    return saved(tmp_path)


def assert_refused(graph, cause, culprit=None):
    with pytest.raises(PlanerError) as caught:
        read_net(graph)
    message = str(caught.value)
    assert str(culprit or graph) in message
    assert cause in message.replace(str(graph.parent), "")


@pytest.mark.parametrize("which", [0, 1])
def test_missing_file(pair, which):
    pair[which].unlink()
    assert_refused(pair[0], "no such file", pair[which])
    with pytest.raises(FileNotFoundError):
        read_net(pair[0].with_suffix(""))


def test_folder_or_pipe_in_place_of_a_file(pair, tmp_path):
    assert_refused(tmp_path, "folder")
    pair[1].unlink()
    getattr(os, "mkfifo", os.mkdir)(pair[1])
    with pytest.raises(MissingFileError):
        read_net(pair[0])


@pytest.mark.parametrize("which", [0, 1])
def test_empty_file(pair, which):
    pair[which].write_bytes(b"")
    assert_refused(pair[0], "it is empty", pair[which])


@pytest.mark.parametrize("which", [0, 1])
def test_file_truncated_anywhere(pair, which):
    data = pair[which].read_bytes().rstrip(b"\n")
    for length in [*range(1, len(data), 7), len(data) - 1]:
        pair[which].write_bytes(data[:length])
        assert_refused(pair[0], "truncated", pair[which])


def test_any_altered_weight_is_noticed(pair):
    data = pair[1].read_bytes()
    for position in range(len(data) - 4 * COUNT, len(data), 5):
        pair[1].write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        assert_refused(pair[0], "checksum", pair[1])
    pair[1].write_bytes(data + b"\0")
    assert_refused(pair[0], "altered", pair[1])


def test_weights_of_another_model_of_the_same_length(pair, tmp_path):
    saved(tmp_path, "other", seed=1)[1].replace(pair[1])
    assert_refused(pair[0], "another model", pair[1])


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(COUNT + 1, np.float32), "another model"),
        (np.zeros((2, COUNT // 2), np.float32), "shape (2, 61)"),
        (np.zeros(COUNT, np.int32), "array of int32"),
    ],
)
def test_weights_of_another_shape_or_type(pair, array, cause):
    np.save(pair[1], array)
    assert_refused(pair[0], cause, pair[1])


def test_nothing_is_unpickled(pair, tmp_path):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    np.save(pair[1], np.array([Marker()] * COUNT, object))
    assert_refused(pair[0], "array of object", pair[1])
    pair[1].write_bytes(pickle.dumps(Marker()))
    assert_refused(pair[0], "not a .npy file", pair[1])
    assert not (tmp_path / "ran").exists()


def test_git_lfs_pointer(pair):
    pair[1].write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 616\n")
    assert_refused(pair[0], "git lfs pull", pair[1])


def constant(dtype, shape, values):
    return ["激活", "constant", {"dtype": dtype, "shape": shape, "values": values}]


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (["format"], 4, "upgrade planer-core"),
        (["format"], "1", "'format' entry is malformed"),
        (["extra"], 0, "'extra' is unknown"),
        (["layers", 1, 1], "leaky_relu", "did you mean 'leakyrelu'"),
        (["layers", 1, 1], "os.system", "needs the plugin 'os'"),
        (["layers", 1, 2], {"slop": 1}, "layer '激活' (leakyrelu): wrong arguments"),
        (["layers", 1, 2], {"slope": "steep"}, "layer '激活'"),
        (["layers", 1, 2], 0.1, "wrong arguments"),
        (["layers", 1, 2], {"slope": float("nan")}, "not a finite number"),
        (["layers", 1, 2], {"slope": {"$input": 1}}, "an input that it lacks"),
        (["layers", 1, 2], [{"$input": 0}], "only the named arguments"),
        (["layers", 0, 2, "kernel"], 5, "layer 'first' has wrong arguments"),
        (["layers", 0, 2, "stride"], 0, "layer 'first'"),
        (["layers", 1], constant("int64", [1], [1.5]), "int64 cannot hold"),
        (["layers", 1], constant("uint8", [1], [300]), "layer '激活'"),
        (["layers", 1], constant("float32", [1], [1e300]), "overflow"),
        (["layers", 1], constant("float32", [1], [None]), "numbers"),
        (["layers", 1], constant("float32", [-1], [1]), "not a shape"),
        (["layers", 1, 0], "first", "duplicate layer name 'first'"),
        (["flow", 0, 2], ["h", "h"], "duplicate name"),
        (["outputs"], {"dict": [["a", "h"], ["a", "y"]]}, "duplicate key"),
        (["flow", 1, 0], "ghost", "value 'ghost' is undefined"),
        (["flow", 0, 0], "y", "value 'y' is undefined"),
        (["outputs"], "ghost", "value 'ghost' is undefined"),
        (["flow", 1, 1], ["ghost"], "undefined layer 'ghost'"),
        (["weights", "layers", "last", 0, 0], 111, "list of weights was altered"),
        (["weights", "layers", "last", 1, 0], 121, "beyond the end"),
        (["weights", "count"], 2**34 + 1, "the limit is"),
    ],
)
def test_wrong_entry(pair, keys, value, cause):
    edit(pair[0], keys, value)
    assert_refused(pair[0], cause)


def test_duplicate_json_key(pair):
    pair[0].write_bytes(pair[0].read_bytes().replace(b'"slope"', b'"slope": 5, "slope"'))
    assert_refused(pair[0], "duplicate key 'slope'")


def test_text_in_a_legacy_encoding(pair):
    pair[0].write_bytes(pair[0].read_text("utf-8").encode("gbk"))
    assert_refused(pair[0], "UTF-8")


@pytest.mark.parametrize("text", ["[]", "null", '{"name": "a package"}'])
def test_json_that_is_no_model(pair, text):
    pair[0].write_text(text)
    assert_refused(pair[0], "the key 'format'")


def test_the_weights_given_as_the_model(pair):
    assert_refused(pair[1], "give its .json file")


@pytest.mark.parametrize("depth", [70, 200_000])
def test_nesting_limit(pair, depth):
    pair[0].write_text('{"format": 1, "outputs": ' + "[" * depth + "]" * depth + "}")
    assert_refused(pair[0], "limit of 64")


def test_size_limit(pair):
    os.truncate(pair[0], _format.MAX_JSON_BYTES + 1)
    assert_refused(pair[0], "larger than the limit")


def test_limit_on_steps(pair):
    edit(pair[0], ["flow", 1, 1], ["last"] * _format.MAX_STEPS)
    assert_refused(pair[0], "more layers or steps than the limit")


@pytest.mark.parametrize("seekable", [True, False])
def test_declared_weights_are_refused_before_they_are_allocated(pair, seekable):
    document, count = json.loads(pair[0].read_bytes()), 2**28
    document["layers"] = [
        ["big", "dense", {"in_features": 2**14, "out_features": 2**14, "bias": False}]
    ]
    document["weights"] |= {"count": count, "layers": {"big": [[0, count]]}}
    weights = type("Stream", (io.BytesIO,), {"seekable": lambda self: seekable})()
    header = {"descr": "<f4", "fortran_order": False, "shape": (count,)}
    np.lib.format.write_array_header_1_0(weights, header)
    weights.seek(0)
    tracemalloc.start()
    try:
        with pytest.raises(PlanerError, match="truncated"):
            read_net(json.dumps(document).encode(), weights)
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("source", [None, 3, "", "a\0b", '{"format": 1}', b"{}"])
def test_a_source_that_is_no_model(source):
    with pytest.raises(PlanerError):
        read_net(source)
