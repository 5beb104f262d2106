"""Files that editors, tools and moves have touched load the same."""

import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest

from planer import InputError, read_net
from support.model_files import IMAGE, saved, small_net


def assert_is_the_model(net):
    np.testing.assert_array_equal(net(IMAGE), small_net()(IMAGE))
    assert "激活" in net.layers


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: ("\ufeff" + text).encode("utf-16-be"),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent="\t", sort_keys=True).encode(),
        lambda text: json.dumps(json.loads(text), separators=(",", ":")).encode(),
        lambda text: text.replace("108", "108.0").replace('"format": 1', '"format": 1.0').encode(),
    ],
)
def test_rewritten_json(tmp_path, rewrite):
    graph, _ = saved(tmp_path)
    graph.write_bytes(rewrite(graph.read_text("utf-8")))
    assert_is_the_model(read_net(graph))


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "my model v1.2", "细胞 模型", ".hidden", "a.npy"]
)
def test_names_and_a_moved_pair(tmp_path, name):
    graph, weights = saved(tmp_path / "new folder", name)
    assert sorted(graph.parent.iterdir()) == [graph, weights]
    assert_is_the_model(read_net(str(graph)))
    moved = tmp_path / "别处.d"
    moved.mkdir()
    graph.rename(moved / f"{name} copy.json")
    weights.rename(moved / f"{name} copy.npy")
    assert_is_the_model(read_net(moved / f"{name} copy"))


def test_weights_saved_again_big_endian(tmp_path):
    graph, weights = saved(tmp_path)
    np.save(weights, np.load(weights).astype(">f4"))
    assert_is_the_model(read_net(graph))


def test_locale_that_is_not_utf8(tmp_path):
    graph, _ = saved(tmp_path, "模型")
    script = (
        "import locale, planer, sys; assert locale.getpreferredencoding().lower() != 'utf-8';"
        "planer.read_net(sys.argv[1]).save(sys.argv[1] + '2')"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", script, graph], env=os.environ | locale, check=True)
    assert (tmp_path / "模型.json2.json").read_bytes() == graph.read_bytes()


def trickle(data):
    """A stream that offers nothing but `read`, and gives a few bytes at a time."""
    source = io.BytesIO(data)
    return SimpleNamespace(read=lambda count: source.read(min(count, 7)))


@pytest.mark.parametrize(
    "wrap",
    [
        bytes,
        bytearray,
        memoryview,
        io.BytesIO,
        trickle,
        lambda d: gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(d))),
    ],
)
def test_bytes_and_streams(tmp_path, wrap):
    graph, weights = saved(tmp_path)
    assert_is_the_model(read_net(wrap(graph.read_bytes()), wrap(weights.read_bytes())))


def test_open_files_and_archives(tmp_path):
    graph, weights = saved(tmp_path)
    with graph.open(encoding="utf-8") as text, weights.open("rb") as binary:
        assert_is_the_model(read_net(text, binary))
        assert not text.closed
    with zipfile.ZipFile(tmp_path / "both.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(graph, "g")
        archive.write(weights, "w")
        assert_is_the_model(read_net(archive.open("g"), archive.open("w")))
    with weights.open() as text, pytest.raises(InputError, match="binary mode"):
        read_net(graph, text)
    with pytest.raises(InputError, match="give its weights"):
        read_net(graph.read_bytes())


def test_a_loaded_net_needs_no_files_and_pickles(tmp_path):
    graph, weights = saved(tmp_path)
    buffer = bytearray(weights.read_bytes())
    nets = [read_net(graph), read_net(graph, buffer)]
    buffer[:] = bytes(len(buffer))
    with weights.open("r+b") as file:
        file.write(buffer)
    graph.unlink()
    for net in nets:
        assert_is_the_model(net)
        assert_is_the_model(pickle.loads(pickle.dumps(net)))
