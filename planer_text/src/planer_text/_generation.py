"""`planer.generate`, and the task that gives it to `planer.predict` and `planer run`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from planer_core import InputError, Net
from planer_text._search import Search
from planer_text._steps import Decoder
from planer_text._vocabulary import TextTask, checked, description, pieces, tokenizer, until
from planer_tools import Option, option

_WITHOUT_LIMIT = 4096  # tokens, for a model that names none
NUMBERS = {
    "max_tokens": Option(int, "the most tokens to add (default: until the end)", None, (0, 2**31)),
    "temperature": Option(float, "0 is greedy, and more is more random", None, (0, 1e6)),
    "top_k": Option(int, "draw from the K likeliest tokens (0 for all)", None, (0, 2**31)),
    "top_p": Option(float, "draw from the likeliest that have this share", None, (0, 1)),
    "seed": Option(int, "makes the draws repeatable", None, (0, 2**64)),
    "beams": Option(int, "search this many texts at once", None, (1, 64)),
}


def generate(
    net: Net,
    prompt: str | Sequence[Mapping[str, Any]],
    max_tokens: int | None = None,
    *,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    stop: str | Sequence[str] | None = None,
    beams: int | None = None,
    template: Mapping[str, Any] | None = None,
) -> Iterator[str]:
    """Yield the text that follows a prompt, in pieces of whole characters.

    A string is taken as it is. A list of messages, such as `[{"role": "user", "content": "Hi"}]`,
    goes through the model's chat template, which also gets the variables in `template`.

    Each option that is None is the model's own. `temperature=0` is greedy. A higher one, `top_k`
    or `top_p` draws tokens at random, and `seed` repeats the draws. The text ends with the model's
    end token, after `max_tokens`, or just before the first of the texts in `stop`.
    """
    text = description(net, "text")
    given = zip(NUMBERS, (max_tokens, temperature, top_k, top_p, seed, beams), strict=True)
    numbers = {
        name: NUMBERS[name].checked(name, x.item() if isinstance(x, np.generic) else x)
        for name, x in given
        if x is not None
    }
    settings = chosen_settings(text["generation"], numbers)
    stop = settings.get("stop_strings", ()) if stop is None else stop
    stops: list[Any] = list(stop) if isinstance(stop, (list, tuple, set)) else [stop]
    if not all(isinstance(each, str) and each for each in stops):
        raise InputError(f"{option('stop')} takes texts that are not empty, and is {stop!r:.60}")

    tokens, source = _encoded(text, prompt, template or {}), list[int]()
    if text.get("has_encoder"):
        tokens, source = [settings["decoder_start_token_id"]], tokens
    count = token_count(settings, text["context"], len(tokens), numbers.get("max_tokens"))

    def found() -> Iterator[int]:
        decoder = Decoder(net, np.array([source]))
        yield from Search(decoder, settings, tokens, count, source).tokens(numbers.get("seed"))

    before = tokens if isinstance(prompt, str) and not source else ()
    return until(pieces(text, found(), before), stops)


def chosen_settings(own: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """The model's settings for generation, changed by the caller's options."""
    draws = {key: given[key] for key in ("temperature", "top_k", "top_p") if key in given}
    settings = {"temperature": 1, **own, **draws}
    if draws:
        settings |= {"do_sample": True, "num_beams": 1}
        if "temperature" not in draws and not settings["temperature"]:
            settings["temperature"] = 1
    settings["do_sample"] = bool(settings.get("do_sample") and settings["temperature"])
    if "beams" in given:
        if given["beams"] > 1 and draws and settings["do_sample"]:
            raise InputError(f"{option('beams')} draws nothing: leave out {option(min(draws))}")
        settings["num_beams"] = given["beams"]
        settings["do_sample"] &= given["beams"] == 1
    return settings


def token_count(settings: Mapping[str, Any], context: int | None, used: int, asked: Any) -> int:
    """How many tokens may follow the `used` ones."""
    room = context - used if context else None
    if room is not None and room < (1 if asked is None else asked):
        advice = f"give {option('max_tokens')} of at most {room:,}" if room else "shorten the text"
        raise InputError(
            f"the model's context is {context:,} tokens, and the prompt takes {used:,}: {advice}"
        )
    if asked is not None:
        return int(asked)
    own = settings.get("max_new_tokens") or settings.get("max_length", 0) - used
    return min((n for n in (own, room) if n and n > 0), default=_WITHOUT_LIMIT)


def _encoded(text: dict[str, Any], prompt: Any, variables: Mapping[str, Any]) -> list[int]:
    is_chat, context = isinstance(prompt, (list, tuple)), text["context"]
    if is_chat:
        from planer_text._chat import rendered  # Jinja is slow to import

        prompt = rendered(text, prompt, **variables)
    vocabulary = tokenizer(text["tokenizer"])
    tokens = vocabulary.encode(checked(prompt, context), add_special_tokens=not is_chat).ids
    if context and len(tokens) > context:
        raise InputError(
            f"the prompt has {len(tokens):,} tokens, and the model's context is {context:,}"
        )
    if not tokens and "bos_token_id" not in text["generation"]:
        raise InputError("the prompt is empty, and the model has no token to start from")
    return list(tokens or [text["generation"]["bos_token_id"]])


class Text(TextTask):
    """Continues a prompt, or answers it."""

    options = {  # noqa: RUF012
        **NUMBERS,
        "stop": Option(str, "end before this text"),
        "chat": Option(bool, "send the text as a user's message", False),
        "system": Option(str, "a system message, which implies --chat"),
        **TextTask.options,
    }

    def predict(self, *inputs: Any) -> Iterator[str]:
        parts, settings = list(map(self.contents, inputs)), self.settings
        prompt = parts[0] if len(parts) == 1 else " ".join(map(checked, parts))
        if isinstance(prompt, str) and (settings["chat"] or settings["system"]):
            prompt = [{"role": "user", "content": prompt}]
        if settings["system"] and isinstance(prompt, (list, tuple)):
            prompt = [{"role": "system", "content": settings["system"]}, *prompt]
        found = generate(self.net, prompt, **{key: settings[key] for key in (*NUMBERS, "stop")})
        yield next(found, "")  # an empty text is a result too
        yield from found
