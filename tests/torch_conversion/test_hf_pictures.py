"""`planer convert hf:FOLDER` on seeded models, against transformers from picture to result."""

import numpy as np
import pytest
import torch
from skimage import data

import planer
from planer_torch._sources.hf.processors import _seen, matching_recipe, prepared
from support.accuracy import NETWORK, assert_matches

transformers = pytest.importorskip("transformers")

PICTURE = data.chelsea()[:, 40:291]
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 8}
NAMES = {0: "cat", 1: "dog", 2: "犬"}


def processor(family, **settings):
    return getattr(transformers, f"{family}ImageProcessorPil")(**settings)


def converted(cli, model, steps):
    """The net, and what transformers makes of the picture."""
    model.save_pretrained("model")
    steps.save_pretrained("model")
    assert "warning" not in cli("convert hf:model -o net").err
    with torch.no_grad():
        return planer.read_net("net"), model.eval()(**steps(images=PICTURE, return_tensors="pt"))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 48}}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
        ("Bit", {"size": {"shortest_edge": 64}, "crop_size": {"height": 57, "width": 57}}),
        ("Levit", {}),
        ("PoolFormer", {}),
        ("MobileViT", {}),
        ("EfficientNet", {}),
        ("DeiT", {"do_rescale": False, "do_normalize": False}),
    ],
)
def test_the_recipe_prepares_a_picture_as_the_processor_does(family, settings):
    steps = processor(family, **settings)
    found = _seen(matching_recipe(steps, for_boxes=False), PICTURE)
    assert_matches(found, prepared(steps, PICTURE).astype(np.float32))


def test_a_processor_that_no_recipe_matches_is_refused():
    steps = processor("ViT")

    def mirroring(images, **options):
        return steps(images=images[:, ::-1].copy(), **options)

    with pytest.raises(planer.UnsupportedError, match="no recipe prepares"):
        matching_recipe(mirroring, for_boxes=False)


def test_a_classifier_has_its_labels(cli):
    torch.manual_seed(0)
    config = transformers.ViTConfig(**SMALL, image_size=32, intermediate_size=16, id2label=NAMES)
    model = transformers.ViTForImageClassification(config)
    net, theirs = converted(cli, model, processor("ViT", size={"height": 32, "width": 32}))
    assert_matches(planer.predict(net, PICTURE), theirs.logits.numpy(), NETWORK)
    [best], (score, index) = planer.predict(net, PICTURE, top=1), theirs.logits[0].softmax(0).max(0)
    assert (best["label"], best["score"]) == (
        NAMES[int(index)],
        pytest.approx(score.item(), abs=1e-5),
    )
    planer.write_image("cat.png", PICTURE)
    assert (
        best["label"]
        in cli(
            "run net cat.png --raw --mean 0.5 --std 0.5 --resize 32x32 --labels model/config.json"
        ).out
    )


def test_features_are_the_class_token_where_the_pooler_has_no_weights(cli):
    torch.manual_seed(0)
    config = transformers.ViTConfig(**SMALL, image_size=32, intermediate_size=16)
    model = transformers.ViTModel(config, add_pooling_layer=False)
    net, theirs = converted(cli, model, processor("ViT", size={"height": 32, "width": 32}))
    assert_matches(planer.predict(net, PICTURE), theirs.last_hidden_state[:, 0].numpy(), NETWORK)


@pytest.mark.parametrize("family", ["Detr", "ConditionalDetr"])
def test_a_detector_gives_the_processors_boxes(cli, family):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], layer_type="basic"
    )
    parts = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in parts.items()}
    config = getattr(transformers, f"{family}Config")(
        backbone_config=backbone, d_model=16, num_queries=40, id2label=NAMES, init_std=0.3, **sizes
    )
    model = getattr(transformers, f"{family}ForObjectDetection")(config)
    steps = processor(family, size={"shortest_edge": 64, "longest_edge": 100})
    net, theirs = converted(cli, model, steps)
    [wanted] = steps.post_process_object_detection(theirs, 0, [PICTURE.shape[:2]])
    found, order = (
        planer.predict(net, PICTURE, threshold=0),
        wanted["scores"].argsort(descending=True),
    )
    assert_matches(found.scores, wanted["scores"][order].numpy(), NETWORK)
    assert_matches(found.classes, wanted["labels"][order].numpy())
    boxes = wanted["boxes"][order].numpy().clip(0, np.float32(PICTURE.shape[1::-1] * 2))
    assert_matches(found.boxes, boxes, NETWORK)
