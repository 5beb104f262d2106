"""The threads, the BLAS setting and the shared memory never show in a result."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import planer
from planer_layers_basic._kernels.conv import convolution
from planer_layers_basic._kernels.runtime import workers
from planer_layers_basic.settings import use_threads
from support.engines import on_each_engine
from support.fusion import net_of
from support.other_systems import needs_threads


def small_unet():
    layers = [
        *((f"c{n}", "conv", (c, 32, 3)) for n, c in enumerate((3, 32, 64, 32))),
        *(("r", "relu", None), ("p", "maxpool", (2,)), ("j", "concat", None)),
        ("u", "upsample", (2, "bilinear")),
    ]
    flow = [
        ("x", ["c0", "r"], "x"),
        ("x", ["p", "c1", "r", "u"], "y"),
        (["x", "y"], ["j", "c2", "r", "c3"], "z"),
    ]
    net = planer.Net().load_json(layers, flow)
    count = sum(net.layers[f"c{n}"].weight.size + 32 for n in range(4))
    net.load_weights(np.random.default_rng(0).normal(0, 0.1, count))
    return net


def image(seed, height=48, width=64):
    return np.random.default_rng(seed).normal(size=(1, 3, height, width)).astype("float32")


@pytest.fixture(autouse=True)
def three_threads():
    previous = planer.configure(threads=3)
    yield
    planer.configure(**previous)


def blas_threads():
    """NumPy's, since other tests may load SciPy's or OpenCV's BLAS after Planer has looked."""
    loaded = [found for found in threadpool_info() if found["user_api"] == "blas"]
    of_numpy = [found for found in loaded if "numpy" in found["filepath"]]
    return [found["num_threads"] for found in of_numpy or loaded]


def test_eight_threads_share_a_net_and_results_are_never_touched_again():
    net, images = small_unet(), [image(n, 20 + 4 * (n % 11), 64) for n in range(22)]
    alone = [small_unet()(x) for x in images]
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with ThreadPoolExecutor(8) as pool:
            together = list(pool.map(net, images * 5))
        assert blas_threads() == before
    for result, expected in zip(together, alone * 5, strict=True):
        np.testing.assert_array_equal(result, expected)


def test_blas_has_one_thread_in_every_task_whoever_calls_and_whoever_ends_last():
    seen, both_inside, first_done = [], threading.Barrier(4, timeout=30), threading.Event()

    def look(wait_for_first):
        both_inside.wait()
        assert not wait_for_first or first_done.wait(30)
        seen.extend(blas_threads())

    def second_caller():
        workers.run(look, [True, True])
        return blas_threads()

    workers._pool.grow(2)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before, theirs_before = blas_threads(), pool.submit(blas_threads).result()
        second = pool.submit(second_caller)
        workers.run(look, [False, False])
        first_done.set()
        assert second.result() == theirs_before
        assert blas_threads() == before
    assert set(seen) == {1}


def test_a_call_does_not_stop_other_threads_from_limiting_blas():
    def limited():
        with threadpool_limits(1, "blas"):
            return blas_threads()

    small_unet()(image(0))
    with ThreadPoolExecutor(1) as pool:
        assert set(pool.submit(limited).result()) == {1}


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("culprit", [0, 7])
def test_an_error_ends_the_job_and_restores_blas(error, culprit):
    later = []

    def task(number):
        if number == culprit:
            raise error

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        with pytest.raises(error):
            workers.run_stages([[lambda n=n: task(n) for n in range(8)], [lambda: later.append(1)]])
        assert blas_threads() == before
    assert not later
    workers.run(later.append, range(8))
    assert sorted(later) == list(range(8))


@needs_threads
def test_tasks_really_run_side_by_side():
    meeting, seen = threading.Barrier(3, timeout=60), set()
    workers.run(lambda _: (meeting.wait(), seen.add(threading.get_ident())), range(3))
    assert len(seen) == 3


def test_where_threads_cannot_start(monkeypatch):
    expected = small_unet()(image(0))

    def refuse(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(workers, "_pool", workers._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(small_unet()(image(0)), expected)


@needs_threads
def test_callers_that_race_start_each_worker_once():
    pool, ready = workers._Pool(), threading.Barrier(8)
    with ThreadPoolExecutor(8) as callers:
        list(callers.map(lambda _: (ready.wait(), pool.grow(3)), range(8)))
    assert pool.size == 3


@needs_threads
def test_helpers_flush_subnormal_numbers_when_their_caller_does():
    torch = pytest.importorskip("torch")
    net, x = net_of(planer.Dense(256, 256, bias=False)), np.full((2048, 256), 1e-39, np.float32)
    with use_threads(2):
        assert all(y.any() for y in on_each_engine(net, x))
        if not torch.set_flush_denormal(True):
            pytest.skip("this processor cannot flush")
        try:
            flushed = [y for _ in range(10) for y in on_each_engine(net, x)]
        finally:
            torch.set_flush_denormal(False)
        assert not any(y.any() for y in flushed)
        assert all(y.any(axis=1).all() for y in on_each_engine(net, x))


def run_script(script, **environment):
    prelude = f"import os; os.environ.update({environment!r})\nimport numpy as np, planer\n"
    done = subprocess.run([sys.executable, "-c", prelude + script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


CONVOLVE = """
conv, x = planer.Conv2d(32, 32, 3), np.ones((1, 32, 64, 64), "float32")
conv.weight = np.ones((32, 32, 3, 3))
planer.configure(threads=2)
print(round(float(conv(x).max())), flush=True)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_after_fork():
    child = (
        "if not os.fork():\n print(round(float(conv(x).max())), flush=True); os._exit(0)\nos.wait()"
    )
    assert run_script(CONVOLVE + child) == ["288", "288"]


def test_where_the_blas_thread_count_cannot_be_set():
    assert run_script("import sys; sys.modules['threadpoolctl'] = None" + CONVOLVE) == ["288"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_the_default_respects_the_environment_and_affinity():
    default = "print(planer.configure()['threads'])"
    assert run_script(default, OMP_NUM_THREADS="1") == ["1"]
    pin = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
    assert run_script(pin + default, OMP_NUM_THREADS="16") == ["1"]


def test_no_layout_outlives_its_net():
    gc.collect()
    before = len(convolution.packings)
    net = small_unet()
    net(image(0))
    layers = net.layers  # the weights stay, and the plans go
    assert len(convolution.packings) == before + 4
    del net
    assert len(convolution.packings) == before
    layers["c0"](image(0))
    assert len(convolution.packings) == before + 1
    del layers
    assert len(convolution.packings) == before


def test_a_wrong_setting_is_refused():
    with pytest.raises(planer.InputError, match="threads"):
        planer.configure(threads=-1)
