"""Writes a benchmark network's files for every engine: `python speed_models.py NAME FOLDER`.

`python speed_models.py --convert FOLDER NAME...` writes only Planer's again.
"""

import contextlib
import importlib.util
import io
import os
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

import reference_models
import shipped_models
from speed_report import SERIES

IN_WHEELS = {
    "silero_vad": ("silero-vad==6.3", "silero_vad/data/silero_vad.onnx"),
    "ddddocr": ("ddddocr==1.6.1", "ddddocr/common_old.onnx"),
}
WITH_FREE_SIZES = *reference_models.MODELS, "unet3d"  # for scaling.py and speed_interfaces.py
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


class UNet3d(nn.Module):
    def __init__(self) -> None:
        super().__init__()

        def twice(cin: int, cout: int) -> nn.Module:
            pairs = (cin, cout), (cout, cout)
            blocks = [
                (nn.Conv3d(a, b, 3, padding=1), nn.BatchNorm3d(b), nn.ReLU()) for a, b in pairs
            ]
            return nn.Sequential(*blocks[0], *blocks[1])

        self.downs = nn.ModuleList(twice(a, b) for a, b in ((1, 16), (16, 32), (32, 64)))
        self.grows = nn.ModuleList(nn.ConvTranspose3d(2 * c, c, 2, 2) for c in (32, 16))
        self.ups = nn.ModuleList(twice(2 * c, c) for c in (32, 16))
        self.last = nn.Conv3d(16, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.downs[0](x)]
        for down in self.downs[1:]:
            skips.append(down(nn.functional.max_pool3d(skips[-1], 2)))
        x = skips.pop()
        for grow, up in zip(self.grows, self.ups, strict=True):
            x = up(torch.cat([skips.pop(), grow(x)], 1))
        return self.last(x)


def build(name: str) -> tuple[nn.Module, Tensor]:
    """A reference network, the 3-D U-Net, or a torchvision model with lively seeded weights."""
    if name in reference_models.MODELS:
        return reference_models.build(name)
    torch.manual_seed(0)
    if name == "unet3d":
        model, x = UNet3d(), torch.randn(1, 1, 32, 64, 64)
    else:
        import torchvision

        model, x = torchvision.models.get_model(name), torch.randn(1, 3, 224, 224)
    for label, tensor in model.named_parameters():
        if "layer_scale" in label or (tensor.ndim > 1 and not tensor.any()):
            nn.init.normal_(tensor, std=0.1)
    for layer in model.modules():
        if isinstance(layer, (nn.BatchNorm2d, nn.BatchNorm3d)):
            nn.init.uniform_(layer.weight, 0.5, 1.0)
            nn.init.uniform_(layer.bias, 0.0, 0.5)
            layer.momentum = None
    with torch.no_grad():
        model.train()(x)
    return model.eval(), x


def series_file(name: str, folder: Path) -> Path:
    if name == "piper":
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(*PIPER, local_dir=folder / name))
    if name in IN_WHEELS:
        return shipped_models.from_wheel(*IN_WHEELS[name], folder)
    return shipped_models.onnx_file("minilm", folder)


def series(name: str) -> list[dict[str, np.ndarray]]:
    """The inputs of one call after another. The first only starts the engine."""
    rng = np.random.default_rng(0)
    if name == "minilm_queries":
        queries = [rng.integers(1000, 20000, (1, n)) for n in rng.integers(4, 48, 201)]
        return [
            {"input_ids": q, "attention_mask": q * 0 + 1, "token_type_ids": q * 0} for q in queries
        ]
    if name == "piper":
        lengths, without_noise = np.linspace(19, 120, 13).astype(int), np.float32([0, 1, 0])
        return [
            {
                "input": rng.integers(1, 100, (1, n)),
                "input_lengths": n[None],
                "scales": without_noise,
            }
            for n in rng.permutation(lengths)
        ]
    if name == "ddddocr":
        import skimage.data

        page = skimage.data.page()[None, None, :64].astype(np.float32) / 255
        return [{"input1": page[..., :n].copy()} for n in rng.permutation(range(120, 261, 4))]
    state, rate = np.zeros((2, 1, 128), np.float32), np.array(16000)
    chunks = rng.standard_normal((1001, 1, 576), np.float32) / 10
    return [{"input": chunk, "state": state, "sr": rate} for chunk in chunks]


def write_onnx(name: str, folder: Path) -> dict[str, np.ndarray]:
    """Write NAME.onnx, and return its inputs."""
    path = folder / f"{name}.onnx"
    if name in SERIES:
        shutil.copy(series_file(name, folder / "sources"), path)
        first, *later = series(name)
        np.savez(folder / f"{name}.series.npz", *(x for feeds in later for x in feeds.values()))
        return first
    if name in shipped_models.MODELS:
        shutil.copy(shipped_models.onnx_file(name, folder / "sources"), path)
        return shipped_models.feeds(name)
    model, x = build(name)
    axes = {axis: f"size{axis}" for axis in range(x.ndim) if axis != 1}
    free = {"x": axes} if name in WITH_FREE_SIZES else {}
    torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"], dynamic_axes=free)
    if free:  # ONNX Runtime gets the fixed sizes, which it can only gain from
        path.replace(folder / f"{name}.free.onnx")
        torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"])
    return {"x": x.numpy()}


def convert(name: str, folder: Path) -> None:
    import planer

    source = folder / f"{name}{'.free' * (name in WITH_FREE_SIZES)}.onnx"
    planer.read_net(source).save(folder / name)


def write(name: str, folder: Path) -> None:
    import onnxruntime

    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        feeds = write_onnx(name, folder)
    convert(name, folder)
    session = onnxruntime.InferenceSession(folder / f"{name}.onnx")
    np.savez(folder / f"{name}.expected.npz", *session.run(None, feeds))
    np.savez(folder / f"{name}.feeds.npz", **feeds)


def write_ncnn(name: str, folder: Path) -> None:
    import pnnx

    model, x = build(name)
    (folder / "ncnn").mkdir(exist_ok=True)
    os.chdir(folder / "ncnn")
    torch.jit.trace(model, x).save(f"{name}.pt")
    pnnx.convert(f"{name}.pt", x, fp16=False)


if __name__ == "__main__":
    first, place, *others = sys.argv[1:]
    if first == "--convert":
        for each in others:
            convert(each, Path(place))
    else:
        for_ncnn = "--ncnn" in others and importlib.util.find_spec("pnnx")
        (write_ncnn if for_ncnn else write)(first, Path(place).resolve())
