"""Whenever a save stops, and whoever else is at the path, it opens as one whole model."""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest

from planer import FileError, read_net
from planer_core._files import pair as _pair
from planer_core._files import vector as _vector
from support.model_files import IMAGE, run_script, saved, small_net


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    return json.loads(run_script("interrupted_saves.py", tmp_path_factory.mktemp("saves")))


def phases(outcomes):
    return [outcome for outcome, _ in groupby(outcomes)]


def test_killed_at_each_step(report):
    assert phases(report["killed"]) == ["old", "new"]
    assert min(map(report["killed"].count, ["old", "new"])) > 5
    assert report["killed files"] == [
        "m.json",
        "m.json.planer-draft",
        "m.npy",
        "m.npy.planer-draft",
    ]


def test_first_save_killed_at_each_step(report):
    assert phases(report["first"]) == ["nothing", "new"]


def test_the_next_save_killed_too(report):
    assert {tuple(phases(each)) for each in report["twice"]} == {("old", "third"), ("new", "third")}


def test_ctrl_c_at_each_step(report):
    assert phases(report["interrupted"]) == ["old", "new"]
    assert "m.json.planer-draft" not in report["interrupted files"]


def test_disk_full_at_each_size(report):
    assert report["full"][:-1] == ["old"] * (len(report["full"]) - 1) != []
    assert report["full"][-1] == "new"
    assert report["full files"] == ["m.json", "m.npy"]


def test_a_save_between_a_readers_two_files(tmp_path, monkeypatch):
    graph, weights = saved(tmp_path)
    read_vector = _vector.read_vector

    def after_a_save(file, *declared, **options):
        monkeypatch.undo()
        saved(tmp_path, seed=1)
        with weights.open("rb") as newer:
            return read_vector(newer, *declared, **options)

    monkeypatch.setattr(_vector, "read_vector", after_a_save)
    np.testing.assert_array_equal(read_net(graph)(IMAGE), small_net(1)(IMAGE))


def test_savers_and_readers_at_once(tmp_path):
    graph, weights = saved(tmp_path, slope=0.0)
    nets = [small_net(seed, seed / 10) for seed in range(3)]
    results = {net(IMAGE).tobytes() for net in nets}

    def save_then_read(turn):
        nets[turn % 3].save(graph)
        return read_net(graph)(IMAGE).tobytes()

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(save_then_read, range(60))) <= results
    assert sorted(tmp_path.iterdir()) == [graph, weights]


@pytest.mark.parametrize("name", ["model.json", "model.planer"])
@pytest.mark.skipif(sys.platform == "emscripten", reason="needs file locks")
def test_a_save_that_cannot_get_its_lock_fails(tmp_path, monkeypatch, name):
    small_net().save(tmp_path / name)
    monkeypatch.setattr(_pair, "_LONGEST_WAIT", 0.02)
    with _pair.no_other_save(tmp_path / name):
        with pytest.raises(FileError, match="has held the lock"):
            small_net(1).save(tmp_path / name)
        np.testing.assert_array_equal(read_net(tmp_path / name)(IMAGE), small_net()(IMAGE))


def test_a_save_on_windows_waits_for_a_reader(tmp_path, monkeypatch):
    refusals, replace = iter([True, True, False, True, False]), os.replace

    def busy_at_first(source, target):
        if next(refusals):
            raise PermissionError("in use")
        replace(source, target)

    monkeypatch.setattr(_pair, "_WINDOWS", True)
    monkeypatch.setattr(os, "replace", busy_at_first)
    graph, _ = saved(tmp_path)
    np.testing.assert_array_equal(read_net(graph)(IMAGE), small_net()(IMAGE))


@pytest.mark.parametrize("name", ["m", "m.planer"])
def test_a_save_leaves_the_users_new_files_alone(tmp_path, name):
    own = [tmp_path / f"m.{suffix}.new" for suffix in ("json", "npy", "planer")]
    for path in own:
        path.write_text("mine")
    for seed in 0, 1:
        small_net(seed).save(tmp_path / name)
    assert [path.read_text() for path in own] == ["mine"] * 3


def test_a_save_that_the_first_release_left_unfinished_opens(tmp_path):
    small_net(0).save(tmp_path / "m")
    weights = (tmp_path / "m.npy").read_bytes()
    (tmp_path / "m.npy").rename(tmp_path / "m.npy.new")
    read_net(tmp_path / "m").save(tmp_path / "m")
    assert (tmp_path / "m.npy").read_bytes() == weights
