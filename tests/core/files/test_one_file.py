"""NAME.planer: a pair in an uncompressed zip."""

import io
import os
import zipfile

import numpy as np
import pytest

from planer import FileError, ModelError, PlanerError, read_net
from support.model_files import IMAGE, saved, small_net

EXPECTED = small_net()(IMAGE)


@pytest.fixture
def path(tmp_path):
    small_net().save(tmp_path / "model.planer")
    return tmp_path / "model.planer"


def test_it_is_the_pair_in_a_zip(path, tmp_path):
    assert os.listdir(tmp_path) == ["model.planer"]
    with zipfile.ZipFile(path) as archive:
        assert {entry.compress_type for entry in archive.infolist()} == {zipfile.ZIP_STORED}
        members = {name: archive.read(name) for name in archive.namelist()}
    assert members == {file.name: file.read_bytes() for file in saved(tmp_path / "pair")}


def test_it_opens_under_any_name_and_from_memory(path):
    data = path.read_bytes()
    for name in "OTHER.PLANER", "blob", "model.v2":
        path.with_name(name).write_bytes(data)
    for source in path.with_suffix(""), data, io.BytesIO(data), *path.parent.iterdir():
        np.testing.assert_array_equal(read_net(source)(IMAGE), EXPECTED)


def test_a_pair_that_was_zipped_by_hand(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.planer", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in saved(tmp_path):
            archive.write(file, f"folder/{file.name}")
            archive.writestr(f"__MACOSX/folder/._{file.name}", b"\0")
        archive.writestr("folder/README.txt", "hello")
    np.testing.assert_array_equal(read_net(tmp_path / "m.planer")(IMAGE), EXPECTED)


def test_a_zip_bomb_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.planer", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(saved(tmp_path)[0], "m.json")
        archive.writestr("m.npy", bytes(1 << 22))
    with pytest.raises(ModelError, match="limit of 20 times"):
        read_net(tmp_path / "m.planer")


def test_a_cut_or_changed_file_is_refused_or_gives_the_same_model(path):
    data = path.read_bytes()
    for position in range(4, len(data), 5):
        with pytest.raises(ModelError):
            read_net(data[:position])
        try:
            net = read_net(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        except PlanerError:
            continue
        np.testing.assert_array_equal(net(IMAGE), EXPECTED)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space"):
        small_net(1).save(path)
    assert os.listdir(path.parent) == [path.name]
    np.testing.assert_array_equal(read_net(path)(IMAGE), EXPECTED)
