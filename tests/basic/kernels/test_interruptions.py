"""Whatever stops a call, and wherever, it leaves nothing behind that a later call could notice."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import planer
from planer_layers_basic import settings
from planer_layers_basic._kernels.runtime import memory, workers
from support.accuracy import assert_matches
from support.engines import was_interrupted

# Python drops an interrupt that comes during garbage collection, and says so.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
A, B = np.random.default_rng(0).standard_normal((2, 1, 32, 24, 24), np.float32)


def small_net():
    layers = [("a", "conv", (32, 32, 3, 1)), ("r", "relu", None), ("b", "conv", (32, 128, 1, 1))]
    net = planer.Net().load_json(layers, [("x", ["a", "r", "b"], "y")])
    net.load_weights(np.random.default_rng(1).normal(0, 0.1, 32 * (32 * 9 + 1) + 128 * 33))
    return net


def process_state():
    counts = [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]
    return counts, np.getbufsize(), settings.current()


@pytest.fixture(autouse=True)
def two_threads():
    with settings.use_threads(2), threadpool_limits(2, "blas"), np.errstate():
        yield


def test_no_task_runs_after_an_interrupt():
    running, started = set(), []

    def task():
        running.add(threading.get_ident())
        started.append(None)
        time.sleep(0.0005)
        running.discard(threading.get_ident())

    before = process_state()
    workers.run_stages([[task] * 2])
    for at in itertools.count():
        if not was_interrupted(lambda: workers.run_stages([[task] * 4, [task], [task] * 2]), at):
            break
        count = len(started)
        assert running <= {threading.get_ident()}
        time.sleep(0.001)
        assert (len(started), process_state()) == (count, before)
    other = threading.Thread(target=workers.run_stages, args=([[task] * 2],), daemon=True)
    other.start()
    other.join(30)
    assert at > 50 and not other.is_alive()


@pytest.mark.slow
def test_the_call_after_an_interrupt_is_right():
    net = small_net()
    expected = [net(B) for _ in range(3)][-1]
    for at in itertools.count():
        if not was_interrupted(lambda: net(A), at):
            break
        np.testing.assert_array_equal(net(B), expected)
    assert at > 100


@pytest.mark.slow
@pytest.mark.parametrize("earlier_calls", [0, 1], ids=["planning", "recording"])
def test_an_interrupt_spoils_no_plan(earlier_calls):
    expected = small_net()(B)
    for at in itertools.count(step=41):
        net = small_net()
        for _ in range(earlier_calls):
            net(A)
        if not was_interrupted(lambda: net(A), at):  # noqa: B023
            break
        for _ in range(2):
            np.testing.assert_array_equal(net(B), expected)
    assert at > 500


def test_the_call_after_any_failed_allocation_is_right(monkeypatch):
    expected, empty = small_net()(B), memory.empty

    def calls_in_a_new_thread(at):
        """Its arena and scratch are yet to be made. Returns whether an allocation failed."""
        net, allocations, failed = small_net(), itertools.count(), False

        def scarce(*arguments):
            if next(allocations) == at:
                raise MemoryError
            return empty(*arguments)

        monkeypatch.setattr(memory, "empty", scarce)
        for x in A[..., :8], A, A:
            try:
                net(x)
            except (MemoryError, planer.PlanerError):
                failed = True
        monkeypatch.setattr(memory, "empty", empty)
        assert_matches(net(B), expected, 0)
        return failed

    for at in itertools.count():
        with ThreadPoolExecutor(1) as pool:
            if not pool.submit(calls_in_a_new_thread, at).result():
                break
    assert at > 8
