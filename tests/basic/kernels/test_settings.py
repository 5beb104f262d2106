"""The thread count: its default in a container, and a caller's own."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import planer
from planer_layers_basic import settings
from planer_layers_basic._kernels.runtime import workers
from planer_layers_basic._support.cores import usable_cores
from support.other_systems import needs_threads

V1 = "4:memory:/m\n3:cpuset:/s\n2:cpu,cpuacct:/docker/a1\n0::/\n"
PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "100000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "250000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "20000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pods/a\n", {"pods/a/cpu.max": "max 100000", "pods/cpu.max": "300000 100000"}, 3),
        ("0::/pods/a\n", {"pods/b/cpu.max": "100000 100000"}, 64),
        (V1, {"cpu/cpu.cfs_quota_us": "400000\n", **PERIOD}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1\n", **PERIOD}, 64),
        (None, {}, 64),
    ],
)
def test_a_cgroups_quota_limits_the_cores(tmp_path, monkeypatch, membership, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": membership} if membership else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == cores


def test_a_callers_own_count_affects_nobody_else():
    before = settings.current()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(settings.current).result()
        with settings.use_threads(5):
            assert settings.current() == (5, before.winograd)
            assert pool.submit(settings.current).result() == before
            assert planer.configure() == before._asdict()
            with settings.use_threads(0):
                assert settings.current() == before
    assert settings.current() == before


@pytest.mark.parametrize("count", [1, 4])
@needs_threads
def test_a_callers_own_count_is_how_many_threads_compute(count):
    meeting, seen = threading.Barrier(count, timeout=60), set()
    with settings.use_threads(count):
        workers.run(lambda _: (meeting.wait(), seen.add(threading.get_ident())), range(2 * count))
    assert len(seen) == count


def test_a_wrong_count_is_refused():
    with pytest.raises(planer.InputError, match="threads"), settings.use_threads(-1):
        pass
