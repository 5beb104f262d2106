"""The measured networks, at small sizes. `benchmarks/conversion_time.py` runs them in full."""

import pytest

import reference_models
from planer import read_net
from support.accuracy import NETWORK
from support.conversion import assert_same, convert

OTHER_SIZES = {"esrgan": (9, 7), "yolov3": (32, 96)}


@pytest.mark.parametrize(
    ("name", "frontend"),
    [(name, "trace") for name in ("resnet18", "mobilenet_v1", "hed", "craft", "esrgan", "yolov3")]
    + [("unet", "export")],
)
def test_one_file_serves_other_sizes(name, frontend, tmp_path, monkeypatch):
    make, (_, channels, _, _) = reference_models.MODELS[name]
    side = 8 if name == "esrgan" else 64
    monkeypatch.setitem(reference_models.MODELS, name, (make, (2, channels, side, side)))
    model, example = reference_models.build(name)
    convert(model, example[:1], tmp_path / name, frontend=frontend, verify=False)
    other = (2, channels, *OTHER_SIZES.get(name, (37, 51)))
    assert_same(read_net(tmp_path / name), model, other, limit=NETWORK)
