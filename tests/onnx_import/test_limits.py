"""Small files that would unpack to a great deal. `limits.onnx_limits` times their refusal."""

import numpy as np
import pytest
from onnx import helper

import planer
from limits.onnx_limits import BOMBS, doubling, model_of
from planer_layers_basic.graphs import _builder
from support.accuracy import assert_matches


@pytest.mark.parametrize("name", BOMBS)
def test_a_bomb_is_refused_by_a_limit(tmp_path, name):
    with pytest.raises(planer.ModelError, match="limit"):
        planer.read_net(BOMBS[name](tmp_path))


def test_what_is_too_large_to_fold_is_left_to_planning(tmp_path, monkeypatch):
    monkeypatch.setattr(_builder, "_FOLDING_BYTES", 1000)
    net = planer.read_net(doubling(tmp_path, 12))
    assert "concat" in [layer.name for layer in net.layers.values()]
    assert_matches(net(np.float32([1])), np.float32([4097]))


def test_running_out_of_memory_is_not_an_unsupported_op(tmp_path, monkeypatch):
    def exhausted(self, x):
        raise MemoryError

    monkeypatch.setattr(planer.Concatenate, "forward", exhausted)
    with pytest.raises(planer.PlanerError, match="out of memory") as caught:
        planer.read_net(doubling(tmp_path, 2))
    assert "unsupported" not in str(caught.value)


def test_names_from_a_file_cannot_control_the_terminal(tmp_path):
    name = "n\x1b[2J\x9b\r\u202e \u00a0\u200c\u540d"
    path = model_of(tmp_path, [helper.make_node("Foo", ["x"], ["y"], name=name)])
    with pytest.raises(planer.UnsupportedError) as caught:
        planer.read_net(path)
    assert "n\\x1b[2J\\x9b\\r\\u202e \u00a0\u200c\u540d" in str(caught.value)
