"""`planer convert timm:NAME` and `torchvision:NAME`, against each library's own transforms."""

import pkgutil
import re

import pytest
import skimage.data
import timm
import torch
import torchvision
from PIL import Image

import planer
from planer_torch._sources.checkpoints import build_module
from planer_torch._sources.hubs import published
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
    [
        {},
        {"interpolation": "bilinear", "crop_pct": 1.0},
        *(
            {"crop_mode": mode, "crop_pct": share, "input_size": (3, 160, width)}
            for mode in ("center", "squash", "border")
            for share in (0.8, 1.15)
            for width in (160, 97)
        ),
    ],
    ids=str,
)
def test_timms_transforms(overlay):
    keywords = {"pretrained": False, "pretrained_cfg_overlay": overlay}
    module, shape, recipe = published("timm:test_resnet.r160_in1k", keywords, build, True)
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    assert_matches(prepared(recipe), steps(CAT)[None])
    assert shape == steps(CAT)[None].shape and recipe["labels"][285] == "Egyptian cat"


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


@pytest.mark.parametrize(("channels", "mean"), [(1, [0.2]), (4, [0.1, 0.2, 0.3, 0.1])])
def test_statistics_follow_timms_weights_to_other_channels(channels, mean):
    keywords = {"in_chans": channels, "pretrained_cfg_overlay": {"mean": (0.1, 0.2, 0.3)}}
    stages = published("timm:test_resnet", keywords, build, False).recipe["inputs"][0]["stages"]
    assert {stage["kind"]: stage["value"] for stage in stages}["mean"] == pytest.approx(mean)


def from_checkpoint(name, state, folder, **keywords):
    torch.save(state, folder / "tuned.pth")

    def loaded(source, keywords):
        return build_module(source, keywords, folder / "tuned.pth", None, print)

    return published(f"torchvision:{name}", keywords, loaded, False)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("deeplabv3_mobilenet_v3_large", {"weights_backbone": None, "aux_loss": True}),
        ("deeplabv3_mobilenet_v3_large", {"weights_backbone": None}),
        ("googlenet", {"aux_logits": False, "transform_input": True, "init_weights": False}),
        ("googlenet", {"transform_input": True, "init_weights": False}),
        ("mnasnet0_5", {}),
    ],
)
def test_a_checkpoint_fits_with_or_without_the_heads_for_training(tmp_path, name, variant):
    tuned, x = torchvision.models.get_model(name, **variant).eval(), torch.rand(1, 3, 64, 64)
    module = from_checkpoint(name, tuned.state_dict(), tmp_path).module.eval()
    torch.testing.assert_close(module(x), tuned(x), rtol=0, atol=0)


@pytest.mark.slow
def test_a_head_for_training_may_keep_the_published_classes(tmp_path):
    name, x = "deeplabv3_mobilenet_v3_large", torch.rand(1, 3, 64, 64)
    tuned = torchvision.models.get_model(name, weights_backbone=None, aux_loss=True).eval()
    tuned.classifier[4] = torch.nn.Conv2d(256, 3, 1)
    module = from_checkpoint(name, tuned.state_dict(), tmp_path, num_classes=3).module.eval()
    assert torch.equal(module(x)["out"], tuned(x)["out"])


@pytest.mark.slow
def test_the_published_densenet_files_load(tmp_path):
    state = torchvision.models.densenet121().state_dict()
    dotted = {re.sub(r"(\.(norm|conv))([12])", r"\1.\3", k): v for k, v in state.items()}
    loaded = from_checkpoint("densenet121", dotted, tmp_path).module.state_dict()
    assert dotted.keys() != state.keys() and all(torch.equal(loaded[k], state[k]) for k in state)


@pytest.mark.parametrize(
    ("name", "keywords", "side"),
    [("vit_b_16.IMAGENET1K_SWAG_E2E_V1", {}, 384), ("vit_b_32", {"image_size": 96}, 96)],
)
def test_a_vit_is_built_at_the_size_of_its_recipe(name, keywords, side):
    with torch.device("meta"):
        module, shape, recipe = published(f"torchvision:{name}", keywords, build, False)
    assert module.image_size == side and shape == prepared(recipe).shape == (1, 3, side, side)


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
