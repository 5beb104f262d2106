"""Whether a trained ResNet50 and MiniLM keep their budgets on inputs that were no examples.

The references are PyTorch and ONNX Runtime. The saved files run with and without planer-native.
"""

import argparse
import inspect
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import PIL.Image
import skimage.data

import planer
from planer_tools._cli import main as command

BUDGETS = 1e-3, 3e-2
PHOTOS = Path(skimage.data.__file__).parent
EXAMPLE_PHOTOS = ["astronaut.png", "coffee.png", "ihc.png", "camera.png", "brick.png", "retina.jpg"]
UNSEEN_PHOTOS = [
    "chelsea.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "hubble_deep_field.jpg",
    "coins.png",
    "grass.png",
    "gravel.png",
    "clock_motion.png",
    "moon.png",
    "page.png",
]


def views(name: str) -> list[PIL.Image.Image]:
    """A photo, and a part of it."""
    photo = PIL.Image.open(PHOTOS / name).convert("RGB")
    return [photo, photo.crop((0, photo.height // 3, photo.width * 2 // 3, photo.height))]


def resnet50(folder: Path):
    """What writes its file for a budget, and pairs of unseen inputs and exact results."""
    import timm
    import torch

    (photos := folder / "photos").mkdir()
    for number, view in enumerate(view for name in EXAMPLE_PHOTOS for view in views(name)):
        view.save(photos / f"{number:02}.png")
    model = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        inputs = [prepare(view)[None] for name in UNSEEN_PHOTOS for view in views(name)]
        unseen = [((x.numpy(),), model(x).numpy()) for x in inputs]
    exact, fast = str(folder / "exact.planer"), str(folder / "fast.planer")
    assert command(["convert", "timm:resnet50.a1_in1k", "-q", "-o", exact]) == 0

    def quantized(budget: float) -> str:
        options = ["--max-error", str(budget), "--example", str(photos), "-q", "-o", fast]
        assert command(["convert", exact, *options]) == 0
        return fast

    return quantized, unseen


def sentences(module) -> list[str]:
    """The first paragraph of each docstring."""
    texts = (inspect.getdoc(item) or "" for _, item in inspect.getmembers(module, callable))
    return [text for text in dict.fromkeys(t.split("\n\n")[0] for t in texts) if len(text) > 20]


def minilm(folder: Path):
    import onnxruntime
    import tokenizers
    from huggingface_hub import hf_hub_download

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    vocabulary = hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    tokenizer, session = (
        tokenizers.Tokenizer.from_file(vocabulary),
        onnxruntime.InferenceSession(path),
    )
    tokenizer.no_padding()

    def feeds(text: str) -> dict[str, np.ndarray]:
        ids = np.array([tokenizer.encode(text).ids])
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}

    def quantized(budget: float) -> Path:
        examples = list(map(feeds, sentences(inspect)[::4][:16]))
        net = planer.quantize(planer.read_net(path), examples, budget, quiet=True)
        net.save(folder / "fast.planer")
        return folder / "fast.planer"

    unseen = map(feeds, sentences(skimage.data) + sentences(PIL.Image))
    return quantized, [((each,), session.run(None, each)[0]) for each in unseen]


def errors(path, unseen, *optimizers_off: str) -> list[float]:
    previous, net = planer.optimizers_off(*optimizers_off), planer.read_net(path)
    found = [float(np.abs(net(*x) - y).max() / np.abs(y).max()) for x, y in unseen]
    planer.optimizers_off(*previous)
    return found


def main() -> None:
    models = {"resnet50": resnet50, "minilm": minilm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=models)
    print("| Model | Budget | Search, s | int8, int16 | MB | Unseen | Median | Worst | In NumPy |")
    print("|---" * 9 + "|")
    holds = True
    for name in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as folder:
            quantized, unseen = models[name](Path(folder))
            for budget in BUDGETS:
                start, path = time.perf_counter(), quantized(budget)
                seconds = time.perf_counter() - start
                bits = [getattr(x, "bits", 32) for x in planer.read_net(path).layers.values()]
                native, in_numpy = errors(path, unseen), errors(path, unseen, "native")
                holds &= bool(np.max(native + in_numpy) <= budget) and min(bits) < 32
                print(
                    f"| {name} | {budget:.0e} | {seconds:.0f} | {bits.count(8)}, {bits.count(16)} "
                    f"| {Path(path).stat().st_size / 1e6:.0f} | {len(unseen)} "
                    f"| {np.median(native):.1e} | {max(native):.1e} | {max(in_numpy):.1e} |",
                    flush=True,
                )
    sys.exit(0 if holds else "a net is beyond its budget, or has no layer in integers")


if __name__ == "__main__":
    main()
