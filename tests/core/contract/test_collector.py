"""The garbage collector rests while a net loads or plans, and is then as the user had it."""

import gc
import os
import threading

import numpy as np
import pytest

import planer
from planer_core._contract.collector import with_collector_paused


@pytest.fixture(autouse=True)
def enabled_afterwards():
    yield
    gc.enable()


@pytest.mark.parametrize("enabled", [True, False])
def test_loading_and_planning_leave_it_as_it_was(enabled, tmp_path):
    planer.Net().load_json([("r", "relu", None)], [("x", ["r"], "y")]).save(tmp_path / "net")
    (gc.enable if enabled else gc.disable)()
    assert planer.read_net(tmp_path / "net")(np.float32([-1, 2])).tolist() == [0, 2]
    assert with_collector_paused(gc.isenabled) is False
    assert gc.isenabled() is enabled


def test_an_interrupt_ends_the_pause():
    def interrupted():
        with_collector_paused(int)
        assert not gc.isenabled()  # an inner pause does not end the outer one
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        with_collector_paused(interrupted)
    assert gc.isenabled()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_during_the_pause_of_another_thread_collects():
    barrier = threading.Barrier(2)
    thread = threading.Thread(
        target=with_collector_paused, args=[lambda: (barrier.wait(), barrier.wait())]
    )
    thread.start()
    barrier.wait()
    if not (child := os.fork()):
        os._exit(0 if gc.isenabled() else 1)
    barrier.wait()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
