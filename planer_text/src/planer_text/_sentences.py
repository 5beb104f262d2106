"""The task of models that read whole texts: sentence embedders, rerankers and classifiers."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_text._vocabulary import TextTask, checked, description, tokenizer
from planer_tools import Option, option

_BATCH_TOKENS = 1024
_PADDING = 32  # tokens: as much work as one more call
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


class Sentences(TextTask):
    """A vector, a score or the best labels for each text, or for each pair of texts."""

    options = {  # noqa: RUF012
        "query": Option(str, "pair each text with this one, as a reranker needs"),
        "prompt": Option(str, "the name of one of the model's own prefixes, such as query"),
        "truncate": Option(bool, "cut texts that are too long (default: as the model says)"),
        **TextTask.options,
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        self._text = description(self.whole, "sentences")

    def predict(self, *inputs: Any) -> Any:
        texts = self._texts(inputs)
        found = self._results(texts)
        if self._text["result"] == "labels":
            return self._best(found)
        if self._text["result"] == "scores" and found.shape[1] == 1:
            found = found[:, 0]
        is_one = len(inputs) == 1 and isinstance(inputs[0], str) and not self.settings["file"]
        return found[0] if is_one and self.result is None else found

    def rows(self, *inputs: Any) -> list[dict[str, Any]]:
        texts = self._texts(inputs)
        found, kind = self._results(texts), self._text["result"]
        if kind == "labels":
            rows = self._best(found)
        else:
            names = ["score"] if found.shape[1] == 1 else list(map(str, range(found.shape[1])))
            cells = (dict(zip(names, row, strict=True)) for row in found.tolist())
            rows = [{"item": item, **row} for item, row in enumerate(cells)]
        # Each row is named by its own text, and not by all of them.
        names = [text if isinstance(text, str) else text[1] for text in texts]
        return [{"file": names[row["item"]], **row} for row in rows]

    def _texts(self, inputs: tuple[Any, ...]) -> list[Any]:
        texts: list[Any] = []
        for given in inputs:
            if isinstance(given, Path) or (self.settings["file"] and isinstance(given, str)):
                texts += [line for line in self.contents(given).split("\n") if line.strip()]
            elif isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping)):
                texts += given
            else:
                texts.append(self.contents(given))
        if (query := self.settings["query"]) is not None:
            return [(query, checked(text)) for text in texts]
        return texts

    def _results(self, texts: list[Any]) -> Array:
        encoded = self._encoded(texts or ["a"])  # no texts give no rows, of the right width
        lengths, pad = np.array([len(each) for each in encoded]), self._text["pad"]
        results, done = dict[int, Array](), 0
        for batch in _batches(lengths, can_pad=pad is not None):
            inputs = []
            for value in self.net.graph.inputs:
                blank = pad if value.name == "input_ids" else 0
                inputs.append(np.full((len(batch), lengths[batch[0]]), blank or 0, np.int64))
                for row, n in zip(inputs[-1], batch, strict=True):
                    row[: lengths[n]] = getattr(encoded[n], _FIELDS[value.name])
            results |= dict(zip(batch, self.net(*inputs), strict=True))
            self.progress(done := done + len(batch), len(encoded))
        return np.array([results[n] for n in range(len(encoded))])[: len(texts)]

    def _encoded(self, texts: list[Any]) -> list[Any]:
        own, cuts = self._text, self.settings["truncate"]
        prompts, context = own.get("prompts", {}), own["context"]
        name = self.settings["prompt"] or own.get("default_prompt_name")
        if name and name not in prompts:
            raise InputError(
                f"the model has no prompt {name!r}, but: {', '.join(prompts) or 'none'}"
            )
        cut_at = context if (own["truncate"] if cuts is None else cuts) else None

        def prepared(text: Any, prefix: str = prompts.get(name, "")) -> Any:
            if isinstance(text, (list, tuple, np.ndarray)) and len(text) == 2:
                return prepared(checked(text[0])), prepared(checked(text[1]), "")
            text = prefix + checked(text, None if cut_at else context)
            return text.lower() if own["lower"] else text

        vocabulary = tokenizer(own["tokenizer"], cut_at, own["cut_from"])
        # One by one: the library's own threads would outlive the call, and upset a later fork.
        given = (text if isinstance(text, tuple) else (text,) for text in map(prepared, texts))
        encoded = [vocabulary.encode(*text) for text in given]
        for n, each in enumerate(encoded):
            if not len(each):
                raise InputError(f"text {n} is empty, and this model needs a token to read")
            if context and len(each) > context:
                raise InputError(
                    f"text {n} has {len(each):,} tokens, and the model's context is {context:,}: "
                    f"split it, or cut it with {option('truncate', True)}"
                )
        return encoded

    def _best(self, scores: Array) -> list[dict[str, Any]]:
        labels = self.recipe.get("labels", [""] * scores.shape[1])
        if len(labels) != scores.shape[1]:
            raise InputError(f"there are {len(labels)} labels for {scores.shape[1]} classes")
        order = np.argsort(-scores, kind="stable")[:, : self.recipe.get("top", 1)].tolist()
        return [
            {"item": item, "rank": rank, "class": n, "label": labels[n]}
            | {"score": round(float(scores[item, n]), 6)}
            for item, best in enumerate(order)
            for rank, n in enumerate(best, 1)
        ]


def _batches(lengths: Array, can_pad: bool) -> Iterator[list[int]]:
    """The positions of texts of like lengths, each batch with its longest first."""
    batch, padding = list[int](), 0
    for n in np.argsort(-lengths, kind="stable").tolist():
        longest = lengths[batch[0] if batch else n]
        padding += longest - lengths[n]
        is_full = (len(batch) + 1) * longest > _BATCH_TOKENS or padding > _PADDING
        if batch and (is_full or not can_pad):
            yield batch
            batch, padding = [], 0
        batch.append(n)
    yield batch
