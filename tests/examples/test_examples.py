"""The model examples, on narrow checkpoints in the published layouts and on trained ResNet18.

Each reference below spells out a published network by its checkpoint's names, and invents each
weight as it first needs it.
"""

import runpy
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file
from skimage import data

import planer
from support.accuracy import NETWORK, assert_matches

EXAMPLES = Path(__file__).parents[2] / "examples"
HED_STAGES = ["One", "Two", "Thr", "Fou", "Fiv"]


@pytest.fixture
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    Image.fromarray(data.chelsea()).resize((50, 36)).save("cat.png")
    torch.manual_seed(0)

    def run(name, checkpoint, *options):
        monkeypatch.setattr(sys, "argv", [name, str(checkpoint), "cat.png", *options])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return planer.read_net(name), np.asarray(Image.open(f"{name}.png"))

    return run


class State(dict):
    def conv(self, name, x, width=6, kernel=3, dilation=1, bias=True):
        weight = torch.randn(width, x.shape[1], kernel, kernel)
        self[f"{name}.weight"] = weight = weight * (2 / weight[0].numel()) ** 0.5
        if bias:
            self[f"{name}.bias"] = torch.randn(width) / 10
        return F.conv2d(x, weight, self.get(f"{name}.bias"), 1, dilation * (kernel // 2), dilation)

    def conv_norm(self, prefix, position, x, **options):
        x = self.conv(f"{prefix}.{position}", x, **options)
        parts = torch.rand(4, x.shape[1]) + torch.tensor([[-0.5], [0.5], [0.5], [-0.3]])
        for part, values in zip(
            ("running_mean", "running_var", "weight", "bias"), parts, strict=True
        ):
            self[f"{prefix}.{position + 1}.{part}"] = values
        self[f"{prefix}.{position + 1}.num_batches_tracked"] = torch.tensor(9)
        return F.batch_norm(x, *parts)


def cat():
    return torchvision.transforms.functional.to_tensor(Image.open("cat.png"))[None]


def assert_right_half(drawing, expected):
    pixels = expected[0].clamp(0, 1).expand(3, -1, -1).permute(1, 2, 0).numpy() * 255
    assert pixels.std() > 1
    np.testing.assert_allclose(drawing[:, drawing.shape[1] // 2 :], pixels, atol=0.7)


def test_trained_resnet18(example, capsys):
    Image.fromarray(data.chelsea()).save("cat.png")
    checkpoint = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    net, _ = example("resnet18", checkpoint)
    assert capsys.readouterr().out.splitlines()[1].endswith("Egyptian cat")
    reference = torchvision.models.resnet18().eval()
    reference.load_state_dict(load_file(checkpoint))
    assert_matches(net(cat()), reference(cat()).softmax(1), NETWORK)


def field(number, content):
    def varint(value):
        return bytes([value & 127 | 128]) + varint(value >> 7) if value > 127 else bytes([value])

    return varint(number << 3 | 2) + varint(len(content)) + content


def write_caffemodel(path, state, names):
    layers = b""
    for caffe_name, name in names.items():
        layer = field(1, caffe_name.encode()) + field(2, b"Convolution") + bytes([10 << 3, 1])
        for blob in state[f"{name}.weight"], state[f"{name}.bias"]:
            layer += field(
                7, field(5, blob.numpy().tobytes()) + field(7, field(1, bytes(blob.shape)))
            )
        layers += field(100, layer)
    Path(path).write_bytes(field(1, b"FCN") + layers)


@pytest.mark.parametrize("checkpoint", ["hed.pytorch", "hed.caffemodel"])
def test_hed(example, checkpoint):
    state, sides, names = State(), [], {"new-score-weighting": "moduleCombine.0"}
    x = cat().flip(1) * 255 - torch.tensor([104.00698793, 116.66876762, 122.67891434]).view(3, 1, 1)
    for n, stage in enumerate(HED_STAGES):
        x = F.max_pool2d(x, 2) if n else x
        for depth in range(2 if n < 2 else 3):
            names[f"conv{n + 1}_{depth + 1}"] = name = f"moduleVgg{stage}.{2 * depth + bool(n)}"
            x = state.conv(name, x).relu()
        names[f"score-dsn{n + 1}"] = name = f"moduleScore{stage}"
        sides.append(F.interpolate(state.conv(name, x, 1, 1), (36, 50), mode="bilinear"))
    edges = state.conv("moduleCombine.0", torch.cat(sides, 1), 1, 1).sigmoid()
    torch.save(dict(state), "hed.pytorch")
    write_caffemodel("hed.caffemodel", state, names)
    assert_right_half(example("hed", checkpoint)[1], 1 - edges)

    # OpenCV confirms that the file written here is a Caffe model.
    Path("first.prototxt").write_text(
        'input: "x" layer { name: "conv1_1" type: "Convolution" bottom: "x" top: "conv1_1" '
        "convolution_param { num_output: 6 kernel_size: 3 } }"
    )
    read = cv2.dnn.readNetFromCaffe("first.prototxt", "hed.caffemodel").getParam("conv1_1", 0)
    np.testing.assert_array_equal(read, state["moduleVggOne.0.weight"])


def test_craft(example):
    state, x, skips = State(), cat(), []
    for part, positions in enumerate([(0, 3, 7, 10), (14, 17), (20, 24, 27), (30, 34, 37)], 1):
        for position in positions:
            x = x.relu_() if position else x  # in place, as published: it reaches the skips
            x = F.max_pool2d(x, 2) if position in (7, 14, 24, 34) else x
            x = state.conv_norm(f"basenet.slice{part}", position, x)
        skips.append(x)
    x = state.conv("basenet.slice5.1", F.max_pool2d(x, 3, 1, 1), dilation=6)
    x = state.conv("basenet.slice5.2", x, kernel=1)
    for level, skip in enumerate(reversed(skips), 1):
        x = torch.cat([F.interpolate(x, skip.shape[2:], mode="bilinear"), skip], 1)
        x = state.conv_norm(f"upconv{level}.conv", 0, x, kernel=1).relu()
        x = state.conv_norm(f"upconv{level}.conv", 3, x).relu()
    for position in 0, 2, 4, 6:
        x = state.conv(f"conv_cls.{position}", x, kernel=1 if position == 6 else 3).relu()
    expected = state.conv("conv_cls.8", x, 2, 1)
    torch.save({f"module.{key}": value for key, value in state.items()}, "craft.pth")
    assert_matches(example("craft", "craft.pth")[0](cat()), expected, NETWORK)

    characters, links = np.zeros((2, 20, 40))
    characters[4:8, 4:8] = characters[4:8, 10:14] = 0.9
    links[5:7, 8:10] = characters[14:16, 30:32] = 0.5
    words = runpy.run_path(str(EXAMPLES / "craft.py"))["words"]
    assert words(characters, links) == [(6, 6, 30, 18)]


@pytest.mark.parametrize("real", [False, True])
def test_esrgan(example, real):
    state = State()
    x = first = state.conv("conv_first", cat())
    for group in range(2):
        before = x
        for block in 1, 2, 3:
            name = f"body.{group}.rdb{block}" if real else f"RRDB_trunk.{group}.RDB{block}"
            grown = [x]
            for n in 1, 2, 3, 4:
                grown.append(F.leaky_relu(state.conv(f"{name}.conv{n}", torch.cat(grown, 1)), 0.2))
            x = state.conv(f"{name}.conv5", torch.cat(grown, 1)) * 0.2 + x
        x = x * 0.2 + before
    x = first + state.conv("conv_body" if real else "trunk_conv", x)
    for name in ("conv_up1", "conv_up2") if real else ("upconv1", "upconv2"):
        x = F.leaky_relu(state.conv(name, F.interpolate(x, scale_factor=2)), 0.2)
    x = F.leaky_relu(state.conv("conv_hr" if real else "HRconv", x), 0.2)
    expected = state.conv("conv_last", x, 3)
    torch.save({"params_ema": dict(state)} if real else dict(state), "esrgan.pth")
    assert_right_half(example("esrgan", "esrgan.pth")[1], expected)


@pytest.mark.parametrize("bilinear", [False, True])
def test_unet(example, bilinear):
    def twice(name, x):
        x = state.conv_norm(f"{name}.double_conv", 0, x, bias=bilinear).relu()
        return state.conv_norm(f"{name}.double_conv", 3, x, bias=bilinear).relu()

    state = State(mask_values=[0, 1])
    skips = [twice("inc", cat())]
    for level in 1, 2, 3, 4:
        skips.append(twice(f"down{level}.maxpool_conv.1", F.max_pool2d(skips[-1], 2)))
    x = skips.pop()
    for level, skip in enumerate(reversed(skips), 1):
        if bilinear:
            x = F.interpolate(x, scale_factor=2, mode="bilinear", align_corners=True)
        else:
            state[f"up{level}.up.weight"] = weight = torch.randn(6, 3, 2, 2)
            state[f"up{level}.up.bias"] = bias = torch.randn(3)
            x = F.conv_transpose2d(x, weight, bias, 2)
        dy, dx = skip.shape[2] - x.shape[2], skip.shape[3] - x.shape[3]
        x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        x = twice(f"up{level}.conv", torch.cat([skip, x], 1))
    expected = state.conv("outc.conv", x, 2, 1)
    torch.save(dict(state), "unet.pth")
    net, drawing = example("unet", "unet.pth")
    assert_matches(net(cat()), expected, NETWORK)
    tinted = (drawing[:, :50] != drawing[:, 50:]).any(-1)
    assert (tinted == expected[0].argmax(0).numpy()).mean() > 0.99

    with pytest.raises(SystemExit, match="another layout"):
        example("craft", "unet.pth")
