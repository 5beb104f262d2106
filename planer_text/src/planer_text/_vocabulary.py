"""From text to tokens and back, by what `planer convert hf:` stored in `meta["text"]`."""

import functools
import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from planer_core import InputError, MissingFileError, ModelError, Net
from planer_core.tools import require
from planer_tools import Option, Task, option

_UNFINISHED = "\N{REPLACEMENT CHARACTER}"
_LONGEST_TOKEN = 100  # characters, on average over a whole text
# Some tokenizers put a space before each of these, which transformers then takes out.
_SPACED = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_USES = {
    "text": "generates text: call planer.generate(net, prompt)",
    "speech": 'transcribes: call planer.predict(net, "talk.wav")',
    "sentences": "reads whole texts: call planer.predict(net, texts)",
}


def description(net: Net, task: str) -> dict[str, Any]:
    """The net's `meta["text"]`, if it is a model for this task."""
    if not isinstance(net, Net):
        raise InputError(f"expected a Net, not {type(net).__name__}: use read_net first")
    text = net.meta.get("text")
    if not isinstance(text, dict):
        raise InputError("the model has no tokenizer: convert it with `planer convert hf:NAME`")
    if text.get("task") != task:
        raise InputError(f"this model {_USES.get(str(text.get('task')), 'needs a newer Planer')}")
    return text


class TextTask(Task):
    """Takes texts, or with `file` the files that hold them."""

    suffixes = ("txt",)
    options = {"file": Option(bool, "the inputs are text files", False)}  # noqa: RUF012

    def __post_init__(self) -> None:
        vars(self)["takes"] = "files" if self.settings["file"] else "text"

    def contents(self, given: Any) -> Any:
        """The text of a file, and anything else as it is."""
        if not (isinstance(given, Path) or (self.settings["file"] and isinstance(given, str))):
            is_name = isinstance(given, str) and len(given) < 256 and given.endswith(".txt")
            if is_name and self.result and Path(given).is_file():
                warnings.warn(
                    f"{given} is taken as a text: {option('file')} reads it", stacklevel=1
                )
            return given
        try:
            data = Path(given).read_bytes()
            return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
        except FileNotFoundError:
            raise MissingFileError(f"{given}: no such file") from None
        except UnicodeDecodeError as error:
            raise InputError(
                f"{given} is not UTF-8 or UTF-16: save it as UTF-8 ({error})"
            ) from None


@functools.lru_cache(maxsize=4)
def tokenizer(stored: str, cut_at: int | None = None, side: str = "right") -> Any:
    library = require("tokenizers", "a model of text")
    try:
        made = library.Tokenizer.from_str(stored)
    except Exception as error:  # it raises no narrower class
        raise ModelError(
            f"the tokenizer is damaged, or needs a newer tokenizers: {error}"
        ) from None
    if cut_at:
        made.enable_truncation(cut_at, direction=side)
    return made


def checked(text: Any, context: int | None = None) -> str:
    """The text, unless it is none. One far too long is refused before the work of encoding it."""
    if not isinstance(text, str):
        raise InputError(f"expected a text, and got {text!r:.60}")
    if context and len(text) > context * _LONGEST_TOKEN:
        raise InputError(
            f"the text has {len(text):,} characters, and the model's context is {context:,} tokens"
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"the text is not valid Unicode at character {error.start}") from None
    return text


def pieces(
    text: dict[str, Any], tokens: Iterable[int], before: Sequence[int] = ()
) -> Iterator[str]:
    """The text of tokens as they come, in whole characters. They continue those `before`."""
    found = _decoded(tokenizer(text["tokenizer"]), tokens, list(before))
    return joined_punctuation(found) if text.get("joins_punctuation") else found


def _decoded(vocabulary: Any, tokens: Iterable[int], window: list[int]) -> Iterator[str]:
    """A token's text depends on its neighbours, so each is decoded behind the last piece."""
    count, shown = len(window), vocabulary.decode(window)
    for token in tokens:
        window.append(token)
        text = vocabulary.decode(window)
        if len(text) > len(shown) and not text.endswith(_UNFINISHED):
            yield text[len(shown) :]
            window = window[count:]
            count, shown = len(window), vocabulary.decode(window)
    if rest := vocabulary.decode(window)[len(shown) :].rstrip(_UNFINISHED):
        yield rest


def joined_punctuation(parts: Iterable[str]) -> Iterator[str]:
    for text in _unsplit(parts, _SPACED):
        yield functools.reduce(lambda text, mark: text.replace(mark, mark.strip()), _SPACED, text)


def until(parts: Iterable[str], stops: Sequence[str]) -> Iterator[str]:
    """The pieces before the first of these texts."""
    for text in _unsplit(parts, stops):
        end = min((text.index(stop) for stop in stops if stop in text), default=None)
        if text[:end]:
            yield text[:end]
        if end is not None:
            return


def _unsplit(parts: Iterable[str], marks: Sequence[str]) -> Iterator[str]:
    """The same text, in pieces that do not end within one of the marks."""
    starts, held = tuple(mark[:n] for mark in marks for n in range(1, len(mark))), ""
    for part in parts:
        held += part
        is_whole = any(mark in held for mark in marks)
        unsure = max((len(start) for start in starts if held.endswith(start)), default=0)
        if ready := held if is_whole else held[: len(held) - unsure]:
            yield ready
            held = held[len(ready) :]
    if held:
        yield held


def stripped(parts: Iterable[str]) -> Iterator[str]:
    """The pieces without the white space around the whole."""
    held, has_begun = "", False
    for part in parts:
        held = held + part if has_begun else part.lstrip()
        if ready := held.rstrip():
            yield ready
            held, has_begun = held[len(ready) :], True
