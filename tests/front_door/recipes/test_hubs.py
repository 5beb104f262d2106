"""`planer convert timm:NAME` and `torchvision:NAME`, against each library's own transforms."""

import pkgutil

import pytest
import skimage.data
import timm
import torch
import torchvision
from PIL import Image

import planer
from planer._tasks.hubs import published
from support.accuracy import NETWORK, assert_matches
from support.models.small_nets import chain

CAT = Image.fromarray(skimage.data.chelsea())


def build(name, keywords):
    return pkgutil.resolve_name(name)(**keywords)


def prepared(recipe):
    net = chain(("same", "identity", None))
    planer.set_recipe(net, {"inputs": recipe["inputs"]})
    return planer.predict(net, CAT)


@pytest.mark.parametrize(
    "overlay",
    [{}, {"crop_mode": "squash", "crop_pct": 0.8}, {"interpolation": "bilinear", "crop_pct": 1.0}],
)
def test_timms_transforms(overlay):
    keywords = {"pretrained": False, "pretrained_cfg_overlay": overlay}
    module, shape, recipe = published("timm:test_resnet.r160_in1k", keywords, build, True)
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    assert_matches(prepared(recipe), steps(CAT)[None])
    assert shape == (1, 3, 160, 160) and recipe["labels"][285] == "Egyptian cat"


@pytest.mark.parametrize(
    ("name", "weights"),
    [
        ("squeezenet1_1", "SqueezeNet1_1_Weights.DEFAULT"),
        ("mobilenet_v2.imagenet1k_v1", "MobileNet_V2_Weights.IMAGENET1K_V1"),
        ("MobileNet_V2_Weights.IMAGENET1K_V2", "MobileNet_V2_Weights.IMAGENET1K_V2"),
    ],
)
def test_torchvisions_transforms(name, weights):
    recipe = published(f"torchvision:{name}", {"weights": None}, build, True).recipe
    weights = torchvision.models.get_weight(weights)
    assert_matches(prepared(recipe), weights.transforms()(CAT)[None])
    assert recipe["labels"] == weights.meta["categories"]


@pytest.mark.slow
def test_a_fine_tuned_model_keeps_the_transforms_and_loses_the_names(cli):
    model = timm.create_model("test_resnet", num_classes=3).eval()
    torch.save(model.state_dict(), "best.pth")
    cli("convert timm:test_resnet --checkpoint best.pth --arg num_classes=3 -o m.planer")
    net = planer.read_net("m.planer")
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_matches(planer.predict(net, CAT), model(steps(CAT)[None]), NETWORK)
    assert "labels" not in net.meta["recipe"]


@pytest.mark.parametrize("source", ["timm:create_model", "torchvision:models.resnet18"])
def test_a_callable_is_called(refused, source):
    refused(f"convert {source} -o m", "add --shape")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("timm:absent-net", "Unknown model"),
        ("torchvision:absent", "no model 'absent'"),
        ("torchvision:resnet18.V9", "use IMAGENET1K_V1"),
        ("torchvision:raft_small", "no classifier"),
    ],
)
def test_mistakes(refused, source, message):
    refused(f"convert {source} -o m", message)


@pytest.mark.download
@pytest.mark.slow
def test_resnet18_names_the_cat(cli):
    CAT.save("cat.jpg")
    cli("convert timm:resnet18.a1_in1k -o resnet.planer")
    assert cli("run resnet.planer cat.jpg").out.splitlines()[1].endswith("285  Egyptian cat")
