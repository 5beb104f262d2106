"""Hugging Face models as people call them: inputs by name, and caches in and out."""

import copy
import inspect

import numpy as np
import pytest
import torch
from torch import nn

import planer
from planer_core import InputError, UnsupportedError
from planer_torch import ConversionWarning
from support.accuracy import NETWORK, assert_matches
from support.conversion import convert

transformers = pytest.importorskip("transformers")
# Newer releases of transformers have renamed this argument, and the result of the same name.
IS_NEW = "cache" in inspect.signature(transformers.GPT2Model.forward).parameters
CACHE = "cache" if IS_NEW else "past_key_values"
SMALL = {"vocab_size": 30, "bos_token_id": 0, "eos_token_id": 0, "attn_implementation": "eager"}
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def tokens(*shape):
    return torch.randint(1, 30, shape)


def gpt2(attention="eager"):
    options = {**SMALL, **LAYERS, "attn_implementation": attention}
    config = transformers.GPT2Config(**options, initializer_range=0.8)
    return transformers.GPT2LMHeadModel(config).eval()


def windowed():
    sizes = {"intermediate_size": 8, "num_key_value_heads": 1, "sliding_window": 4}
    config = transformers.MistralConfig(**SMALL, **LAYERS, **sizes, initializer_range=0.5)
    return transformers.MistralForCausalLM(config).eval()


def assert_same_results(ours, theirs):
    assert list(ours) == list(theirs)
    for key, expected in theirs.items():
        if key == CACHE:
            parts = [expected]
            if isinstance(expected, transformers.EncoderDecoderCache):
                parts = [expected.self_attention_cache, expected.cross_attention_cache]
            expected = tuple(
                tuple(tensor for layer in layers for tensor in (layer.keys, layer.values))
                for layers in zip(*[part.layers for part in parts], strict=True)
            )
        assert_matches(ours[key], expected, NETWORK)


def encoding(batch, length):
    mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    types = torch.randint(2, mask.shape)
    return transformers.BatchEncoding(
        {"input_ids": tokens(batch, length), "token_type_ids": types, "attention_mask": mask}
    )


def test_bert_takes_what_a_tokenizer_gives(frontend, tmp_path):
    config = transformers.BertConfig(**SMALL, **LAYERS, intermediate_size=8, initializer_range=0.5)
    model = transformers.BertModel(config).eval()
    planer.torch2planer(model, tmp_path / "bert", encoding(2, 5), frontend=frontend)
    net, inputs = planer.read_net(tmp_path / "bert"), encoding(3, 9)
    assert_same_results(net(**inputs), model(**inputs))
    assert_same_results(net(inputs), model(**inputs))


def test_a_returned_cache_gives_its_tensors(frontend):
    model, other = gpt2(), tokens(3, 7)
    net = planer.torch2planer(model, None, tokens(2, 4), frontend=frontend)
    assert_same_results(net(input_ids=other), model(other))


def test_a_cache_in_the_example_becomes_inputs_and_is_left_as_it_was(frontend):
    model = gpt2()
    example = {"input_ids": tokens(2, 3), CACHE: model(tokens(2, 5))[CACHE]}
    net = planer.torch2planer(model, None, example, frontend=frontend)
    assert example[CACHE].get_seq_length() == 5
    inputs = {"input_ids": tokens(3, 2), CACHE: model(tokens(3, 8))[CACHE]}
    assert_same_results(net(**inputs), model(**inputs))


def test_an_encoder_decoder_cache_goes_out_and_back_in(frontend):
    config = transformers.T5Config(**SMALL, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    model = transformers.T5ForConditionalGeneration(config).eval()

    def start(batch, source, target):
        return {"input_ids": tokens(batch, source), "decoder_input_ids": tokens(batch, target)}

    def resume(inputs, length):
        result = model(**inputs)
        encoded = transformers.modeling_outputs.BaseModelOutput(result.encoder_last_hidden_state)
        new = tokens(len(inputs["input_ids"]), length)
        return {"encoder_outputs": encoded, "decoder_input_ids": new, CACHE: result[CACHE]}

    first = planer.torch2planer(model, None, start(2, 6, 4), frontend=frontend)
    step = planer.torch2planer(model, None, resume(start(2, 6, 4), 3), frontend=frontend)
    inputs = start(3, 9, 2)
    ours, later = first(**inputs), resume(inputs, 2)
    assert_same_results(ours, model(**inputs))
    fed = {"encoder_outputs": ours["encoder_last_hidden_state"], CACHE: ours[CACHE]}
    assert_same_results(step(**later | fed), model(**later))


def t5():
    config = transformers.T5Config(
        vocab_size=30, d_model=16, d_kv=8, d_ff=8, num_layers=2, num_heads=2
    )
    return transformers.T5ForConditionalGeneration(config)


def whisper():
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    both = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()}
    options = {**SMALL, **both, "attn_implementation": "sdpa"}
    config = transformers.WhisperConfig(**options, d_model=16, init_std=0.3, pad_token_id=0)
    return transformers.WhisperForConditionalGeneration(config)


def bert_to_bert():
    config = transformers.BertConfig(**SMALL, **LAYERS, intermediate_size=8, initializer_range=0.3)
    config.num_hidden_layers = 1
    encoder = transformers.BertModel(config)
    config = copy.deepcopy(config)
    config.is_decoder = config.add_cross_attention = True
    decoder = transformers.BertLMHeadModel(config)
    return transformers.EncoderDecoderModel(encoder=encoder, decoder=decoder)


@pytest.mark.parametrize("build", [t5, whisper, bert_to_bert])
def test_an_encoder_decoder_starts_from_an_empty_cache(build):
    def start(batch, source, target):
        states = (torch.randn(batch, source, 16),)
        return {"encoder_outputs": states, "decoder_input_ids": tokens(batch, target)}

    model, example, inputs = build().eval(), start(2, 6, 3), start(1, 9, 2)
    net = convert(model, {**example, CACHE: model(**example)[CACHE]}, frontend="trace")
    empty = [np.zeros((1, 2, 0, 8), np.float32)] * (len(net.graph.inputs) - 2)
    ours, theirs = net(**inputs, **{CACHE: empty}), model(**inputs)
    assert_same_results(ours, theirs)
    inputs = start(1, 9, 1)  # a filled cache wins over other states, as in PyTorch
    ours = net(**inputs, **{CACHE: ours[CACHE]})
    assert_same_results(ours, model(**inputs, **{CACHE: theirs[CACHE]}))


@pytest.mark.parametrize("length", [1, 3])
def test_a_llama_with_its_default_attention_takes_a_prompt_and_then_single_tokens(length):
    sizes = {"hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=30, intermediate_size=8, num_hidden_layers=1, initializer_range=0.3, **sizes
    )
    model, text = transformers.LlamaForCausalLM(config).eval(), tokens(1, 7)
    net = convert(model, {"input_ids": tokens(1, length), CACHE: model(tokens(1, 5))[CACHE]})
    cache, expected = [np.zeros((1, 2, 0, 4), np.float32)] * 2, model(text).logits
    for part in slice(5), slice(5, 6), slice(6, 7):
        result = net(text[:, part], cache)
        assert_matches(result["logits"], expected[:, part], NETWORK)
        cache = result[CACHE]


def test_a_mask_brings_no_condition_and_is_padded_as_in_transformers():
    model, example = gpt2("sdpa"), encoding(2, 5)
    net = convert(model, {key: example[key] for key in ("input_ids", "attention_mask")})
    for length in 6, 4:
        inputs = {"input_ids": tokens(2, 6), "attention_mask": encoding(2, length).attention_mask}
        assert_same_results(net(**inputs), model(**inputs))


def test_a_cache_with_more_state_is_left_out_or_refused(frontend):
    model, x = windowed(), tokens(2, 3)
    with pytest.warns(ConversionWarning, match="DynamicCache.*leaves it out"):
        net = planer.torch2planer(model, None, x, frontend=frontend)
    assert net(x)[CACHE] is None
    assert_matches(net(x)["logits"], model(x).logits, NETWORK)
    with pytest.raises(UnsupportedError, match=f"argument {CACHE} is a DynamicCache whose state"):
        planer.torch2planer(model, None, {"input_ids": x, CACHE: model(x)[CACHE]})


def test_an_empty_cache_stays_empty_and_is_mentioned():
    model, cache, x = gpt2(), transformers.DynamicCache(), tokens(1, 6)
    with pytest.warns(ConversionWarning, match="always starts from an empty"):
        net = planer.torch2planer(model, None, {"input_ids": tokens(2, 3), CACHE: cache})
    assert cache.get_seq_length() == 0
    assert_same_results(net(x, cache), model(x))
    with pytest.raises(InputError, match="must hold 0 arrays"):
        net(x, model(x)[CACHE])


class Shifted(nn.Module):
    def forward(self, x, batch):
        return x - batch.shift


def test_tensors_in_a_mapping_are_inputs(frontend):
    x, shift = torch.randn(2, 2, 3)
    batch = transformers.BatchEncoding({"shift": shift})
    net = planer.torch2planer(Shifted(), None, (x, batch), frontend=frontend)
    np.testing.assert_array_equal(net(shift, batch=x), shift - x)
    assert batch["shift"] is shift
