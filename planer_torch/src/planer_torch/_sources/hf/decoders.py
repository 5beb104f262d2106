"""Models that generate: decoders, and encoder-decoders of text or speech.

The net is one step: `(tokens, *cache[, source])` gives the last position's `logits` and the longer
`cache`. With a source it also gives the `memory`, which is all that the decoder reads of the
encoder. Later steps start from that, so each weight is stored once.
"""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from planer_core import Net, UnsupportedError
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
        cross = both.cross_attention_cache = caches.with_tensors(cross, caches.tensors(cross))
        both.self_attention_cache = cache
        result = self.model(decoder_input_ids=tokens, **given)
        memory = [encoded[0], *_flat(cross)]
        return {"logits": result.logits[:, -1], "cache": _flat(cache), "memory": memory}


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


def stepping(repository: Repository, model: Any, tokens: Any, sources: list[Any]) -> Net:
    """The net of a step. An encoder-decoder has two `sources`: to convert with, and to check."""
    step, tokens = Step(model, repository.transformers).eval(), tokens.repeat(1, 12)[:, :12]
    source = {"source": sources[0]} if sources else {}
    cache, held = repository.transformers.DynamicCache(), []
    # A recurrent state, as in Mamba, does not fit into a plain cache.
    with torch.no_grad(), suppress(*[Exception] * (not sources)):
        held = step(tokens[:, :5], cache, **source)["cache"]
    if not sources and not (held and caches.is_plain(cache)):
        repository.note("its state is no plain cache, so each token will read all the text again")
        held = []
    example = {"tokens": tokens[:, 5:8]} | ({"cache": cache} if held else {}) | source

    vocabulary.announce(repository, "converting one step, and comparing it with PyTorch")
    head = model.get_output_embeddings() or torch.nn.Identity()
    with head.register_forward_pre_hook(lambda _, inputs: (inputs[0][:, -1:], *inputs[1:])):
        graph = repository.convert(step, example).graph
    graph.meta.pop("arguments", None)
    for value, tensor in zip(
        graph.inputs[1:], held, strict=False
    ):  # they tell an empty one's shape
        value.shape = (None, tensor.shape[1], None, tensor.shape[3])
    net = Net.from_graph(graph)

    vocabulary.announce(repository, "comparing a prompt and later steps with transformers")
    with torch.no_grad():
        whole = {model.main_input_name: sources[1], "decoder_input_ids": tokens} if sources else {}
        reference = model(**whole or {"input_ids": tokens}, use_cache=False).logits
    past = [tensor[:, :, :0].numpy() for tensor in held]
    for start, stop in (0, 9), (9, 10), (10, 11), (11, 12):
        result = net(tokens[:, start if held else 0 : stop], *past, *sources[1:])
        vocabulary.compare(result["logits"], reference[:, stop - 1], f"token {stop} of a text")
        past = result["cache"]
    return net
