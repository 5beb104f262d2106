"""Each way to run a model, beside what one would write by hand for ONNX Runtime and Pillow.

    python benchmarks/speed_interfaces.py [WORD ...]

The words choose the rows whose names hold them. Every figure comes from processes of its own, which
take turns, and the results of both sides must agree. The models are those of `speed.py`.
"""

import os
import sys
import time

import numpy as np

FOLDER = os.path.join(os.path.dirname(os.path.abspath(__file__)), "..", "build", "bench")
FILES = os.path.join(FOLDER, "pictures")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
TURNS, SECONDS, ERROR_LIMIT = 3, 0.3, 3e-4
# For each row: the interface, the model, and a file or the shape of an array.
ROWS = {
    "net, ResNet18 at 32x32": ("net", "resnet18", (1, 3, 32, 32)),
    "net, ResNet18 on a batch of 24": ("net", "resnet18", (24, 3, 160, 200)),
    "session, MobileNet v1 at 40x56": ("session", "mobilenet_v1", (1, 3, 40, 56)),
    "session, MobileNet v1 at 900x1200": ("session", "mobilenet_v1", (1, 3, 900, 1200)),
    "tiles, 3-D U-Net at 16x32x24": ("tiles", "unet3d", (1, 1, 16, 32, 24)),
    "tiles, 3-D U-Net at 16x240x160": ("tiles", "unet3d", (1, 1, 16, 240, 160)),
    "predict, ResNet18 on a small photo": ("predict", "resnet18", "small.jpg"),
    "predict, ResNet18 on 12 megapixels": ("predict", "resnet18", "large.jpg"),
    "predict, U-Net on 64x64 in 16 bits": ("predict", "unet", "small.png"),
    "predict, U-Net on 512x512 in 16 bits": ("predict", "unet", "large.png"),
    "command, ResNet18 on a small photo": ("command", "resnet18", "small.jpg"),
    "command, ResNet18 on 60 photos": ("command", "resnet18", "photos"),
    "command, U-Net on 512x512 in 16 bits": ("command", "unet", "large.png"),
}


def write_files() -> None:
    import skimage.data
    from PIL import Image

    import planer

    os.makedirs(f"{FILES}/photos", exist_ok=True)
    photo = Image.fromarray(skimage.data.chelsea())
    photo.save(f"{FILES}/small.jpg")
    photo.resize((4000, 3000)).save(f"{FILES}/large.jpg")
    for n in range(60):
        photo.resize((480 + 3 * n, 375)).save(f"{FILES}/photos/{n:02}.jpg")
    grey = skimage.data.camera().astype(np.uint16) * 16
    Image.fromarray(grey[::8, ::8]).save(f"{FILES}/small.png")
    Image.fromarray(grey).save(f"{FILES}/large.png")
    recipes = {
        "resnet18": {"resize": 256, "crop": 224, "normalize": "imagenet"},
        "unet": {"normalize": "percentile"},
    }
    for name, recipe in recipes.items():
        net = planer.read_net(f"{FOLDER}/{name}")
        planer.set_recipe(net, **recipe)
        for stage in net.meta["recipe"]["inputs"][0]["stages"]:
            stage |= {"rounded": True} if stage["kind"] == "resize" else {}  # as timm's recipes do
        net.save(f"{FILES}/{name}.planer")


def prepared(path: str) -> np.ndarray:
    from PIL import Image

    picture = Image.open(path)
    if picture.mode != "RGB":
        x = np.asarray(picture, np.float32)
        low, high = np.percentile(x, (1, 99.8)).astype(np.float32)
        return ((x - low) / (high - low))[None, None]
    width, height = (side * 256 // min(picture.size) for side in picture.size)
    x = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    top, left = round((height - 224) / 2), round((width - 224) / 2)
    x = (x[top : top + 224, left : left + 224] / np.float32(255) - MEAN) / DEVIATION
    return x.transpose(2, 0, 1)[None].copy()


def by_hand(interface: str, model: str, given):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(f"{FOLDER}/{model}.free.onnx", options)
    return lambda x=given: session.run(None, {"x": prepared(x) if isinstance(x, str) else x})[0]


def with_planer(interface: str, model: str, given):
    import planer

    net = planer.read_net(f"{FILES if interface == 'predict' else FOLDER}/{model}")
    if interface == "session":
        session = planer.InferenceSession(net)
        return lambda: session.run(None, {"x": given})[0]
    if interface == "tiles":
        return lambda: planer.run_tiled(net, given, tile=128)
    return lambda: net(given) if interface == "net" else planer.predict(net, given)


def work(side: str, row: str, output: str) -> None:
    """Write results into the folder `output`, and print the time of a call unless it is timed."""
    interface, model, given = ROWS[row]
    is_file = isinstance(given, str)
    given = f"{FILES}/{given}" if is_file else np.random.default_rng(0).random(given, np.float32)
    run = globals()[side](interface, model, given)
    if interface == "command":
        paths = [each.path for each in os.scandir(given)] if os.path.isdir(given) else [given]
        for path in paths:
            np.save(f"{output}/{os.path.basename(path)[:-4]}", run(path))
        return
    np.save(f"{output}/result", run())
    times: list[float] = []
    while sum(times) < SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    print(np.median(times))


def measure(row: str) -> tuple[float, float, float]:
    """The median seconds by hand and with Planer, and the error."""
    import subprocess
    import tempfile

    interface, model, given = ROWS[row]
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
        commands = [[__file__, "by_hand", row, theirs], [__file__, "with_planer", row, ours]]
        if interface == "command":
            paths = f"{FILES}/{model}.planer", f"{FILES}/{given}"
            commands[1] = ["-m", "planer", "run", *paths, "-q", "--format", "npy", "-o", ours]
        times = []
        for command in commands * TURNS:
            start = time.perf_counter()
            said = subprocess.check_output([sys.executable, *command])
            times.append(float(said or time.perf_counter() - start))
        pairs = [[np.load(f"{f}/{name}") for f in (ours, theirs)] for name in os.listdir(theirs)]
    error = max(abs(y - true).max() / abs(true).max() for y, true in pairs)
    return np.median(times[::2]), np.median(times[1::2]), error


def main(words: list[str]) -> None:
    from pathlib import Path

    from speed import prepare

    for model in {model for _, model, _ in ROWS.values()}:
        prepare(model, [], Path(FOLDER))
    if not os.path.exists(f"{FILES}/unet.planer"):
        write_files()
    print("| Call | ONNX Runtime, ms | Planer | Planer's error |\n|---|---|---|---|")
    wrong = []
    for row in [row for row in ROWS if not words or any(word in row for word in words)]:
        theirs, ours, error = measure(row)
        print(f"| {row} | {theirs * 1e3:.1f} | {ours / theirs:.2f} | {error:.0e} |", flush=True)
        wrong += [row] * (not error <= ERROR_LIMIT)
    if wrong:
        sys.exit(f"the error is above {ERROR_LIMIT}: {'; '.join(wrong)}")


if __name__ == "__main__":
    if sys.argv[1:2] in (["by_hand"], ["with_planer"]):
        work(*sys.argv[1:])
    else:
        main(sys.argv[1:])
