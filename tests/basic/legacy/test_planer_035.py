"""Files that Planer 0.35 wrote, against ONNX Runtime on their sources."""

import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import planer
from support.accuracy import assert_matches
from support.models.onnx_models import noise, runtime

FIXTURES = Path(__file__).parents[2] / "onnx_import" / "fixtures"
SHAPES = {"image": [(1, 3, 9, 9), (2, 3, 14, 11)], "sequence": [(5, 2, 4), (8, 3, 4)]}


def unpacked(name, folder):
    with zipfile.ZipFile(FIXTURES / f"{name}.pla") as archive:
        archive.extractall(folder)
    return folder / f"{name}.json"


@pytest.mark.parametrize("form", ["archive", "pair", "converted"])
@pytest.mark.parametrize("name", SHAPES)
def test_matches_the_source(name, form, tmp_path):
    path = unpacked(name, tmp_path) if form == "pair" else FIXTURES / f"{name}.pla"
    if form == "converted":
        planer.read_net(path).save(path := tmp_path / "new")
    ours, reference = planer.InferenceSession(path), runtime(FIXTURES / f"{name}.onnx")
    names = [output.name for output in reference.get_outputs()]
    for shape in SHAPES[name]:
        feed = {"x": noise(*shape)}
        assert_matches(ours.run(names, feed), reference.run(names, feed))


def test_needs_no_onnx():
    script = "import sys; sys.modules['onnx'] = None; import planer; planer.read_net(sys.argv[1])"
    subprocess.run([sys.executable, "-c", script, FIXTURES / "image.pla"], check=True)


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.99])
def test_a_truncated_archive_is_refused(share, tmp_path):
    content = (FIXTURES / "image.pla").read_bytes()
    (tmp_path / "cut.pla").write_bytes(content[: int(len(content) * share)])
    with pytest.raises(planer.ModelError, match=r"cut\.pla.*truncated"):
        planer.read_net(tmp_path / "cut.pla")


def test_an_altered_or_foreign_archive_is_refused(tmp_path):
    content = bytearray((FIXTURES / "image.pla").read_bytes())
    content[-400] ^= 1  # among the weights
    (tmp_path / "altered.pla").write_bytes(content)
    with pytest.raises(planer.ModelError, match="damaged"):
        planer.read_net(tmp_path / "altered.pla")
    with zipfile.ZipFile(tmp_path / "other.pla", "w") as archive:
        archive.writestr("notes.txt", "no model")
    with pytest.raises(planer.ModelError, match=r"one \.json"):
        planer.read_net(tmp_path / "other.pla")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(b""), "empty"),
        (lambda path: np.save(path, np.zeros(5, np.uint8)), "another model"),
        (lambda path: np.save(path, np.array([{}])), "array of object"),
        (lambda path: path.unlink(), "no such file"),
    ],
)
def test_wrong_weights_are_refused(damage, message, tmp_path):
    path = unpacked("image", tmp_path)
    damage(path.with_suffix(".npy"))
    with pytest.raises(planer.PlanerError, match=message):
        planer.read_net(path)


@pytest.mark.parametrize(
    ("key", "part", "content", "message"),
    [
        ("layers", 1, "warp", "unknown layer kinds.*warp"),
        ("layers", 2, {"tilt": 1}, "layer 'c1'.*tilt"),
        ("flow", 0, "nothing", "'nothing' is undefined"),
        ("flow", 1, ["ghost"], "'ghost'"),
        ("inits", 1, [10**12], "another model"),
        ("inits", 2, "object", "not of numbers"),
    ],
)
def test_a_wrong_row_is_named(key, part, content, message, tmp_path):
    path = unpacked("image", tmp_path)
    document = json.loads(path.read_text())
    document[key][0][part] = content
    path.write_text(json.dumps(document))
    with pytest.raises(planer.PlanerError, match=message):
        planer.read_net(path)
