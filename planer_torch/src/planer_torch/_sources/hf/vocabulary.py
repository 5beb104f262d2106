"""A model's tokenizer as plain data, and what else the models of text and speech share."""

import copy
import json
from typing import Any

from planer_core import ConversionError, Net, UnsupportedError
from planer_core.tools import require
from planer_torch._accuracy import NETWORK, difference, error
from planer_torch._sources.hf.repository import Repository

SAMPLE = "The naïve microscope didn't show 42 cells , but it showed\n  many more than that."
_UNLIMITED = 10**9  # a tokenizer without a limit has a larger one


def described(tokenizer: Any) -> dict[str, Any]:
    """The tokenizer's entries of `meta["text"]`, once they are seen to give the same tokens."""
    if hasattr(tokenizer, "backend_tokenizer"):
        own = copy.deepcopy(tokenizer.backend_tokenizer)
    elif hasattr(tokenizer, "spm_source") and not tokenizer.separate_vocabs:
        own = _from_sentencepiece(tokenizer)
    else:
        raise UnsupportedError(
            f"its {type(tokenizer).__name__} is written in Python, and Planer needs one that the "
            "package tokenizers can run"
        )
    own.no_padding()
    own.no_truncation()
    tokens = tokenizer(SAMPLE)["input_ids"]
    if own.encode(SAMPLE).ids != tokens:
        raise UnsupportedError(f"its {type(tokenizer).__name__} prepares text in a way of its own")
    spaced = tokenizer("a , b", add_special_tokens=False)["input_ids"]
    template = tokenizer.chat_template
    return {
        "tokenizer": json.dumps(
            json.loads(own.to_str()), ensure_ascii=False, separators=(",", ":")
        ),
        "joins_punctuation": " ," in own.decode(spaced) and " ," not in tokenizer.decode(spaced),
        "special_tokens": dict(tokenizer.special_tokens_map),
        "chat_template": template.get("default") if isinstance(template, dict) else template,
    }


def _from_sentencepiece(tokenizer: Any) -> Any:
    """Marian's: it splits by the source language's model, and numbers by a shared vocabulary."""
    require("google.protobuf", "converting a Marian tokenizer", "protobuf")
    library = require("tokenizers", "converting a tokenizer")
    schema = require("sentencepiece.sentencepiece_model_pb2", "converting a Marian tokenizer")
    model = schema.ModelProto.FromString(tokenizer.spm_source.serialized_model_proto())
    scores, words = {piece.piece: piece.score for piece in model.pieces}, tokenizer.get_vocab()
    names = tokenizer.convert_ids_to_tokens(list(range(max(words.values()) + 1)))
    # The other language's pieces must lose against any way of spelling them.
    pieces = [(name, scores.get(name, -1e4)) for name in names]
    own = library.Tokenizer(library.models.Unigram(pieces, tokenizer.unk_token_id))
    steps, table = library.normalizers, model.normalizer_spec.precompiled_charsmap
    spaces = [steps.Strip(), steps.Replace(library.Regex(" {2,}"), " ")]
    own.normalizer = steps.Sequence([steps.Precompiled(table), *spaces] if table else spaces)
    own.pre_tokenizer, own.decoder = (
        library.pre_tokenizers.Metaspace(),
        library.decoders.Metaspace(),
    )
    end = tokenizer.eos_token, tokenizer.eos_token_id
    own.post_processor = library.processors.TemplateProcessing(f"$A {end[0]}", special_tokens=[end])
    languages = [name for name in names if name.startswith(">>") and name.endswith("<<")]
    own.add_special_tokens([*tokenizer.all_special_tokens, *languages])
    return own


def context(model: Any, *limits: int) -> int | None:
    """The most tokens that the model's positions and these limits allow."""
    config = model.config.get_text_config(decoder=True)
    found = [
        *limits,
        *(getattr(config, key, 0) for key in ("max_position_embeddings", "max_seq_len")),
    ]
    for name, module in model.named_modules():
        # RoBERTa and its like count positions from the one after that of padding.
        if (
            name.endswith("position_embeddings")
            and getattr(module, "padding_idx", None) is not None
        ):
            found.append(len(module.weight) - module.padding_idx - 1)
    return min((n for n in found if n and 0 < n < _UNLIMITED), default=None)


def announce(repository: Repository, stage: str) -> None:
    if not repository.options["quiet"]:
        repository.note(stage)


def compare(ours: Any, reference: Any, what: str) -> None:
    if error(ours, reference) > NETWORK:
        raise ConversionError(
            f"the net differs from transformers on {what} ({difference(ours, reference)}), and "
            f"the limit is {NETWORK:.0e}"
        )


def for_task(net: Net, task: str, text: dict[str, Any]) -> Net:
    net.meta |= {"text": {"task": task, **text}, "recipe": {task: {}}}
    return net
