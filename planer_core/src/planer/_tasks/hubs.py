"""Builds the models that timm and torchvision name, each with the recipe of its weights."""

import functools
import inspect
import math
import warnings
from collections.abc import Callable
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


def _recipe(resize: dict[str, Any], later: dict[str, Any], **more: Any) -> dict[str, Any]:
    """Both libraries resize a picture with Pillow, in 8 bits, before anything else."""
    stages = [{"kind": "resize", **resize, "rounded": True}]
    stages += [{"kind": kind, "value": value} for kind, value in later.items() if value]
    return {"inputs": [{"stages": stages}], **{key: item for key, item in more.items() if item}}


def _from_timm(
    timm: Any, name: str, keywords: dict[str, Any], build: _Build, pretrained: bool
) -> Published:
    keywords = {"model_name": name, "pretrained": pretrained, **keywords}
    module = build("timm:create_model", keywords)
    described = module.pretrained_cfg
    data = timm.data.resolve_data_config(pretrained_cfg=described)
    channels, *size = data["input_size"]
    if keywords.get("in_chans", channels) != channels:  # no statistics are published for those
        channels, data["mean"], data["std"] = keywords["in_chans"], None, None
        warnings.warn("with other channels than timm's, give --mean and --std", stacklevel=1)
    if side := keywords.get("img_size"):
        size = [side, side] if isinstance(side, int) else list(side)
    resize = [math.floor(side / data["crop_pct"]) for side in size]
    if data["crop_mode"] == "center" and size[0] == size[1]:
        resize = resize[:1]
    elif data["crop_mode"] != "squash":
        warnings.warn("timm keeps a picture's proportions here, and Planer will not", stacklevel=1)
    recipe = _recipe(
        {"value": resize, "method": data["interpolation"]},
        {"crop": size, "mean": data["mean"], "std": data["std"]},
        description=f"{name} from timm",
        license=described.get("license"),
        labels=_timm_labels(timm, module),
    )
    return Published(module, (1, channels, *size), recipe)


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
    if pretrained:
        keywords = {"weights": weights, **keywords}
    elif "weights_backbone" in inspect.signature(models.get_model_builder(builder)).parameters:
        keywords = {"weights_backbone": None, **keywords}  # it would be downloaded for nothing
    module = build("torchvision.models:get_model", {"name": builder, **keywords})
    if hasattr(module, "transform_input"):  # torchvision sets it only along with its weights
        module.transform_input = keywords.get("transform_input", True)
    labels, crop = weights.meta["categories"], getattr(steps, "crop_size", None)
    recipe = _recipe(
        {"value": steps.resize_size, "method": steps.interpolation.value},
        {"crop": crop, "mean": steps.mean, "std": steps.std},
        description=f"{weights} from torchvision",
        select=None if crop else "out",
        labels=labels if keywords.get("num_classes") in (None, len(labels)) else None,
    )
    side = (crop or steps.resize_size)[0]
    return Published(module, (1, 3, side, side), recipe)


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
