"""Embedders, rerankers and classifiers with tiny seeded weights, against transformers."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import planer
from planer_core import InputError
from planer_tools.testing import check_task
from support.accuracy import NETWORK, assert_matches
from support.models.text_models import WORDS, converted, saved, tokenizer, write_json

pytestmark = pytest.mark.slow

TEXTS = ["the cell", WORDS, "", "yes", "light shows dark spots in it", f"{WORDS} {WORDS}"]
POOLS = {
    "cls_token": lambda x: x[0],
    "max_tokens": lambda x: x.amax(0),
    "mean_tokens": lambda x: x.mean(0),
    "lasttoken": lambda x: x[-1],
}
EMBEDDERS, RERANKERS, CLASSIFIERS = ["xlm-roberta"], ["bert"], ["distilbert"]
if os.environ.get("PLANER_TEST_THOROUGH"):
    EMBEDDERS += ["bert", "mpnet", "modernbert", "qwen3", "albert", "t5"]
    RERANKERS += ["xlm-roberta"]
    CLASSIFIERS += ["roberta", "deberta-v2", "electra", "gpt2", "llama", "bart"]


def alone(model, vocabulary, *text, **options):
    with torch.no_grad():
        return model(**vocabulary(*text, return_tensors="pt", **options))[0][0]


def sentence_transformer(folder, kind):
    model, vocabulary = saved(folder, kind, "ForTextEncoding" if kind == "t5" else "")
    kinds, dense = ("Transformer", "Pooling", "Dense", "Normalize"), torch.nn.Linear(64, 5)
    modules = [{"type": f"sentence_transformers.models.{k}", "path": k} for k in kinds]
    write_json(folder / "modules.json", modules)
    write_json(folder / "Pooling/config.json", {f"pooling_mode_{name}": True for name in POOLS})
    write_json(folder / "Dense/config.json", {"in_features": 64, "out_features": 5})
    weights = {f"linear.{key}": weight for key, weight in dense.state_dict().items()}
    save_file(weights, folder / "Dense/model.safetensors")
    write_json(folder / "sentence_bert_config.json", {"max_seq_length": 30})
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "no "}})

    @torch.no_grad()
    def vector(text):
        states = alone(model, vocabulary, text, truncation=True, max_length=30)
        pooled = torch.tanh(dense(torch.cat([pool(states) for pool in POOLS.values()])))
        return (pooled / pooled.norm()).numpy()

    return converted(folder), vector, folder / "model.planer"


@pytest.fixture(scope="module", params=EMBEDDERS)
def embedder(request, tmp_path_factory):
    return sentence_transformer(tmp_path_factory.mktemp("embedder"), request.param)


def test_vectors_have_the_models_own_pooling_and_length(embedder):
    net, vector, _ = embedder
    assert_matches(planer.predict(net, TEXTS * 9), np.array([*map(vector, TEXTS)] * 9), NETWORK)
    assert_matches(check_task("sentences", net, "yes"), vector("yes"), NETWORK)
    assert_matches(planer.predict(net, "yes", prompt="query"), vector("no yes"), NETWORK)
    assert planer.predict(net, []).shape == (0, 5)
    with pytest.raises(InputError, match=r"text 5 has 39 tokens.*context is 30"):
        planer.predict(net, TEXTS, truncate=False)
    with pytest.raises(InputError, match="expected a text, and got None"):
        planer.predict(net, ["yes", None])
    with pytest.raises(InputError, match="reads whole texts"):
        planer.generate(net, "yes")


def test_the_command_embeds_the_lines_of_a_file(embedder, cli):
    net, vector, path = embedder
    Path("lines.txt").write_bytes("\ufeffnaïve cell\r\n\r\nyes\r\n".encode())
    cli(f"run {path} --file lines.txt -o vectors.npy")
    assert_matches(np.load("vectors.npy"), np.array([vector("naïve cell"), vector("yes")]), NETWORK)
    assert "--file reads it" in cli(f"run {path} lines.txt -o vectors.npy").err
    with pytest.raises(planer.PlanerError, match=r"lines\.txt"):
        planer.predict(net, Path("lines.txt"), out="lines.txt")


@pytest.mark.parametrize("kind", RERANKERS)
def test_a_reranker_scores_pairs(kind, tmp_path, cli):
    types = ["token_type_ids"] if kind == "bert" else []
    vocabulary = tokenizer(model_input_names=["input_ids", *types, "attention_mask"])
    own = {"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.Identity"}
    model, _ = saved(tmp_path, kind, "ForSequenceClassification", vocabulary, **own)
    net, texts = converted(tmp_path), ["yes", "light", WORDS]
    expected = torch.cat([alone(model, vocabulary, "cell", text) for text in texts]).numpy()
    assert_matches(planer.predict(net, [("cell", text) for text in texts]), expected, NETWORK)
    cli("run model.planer --query cell yes light -o scores.csv")
    with open("scores.csv", newline="") as file:
        rows = {row["file"]: float(row["score"]) for row in csv.DictReader(file)}
    assert rows == pytest.approx(dict(zip(texts[:2], expected, strict=False)), rel=1e-4)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_classifier_names_its_labels(kind, tmp_path):
    labels = {"id2label": dict(enumerate(["low", "middle", "high"]))}
    model, vocabulary = saved(
        tmp_path, kind, "ForSequenceClassification", tokenizer(True), **labels
    )
    net, texts = converted(tmp_path), TEXTS
    expected = torch.stack([alone(model, vocabulary, text) for text in texts]).softmax(1)
    found = planer.predict(net, texts)
    assert [row["label"] for row in found] == [
        labels["id2label"][n] for n in expected.argmax(1).tolist()
    ]
    scores = [row["score"] for row in planer.predict(net, texts, top=3)]
    assert scores == pytest.approx(expected.sort(descending=True)[0].ravel().tolist(), abs=1e-4)
    with pytest.raises(InputError, match="cut it with truncate=True"):
        planer.predict(net, ["the " * 70])
