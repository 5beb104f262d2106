"""Pins a release's quantised nets: run this with that release installed.

PYTHONPATH=tests python tests/released/make_quantized.py 0.1.0
"""

import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

import planer
from support.models.integer_spellings import SPELLINGS, spelled

if __name__ == "__main__":
    path = Path(__file__).parent / "fixtures" / f"{sys.argv[1]}.quantized.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in SPELLINGS:
            model, inputs = spelled(name)
            net = planer.InferenceSession(model.SerializeToString()).net
            with tempfile.TemporaryDirectory() as folder:
                net.save(f"{folder}/{name}")
                np.save(f"{folder}/{name}.result.npy", net(inputs["x"]))
                for file in Path(folder).iterdir():
                    archive.write(file, file.name)
