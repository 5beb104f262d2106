"""Format 1 is for good. The fixture uses every feature of it: never regenerate or edit it."""

import json

import numpy as np
import pytest

from planer import Net, PlanerError, read_net
from support.accuracy import assert_matches
from support.model_files import FIXTURES

IMAGE = np.random.default_rng(0).normal(size=(2, 2, 3, 4)).astype(np.float32)


def assert_is_the_fixture(net):
    import torch
    import torch.nn.functional as F

    kernel = (torch.arange(18.0).reshape(1, 2, 3, 3) - 8) / 4
    y = F.conv2d(torch.tensor(IMAGE), kernel, padding=1)
    x = torch.cat([y + 0.5, y], 1).clamp(0, 6.5)
    rows = (x @ torch.tensor([2, -1, 0.25, 3])).flatten(1)
    result = net(IMAGE, [5, 0])
    assert list(result) == ["rows", "halves", "picked", "constants", "nothing"]
    assert (type(result["halves"]), type(result["constants"])) == (tuple, list)
    assert result.pop("nothing") is None
    large, fine, flags, odd = result.pop("constants")
    assert_matches(result, {"rows": rows, "halves": x.split([1, 3], 3), "picked": rows[:, [5, 0]]})
    assert_matches(large, np.array([2**62 + 1, -3]))
    assert_matches(fine, np.array([[0.1], [-np.inf]]), 0)
    assert_matches(flags, np.array([True, False, True]))
    assert_matches(odd, np.float32([1.5, np.inf, np.nan]))
    assert np.shares_memory(net.layers["卷积"].weight, net.layers["twin"].weight)
    with pytest.raises(PlanerError, match=r"expected shape \(any, 2, any, 4\)"):
        net(IMAGE[..., :3], [0])
    with pytest.raises(PlanerError, match="the batch is empty"):
        net(IMAGE[:0], [0])


@pytest.mark.parametrize("name", ["format1", "format1.planer"])
def test_the_fixture_opens(name):
    assert_is_the_fixture(read_net(FIXTURES / name))


@pytest.mark.parametrize("float16", [False, True])
def test_the_fixture_survives_a_save(tmp_path, float16):
    read_net(FIXTURES / "format1").save(tmp_path / "m", float16=float16)
    assert_is_the_fixture(read_net(tmp_path / "m"))
    text = (tmp_path / "m.json").read_text("utf-8")
    document = json.loads(text, parse_constant=pytest.fail)
    assert document["format"] == 1
    lines = {line.strip().rstrip(",") for line in text.splitlines()}
    rows = document["layers"] + document["flow"]
    assert {json.dumps(row, ensure_ascii=False) for row in rows} <= lines


@pytest.mark.slow
def test_twenty_thousand_layers(tmp_path):
    names = [f"n{k}" for k in range(20_000)]
    layers = [(name, "neg", None) for name in names[:-1]] + [(names[-1], "relu", None)]
    Net().load_json(layers, [("x", [name], "x") for name in names]).save(tmp_path / "long")
    net = read_net(tmp_path / "long")
    assert len(net.layers) == 20_000
    assert_matches(net(IMAGE), np.maximum(-IMAGE, 0))
