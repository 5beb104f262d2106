"""Models that generate: decoders, and encoder-decoders of text or speech.

The net is one step: `(tokens, *cache[, source])` gives the last position's `logits` and the longer
`cache`. With a source it also gives the `memory`, which is all that the decoder reads of the
encoder. Later steps start from that, so each weight is stored once.
"""

import copy
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from planer_core import Net, PlanerError, UnsupportedError
from planer_torch._model import caches
from planer_torch._sources.hf import vocabulary
from planer_torch._sources.hf.repository import Repository

_SETTINGS = (
    *("bos_token_id", "eos_token_id", "decoder_start_token_id", "forced_bos_token_id"),
    *("forced_eos_token_id", "max_length", "max_new_tokens", "min_length", "min_new_tokens"),
    *("do_sample", "temperature", "top_k", "top_p", "min_p", "stop_strings", "num_beams"),
    *("length_penalty", "early_stopping", "repetition_penalty", "no_repeat_ngram_size"),
    *("encoder_no_repeat_ngram_size", "bad_words_ids", "suppress_tokens", "begin_suppress_tokens"),
    *("forced_decoder_ids", "language", "task", "lang_to_id", "task_to_id", "return_timestamps"),
    *("no_timestamps_token_id", "max_initial_timestamp_index"),
)
# Those that would change the text and that planer-text lacks, with the value that turns each off.
_IGNORED = {
    **dict.fromkeys(("typical_p", "encoder_repetition_penalty", "guidance_scale"), 1),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "top_h", "penalty_alpha"), 0),
    **dict.fromkeys(("sequence_bias", "exponential_decay_length_penalty", "force_words_ids"), 0),
    **dict.fromkeys(("no_speech_threshold", "condition_on_prev_tokens", "diversity_penalty"), 0),
}


class Step(torch.nn.Module):
    """One step of a decoder. Without a cache, it takes all tokens so far."""

    def __init__(self, model: Any, transformers: Any) -> None:
        super().__init__()
        self.model, self._library = model, transformers
        # Newer releases of transformers have renamed this argument.
        is_new = "cache" in inspect.signature(model.forward).parameters
        self._cache_name = "cache" if is_new else "past_key_values"

    def forward(self, tokens: Any, cache: Any = None, source: Any = None) -> dict[str, Any]:
        if source is None:
            given = {} if cache is None else {self._cache_name: cache}
            result = self.model(input_ids=tokens, use_cache=bool(given), **given)
            return {"logits": result.logits[:, -1], "cache": _flat(cache) if given else []}
        encoded, empty = self.model.get_encoder()(source), self._library.DynamicCache
        both = self._library.EncoderDecoderCache(empty(), empty())
        given = {"encoder_outputs": encoded, self._cache_name: both, "use_cache": True}
        # This call only fills the cross-attention's cache, which then owes nothing to `tokens`.
        self.model(decoder_input_ids=torch.zeros((source.shape[0], 1), dtype=torch.int64), **given)
        cross = both.cross_attention_cache
        both.self_attention_cache = cache
        result = self.model(decoder_input_ids=tokens, **given)
        memory = [encoded[0], *_flat(cross)]
        return {"logits": result.logits[:, -1], "cache": _flat(cache), "memory": memory}


class RecurrentStep(Step):
    """For layers that keep a state of fixed size, alone or beside attention. It starts as zeros."""

    KINDS = (
        *("DynamicLayer", "DummyLayer"),
        *("LinearAttentionLayer", "LinearAttentionAndFullAttentionLayer"),
    )
    filled: Callable[[], Any]  # gives the first call's cache, as a pattern for later ones

    def forward(self, tokens: Any, cache: Any = None, source: Any = None) -> dict[str, Any]:
        state = self._library.DynamicCache(config=self.model.config)
        if cache is not None:
            state = copy.deepcopy(self.filled())
            for (table, key), tensor in zip(_places(state.layers), cache, strict=True):
                table[key] = tensor.clone()
                if key == "keys":  # a recurrent layer counts its tokens, which the net would not
                    state.get_seq_length = lambda *_, past=tensor.shape[-2], **__: past
        result = self.model(input_ids=tokens, use_cache=True, **{self._cache_name: state})
        if cache is None:
            self.filled = lambda: state  # hidden, or its tensors would count as the module's own
        return {
            "logits": result.logits[:, -1],
            "cache": [at[key] for at, key in _places(state.layers)],
        }


def _places(layers: list[Any]) -> list[tuple[dict[Any, Any], Any]]:
    """Where each tensor of a cache's layers is."""
    places = []
    for own in (layer.__dict__ for layer in layers):
        places += [(own, "keys"), (own, "values")]
        for table in own.get("conv_states", {}), own.get("recurrent_states", {}):
            places += [(table, key) for key in table]
    return [(table, key) for table, key in places if table.get(key) is not None]


def _flat(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in caches.tensors(cache) for tensor in layer]


def language_model(repository: Repository) -> Net:
    tokenizer = repository.load("AutoTokenizer")
    text = vocabulary.described(tokenizer)
    has_encoder = repository.config.is_encoder_decoder
    model = repository.model("AutoModelForSeq2SeqLM" if has_encoder else "AutoModelForCausalLM")
    tokens = torch.tensor([tokenizer(vocabulary.SAMPLE)["input_ids"]])
    sources = [tokens[:, :7], tokens[:, -10:]] if has_encoder else []
    limit = vocabulary.context(model, *_fixed_rotation(model))
    limit = limit or vocabulary.context(model, tokenizer.model_max_length)
    text |= {"generation": settings(repository, model), "context": limit}
    text["has_encoder"] = has_encoder
    net = stepping(repository, model, tokens, sources)
    return vocabulary.for_task(net, "text", text)


def _fixed_rotation(model: Any) -> Iterator[int]:
    """Some rotary embeddings change past a length, which outdates the cache. These lengths become
    the context, and the embeddings stay as they are below them."""
    for module in model.modules():
        if (kind := getattr(module, "rope_type", None)) in ("dynamic", "longrope"):
            module.rope_type = "default"
            if kind == "longrope":
                yield module.config.rope_parameters["original_max_position_embeddings"]


def settings(repository: Repository, model: Any) -> dict[str, Any]:
    own = {key: value for key, value in vars(model.generation_config).items() if value is not None}
    if ignored := [key for key, off in _IGNORED.items() if own.get(key, off) != off]:
        repository.note(f"Planer generates without the model's {', '.join(ignored)}")
    if own.get("do_sample"):
        own.setdefault("top_k", 50)  # as transformers does
    if model.config.is_encoder_decoder:
        own.setdefault("decoder_start_token_id", own.get("bos_token_id"))
        if own["decoder_start_token_id"] is None:
            raise UnsupportedError(f"{repository.name} names no decoder_start_token_id")
    return {key: own[key] for key in _SETTINGS if key in own}


def _first_step(model: Any, library: Any, tokens: Any, *source: Any) -> tuple[Step, Any, list[Any]]:
    """The step that suits the model, a cache for it that holds the tokens, and its tensors."""
    step, cache = Step(model, library), library.DynamicCache()
    if source:
        return step, cache, step(tokens, cache, *source)["cache"]
    with suppress(Exception):  # each model fails in its own way on the wrong cache
        if (held := step(tokens, cache)["cache"]) and caches.is_plain(cache):
            return step, cache, held
    with suppress(Exception):
        recurrent = RecurrentStep(model, library)
        held = recurrent(tokens)["cache"]
        if held and all(type(x).__name__ in recurrent.KINDS for x in recurrent.filled().layers):
            return recurrent, held, held
    return step, None, []


def stepping(repository: Repository, model: Any, tokens: Any, sources: list[Any]) -> Net:
    """The net of a step. An encoder-decoder has two `sources`: to convert with, and to check."""
    tokens, library = tokens.repeat(1, 12)[:, :12], repository.transformers
    with torch.no_grad():
        step, cache, held = _first_step(model, library, tokens[:, :5], *sources[:1])
    if not held:
        repository.note("it keeps no cache that a net can hold, so each token reads all the text")
    layers = step.filled().layers if isinstance(step, RecurrentStep) else []
    is_loop = bool(layers)  # over the tokens, so the net takes one at a time
    example = {"tokens": tokens[:, 5 : 6 if is_loop else 8]} | ({"cache": cache} if held else {})
    example |= {"source": sources[0]} if sources else {}

    def converted(verify: bool) -> Net:
        head = model.get_output_embeddings() or torch.nn.Identity()
        with head.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, -1:], *inputs[1:])):
            return repository.convert(step.eval(), example, verify=verify)

    # The usual checks would fill the cache with noise, on which a model may be ill-conditioned.
    vocabulary.announce(repository, "converting one step")
    with warnings.catch_warnings():
        if is_loop:  # planer-text then always gives one token
            warnings.filterwarnings("ignore", r"the net refuses.*\n(.* == 1\b.*\n)+.*$")
        graph = converted(verify=False).graph
    graph.meta.pop("arguments", None)
    if is_loop:
        graph.inputs[0].shape = (None, 1)
    elif (graph.inputs[0].shape or [None])[-1]:
        raise UnsupportedError(f"{repository.name} has a loop over its tokens that no net can hold")
    # The inputs' shapes tell those of an empty cache.
    grows = [key in ("keys", "values") for _, key in _places(layers)] or [True] * len(held)
    for value, tensor, is_growing in zip(graph.inputs[1:], held, grows, strict=False):
        value.shape = (None, tensor.shape[1], None if is_growing else tensor.shape[2])
        value.shape += tuple(tensor.shape[3:])
    net = Net.from_graph(graph)

    vocabulary.announce(repository, "comparing a prompt and later steps with transformers")
    try:
        _compare(net, model, tokens, sources[1:])
    except PlanerError:
        converted(verify=True)  # which names the layer at fault, if it can
        raise
    return net


@torch.no_grad()
def _compare(net: Net, model: Any, tokens: Any, source: list[Any]) -> None:
    """On a prompt, on two single tokens, and on two beams that differ in their last."""
    tokens, source = tokens.repeat(2, 1), [torch.cat([x, x]) for x in source]
    tokens[1, -1] = tokens[0, 2]
    whole = {model.main_input_name: source[0], "decoder_input_ids": tokens} if source else {}
    reference = model(**whole or {"input_ids": tokens}, use_cache=False).logits
    first, *cache = net.graph.inputs[: len(net.graph.inputs) - len(source)]
    past = [np.zeros([1, *(n or 0 for n in (x.shape or ())[1:])], np.float32) for x in cache]
    ends = range(13) if (first.shape or [None])[-1] else (0, 9, 10, 11, 12)
    for start, stop in itertools.pairwise(ends):
        beams = 2 if stop == 12 else 1
        given = *(np.repeat(x, beams, 0) for x in past), *(x[:beams] for x in source)
        result = net(tokens[:beams, start if cache else 0 : stop], *given)
        vocabulary.compare(result["logits"], reference[:beams, stop - 1], f"token {stop} of a text")
        past = result["cache"]
