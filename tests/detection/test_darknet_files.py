"""Darknet files as people have them: untidy, mismatched, or using what is not implemented."""

import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planer import PlanerError, read_net
from support.models.darknet import seeded_weights

CFG = (Path(__file__).with_name("data") / "v4_tiny_options.cfg").read_text()
WEIGHTS = seeded_weights(CFG)
X = np.random.default_rng(0).random((1, 3, 32, 48), np.float32)


@pytest.fixture
def load(tmp_path):
    def load(cfg=CFG, weights=WEIGHTS):
        (tmp_path / "m.v1.cfg").write_bytes(cfg.encode() if isinstance(cfg, str) else cfg)
        (tmp_path / "m.v1.weights").write_bytes(weights)
        return read_net(tmp_path / "m.v1.cfg")

    return load


@pytest.mark.parametrize(
    "cfg",
    [
        CFG.replace("\n", "\r\n"),
        CFG.replace("\n", "\r"),
        CFG.encode("utf-8-sig"),
        CFG.partition("\n")[2].encode("utf-8-sig"),
        CFG.encode("utf-16"),
        CFG.replace("\n", " # größe=3 [yolo]\n").encode("latin-1"),
        CFG.replace("\n", "\n; size=5\n\n").rstrip(),
        CFG.replace("=", " =\t").replace("\n", " \xa0\n  ").replace(",", " , "),
        CFG.replace("25.5", "25.5,"),
        CFG.replace("size=3", "size=3\nsize=3\nxnor=0\nlearning_rate=.1\nstopbackward=1"),
        CFG.replace("mosaic=1", "mosaic=1\nmosaic=0\npolicy=steps\nsteps=400,450"),
    ],
    ids=range(11),
)
def test_spelling_changes_nothing(load, cfg):
    np.testing.assert_array_equal(load(cfg)(X), load()(X))


@pytest.mark.parametrize("version", [(0, 1, 0), (0, 2, 0), (1, 0, 0)])
def test_both_header_lengths(load, version):
    np.testing.assert_array_equal(load(weights=seeded_weights(CFG, version))(X), load()(X))


def test_weights_from_elsewhere(load, tmp_path):
    expected = load()(X)
    other = (tmp_path / "m.v1.weights").rename(tmp_path / "best.bin")
    for source in other, str(other), WEIGHTS, io.BytesIO(WEIGHTS):
        np.testing.assert_array_equal(read_net(tmp_path / "m.v1.cfg", weights=source)(X), expected)
    with pytest.raises(FileNotFoundError, match=r"m\.v1\.weights.*weights=") as missing:
        read_net(tmp_path / "m.v1.cfg")
    assert isinstance(missing.value, PlanerError)
    with pytest.raises(PlanerError, match="no option 'weight'"):
        read_net(tmp_path / "m.v1.cfg", weight=other)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (WEIGHTS[:-4], f"needs {len(WEIGHTS):,}.*too short"),
        (WEIGHTS[:-1], "too short"),
        (b"", "too short"),
        (WEIGHTS + bytes(4), "too long"),
        (b"<!DOCTYPE html>" + WEIGHTS[15:], "not a Darknet weights file"),
    ],
    ids=range(5),
)
def test_weights_must_fit_exactly(load, weights, message):
    with pytest.raises(PlanerError, match=message):
        load(weights=weights)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[upsample]", "[region]", r"\[region\] is not implemented"),
        ("[net]", "[convolutional]", r"first section must be \[net\]"),
        ("pad=1", "xnor=1", "xnor=1 .* not implemented"),
        ("pad=1", "antialiasing=1", "not implemented"),
        ("pad=1", "share_index=0", "not implemented"),
        ("pad=1", "dontloadscales=1", "not implemented"),
        ("pad=1", "pda=1", "unknown"),
        ("pad=1", "pad 1", "expected .section. or option=value"),
        ("pad=1", "size=5", "contradicts line"),
        ("size=2", "maxpool_depth=1", "not implemented"),
        ("activation=leaky", "activation=stair", "not implemented"),
        ("filters=8", "filters=8.5", "whole number"),
        ("filters=8", "filters=", "whole number"),
        ("filters=8", "filters=0", "at least 1"),
        ("layers=-3", "layers=-30", "only 9 layers"),
        ("layers=-3", "layers=9", "only 9 layers"),
        ("layers=-3", "layers=-3,", "whole numbers"),
        ("mask=2,3", "mask=2,4", "only 4 anchors"),
        ("anchors=4,6", "anchors=4,5,6", "num=4 pairs"),
        ("scale_x_y=1.05", "scale_x_y=1,05", "decimal point"),
        ("scale_x_y=1.05", "scale_x_y=nan", "decimal point"),
        ("[yolo]\nmask=2,3", "[yolo]\nmask=3", "needs filters=7, and has 14"),
        ("[route]\nlayers=-3", "[route]\nlayers=-1", r"\[yolo\] layer's map"),
        ("[route]\nlayers=-1,3", "[route]\nlayers=-1,0", "cannot take"),
        ("[route]\nlayers=-1\ngroups=2", "[route]\nlayers=-1\ngroups=3", "no group 1 of 3"),
        ("[route]\nlayers=-3", "[route]", "lacks the option 'layers'"),
    ],
)
def test_faults_are_refused_with_their_line(load, old, new, message):
    line = CFG[: CFG.index(old)].count("\n") + 1
    with pytest.raises(PlanerError, match=rf"m\.v1\.cfg: line {line}: .*{message}"):
        load(CFG.replace(old, new, 1).replace("\n", "\r\n"))


def test_other_kinds_of_cfg_are_left_to_other_readers(load):
    with pytest.raises(PlanerError, match="no installed reader"):
        load("[metadata]\nname = example\n")


@given(st.integers(0, CFG.count("\n") - 1), st.sampled_from(["", "0", "-1", "3", "99", "x", "1,2"]))
def test_any_edit_gives_a_net_that_runs_or_a_clear_error(load, line, value):
    lines = CFG.splitlines()
    lines[line] = f"{lines[line].partition('=')[0]}={value}"
    try:
        net = load("\n".join(lines))
    except PlanerError as error:
        assert "line " in str(error) or "bytes" in str(error)
    else:
        assert net(np.zeros((1, 3, 64, 64), np.float32)).ndim == 3


@pytest.mark.parametrize(
    "more",
    [
        "\r" * 600_000,
        "[route]\nlayers=-1,-1\n" * 60,
        "[upsample]\nstride=100000\n",
        "[route]\nlayers=" + "-1," * 30_000 + "-1\n",
    ],
    ids=["size", "doubling", "upsampling", "connections"],
)
def test_limits(load, more):
    with pytest.raises(PlanerError, match="the limit of"):
        load(f"[net]\nchannels=3\nwidth=32\nheight=32\n[maxpool]\n{more}")
