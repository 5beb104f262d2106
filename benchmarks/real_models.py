"""Converts small models from other people's packages, and runs them at other sizes.

    python benchmarks/real_models.py [NAME ...] [--frontend auto|trace|export] [--conditions]

It needs einops, monai, spandrel, transformers and ultralytics, and downloads nothing: the weights
are random. Each model is called once before it is converted, as a user would, which fills its
caches. The exit status is 1 if a net refuses one of the other shapes, or misses the error limit.
"""

from __future__ import annotations

import argparse
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from planer import PlanerError, torch2planer
from planer_torch import ConversionWarning, conversion_report

ERROR_LIMIT = 3e-4
VOCABULARY = 100


def images(shape):
    return (torch.rand(shape),)


def tokens(shape):
    return (torch.randint(VOCABULARY, shape),)


def padded_tokens(shape):
    mask = torch.ones(shape, dtype=torch.int64)
    mask[1:, shape[1] // 2 + 1 :] = 0
    return *tokens(shape), mask


class Case(NamedTuple):
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    others: list[tuple[int, ...]]
    inputs: Callable = images


def swinir():
    from spandrel.architectures.SwinIR import SwinIR

    sizes = {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 8}
    return SwinIR(img_size=64, upscale=2, upsampler="pixelshuffledirect", **sizes)


def hat():
    from spandrel.architectures.HAT import HAT

    sizes = {"embed_dim": 12, "depths": [2], "num_heads": [2], "window_size": 8}
    return HAT(img_size=64, upscale=2, upsampler="pixelshuffle", squeeze_factor=4, **sizes)


def swin_unetr(dimensions):
    from monai.networks.nets import SwinUNETR

    return SwinUNETR(1, 2, feature_size=12, spatial_dims=dimensions)


def yolov8():
    from ultralytics.nn.tasks import DetectionModel

    return DetectionModel("yolov8n.yaml", verbose=False)


class Text(nn.Module):
    """A language model's first result."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask=None):
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False)[0]


def bert():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    return Text(BertModel(BertConfig(vocab_size=VOCABULARY, intermediate_size=32, **sizes)))


def gpt2():
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"vocab_size": VOCABULARY, "n_embd": 16, "n_layer": 2, "n_head": 2}
    return Text(GPT2LMHeadModel(GPT2Config(bos_token_id=0, eos_token_id=0, **sizes)))


PICTURES = [(1, 3, 37, 50), (2, 3, 16, 40), (1, 3, 64, 64), (3, 3, 24, 21)]
LENGTHS = [(1, 1), (3, 1), (1, 2), (2, 13)]
CASES = {
    "swinir": Case(swinir, (1, 3, 24, 24), PICTURES),
    "hat": Case(hat, (1, 3, 24, 24), PICTURES),
    # Below 128, SwinUNETR's last stage shrinks its windows and stops shifting them. That is another
    # computation, so a net takes the sizes on its example's side.
    "swin_unetr": Case(
        lambda: swin_unetr(2), (1, 1, 128, 128), [(2, 1, 192, 160), (1, 1, 224, 224)]
    ),
    "swin_unetr_3d": Case(lambda: swin_unetr(3), (1, 1, 64, 64, 64), [(2, 1, 64, 96, 64)]),
    "yolov8": Case(yolov8, (1, 3, 64, 64), [(2, 3, 96, 160), (1, 3, 64, 32)]),
    "bert": Case(bert, (1, 7), LENGTHS, tokens),
    "bert_masked": Case(bert, (2, 7), LENGTHS, padded_tokens),
    "gpt2": Case(gpt2, (1, 7), LENGTHS, tokens),
    "gpt2_masked": Case(gpt2, (2, 7), LENGTHS, padded_tokens),
}


def error(net, model, inputs) -> float:
    found = []
    results = tree_leaves(net(*[tensor.numpy() for tensor in inputs]))
    for ours, theirs in zip(results, tree_leaves(model(*inputs)), strict=True):
        assert ours.shape == theirs.shape
        found.append((torch.from_numpy(ours) - theirs).abs().max() / theirs.abs().max())
    return float(torch.stack(found).max())


def check(name: str, options: dict[str, str], show_conditions: bool) -> bool:
    torch.manual_seed(0)
    case = CASES[name]
    model, example = case.build().eval(), case.inputs(case.shape)
    model(*example)
    start = time.process_time()
    try:
        net = torch2planer(model, None, example, **options)
    except PlanerError as failure:
        print(f"{name}: not converted: {failure}")
        return False
    print(f"{name}: converted at {case.shape} in {time.process_time() - start:.1f} CPU seconds")
    if show_conditions:
        print(*[f"  condition: {text}" for text in conversion_report(net).conditions], sep="\n")
    good = True
    for shape in case.others:
        try:
            found = error(net, model, case.inputs(shape))
        except PlanerError as failure:
            print(f"  {shape}: refused: {failure}", flush=True)
            good = False
        else:
            print(f"  {shape}: error {found:.1e}", flush=True)
            good &= found <= ERROR_LIMIT
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    parser.add_argument("--frontend", choices=("auto", "trace", "export"))
    parser.add_argument("--conditions", action="store_true", help="list what each net checks")
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in CASES]:
        parser.error(f"no model is called {unknown[0]}")
    options = {"frontend": args.frontend} if args.frontend else {}
    warnings.simplefilter("ignore", ConversionWarning)
    with torch.no_grad():
        results = [check(name, options, args.conditions) for name in args.names or CASES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    raise SystemExit(main())
