"""Chooses tokens from scores. The settings have the names and meanings that transformers gives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from planer_core import Array, ModelError
from planer_text._steps import Decoder


@dataclass
class Search:
    """Continues `prompt` by at most `count` tokens.

    Attributes:
        source: The encoder's tokens.
        rule: Changes the scores in place, given the new tokens so far.
        fed: How many tokens of the prompt the decoder has had already.
    """

    decoder: Decoder
    settings: Mapping[str, Any]
    prompt: list[int]
    count: int
    source: Sequence[int] = ()
    rule: Callable[[Array, list[int]], None] | None = None
    fed: int = 0

    @cached_property
    def _ends(self) -> list[int]:
        return list(np.ravel(self.settings.get("eos_token_id", [])).tolist())

    @cached_property
    def _suppressed(self) -> Array:
        return np.array(self.settings.get("suppress_tokens", ()), np.int64)

    def tokens(self, seed: int | None = None) -> Iterator[int]:
        """The new tokens, without the one that ends the text."""
        random = np.random.default_rng(seed) if self.settings.get("do_sample") else None
        if not random and self.count and self.settings.get("num_beams", 1) > 1:
            yield from self._best_beam(self.settings["num_beams"])
            return
        tokens, new = list(self.prompt), self.prompt[self.fed :]
        for _ in range(self.count):
            scores = self._allowed(self.decoder.feed([new])[0], tokens)
            token = int(scores.argmax())
            if not np.isfinite(scores[token]):
                raise ModelError("the model's scores are not finite, so no token is best")
            new = [_drawn(scores, self.settings, random) if random else token]
            if new[0] in self._ends:
                return
            tokens += new
            yield new[0]

    def _allowed(self, scores: Array, tokens: list[int]) -> Array:
        """The scores, changed in place by the model's rules."""
        get, made = self.settings.get, len(tokens) - len(self.prompt)
        if (penalty := get("repetition_penalty", 1)) != 1:
            seen = scores[tokens]
            scores[tokens] = np.where(seen < 0, seen * penalty, seen / penalty)
        banned = _repeats(tokens, tokens, get("no_repeat_ngram_size", 0))
        banned += _repeats(self.source, tokens, get("encoder_no_repeat_ngram_size", 0))
        for word in get("bad_words_ids", ()):
            if len(word) > 1 or word[0] not in self._ends:
                banned += _repeats(word, tokens, len(word))
        if made < get("min_new_tokens", get("min_length", 0) - len(self.prompt)):
            banned += self._ends
        forced = get("forced_bos_token_id") if len(tokens) == 1 else None
        if not made and forced is None:
            banned += get("begin_suppress_tokens", [])
        scores[[token for token in banned if token < len(scores)]] = -np.inf
        forced = get("forced_eos_token_id", forced) if made == self.count - 1 else forced
        if forced is not None:
            scores[:] = -np.inf
            scores[forced] = 0
        scores[self._suppressed[self._suppressed < len(scores)]] = -np.inf
        if self.rule:
            self.rule(scores, tokens[len(self.prompt) :])
        return scores

    def _best_beam(self, width: int) -> list[int]:
        """Keeps the `width` likeliest texts at each step, and gives the best that has ended."""
        power, early = self.settings.get("length_penalty", 1), self.settings.get("early_stopping")
        beams, totals, new = [self.prompt], np.zeros(1, np.float32), [self.prompt[self.fed :]]
        ended: list[tuple[float, list[int]]] = []
        for length in range(1, self.count + 1):
            scores = self.decoder.feed(new)
            scores -= log_total(scores)[:, None]
            flat = (np.array(list(map(self._allowed, scores, beams))) + totals[:, None]).ravel()
            spare = min(len(flat), width * max(2, 1 + len(self._ends)))
            best, going = np.argpartition(-flat, spare - 1)[:spare], []
            for rank, place in enumerate(best[np.argsort(-flat[best], kind="stable")].tolist()):
                beam, token = divmod(place, scores.shape[1])
                if token not in self._ends and length < self.count:
                    going.append((beam, token))
                elif rank < width:
                    last = [token] * (token not in self._ends)
                    ended.append((flat[place] / length**power, beams[beam] + last))
            ended, going = sorted(ended, key=lambda each: -each[0])[:width], going[:width]
            totals = np.array([flat[beam * scores.shape[1] + token] for beam, token in going])
            longest = self.count if early == "never" and power > 0 else length
            is_full = len(ended) == width
            if not going or (
                is_full and (early is True or totals[0] / longest**power <= ended[-1][0])
            ):
                break
            self.decoder.keep([beam for beam, _ in going])
            beams, new = [[*beams[n], token] for n, token in going], [[token] for _, token in going]
        return ended[0][1][len(self.prompt) :]


def log_total(scores: Array) -> Array:
    """The logarithm of the sum of exponentials, along the last axis."""
    top = scores.max(-1, initial=-1e30)
    with np.errstate(divide="ignore"):
        return top + np.log(np.exp(scores - top[..., None]).sum(-1))


def _repeats(earlier: Sequence[int], tokens: list[int], size: int) -> list[int]:
    """The tokens with which the text would end in a run of this size from `earlier`."""
    if not size or len(tokens) < size - 1:
        return []
    end, last = tokens[len(tokens) - size + 1 :], range(size - 1, len(earlier))
    return [earlier[n] for n in last if earlier[n - size + 1 : n] == end]


def _drawn(scores: Array, settings: Mapping[str, Any], random: np.random.Generator) -> int:
    """A random token, by the temperature and then `top_k`, `top_p` and `min_p`."""
    tokens = np.arange(len(scores))
    if 0 < (count := settings.get("top_k", 0)) < len(scores):
        tokens = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
    with np.errstate(over="ignore"):
        weights = np.exp((scores[tokens] - scores.max()).astype(float) / settings["temperature"])
    least = settings.get("min_p", 0)
    if (share := settings.get("top_p", 1)) < 1:
        ranked = np.sort(weights)[::-1]
        sums = ranked.cumsum()
        least = max(least, ranked[np.searchsorted(sums, share * sums[-1])])
    sums = np.cumsum(weights * (weights >= least))
    return int(tokens[np.searchsorted(sums, random.random() * sums[-1], "right")])
