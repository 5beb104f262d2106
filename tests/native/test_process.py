"""The plugin as a guest in a process: threads, forks, interrupts, and a library that fails."""

import itertools
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import planer
import planer_native
from planer_layers_basic import settings
from planer_native._runtime import table, team
from planer_native._runtime.library import library
from support.fusion import net_of
from support.other_systems import needs_threads

INPUTS = np.random.default_rng(0).standard_normal((4, 1, 32, 30, 30), np.float32)


def small_net():
    return net_of(planer.Conv2d(32, 48, 3), planer.SiLU(), planer.Conv2d(48, 9, 1))


@pytest.fixture
def net(c_runs):
    with settings.use_threads(2):
        yield small_net()


def helpers():
    return sum(thread.name == "planer-native" for thread in threading.enumerate())


@needs_threads
def test_the_setting_decides_the_threads_and_not_the_bits(net, monkeypatch):
    monkeypatch.setattr(team, "_teams", [])
    before, results = helpers(), []
    for threads, started in (1, 0), (3, 2), (5, 4), (2, 4), (4, 4):
        with settings.use_threads(threads):
            results.append(net(INPUTS[0]).tobytes())
        assert helpers() - before == started
    assert len({*results}) == 1


@needs_threads
def test_callers_that_race_with_their_own_counts_share_one_team(net, monkeypatch):
    expected, ready = net(INPUTS[0]).tobytes(), threading.Barrier(8)
    monkeypatch.setattr(team, "_teams", [])
    before = helpers()

    def call(number):
        ready.wait()
        with settings.use_threads(2 + number % 4):
            return {net(INPUTS[0]).tobytes() for _ in range(10)}

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, range(8))) == [{expected}] * 8
    assert helpers() - before == 4


@needs_threads
def test_helpers_go_to_sleep(net, monkeypatch):
    working, assist = set(), library().assist

    def watched(address, index):
        working.add(index)
        assist(address, index)
        working.remove(index)

    monkeypatch.setattr(team, "_teams", [])
    monkeypatch.setattr(library(), "assist", watched)
    net(INPUTS[0])
    (alarm,) = team.team_of(2)._alarms
    for _ in range(3000):
        time.sleep(0.01)
        if alarm.locked() and not working:
            return
    pytest.fail("a helper still spins")


def test_it_works_where_no_thread_can_start(net, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    expected = net(INPUTS[0])
    monkeypatch.setattr(team, "_teams", [])
    monkeypatch.setattr(threading.Thread, "start", refuse)
    np.testing.assert_array_equal(net(INPUTS[0]), expected)


@needs_threads
def test_several_threads_call_one_net(net):
    def call(number):
        with settings.use_threads(2):
            return net(INPUTS[number % 4, ..., : 27 + number % 4]).tobytes()

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(call, range(120)))
    assert found == [call(number) for number in range(4)] * 30


@needs_threads
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_gets_helpers_of_its_own(net):
    expected = net(INPUTS[0])
    child = os.fork()
    if not child:
        status = 1
        try:
            status = not (np.array_equal(net(INPUTS[0]), expected) and helpers() == 1)
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_one_long_operation_returns_to_python_often(c_runs, monkeypatch):
    net, calls, run = net_of(planer.Dense(1024, 1024)), [], library().run
    net(np.ones((1, 1024), "float32"))
    monkeypatch.setattr(table, "_CYCLES_AT_ONCE", table._CYCLES_AT_ONCE // 10)
    monkeypatch.setattr(library(), "run", lambda call: calls.append(call) or run(call))
    with settings.use_threads(1):
        net(np.ones((1024, 1024), "float32"))
    assert len(calls) >= 3


@pytest.mark.filterwarnings("ignore:Exception ignored.*generator")
@pytest.mark.parametrize("is_new", [False, True], ids=["running", "planning"])
def test_the_call_after_an_interrupt_at_any_point_is_right(is_new, net, monkeypatch):
    monkeypatch.setattr(table, "_CYCLES_AT_ONCE", 10_000)
    expected, home = net(INPUTS[1]), os.path.dirname(planer_native.__file__)
    for at in itertools.count(step=23 if is_new else 1):
        events = itertools.count()

        def interrupt(frame, event, argument, events=events, at=at):
            if frame.f_code.co_filename.startswith(home) and next(events) == at:
                raise KeyboardInterrupt

        net = small_net() if is_new else net
        sys.setprofile(interrupt)
        try:
            net(INPUTS[0])
            break
        except KeyboardInterrupt:
            pass
        finally:
            sys.setprofile(None)
        np.testing.assert_array_equal(net(INPUTS[1]), expected)
    assert at > 30


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("library._FOLDER /= 'absent'", "no library for this system"),
        ("os.environ['PLANER_NATIVE_BUILD'] = 'mmx'", "PLANER_NATIVE_BUILD is 'mmx'"),
        ("library.library().run = lambda call: True", "gives wrong results"),
    ],
)
@pytest.mark.usefixtures("lenient")
def test_it_steps_aside_with_one_warning(fault, reason):
    script = f"""if True:
        import os, numpy as np, planer
        from planer_native._runtime import library
        {fault}
        net = planer.Net().load_json([("d", "dense", (2, 1))], [("x", ["d"], "y")])
        net.load_weights([3, 4, 5])
        print([net(np.ones((rows, 2))).sum().item() for rows in (1, 2)])
    """
    command = sys.executable, "-W", "always", "-c", script
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[12.0, 24.0]"
    assert done.stderr.count("RuntimeWarning") == 1 and reason in done.stderr
