import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import planer
from support import torchscript
from support.accuracy import assert_matches
from support.models.small_nets import chain

SOURCE = """
from torch import nn

def build(width=4):
    return nn.Sequential(nn.Conv2d(3, width, 3), nn.ReLU())
"""
X = torch.randn(2, 3, 9, 11, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def model(cli):
    Path("small_model.py").write_text(SOURCE)
    torch.manual_seed(1)
    made = torch.nn.Sequential(torch.nn.Conv2d(3, 5, 3), torch.nn.ReLU()).eval()
    torch.save(made.state_dict(), "plain.pth")
    return made


@pytest.mark.parametrize(
    ("source", "checkpoint"),
    [
        ("small_model:build", "plain.pth"),
        ("small_model.py:build", "wrapped.ckpt"),
        ("small_model:build", "model.safetensors"),
    ],
)
def test_callable_with_a_checkpoint(cli, model, source, checkpoint):
    state = model.state_dict()
    parallel = {f"module.{key}": value for key, value in state.items()}
    torch.save({"epoch": 3, "state_dict": parallel}, "wrapped.ckpt")
    save_file(state, "model.safetensors")
    cli(f"convert {source} --arg width=5 --checkpoint {checkpoint} --shape 1x3x8x8 -o out/net.v1")
    assert_matches(planer.read_net("out/net.v1")(X), model(X))


def prefixed(prefix, state):
    return {f"{prefix}.{key}": value for key, value in state.items()}


WITH_AVERAGES = {
    "model_ema": lambda plain, mean: {"model": plain, "model_ema": mean},
    "EMAWeights": lambda plain, mean: {"net": plain, "EMAWeights": {"decay": 0.9, "module": mean}},
    "callbacks.SWA": lambda plain, mean: {
        "state_dict": plain,
        "optimizer": {"state": {0: {"exp_avg": torch.ones(1)}}},
        "avg_loss": torch.ones(()),
        "callbacks": {"SWA": {"n_averaged": torch.ones(()), **prefixed("module", mean)}},
    },
}


@pytest.mark.parametrize("key", WITH_AVERAGES)
def test_averaged_weights_are_mentioned_and_can_be_chosen(cli, model, key):
    plain = {name: torch.randn_like(tensor) for name, tensor in model.state_dict().items()}
    torch.save(WITH_AVERAGES[key](plain, model.state_dict()), "last.pth")
    command = "convert small_model:build --arg width=5 --checkpoint last.pth --shape 1x3x8x8 -o net"
    assert "EMA" not in cli(f"{command} --key {key}").err
    assert_matches(planer.read_net("net")(X), model(X))
    assert f"(EMA) weights, which are often better: --key {key} uses" in cli(command).err
    model.load_state_dict(plain)
    assert_matches(planer.read_net("net")(X), model(X))


def test_averaged_weights_alone_or_among_the_others(cli, refused, model):
    state = model.state_dict()
    torch.save({"model": None, "ema": state}, "alone.pth")
    zeros = {name: tensor * 0 for name, tensor in state.items()}
    torch.save({"state_dict": prefixed("model", zeros) | prefixed("ema", state)}, "mixed.pth")
    command = "convert small_model:build --arg width=5 --shape 1x3x8x8 -o net --checkpoint"
    assert "using the averaged" in cli(f"{command} alone.pth").err
    assert_matches(planer.read_net("net")(X), model(X))
    assert "--key state_dict.ema uses" in cli(f"{command} mixed.pth", 1).err
    cli(f"{command} mixed.pth --key state_dict.ema")
    assert_matches(planer.read_net("net")(X), model(X))
    refused(f"{command} alone.pth --key swa", "the entries there are 'model', 'ema'")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("arguments", ["m.pt --example x.npy", "m.pt2", "m.onnx"])
def test_files_that_plugins_read(cli, model, arguments):
    np.save("x.npy", X.numpy())
    if "pt2" in arguments:
        torch.export.save(torch.export.export(model, (X,)), "m.pt2")
    elif "onnx" in arguments:
        torch.onnx.export(model, (X,), "m.onnx", dynamo=False)
    else:
        torchscript.trace(model, X).save("m.pt")
    cli(f"convert {arguments} -o m")
    assert_matches(planer.read_net("m")(X), model(X))
    cli("convert m -o half --float16")
    assert np.load("half.npy").dtype == np.float16
    assert_matches(planer.read_net("half")(X), model(X), 5e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("small_model:build", "add --shape"),
        ("small_model:build --shape big", "cannot use the example big"),
        ("small_model:other --shape 1x3x8x8", "has no 'other'"),
        ("absent_model:build --shape 1x3x8x8", "cannot import absent_model"),
        ("small_model:build --shape 1x3x8x8 --arg depth=1", "calling small_model:build failed"),
        ("builtins:dict --shape 1x3x8x8", "not a torch.nn.Module"),
        ("small_model:build --shape 1x3x8x8 --checkpoint plain.pth", "size mismatch for 0.weight"),
        ("torch.nn:ReLU --shape 1x3x8x8 --checkpoint plain.pth", "2 unknown entries"),
        ("small_model:build --shape 1x3x8x8 --checkpoint absent.pth", "no such file"),
        ("small_model:build --shape 1x3x8x8 --checkpoint whole.pth", "could run code"),
        ("plain.pth", "holds weights but no graph"),
        ("small_model.py", "no installed reader"),
        ("absent.onnx", "no such file"),
    ],
)
def test_mistakes(refused, model, arguments, message):
    torch.save(model, "whole.pth")
    refused(f"convert {arguments} -o net", message)


def test_a_wrong_example_shape_is_one_line(cli, model):
    err = cli("convert torch.nn:PixelShuffle --arg upscale_factor=2 --shape 1x3x8x8 -o net", 1).err
    assert err.splitlines()[-1].startswith("planer: error: ") and not os.path.exists("net.json")


def test_inputs_are_not_overwritten(cli, refused, model):
    np.save("x.npy", X.numpy())
    refused("convert small_model:build --example x.npy -o x", "would overwrite the input x.npy")
    assert "no --checkpoint" in cli("convert small_model:build --example x.npy -o net").err
    refused("convert net.json -o net --float16", "would overwrite the input net.json")


def test_int8_reports_its_error_on_the_example(cli):
    (net := chain(("d", "dense", (300, 40)))).save("wide")
    np.save("x.npy", x := np.random.default_rng(0).standard_normal((2, 300), np.float32))
    said = cli("convert wide --int8 --example x.npy -o small.planer").err
    error = np.abs(planer.read_net("small.planer")(x) - net(x)).max() / np.abs(net(x)).max()
    assert f"note: --int8 changes the example's result by {error:.1e}" in said and error > 0
    assert os.path.getsize("small.planer") < os.path.getsize("wide.npy") / 3


def test_options_for_a_reader(cli, refused):
    shapes = Path(__file__).parents[2] / "detection" / "data" / "shapes.cfg"
    cli(f"convert {shapes} --arg fork=alexeyab -o v4")
    assert planer.Detector("v4").stretch
    refused(f"convert {shapes} --arg depth=1 -o v3", "takes no option 'depth'")
