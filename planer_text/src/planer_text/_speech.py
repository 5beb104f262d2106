"""The task that transcribes, with Whisper's windows or with the frames of a CTC model."""

import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np

from planer_core import Array, InputError
from planer_text._generation import NUMBERS, chosen_settings, token_count
from planer_text._search import Search, log_total
from planer_text._sound import RATES, log_mel, normalized, waveform
from planer_text._steps import Decoder
from planer_text._vocabulary import description, joined_punctuation, pieces, stripped
from planer_tools import Option, Task, option

_SILENCE = 2e-4  # a few steps of 16 bits. Models invent words for it
# In seconds. Attention's cost grows with the square, so a longer sound is cut into parts.
_WHOLE, _PART, _CONTEXT, _SHORTEST = 90, 20, 5, 0.1
_FRAMES_PER_TIMESTAMP = 2


class Speech(Task):
    """The transcript of a sound file, or of an array of samples."""

    suffixes = ("wav", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "au", "caf", "w64")
    options = {  # noqa: RUF012
        "language": Option(str, "the language spoken, such as fr (default: it is detected)"),
        "translate": Option(bool, "write English, whatever the language spoken", False),
        "beams": NUMBERS["beams"],
        "rate": Option(int, limits=RATES),
    }

    def __post_init__(self) -> None:
        self._text = description(self.whole, "speech")
        self._sound, beams = self._text["sound"], self.settings["beams"]
        own = self._text.get("generation", {})
        self._rules = chosen_settings(own, {"beams": beams} if beams else {})
        if beams and "letters" in self._text:
            raise InputError(f"a CTC model takes no {option('beams')}")
        if "lang_to_id" not in own and (self.settings["language"] or self.settings["translate"]):
            raise InputError("the model knows one language, so it cannot be given one or translate")
        self._language = self._language_token(self.settings["language"] or own.get("language"))

    def predict(self, *inputs: Any) -> Iterator[str]:
        given = inputs[0] if len(inputs) == 1 else inputs
        wave = waveform(given, self._sound["rate"], self.settings["rate"])
        if _is_silent(wave):
            found: Iterator[str] = iter(())
        elif "letters" in self._text:
            letters = self._text["letters"]
            found = (letters[n] for n, _ in itertools.groupby(self._frames(wave)))
            found = joined_punctuation(found) if self._text["joins_punctuation"] else found
        else:
            found = pieces(
                self._text, (self._windows if "mel" in self._sound else self._parts)(wave)
            )
        found = stripped(found)
        yield next(found, "")  # an empty text is a result too
        yield from found

    def _prepared(self, wave: Array) -> Array:
        wave = normalized(wave) if self._sound["normalize"] else wave
        return np.pad(wave, (0, max(0, int(_SHORTEST * self._sound["rate"]) - len(wave))))[None]

    def _frames(self, wave: Array) -> Iterator[int]:
        """The best letter of each frame. A part is heard with some context on either side."""
        rate, hop = self._sound["rate"], self._sound["hop"]
        step = len(wave) if len(wave) <= _WHOLE * rate else _PART * rate
        for start in range(0, len(wave), step):
            first = max(0, start - _CONTEXT * rate)
            heard = wave[first : start + step + _CONTEXT * rate]
            if not _is_silent(heard):
                best = self.net(self._prepared(heard))[0].argmax(-1)
                skipped = round((start - first) / hop)
                yield from best[skipped : skipped + round(step / hop)]
            self.progress(min(start + step, len(wave)), len(wave))

    def _parts(self, wave: Array) -> Iterator[int]:
        """For a decoder without timestamps, the sound is cut at its quietest moments."""
        rate, prompt = self._sound["rate"], [self._rules["decoder_start_token_id"]]
        while len(wave):
            end, moment = len(wave), rate // 5
            if end > (_PART + 2 * _CONTEXT) * rate:
                candidates = wave[_PART * rate :][: 50 * moment].reshape(50, moment)
                end = _PART * rate + int(candidates.var(1).argmin()) * moment + moment // 2
            if not _is_silent(wave[:end]):
                count = token_count(self._rules, self._text["context"], 1, None)
                decoder = Decoder(self.net, self._prepared(wave[:end]))
                yield from Search(decoder, self._rules, prompt, count).tokens()
            wave = wave[end:]

    def _windows(self, wave: Array) -> Iterator[int]:
        """Whisper hears 30 s at once. Its timestamps tell where the next window must start."""
        rules, mel, context = self._rules, self._sound["mel"], self._text["context"]
        size, hop = mel["frames"], mel["hop"]
        wave = normalized(wave) if self._sound["normalize"] else wave
        bands = log_mel(np.pad(wave, (0, max(0, size * hop - len(wave)))), mel)
        has_times = "no_timestamps_token_id" in rules
        zero = rules["no_timestamps_token_id"] + 1 if has_times else np.inf
        is_timed = has_times and bool(bands.shape[1] > size or rules.get("return_timestamps"))
        start, prompt = 0, list[int]()
        while start < bands.shape[1]:
            self.progress(start, bands.shape[1])
            window, advance = bands[None, :, start : start + size], size
            if not _is_silent(wave[start * hop : (start + size) * hop]):
                window = np.pad(window, ((0, 0), (0, 0), (0, size - window.shape[2])))
                decoder, fed = Decoder(self.net, window), 0
                if not prompt:
                    prompt, fed = self._prompt(decoder, is_timed)
                count = min(token_count(rules, None, 0, None), context - len(prompt))
                rule = self._order_timestamps if is_timed else None
                tokens = Search(decoder, rules, prompt, count, rule=rule, fed=fed).tokens()
                advance = (yield from _finished(tokens, zero)) * _FRAMES_PER_TIMESTAMP or size
            start += advance

    def _language_token(self, language: str | None) -> int | None:
        if not language:
            return None
        known, name = self._rules.get("lang_to_id", {}), language.lower().strip("<|>")
        token = known.get(f"<|{self._text.get('languages', {}).get(name, name)}|>")
        if token is None and known:
            codes = ", ".join(sorted(code.strip("<|>") for code in known))
            raise InputError(
                f"{option('language')} must be one of {codes}, and is {language!r:.40}"
            )
        return token  # type: ignore[no-any-return]

    def _prompt(self, decoder: Decoder, is_timed: bool) -> tuple[list[int], int]:
        """The tokens that set the language and the task, and how many the decoder has had."""
        rules, language, fed = self._rules, self._language, 0
        start, untimed = rules["decoder_start_token_id"], rules.get("no_timestamps_token_id")
        task = "translate" if self.settings["translate"] else rules.get("task")
        rest = [token for _, token in rules.get("forced_decoder_ids", ())]
        if (task or language) and "task_to_id" in rules:
            rest = [language, rules["task_to_id"][task or "transcribe"]]
        if "lang_to_id" in rules and not (rest and rest[0]):
            known = sorted(rules["lang_to_id"].values())
            if language is None:
                language, fed = known[decoder.feed([[start]])[0, known].argmax()], 1
            rest = [language, *rest[1:]]
        rest = [token for token in rest if token != untimed] + [untimed] * (not is_timed)
        return [start, *(token for token in rest if token is not None)], fed

    def _order_timestamps(self, scores: Array, tokens: list[int]) -> None:
        """Text stands between two timestamps, and time does not run backwards."""
        rules, zero = self._rules, self._rules["no_timestamps_token_id"] + 1
        times = [token for token in tokens if token >= zero]
        scores[zero - 1] = -np.inf
        if not tokens:
            latest = rules.get("max_initial_timestamp_index", len(scores))
            scores[:zero] = scores[zero + latest + 1 :] = -np.inf
        elif tokens[-1] < zero:
            scores[zero : times[-1] + 1 if times else zero] = -np.inf
        elif len(tokens) == 1 or tokens[-2] >= zero:
            scores[zero:] = -np.inf
        else:
            scores[: np.min(rules["eos_token_id"])] = scores[zero : times[-1]] = -np.inf
        if log_total(scores[zero:]) > scores[:zero].max():
            scores[:zero] = -np.inf


def _is_silent(wave: Array) -> bool:
    return not len(wave) or bool(np.ptp(wave) < _SILENCE)


def _finished(tokens: Iterator[int], zero: float) -> Generator[int, None, int]:
    """Yields the text of a window's finished phrases, and returns their end, or 0 for all of it.

    Timestamps start at `zero`. Two in a row end a phrase, and a lone one ends the last phrase.
    """
    held, end, previous, is_closed = list[int](), None, 0, False
    for token in tokens:
        is_closed = previous < zero <= token
        if token < zero:
            held.append(token)
        elif previous >= zero:
            end = int(previous - zero)
        if end is None or min(previous, token) >= zero:
            yield from held
            held = []
        previous = token
    yield from held * is_closed
    return 0 if is_closed else end or 0
