"""Trained PP-OCR models, and what PyTorch's two exporters write."""

import importlib.util
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from skimage.data import page

import planer
from support.accuracy import NETWORK, assert_matches
from support.models.onnx_models import noise, runtime

PAGE = np.broadcast_to(page().astype(np.float32) / 127.5 - 1, (1, 3, *page().shape))


def crops(height, width, count):
    return np.concatenate([PAGE[..., 40 * i :, :][..., :height, :width] for i in range(count)])


@pytest.mark.parametrize(
    ("role", "sizes"),
    [
        ("det", [(96, 320, 1), (64, 128, 2)]),
        ("rec", [(48, 320, 1), (48, 100, 2)]),
        ("cls", [(48, 192, 1), (32, 100, 3)]),
    ],
)
def test_pp_ocr_matches_onnx_runtime(role, sizes):
    folder = Path(importlib.util.find_spec("rapidocr").origin).parent / "models"
    (path,) = folder.glob(f"*_{role}_*.onnx")
    net, reference = planer.read_net(path), runtime(path)
    for size in sizes:
        x = crops(*size)
        (expected,) = reference.run(None, {"x": x})
        assert expected.max() > 0.5
        assert_matches(net(x), expected, NETWORK)


def test_the_example_reads_the_heading(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["ocr.py"])
    runpy.run_path(Path(__file__).parents[2] / "examples" / "ocr.py", run_name="__main__")
    assert capsys.readouterr().out.splitlines()[0] == "Region-based segmentation"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_an_export_with_free_sizes_runs_at_other_sizes(dynamo, tmp_path):
    import torch
    from torch import nn
    from torch.nn import functional as F

    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = nn.Conv2d(3, 8, 3, 2, 1), nn.LayerNorm(8)
            self.mix = nn.Linear(8, 24)

        def forward(self, x):
            small = F.silu(self.conv(F.pad(x, (1, 2, 0, 1), mode="reflect")))
            q, k, v = self.mix(self.norm(small.flatten(2).transpose(1, 2))).chunk(3, -1)
            tokens = F.gelu(F.scaled_dot_product_attention(q[:, None], k[:, None], v[:, None]))
            image = tokens[:, 0].transpose(1, 2).reshape(small.shape) + small
            return F.interpolate(image, x.shape[2:], mode="bilinear"), small.mean((2, 3))

    torch.manual_seed(0)
    axes, path = (0, 2, 3), tmp_path / "mixed.onnx"
    free = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.AUTO),)}
    options = free if dynamo else {"dynamic_axes": {"x": list(axes)}}
    example = (torch.randn(2, 3, 10, 12),)
    torch.onnx.export(Mixed().eval(), example, path, input_names=["x"], dynamo=dynamo, **options)
    net, reference = planer.read_net(path), runtime(path)
    for x in (noise(2, 3, 10, 12), noise(3, 3, 7, 15)):
        assert_matches(net(x), reference.run(None, {"x": x}))
    assert {"silu", "gelu", "dense", "layernorm"} <= {layer.name for layer in net.layers.values()}
