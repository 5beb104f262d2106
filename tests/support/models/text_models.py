"""Tiny seeded models of transformers in folders, as `save_pretrained` leaves them."""

import functools
import json

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors

import planer
from planer_tools._cli import main

WORDS = "the cell divides , and a nucleus grows . light shows naïve dark spots in it ? yes no"
SPECIAL = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role }}: {{ message.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}"
)
# Each config takes those of these that it knows.
SIZES = {
    **dict.fromkeys(
        ("hidden_size", "d_model", "n_embd", "word_embed_proj_dim", "embedding_size"), 16
    ),
    **dict.fromkeys(("intermediate_size", "d_ff", "ffn_dim", "hidden_dim"), 24),
    **dict.fromkeys(("encoder_ffn_dim", "decoder_ffn_dim", "moe_intermediate_size"), 24),
    **dict.fromkeys(("num_hidden_layers", "num_layers", "num_decoder_layers"), 1),
    **dict.fromkeys(("encoder_layers", "decoder_layers", "num_key_value_heads"), 1),
    **dict.fromkeys(
        ("num_attention_heads", "encoder_attention_heads", "decoder_attention_heads"), 2
    ),
    **dict.fromkeys(("initializer_range", "init_std"), 0.5),
    **dict.fromkeys(("head_dim", "d_kv"), 8),
    **{"max_position_embeddings": 64, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
    "decoder_start_token_id": 2,
}


def tokenizer(is_closed=False, **options):
    """Whole words and single letters, with spaces as SentencePiece spells them."""
    letters = sorted(set(f"▁{WORDS}user:systemassistant".replace(" ", "")))
    pieces = [*SPECIAL.values(), *(f"▁{word}" for word in WORDS.split()), *letters]
    own = tokenizers.Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3))
    own.pre_tokenizer, own.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    own.post_processor = processors.TemplateProcessing(
        "<s> $A" + " </s>" * is_closed,
        "<s> $A </s> $B:1" + " </s>:1" * is_closed,
        [("<s>", 1), ("</s>", 2)],
    )
    options |= {"tokenizer_object": own, "chat_template": TEMPLATE}
    return transformers.PreTrainedTokenizerFast(**SPECIAL, **options)


def saved(folder, kind, head, vocabulary=None, generation=None, **changes):
    """The model of this `model_type` and auto class, and its tokenizer."""
    vocabulary, usual = vocabulary or tokenizer(), transformers.AutoConfig.for_model(kind)
    sizes = {usual.attribute_map.get(key, key): size for key, size in SIZES.items()}
    sizes = {key: size for key, size in sizes.items() if key in vars(usual)}
    config = type(usual)(**sizes | {"vocab_size": len(vocabulary)} | changes)
    torch.manual_seed(0)
    model = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    for key, value in (generation or {}).items():
        setattr(model.generation_config, key, value)
    if generation:
        model.generation_config._from_model_config = False
    model.save_pretrained(folder)
    vocabulary.save_pretrained(folder)
    return model, vocabulary


def converted(folder):
    assert main(["convert", f"hf:{folder}", "-o", str(folder / "model.planer"), "-q"]) == 0
    return planer.read_net(folder / "model.planer")


def write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))


def continuation(model, vocabulary, prompt, count, **options):
    """What transformers adds to a prompt, or answers to it."""
    tokens = vocabulary(prompt, return_tensors="pt")["input_ids"]
    options |= {"attention_mask": torch.ones_like(tokens), "max_new_tokens": count}
    [found] = model.generate(tokens, do_sample=False, **options)
    decode = functools.partial(vocabulary.decode, skip_special_tokens=True)
    before = "" if model.config.is_encoder_decoder else decode(tokens[0])
    # The last token may be half a character, which Planer never gives.
    return decode(found).removeprefix(before).rstrip("\ufffd")
