"""Continue a text with distilgpt2, by greedy generation with its keys and values fed back.

    python examples/generate.py "The microscope showed"

The model is downloaded from huggingface.co, unless --checkpoint names a folder.
"""

from __future__ import annotations

import argparse
import inspect

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, GPT2Model

import planer

# Newer releases of transformers have renamed this argument, and the result of the same name.
CACHE = "cache" if "cache" in inspect.signature(GPT2Model.forward).parameters else "past_key_values"


def convert(model: torch.nn.Module, name: str) -> tuple[planer.Net, list[np.ndarray]]:
    """The net for one step, and the keys and values to start from, which have length 0."""
    tokens = torch.arange(10).reshape(2, 5)
    with torch.no_grad():
        cache = model(tokens, **{CACHE: DynamicCache()})[CACHE]
    planer.torch2planer(model, name, {"input_ids": tokens[:, :3], CACHE: cache})
    held = [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]
    return planer.read_net(name), [tensor[:1, :, :0].numpy() for tensor in held]


def generate(net: planer.Net, cache: list, prompt: list[int], count: int, end: int) -> list[int]:
    """The prompt and the `count` tokens that follow it, or fewer if the text ends."""
    tokens, new = list(prompt), prompt
    for _ in range(count):
        result = net(input_ids=[new], **{CACHE: cache})
        cache, new = result[CACHE], [int(result["logits"][0, -1].argmax())]
        tokens += new
        if new == [end]:
            break
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=20, help="how many to add")
    parser.add_argument("--checkpoint", default="distilbert/distilgpt2")
    parser.add_argument("--model", default="generate", help="the name to save the net under")
    options = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(options.checkpoint)
    prompt = tokenizer(options.text)["input_ids"] or [tokenizer.eos_token_id]
    model = AutoModelForCausalLM.from_pretrained(options.checkpoint).float()
    limit = model.config.max_position_embeddings
    if len(prompt) + options.tokens > limit:
        parser.error(f"the text and the new tokens may be {limit} tokens together")
    net, cache = convert(model, options.model)
    print(tokenizer.decode(generate(net, cache, prompt, options.tokens, tokenizer.eos_token_id)))


if __name__ == "__main__":
    main()
