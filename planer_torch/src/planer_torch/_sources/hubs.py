"""Builds the models that timm and torchvision name, each with the recipe of its weights."""

import functools
import inspect
import math
import statistics
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from planer_core import InputError, Shape, UnsupportedError
from planer_core.tools import require

# Gives the module of a `module:callable` for these arguments, with the user's checkpoint if any.
_Build = Callable[[str, dict[str, Any]], Any]


class Published(NamedTuple):
    """A PyTorch module, the input shape that it was made for, and its recipe."""

    module: Any
    shape: Shape
    recipe: dict[str, Any]


def published(
    source: str, keywords: dict[str, Any], build: _Build, pretrained: bool
) -> Published | None:
    """The model of `timm:NAME` or `torchvision:NAME`. None for a callable, or any other source."""
    library, _, name = source.partition(":")
    if library not in _LIBRARIES:
        return None
    package = require(library, f"converting {source}")
    if callable(functools.reduce(lambda x, part: getattr(x, part, None), name.split("."), package)):
        return None
    return _LIBRARIES[library](package, name, keywords, build, pretrained)


def _recipe(
    resize: dict[str, Any], crop: dict[str, Any], mean: Any, std: Any, **more: Any
) -> dict[str, Any]:
    """Both libraries resize a picture with Pillow, in 8 bits, before anything else."""
    stages = [{"kind": "resize", **resize, "rounded": True}, {"kind": "crop", **crop}]
    stages += [{"kind": "mean", "value": mean}, {"kind": "std", "value": std}]
    stages = [stage for stage in stages if stage["value"]]
    return {"inputs": [{"stages": stages}], **{key: item for key, item in more.items() if item}}


def _from_timm(
    timm: Any, name: str, keywords: dict[str, Any], build: _Build, pretrained: bool
) -> Published:
    keywords = {"model_name": name, "pretrained": pretrained, **keywords}
    module = build("timm:create_model", keywords)
    described = module.pretrained_cfg
    data = timm.data.resolve_data_config(pretrained_cfg=described)
    channels, *size = data["input_size"]
    channels = keywords.get("in_chans") or channels
    mean, std = (_for_channels(data[key], channels) for key in ("mean", "std"))
    if side := keywords.get("img_size"):
        size = [side, side] if isinstance(side, int) else list(side)
    scaled = [math.floor(side / data["crop_pct"]) for side in size]
    resize, crop = {"value": scaled, "method": data["interpolation"]}, {"value": size}
    if data["crop_mode"] == "border":
        resize["fit"] = "inside"
    elif data["crop_mode"] != "squash":
        resize |= {"value": scaled[:1]} if scaled[0] == scaled[1] else {"fit": "around"}
    if data["crop_mode"] == "border" or data["crop_pct"] > 1:
        grey = mean if data["crop_mode"] == "border" else [0]
        crop["fill"] = [round(255 * value) / 255 for value in grey]
    recipe = _recipe(
        resize,
        crop,
        mean,
        std,
        description=f"{name} from timm",
        license=described.get("license"),
        labels=_timm_labels(timm, module),
    )
    return Published(module, (1, channels, *size), recipe)


def _for_channels(values: Sequence[float], channels: int) -> list[float]:
    """timm sums the first layer's weights for one channel, and repeats them for several."""
    if channels == 1:
        return [statistics.fmean(values)]
    return [values[k % len(values)] for k in range(channels)]


def _timm_labels(timm: Any, module: Any) -> list[str] | None:
    """None for a head that has other classes than the published one, or none."""
    described = module.pretrained_cfg
    count = getattr(module, "num_classes", None)
    if not count or count != described.get("num_classes"):
        return None
    if names := described.get("label_names"):
        if isinstance(names, dict):
            names = [names.get(str(n), names.get(n, "")) for n in range(count)]
        return [(described.get("label_descriptions") or {}).get(name, name) for name in names]
    subset = timm.data.infer_imagenet_subset(module)
    return timm.data.ImageNetInfo(subset).label_descriptions() if subset else None


def _from_torchvision(
    torchvision: Any, name: str, keywords: dict[str, Any], build: _Build, pretrained: bool
) -> Published:
    models = torchvision.models
    builder, weights = _torchvision_weights(models, name)
    steps = weights.transforms()
    kind = type(steps).__name__
    if kind not in ("ImageClassification", "SemanticSegmentation"):
        raise UnsupportedError(
            f"{name} is no classifier and no segmenter, so its transforms make no recipe: "
            "export it to ONNX, or convert a callable that builds it"
        )
    labels = weights.meta["categories"]
    if pretrained and labels is None:
        raise UnsupportedError(f"{weights} has no classifier: convert a callable of its features")
    variant = {"weights": weights} if pretrained else _variant(models, builder, weights)
    keywords = variant | keywords
    module = build("torchvision.models:get_model", {"name": builder, **keywords})
    resize, crop = steps.resize_size, getattr(steps, "crop_size", None)
    if crop and (side := keywords.get("image_size")):
        resize, crop = [resize[0] * side // crop[0]], [side]
    recipe = _recipe(
        {"value": resize, "method": steps.interpolation.value},
        {"value": crop},
        steps.mean,
        steps.std,
        description=f"{weights} from torchvision",
        select=None if crop else "out",
        labels=labels if keywords.get("num_classes") in (None, len(labels or ())) else None,
    )
    side = (crop or resize)[0]
    return Published(module, (1, 3, side, side), recipe)


def _variant(models: Any, builder: str, weights: Any) -> dict[str, Any]:
    """The arguments that a builder sets for itself only when it is given its weights."""
    taken = inspect.signature(models.get_model_builder(builder)).parameters
    # A backbone's weights would be downloaded for nothing.
    variant = {k: v for k, v in (("weights_backbone", None), ("aux_loss", True)) if k in taken}
    if builder.endswith(("googlenet", "inception_v3")):
        return {"transform_input": True, "init_weights": False}
    return {"image_size": weights.meta["min_size"][0]} if builder.startswith("vit_") else variant


def _torchvision_weights(models: Any, name: str) -> tuple[str, Any]:
    """From `resnet18`, `resnet18.IMAGENET1K_V1` or `ResNet18_Weights.IMAGENET1K_V1`."""
    family, _, version = name.partition(".")
    for builder in models.list_models():
        choices = models.get_model_weights(builder)
        if family.lower() in (builder, choices.__name__.lower()):
            versions = choices.__members__
            if (version.upper() or "DEFAULT") not in versions:
                raise InputError(f"{family} has no weights {version!r}: use {', '.join(versions)}")
            return builder, versions[version.upper() or "DEFAULT"]
    raise InputError(f"torchvision has no model {family!r}: see torchvision.models.list_models()")


_LIBRARIES = {"timm": _from_timm, "torchvision": _from_torchvision}
