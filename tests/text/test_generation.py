"""`planer convert hf:` and `planer.generate` on tiny seeded models, against transformers."""

import collections
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import planer
from planer_core import InputError
from support.models.text_models import WORDS, continuation, converted, saved, write_json

pytestmark = pytest.mark.slow

PROMPTS = "the", "the cell divides , and a nucleus grows . light shows dark spots"
HELLO = [{"role": "user", "content": "the cell"}]
WINDOW = {"sliding_window": 20}  # longer than any text of the conversion
HYBRID = {"num_hidden_layers": 2, "full_attn_idxs": [1]}
LONG_ROTATION = {"rope_type": "longrope", "short_factor": [1.5] * 4, "long_factor": [4.0] * 4}
DECODERS = {"gpt2": {}, "mixtral": WINDOW, "lfm2": HYBRID}
ENCODER_DECODERS = {"t5": {"tie_word_embeddings": False, "decoder_start_token_id": 0}}
if os.environ.get("PLANER_TEST_THOROUGH"):
    DECODERS |= {
        **{key: {} for key in ("qwen3", "gemma", "phi", "gpt_neox", "opt", "bloom")},
        **{key: {} for key in ("olmo2", "granite", "stablelm", "smollm3", "gpt_bigcode", "falcon")},
        **dict.fromkeys(("mistral", "gemma2", "gemma3_text", "starcoder2"), WINDOW),
        "phi3": {"rope_parameters": LONG_ROTATION, "original_max_position_embeddings": 48},
        "gptj": {"rotary_dim": 4},
        "gpt_neo": {
            "num_layers": 2,
            "attention_types": [[["global", "local"], 1]],
            "window_size": 20,
        },
        "mamba": {},
        "qwen2": {"max_position_embeddings": 96},  # its tokenizer spells each letter
        "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2},
    }
    ENCODER_DECODERS |= {key: {} for key in ("mbart", "pegasus", "m2m_100", "blenderbot")}


def text(net, prompt, count=12, **options):
    return "".join(planer.generate(net, prompt, count, **options))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    model, vocabulary = saved(folder, "llama", "ForCausalLM", num_hidden_layers=2)
    return converted(folder), model, vocabulary, folder / "model.planer"


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bart")
    own = {"num_beams": 3, "no_repeat_ngram_size": 2, "forced_bos_token_id": 1, "min_length": 5}
    model, vocabulary = saved(folder, "bart", "ForSeq2SeqLM", generation=own)
    return converted(folder), model, vocabulary


@pytest.mark.parametrize("kind", [*DECODERS, *ENCODER_DECODERS])
def test_greedy_text_is_that_of_transformers(kind, tmp_path, capsys):
    head = "ForCausalLM" if kind in DECODERS else "ForSeq2SeqLM"
    own = {"min_new_tokens": 30, "repetition_penalty": 1.5}
    changes = (DECODERS | ENCODER_DECODERS)[kind]
    model, _ = saved(tmp_path, kind, head, generation=own, **changes)
    vocabulary = transformers.AutoTokenizer.from_pretrained(
        tmp_path
    )  # Qwen2 has a class of its own
    net = converted(tmp_path)
    # M2M100 lengthens its table of positions when it must, and the net says that it cannot.
    assert ("warning" in capsys.readouterr().err) == (kind == "m2m_100")
    for prompt in PROMPTS:
        expected = continuation(model, vocabulary, prompt, 30)
        assert expected and text(net, prompt, 30, temperature=0) == expected


def test_marian_with_its_sentencepiece_tokenizer(tmp_path):
    import sentencepiece

    with (tmp_path / "pieces.spm").open("wb") as file:
        options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
        lines = iter(WORDS.split() * 3)
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=lines, model_writer=file, **options
        )
    splitter = sentencepiece.SentencePieceProcessor(str(tmp_path / "pieces.spm"))
    own = sorted(map(splitter.id_to_piece, range(3, len(splitter))))
    names = ["<pad>", "<unk>", "</s>", ">>fr<<", "▁cellule", *own]
    write_json(tmp_path / "words.json", {name: n for n, name in enumerate(names)})
    files = (str(tmp_path / name) for name in ("pieces.spm", "pieces.spm", "words.json"))
    vocabulary = transformers.MarianTokenizer(*files)
    model, _ = saved(tmp_path, "marian", "ForSeq2SeqLM", vocabulary, decoder_vocab_size=len(names))
    net = converted(tmp_path)
    for prompt in *PROMPTS, ">>fr<< the  cellule ﬁts 中 ":
        assert text(net, prompt).strip() == continuation(model, vocabulary, prompt, 12) != ""


@pytest.mark.parametrize(
    "own",
    [
        {},
        {"num_beams": 1},
        {"num_beams": 4, "length_penalty": 2.0, "early_stopping": True},
        {"length_penalty": 0.5, "early_stopping": "never", "encoder_no_repeat_ngram_size": 1},
        {"num_beams": 1, "bad_words_ids": [[5], [9, 7]], "suppress_tokens": list(range(20, 35))},
    ],
)
def test_the_models_own_settings_apply(bart, own, monkeypatch):
    net, model, vocabulary = bart
    monkeypatch.setitem(net.meta["text"], "generation", net.meta["text"]["generation"] | own)
    for prompt in PROMPTS:
        assert text(net, prompt, 20) == continuation(model, vocabulary, prompt, 20, **own)
    greedy = continuation(model, vocabulary, prompt, 20, **own | {"num_beams": 1})
    assert text(net, prompt, 20, temperature=0) == greedy


def test_a_file_holds_each_weight_once(bart, tmp_path):
    net, model, _ = bart
    net.save(tmp_path / "net")
    stored = np.load(tmp_path / "net.npy").size
    assert 0.9 < stored / sum(weight.numel() for weight in model.parameters()) < 1.05


def test_messages_go_through_the_chat_template(llama):
    net, model, vocabulary, _ = llama
    prompt = vocabulary.apply_chat_template(HELLO, add_generation_prompt=True, return_tensors="pt")
    [tokens] = model.generate(**prompt, max_new_tokens=12)
    expected = vocabulary.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    assert text(net, HELLO) == planer.predict(net, HELLO, max_tokens=12) == expected != ""
    assert planer.predict(net, "the cell", chat=True, max_tokens=12) == expected


@pytest.mark.parametrize("options", [{"temperature": 2.0}, {"top_k": 3}, {"top_p": 0.7}])
def test_draws_follow_the_distribution_of_transformers(llama, options):
    net, model, vocabulary, _ = llama
    prompt, chances = vocabulary("the", return_tensors="pt")["input_ids"], collections.Counter()
    asked = {"top_k": 0, "do_sample": True, "output_scores": True, "max_new_tokens": 1} | options
    [scores] = model.generate(prompt, return_dict_in_generate=True, **asked).scores
    for token, chance in enumerate(torch.softmax(scores[0], 0).tolist()):
        chances[vocabulary.decode([*prompt[0], token], True).removeprefix("the")] += chance
    drawn = collections.Counter(text(net, "the", 1, seed=n, **options) for n in range(300))
    assert len(drawn) > 1 and all(chances[word] for word in drawn)
    assert max(abs(drawn[word] / 300 - chances[word]) for word in chances) < 0.08
    assert text(net, "the", seed=np.int64(1), **options) == text(net, "the", seed=1, **options)


def test_the_text_ends_before_a_stop(llama):
    whole = text(llama[0], PROMPTS[1])
    stop = whole[8:15]
    assert text(llama[0], PROMPTS[1], stop=[stop, "never"]) == whole[: whole.index(stop)]


def test_two_texts_can_be_generated_in_turns_with_long_prompts_in_parts(llama, monkeypatch):
    expected = [list(planer.generate(llama[0], prompt, 8)) for prompt in PROMPTS]
    monkeypatch.setattr("planer_text._steps._PROMPT_PART", 4)
    both = zip(*(planer.generate(llama[0], prompt, 8) for prompt in PROMPTS), strict=False)
    assert list(both) == list(zip(*expected, strict=False)) != []


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        ("the " * 70, {}, "has 72 tokens, and the model's context is 64"),
        ("the" * 10**4, {}, "30,000 characters"),
        ("the", {"max_tokens": 63}, "at most 62"),
        ("the", {"temperature": -1}, "temperature"),
        ("the", {"top_p": float("nan")}, "top_p"),
        ("the", {"stop": ""}, "not empty"),
        ("the", {"beams": 2, "top_k": 3}, "draws nothing"),
        ("\ud800", {}, "not valid Unicode"),
        (["the", "cell"], {}, "a prompt is a string, or a list"),
        ([], {}, "a prompt is a string, or a list"),
        (None, {}, "expected a text"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_call_is_refused_at_once(llama, prompt, options, message):
    with pytest.raises(InputError, match=message):
        planer.generate(llama[0], prompt, **options)


def test_an_empty_prompt_starts_from_the_first_token(llama):
    assert text(llama[0], "") == continuation(*llama[1:3], "", 12)
    assert text(llama[0], "the", 0) == ""


def test_the_command_streams_and_writes(llama, cli, refused):
    net, *_, path = llama
    expected = text(net, "the cell", 5)
    assert cli(f"run {path} the cell --max-tokens 5").out == expected + "\n"
    Path("prompt.txt").write_text("the cell", "utf-16")
    cli(f"run {path} --file prompt.txt --max-tokens 5 -o found.json")
    assert json.loads(Path("found.json").read_bytes())[0]["text"] == expected
    refused(f"run {path} --file prompt.txt -o prompt.txt", "prompt.txt")


def test_the_example_runs_without_torch(llama):
    net, *_, path = llama
    example = Path(__file__).parents[2] / "examples" / "generate.py"
    barred = "import sys; sys.modules.update(torch=None, transformers=None); del sys.argv[0]"
    code = f"{barred}; exec(open(sys.argv[0]).read())"
    command = sys.executable, "-X", "utf8", "-c", code, example, path, "the cell"
    assert subprocess.check_output(command, encoding="utf-8") == text(net, HELLO, None) + "\n"


def test_a_model_without_a_task_is_refused(tmp_path, refused, capsys):
    saved(tmp_path / "tagger", "bert", "ForTokenClassification")
    capsys.readouterr()
    refused("convert hf:tagger -o model.planer", "no task for BertForTokenClassification")
