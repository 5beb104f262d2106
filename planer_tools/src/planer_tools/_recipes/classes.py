"""The tasks that turn a picture into its best classes, or into a vector."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_tools._errors import option
from planer_tools._images import write_npz
from planer_tools._recipes.labels import names_of_classes
from planer_tools._recipes.options import output_position
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.scores import meaning_of
from planer_tools._recipes.tables import CLASS_COLUMNS, Row
from planer_tools._recipes.task import Task
from planer_tools._tiling.results import captured

_DEFAULT_TOP = 5


class Features(PictureTask):
    """The first output, as one vector for each picture."""

    joins = True

    def predict(self, *inputs: Any) -> Array:
        return np.concatenate(self._of_each(inputs))

    def write(self, path: Path, *inputs: Any) -> None:
        if path.suffix.lower() != ".npz":
            return Task.write(self, path, *inputs)
        parts = self._of_each(inputs)
        names = [_name(inputs[k], k) for k, part in enumerate(parts) for _ in part]
        write_npz(path, {"features": np.concatenate(parts), "files": np.array(names)})

    def _of_each(self, inputs: Sequence[Any]) -> list[Array]:
        if len(inputs) < 2 or len(self._inputs) > 1:
            return [self._vectors(*inputs)]
        report, self.progress, parts = self.progress, lambda *_: None, list[Array]()
        for k, source in enumerate(inputs):
            try:
                parts.append(self._vectors(source))
                if (count := parts[k].shape[1]) != parts[0].shape[1]:
                    raise InputError(f"it has {count} features, and the first {parts[0].shape[1]}")
            except InputError as error:  # leaving it out would shift the later rows
                raise InputError(f"{_name(source, k)}: {error}") from error
            report(k + 1, len(inputs))
        return parts

    def _vectors(self, *inputs: Any) -> Array:
        y = np.atleast_2d(self.run(*inputs)[self.outputs[0]].pixels)
        return y.reshape(len(y), -1)


def _name(source: Any, position: int) -> str:
    return str(source if isinstance(source, (str, Path)) else position)


class Classes(PictureTask):
    columns = CLASS_COLUMNS

    def __post_init__(self) -> None:
        if self.result not in (None, "table"):
            return
        if len(self.outputs) > 1:
            raise InputError(
                f"pick the class scores with {option('select')}: {', '.join(self.outputs)}"
            )
        if not self.recipe.keys() & {"top", "labels", "classes"} and self._meaning == "features":
            raise InputError(
                "the result holds features, not class scores: write it to .npy, add "
                f"{option('features')} for a table of them, or {option('top')} or "
                f"{option('labels')} if it does hold a logit for each class"
            )

    def predict(self, *inputs: Any) -> list[Row]:
        y, top = self.run(*inputs)[self.outputs[0]].pixels, self.recipe.get("top", _DEFAULT_TOP)
        return _best(y, top, self.recipe.get("labels"), self._meaning != "probabilities")

    @cached_property
    def _meaning(self) -> str:
        """What the first output holds, whatever the input."""
        if any(s["value"] in ("sigmoid", "softmax") for s in self._finishing[0].get("stages", ())):
            return "probabilities"
        if "logits" in self.recipe:
            return "logits" if self.recipe["logits"] else "probabilities"
        is_0_to_1 = self._pipeline.inlets[0].takes_pictures and not self._inputs[0].get("stages")
        found = meaning_of(captured(self.net), "probabilities" if is_0_to_1 else "logits")
        is_inner = output_position(self.whole, self.recipe.get("select", "0")) is None
        return "features" if is_inner and found == "logits" else found


def _best(y: Array, top: int, labels: Sequence[str] | None, are_logits: bool) -> list[Row]:
    """The best classes of each item in the batch. Logits are turned into probabilities."""
    scores: Array = np.atleast_2d(y)
    if sum(size != 1 for size in scores.shape[1:]) > 1 or scores.dtype.kind != "f":
        raise InputError(
            f"a {y.dtype} result of shape {y.shape} is not class scores: write it to .npy or .tif"
        )
    scores = scores.reshape(len(scores), -1)
    names = names_of_classes(labels, scores.shape[1])
    if np.isnan(scores).any():
        raise InputError("the result holds NaN, so no class is best")
    order = np.argsort(-scores, kind="stable")[:, :top]  # before small probabilities become 0
    if are_logits:
        scores = scores.astype(float).clip(-1e300, 1e300)
        # A lone logit competes with 0, which makes this its sigmoid.
        rivals = scores if scores.shape[1] > 1 else np.insert(scores, 0, 0, axis=1)
        best = rivals.max(1, keepdims=True)
        scores = np.exp(scores - best) / np.exp(rivals - best).sum(1, keepdims=True)
    return [
        {"item": item, "rank": rank, "class": index, "label": names[index]}
        | {"score": round(float(scores[item, index]), 6)}
        for item, indices in enumerate(order.tolist())
        for rank, index in enumerate(indices, 1)
    ]
