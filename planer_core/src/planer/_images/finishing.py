"""From a net's output to probabilities, label images or its best classes."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError


@dataclass(frozen=True)
class Finishing:
    """What is done to a result. Each field is an option of `planer run`."""

    apply: str | None = None
    range: tuple[float, ...] | str | None = None
    top: int | None = None
    labels: list[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.range, tuple) and not len(self.range) == len(set(self.range)) == 2:
            raise InputError("--range takes two different numbers, as in 0,255, or the word auto")

    def best_classes(self, y: Array) -> list[dict[str, Any]]:
        """The best classes of each item in the batch. Logits are turned into probabilities."""
        scores: Array = np.atleast_2d(y)
        if any(size != 1 for size in scores.shape[2:]) or scores.dtype.kind != "f":
            raise InputError(f"a {y.dtype} result of shape {y.shape} is not class scores")
        scores = scores.reshape(scores.shape[:2])
        if self.labels is not None and len(self.labels) != scores.shape[1]:
            raise InputError(f"there are {len(self.labels)} labels for {scores.shape[1]} classes")
        if np.isnan(scores).any():
            raise InputError("the result holds NaN, so no class is best")
        if scores.min() < 0 or scores.max() > 1:
            scores = applied(scores, "softmax" if scores.shape[1] > 1 else "sigmoid")
        return [
            {
                "item": item,
                "rank": rank,
                "class": int(index),
                "label": "" if self.labels is None else self.labels[index],
                "score": round(float(row[index]), 6),
            }
            for item, row in enumerate(scores)
            for rank, index in enumerate(np.argsort(-row, kind="stable")[: self.top], 1)
        ]


def applied(y: Array, function: str | None) -> Array:
    if function == "sigmoid":
        return np.exp(-np.logaddexp(0, -y))
    axis = min(1, y.ndim - 1)
    if function == "softmax":
        powers = np.exp(y - y.max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)
    return y.argmax(axis, keepdims=True) if function == "argmax" else y


def read_labels(path: Path) -> list[str]:
    try:
        text = path.read_text(encoding="utf-8-sig")
        labels = json.loads(text) if path.suffix.lower() == ".json" else text.rstrip().splitlines()
    except ValueError as error:
        raise InputError(f"{path} is not a list of labels in UTF-8: {error}") from None
    if not isinstance(labels, list):
        raise InputError(f"{path} must hold a JSON list of labels")
    return [str(label).strip() for label in labels]
