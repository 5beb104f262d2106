"""The Darknet reader against OpenCV, and against PyTorch for options that OpenCV ignores."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F

from planer import read_net
from support.accuracy import NETWORK, assert_matches
from support.models.darknet import opencv_rows, seeded_weights

DATA = Path(__file__).with_name("data")


def picture(*shape):
    return np.random.default_rng(1).random(shape, np.float32)


def check_against_opencv(cfg, folder, shapes):
    weights = folder / "seeded.weights"
    weights.write_bytes(seeded_weights(cfg.read_text()))
    net, peer = read_net(cfg, weights=weights), cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    weights.unlink()
    for shape in shapes:
        x = picture(*shape)
        ours, theirs = net(x), np.stack([opencv_rows(peer, image) for image in x])
        assert ours.shape == theirs.shape
        for columns in slice(0, 2), slice(4, 5):
            assert_matches(ours[..., columns], theirs[..., columns], NETWORK)
        # Relative to each box, or one huge box would hide the errors of all others.
        np.testing.assert_allclose(ours[..., 2:4], theirs[..., 2:4], rtol=NETWORK)
        scores, reported = ours[..., 4:5] * ours[..., 5:], theirs[..., 5:] > 0
        assert reported.mean() > 0.1
        assert_matches(scores[reported], theirs[..., 5:][reported], NETWORK)
        assert (scores[~reported] <= 0.2 + NETWORK).all()
    return net, x, ours


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov3", "yolov3-spp", "yolov3-tiny"])
def test_published_models_match_opencv(name, outside_data, tmp_path):
    cfg = outside_data / "darknet" / f"{name}.cfg"
    net, x, rows = check_against_opencv(cfg, tmp_path, [(1, 3, 416, 416), (1, 3, 320, 608)])
    # Every box but the few that a flip leaves in place moves far more than the limit allows.
    moved = np.abs(net(x[..., ::-1]) - rows)[..., 4:].max(axis=-1)
    assert np.quantile(moved, 0.05) > 10 * NETWORK


@pytest.mark.parametrize("name", ["v4_options", "v4_tiny_options", "v4_scaled_options"])
def test_v4_options_match_opencv_and_save(name, tmp_path):
    shapes = [(1, 3, 416, 416), (1, 3, 320, 608), (2, 3, 63, 95)]
    net, x, rows = check_against_opencv(DATA / f"{name}.cfg", tmp_path, shapes)
    net.save(tmp_path / "saved")
    np.testing.assert_array_equal(read_net(tmp_path / "saved")(x), rows)


def read_layers(tmp_path, layers, *weights):
    (tmp_path / "m.cfg").write_text(
        f"[net] width=12 height=10 channels=2 {layers}".replace(" ", "\n")
    )
    values = b"".join(array.tobytes() for array in weights)
    return read_net(tmp_path / "m.cfg", np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values)


@pytest.mark.parametrize(
    ("options", "arguments", "activation"),
    [
        ("", {}, torch.sigmoid),
        ("pad=1 dilation=2 activation=relu6", {"padding": 2, "dilation": 2}, F.relu6),
        ("padding=2 stride_x=2 activation=elu", {"padding": 2, "stride": (1, 2)}, F.elu),
        ("pad=1 padding=3 stride=2 stride_x=3", {"padding": 1, "stride": (2, 3)}, torch.sigmoid),
    ],
)
def test_convolution_options_mean_what_they_do_in_darknet(options, arguments, activation, tmp_path):
    x, bias, weight = picture(1, 2, 10, 12), picture(4), picture(4, 2, 3, 3) * 6 - 3
    net = read_layers(tmp_path, f"[conv] filters=4 size=3 {options}", bias, weight)
    expected = activation(F.conv2d(*map(torch.from_numpy, (x, weight, bias)), **arguments))
    assert_matches(net(x), expected)


@pytest.mark.parametrize(
    ("layers", "reference"),
    [
        ("[maxpool] stride=2", lambda x: F.max_pool2d(x, 2, ceil_mode=True)),
        ("[maxpool] size=3", lambda x: F.max_pool2d(x, 3, 1, 1)),
        ("[max] size=3 stride_y=2 padding=0", lambda x: F.max_pool2d(x, 3, (2, 1))),
        ("[dropout] [route] layers=0,0 groups=2 group_id=1", lambda x: x[:, [1, 1]]),
        ("[upsample] scale=.5", lambda x: F.interpolate(x, scale_factor=2) / 2),
        ("[dropout] [max] size=3 [shortcut] from=0,1", lambda x: x + 2 * F.max_pool2d(x, 3, 1, 1)),
    ],
)
def test_other_options_mean_what_they_do_in_darknet(layers, reference, tmp_path):
    x = picture(2, 2, 9, 12) - 1
    assert_matches(read_layers(tmp_path, layers)(x), reference(torch.from_numpy(x)))
