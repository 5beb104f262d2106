"""Models of transformers that take pictures: classifiers, feature extractors and detectors."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from planer_core import InputError, Net, UnsupportedError
from planer_torch._sources.hf.processors import Recipe, matching_recipe, noise, prepared
from planer_torch._sources.hf.repository import Repository

_WITH_TEXT = "ZERO_SHOT_IMAGE_CLASSIFICATION"
_EXAMPLE_SIZE = 240, 330
_BOX_SCORE = 0.5  # the default of `post_process_object_detection`

# Gives the wanted result from a model and its input.
_Call = Callable[[Any, torch.Tensor], Any]


class _Called(torch.nn.Module):
    def __init__(self, model: Any, call: _Call) -> None:
        super().__init__()
        self.model, self.call = model, call

    def forward(self, pixel_values: torch.Tensor) -> Any:
        return self.call(self.model, pixel_values)


def takes(repository: Repository) -> bool:
    """Whether the config is that of a model that needs no input but a picture."""
    auto, kind = repository.transformers, type(repository.config)
    heads = "IMAGE_CLASSIFICATION", "OBJECT_DETECTION", _WITH_TEXT
    return any(map(repository.fits, heads)) or kind in auto.MODEL_FOR_IMAGE_MAPPING


def convert(repository: Repository) -> Net:
    processor, is_detector = (
        repository.load("AutoImageProcessor"),
        repository.fits("OBJECT_DETECTION"),
    )
    recipe = matching_recipe(processor, is_detector)
    examples = repository.options["example"] or (prepared(processor, noise(*_EXAMPLE_SIZE)),)
    with torch.no_grad():
        if is_detector:
            module, use = _detector(repository, processor, torch.from_numpy(examples[0]))
        elif repository.fits("IMAGE_CLASSIFICATION"):
            module, use = _classifier(repository)
        else:
            module, use = _extractor(repository), {"features": {}}
    with warnings.catch_warnings():  # the recipe sets the sizes, and any other gets an error
        warnings.filterwarnings("ignore", "the net refuses input sizes")
        net = repository.convert(module.eval(), examples)
    net.meta["recipe"] = {
        "description": f"{Path(repository.name).name} from transformers",
        **recipe,
        **use,
    }
    return net


def _classifier(repository: Repository) -> tuple[_Called, Recipe]:
    model, problem = (
        repository.model("AutoModelForImageClassification"),
        repository.config.problem_type,
    )
    use: Recipe = {"labels": repository.labels(), "logits": True}
    if problem == "multi_label_classification":
        use["outputs"] = [{"stages": [{"kind": "apply", "value": "sigmoid"}]}]
    module = _Called(model, lambda model, x: model(pixel_values=x).logits)
    return module, {"features": {}} if problem == "regression" else use


def _extractor(repository: Repository) -> _Called:
    if repository.fits(_WITH_TEXT):
        model = repository.model("AutoModel")
        return _Called(model, lambda model, x: model.get_image_features(x).pooler_output)
    try:
        model = repository.model("AutoModel")
    except InputError:  # a pooler without weights would give noise
        model = repository.model("AutoModel", unused=("pooler.",))
        model.pooler = None
    for name in set(repository.config.architectures or ()) - {type(model).__name__}:
        repository.note(f"the head of {name} is left out, so the model gives features")
    has_class_token = any("cls_token" in name for name, _ in model.named_parameters())
    return _Called(model, partial(_features, has_class_token=has_class_token))


def _features(model: Any, x: torch.Tensor, has_class_token: bool) -> Any:
    """The pooled output, or else the class token, or else the mean over the picture."""
    found = model(pixel_values=x)
    if (pooled := found.get("pooler_output")) is not None:
        return pooled.flatten(1)
    states = found.last_hidden_state
    if states.ndim == 4:
        return states.mean((2, 3))
    return states[:, 0] if has_class_token else states.mean(1)


def _detector(repository: Repository, processor: Any, x: torch.Tensor) -> tuple[_Called, Recipe]:
    model, labels = repository.model("AutoModelForObjectDetection"), repository.labels()
    found = model(pixel_values=x)
    wanted = processor.post_process_object_detection(found, threshold=-1)[0]
    rows = partial(_rows, classes=len(labels), count=len(wanted["scores"]))
    ours = rows(found)[0]
    theirs = torch.column_stack([wanted["boxes"], wanted["scores"], wanted["labels"]])
    if ours.shape != theirs.shape or not torch.allclose(ours, theirs, atol=1e-5):
        raise UnsupportedError(f"Planer cannot choose boxes as {type(processor).__name__} does")
    threshold = {"stages": [{"kind": "threshold", "value": _BOX_SCORE}]}
    module = _Called(model, lambda model, x: rows(model(pixel_values=x)))
    return module, {"labels": labels, "outputs": [threshold]}


def _rows(found: Any, classes: int, count: int) -> torch.Tensor:
    """(batch, count, 6): x1, y1, x2 and y2 in fractions of the picture, the score and the class."""
    logits, (centres, sizes) = found.logits, found.pred_boxes.split(2, -1)
    boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
    if logits.shape[-1] > classes:  # the last is for no object
        scores, labels = logits.softmax(-1)[..., :-1].max(-1)
    else:  # a box may be of several classes
        scores, best = logits.sigmoid().flatten(1).topk(count)
        labels, boxes = (
            best % classes,
            boxes.gather(1, (best // classes)[..., None].expand(-1, -1, 4)),
        )
    return torch.cat([boxes, scores[..., None], labels[..., None].float()], -1)
