"""From a NIfTI scan to a NIfTI result, against nibabel and MONAI's `sliding_window_inference`.

    python benchmarks/vision/volumes.py [--time]

The model is MONAI's U-Net with seeded weights, whose instance norms make each window differ. The
scans have a slope, an intercept and a tilted affine. The exit status is 1 if anything differs.

`--time` gives the seconds from file to file for a larger scan, with PyTorch on the other side.
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import torch
from monai.inferers import sliding_window_inference
from monai.networks.nets import UNet

import planer

LIMIT, AGREEMENT = 3e-4, 0.9999
AFFINE = np.array([[0, -0.9, 0.1, 90], [0.8, 0, 0, -126], [0, 0.2, 2.5, -72], [0, 0, 0, 1]])
# The scan's sides, the window, the overlap as MONAI states it, and the blend.
CASES = [
    ((70, 53, 41), (32, 32, 32), 0.25, "gaussian"),
    ((61, 45, 19), (32, 24, 32), 0.5, "gaussian"),
    ((33, 64, 50), (24, 32, 16), 0.25, "constant"),
    ((20, 21, 22), (32, 32, 32), 0.25, "gaussian"),
]
LARGE = (192, 170, 110), (96, 96, 96), 0.25, "gaussian"


def save_scan(path, sides):
    stored = np.random.default_rng(0).integers(0, 3000, sides, np.int16)
    scan = nibabel.Nifti1Image(stored, AFFINE)
    scan.header.set_slope_inter(0.5, -1024)
    scan.to_filename(path)


def with_planer(net, source, out, window, overlap, blend, **options):
    shared = [side - int(side * (1 - overlap)) for side in window]
    planer.predict(net, source, out=out, window=window, overlap=shared, blend=blend, **options)


@torch.no_grad()
def with_monai(model, source, out, window, overlap, blend):
    scan = nibabel.load(source)
    x = torch.from_numpy(scan.get_fdata(dtype=np.float32))[None, None]
    logits = sliding_window_inference(x, window, 1, model, overlap, blend)[0].numpy()
    nibabel.Nifti1Image(logits.argmax(0).astype(np.uint8), scan.affine).to_filename(out)
    return np.moveaxis(logits, 0, -1)


def main(folder):
    torch.manual_seed(0)
    model = UNet(3, 1, 3, (16, 32, 64), (2, 2), num_res_units=2).eval()
    net = planer.torch2planer(model, folder / "net", torch.randn(1, 1, 32, 32, 32))
    scan, ours, theirs = (folder / f"{name}.nii.gz" for name in ("scan", "ours", "theirs"))
    if "--time" in sys.argv:
        save_scan(scan, LARGE[0])
        calls = (
            partial(with_planer, net, scan, ours, *LARGE[1:], apply="argmax"),
            partial(with_monai, model, scan, theirs, *LARGE[1:]),
        )
        times = [min(timeit.repeat(call, number=1, repeat=2)) for call in calls]
        print("{}: {:.2f} s against {:.2f}".format(LARGE, *times))
        return 0
    failed = False
    for sides, *case in CASES:
        save_scan(scan, sides)
        logits = with_monai(model, scan, theirs, *case)
        with_planer(net, scan, ours, *case)
        error = np.abs(nibabel.load(ours).get_fdata() - logits).max() / np.abs(logits).max()
        with_planer(net, scan, ours, *case, apply="argmax")
        labels, wanted = nibabel.load(ours), nibabel.load(theirs)
        same = (labels.get_fdata() == wanted.get_fdata()).mean()
        is_placed = np.allclose(labels.affine, wanted.affine)
        print(sides, *case, f"error {error:.1e}, {same:.3%} of labels, same affine: {is_placed}")
        failed |= not (error <= LIMIT and same >= AGREEMENT and is_placed)
    return int(failed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
