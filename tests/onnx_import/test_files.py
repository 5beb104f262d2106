"""ONNX files on disk: external data, damage, conversion and the session interface."""

import json
import subprocess
import sys
import tempfile

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from planer.onnxruntime import SessionOptions
from support.accuracy import assert_matches
from support.models.onnx_models import make_model, noise, runtime
from support.other_systems import needs_links

FEED = {"image": noise(1, 3, 6, 6), "shift": np.array([1, 2])}
BODY = "c = Conv(image, w) scores = Relu(c) moved = Add(shift, shift) again = Identity(scores)"
OUTPUTS = "float[n, 4, ?, ?] scores, int64[k] moved, float[n, 4, ?, ?] again"


@pytest.fixture
def model():
    return make_model(BODY, FEED, {"w": noise(4, 3, 3, 3)}, outputs=OUTPUTS)


@pytest.fixture
def path(model, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_read_net_takes_and_gives_arrays_in_the_files_order(path):
    results = planer.read_net(path)(*FEED.values())
    assert isinstance(results, tuple)
    assert_matches(results, runtime(path).run(None, FEED))
    assert not np.shares_memory(results[0], results[2])


def test_the_session_is_like_onnx_runtimes(path):
    ours = planer.InferenceSession(path, providers=["CPUExecutionProvider"])
    theirs = runtime(path)
    for method in ("get_inputs", "get_outputs"):
        for mine, other in zip(getattr(ours, method)(), getattr(theirs, method)(), strict=True):
            assert (mine.name, mine.type, mine.shape) == (other.name, other.type, other.shape)
    for names in (None, [], ["moved", "scores"]):
        assert_matches(ours.run(names, FEED), theirs.run(names, FEED))


@pytest.mark.parametrize(
    ("names", "feed", "message"),
    [
        (["score"], FEED, "no output 'score'"),
        ("scores", FEED, "must be a list"),
        (None, {"image": FEED["image"]}, "shift"),
        (None, {**FEED, "extra": 1}, "extra"),
        (None, list(FEED.values()), "must be a dict"),
    ],
)
def test_wrong_names_are_refused(path, names, feed, message):
    with pytest.raises(planer.InputError, match=message):
        planer.InferenceSession(path).run(names, feed)


def test_a_converted_model_keeps_its_names_and_runs_without_onnx(path):
    np.savez(path.parent / "feed.npz", **FEED)
    script = (
        "import sys; sys.modules['onnx'] = sys.modules['planer_onnx'] = None\n"
        "import numpy, planer\n"
        "numpy.save('y', planer.read_net('model')(*numpy.load('feed.npz').values())[0])"
    )
    for arguments in (["-m", "planer", "convert", "model.onnx"], ["-c", script]):
        subprocess.run([sys.executable, *arguments], cwd=path.parent, check=True)
    expected = runtime(path).run(["again", "scores"], FEED)
    assert_matches(np.load(path.parent / "y.npy"), expected[1])
    saved = planer.InferenceSession(path.parent / "model")
    assert_matches(saved.run(["again", "scores"], FEED), expected)


@pytest.fixture
def split(model, tmp_path):
    """A model in a folder of its own, with its weights in `weights.bin`."""
    (tmp_path / "inner").mkdir()
    path = tmp_path / "inner" / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_external_data(split):
    assert_matches(planer.read_net(split)(*FEED.values()), runtime(split).run(None, FEED))
    with pytest.raises(planer.ModelError, match="by its path"):
        planer.InferenceSession(split.read_bytes())


def test_external_data_need_not_state_its_length(split):
    expected = runtime(split).run(None, FEED)
    model = onnx.load(split, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data.remove(next(e for e in tensor.external_data if e.key == "length"))
    split.write_bytes(model.SerializeToString())
    with (split.parent / "weights.bin").open("ab") as weights:
        weights.write(bytes(8))
    assert_matches(planer.read_net(split)(*FEED.values()), expected)


def test_a_session_reads_external_data_from_the_folder_in_its_options(split, tmp_path):
    expected, beside = runtime(split).run(None, FEED), split.parent / "weights.bin"
    beside.write_bytes(bytes(beside.rename(tmp_path / "weights.bin").stat().st_size))
    options = SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(tmp_path))
    for source in split, split.read_bytes():
        assert_matches(planer.InferenceSession(source, options).run(None, FEED), expected)
    with pytest.raises(planer.InputError, match="has its weights already"):
        planer.InferenceSession(planer.read_net(split), options)


@pytest.mark.parametrize("way", ["relative", "absolute", pytest.param("link", marks=needs_links)])
def test_external_data_outside_the_folder_is_refused(split, way):
    outside = (split.parent / "weights.bin").rename(split.parents[1] / "weights.bin")
    if way == "link":
        (split.parent / "weights.bin").symlink_to(outside)
    else:
        relocate(split, "../weights.bin" if way == "relative" else str(outside))
    with pytest.raises(planer.ModelError, match="outside the model's own folder"):
        planer.read_net(split)


def test_missing_or_short_external_data_is_named(split):
    weights = split.parent / "weights.bin"
    weights.write_bytes(weights.read_bytes()[:-4])
    with pytest.raises(planer.ModelError, match=r"weights\.bin.*truncated"):
        planer.read_net(split)
    weights.unlink()
    with pytest.raises(FileNotFoundError, match=r"weights\.bin"):
        planer.read_net(split)


def test_a_file_cut_at_any_byte_is_refused(path):
    content = path.read_bytes()
    for length in range(len(content)):
        with pytest.raises(planer.ModelError, match=r"truncated|no opset|is empty"):
            planer.InferenceSession(content[:length])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not an ONNX model"),
        (b"<!DOCTYPE html><title>Not Found</title>", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(60), "not an ONNX model"),
        (b'{"format": 1}', "not an ONNX model"),
        (onnx.numpy_helper.from_array(noise(3)).SerializeToString(), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
@pytest.mark.parametrize("opener", ["read_net", "InferenceSession"])
def test_foreign_files_are_named(tmp_path, content, message, opener):
    (tmp_path / "other.onnx").write_bytes(content)
    with pytest.raises(planer.ModelError, match=rf"other\.onnx.*{message}"):
        getattr(planer, opener)(tmp_path / "other.onnx")


@settings(max_examples=200)
@given(st.data())
def test_a_changed_byte_gives_a_result_or_a_planer_error(data):
    model = make_model(BODY, FEED, {"w": noise(1, 3, 1, 1)}, outputs=OUTPUTS)
    content = bytearray(model.SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        session = planer.InferenceSession(content)
        assert len(session.run(None, FEED)) == len(session.get_outputs())
    except planer.PlanerError as error:
        assert str(error)


@pytest.mark.parametrize("name", ["model", "3f9a", "model.v2"])
def test_a_file_is_known_by_its_content(path, name):
    expected = runtime(path).run(None, FEED)
    assert_matches(planer.read_net(path.rename(path.with_name(name)))(**FEED), expected)


def test_bytes_and_open_files_need_no_temporary_file(path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(path.parent / "missing"))
    with path.open("rb") as file:
        for source in file, path.read_bytes():
            assert_matches(planer.read_net(source)(**FEED), runtime(path).run(None, FEED))


@needs_links
def test_external_data_in_a_download_cache(split, tmp_path):
    """The Hugging Face cache keeps files under their hashes, and gives them names by links."""
    expected = runtime(split).run(None, FEED)
    (tmp_path / "blobs").mkdir()
    for number, link in enumerate(list(split.parent.iterdir())):
        link.rename(tmp_path / "blobs" / str(number))
        link.symlink_to(f"../blobs/{number}")
    assert_matches(planer.read_net(split)(**FEED), expected)


@pytest.mark.parametrize("properties", [{}, {"character": "\u4e00\n\u4e8c"}])
def test_only_metadata_calls_for_format_2(model, tmp_path, properties):
    model.producer_name = "maker"
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 3
    onnx.helper.set_model_props(model, properties)
    planer.read_net(model.SerializeToString()).save(tmp_path / "m")
    assert json.loads((tmp_path / "m.json").read_bytes())["format"] == 1 + bool(properties)
    ours = planer.InferenceSession(tmp_path / "m")
    assert ours.get_modelmeta().custom_metadata_map == properties
    for mine, other in zip(ours.get_outputs(), runtime(model).get_outputs(), strict=True):
        assert (mine.name, mine.type, len(mine.shape)) == (other.name, other.type, len(other.shape))
        assert [n for n in mine.shape if type(n) is int] == [
            n for n in other.shape if type(n) is int
        ]
