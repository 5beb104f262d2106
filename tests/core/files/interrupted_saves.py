"""Saves in child processes that are killed, interrupted or out of space; prints what is left.

It runs as a script so that it can fork: one import then serves hundreds of real kills.
"""

import itertools
import json
import os
import resource
import shutil
import signal
import sys
from pathlib import Path

import numpy as np

from planer import FileError, MissingFileError, read_net
from planer_core._files import pair as _pair
from support.model_files import IMAGE, small_net

NETS = {name: small_net(seed, seed / 10) for seed, name in enumerate(["old", "new", "third"])}
RESULTS = {name: net(IMAGE) for name, net in NETS.items()}


def opens_as(folder):
    try:
        result = read_net(folder / "m")(IMAGE)
    except MissingFileError:
        return "nothing"
    return next(name for name, known in RESULTS.items() if np.array_equal(result, known))


def save_in_child(name, folder, prepare):
    """Whether the save finished."""
    if not (child := os.fork()):
        status = 2
        try:
            prepare()
            NETS[name].save(folder / "m")
            status = 0
        except (FileError, KeyboardInterrupt):
            status = 1
        finally:
            os._exit(status)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1, -signal.SIGKILL)
    return status == 0


def signal_at(step, number):
    """Signal this process just before, or just after, its nth call that touches a file."""
    steps = itertools.count()

    def profile(frame, event, call):
        if event in ("c_call", "c_return") and call.__name__ in calls and next(steps) == step:
            os.kill(os.getpid(), number)

    calls = {"write", "fsync", "replace"}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    real = _pair.replace_pair
    _pair.replace_pair = lambda *args: (sys.setprofile(profile), real(*args))


def disk_full_after(size):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def each_step(start, name, fault):
    """A copy of the folder after the fault at each step, until the save finishes."""
    for step in itertools.count():
        folder = start.with_name(f"{start.name}-{step}")
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(start, folder)
        finished = save_in_child(name, folder, lambda step=step: fault(step))
        yield folder
        if finished:
            return


def kill(step):
    signal_at(step, signal.SIGKILL)


def main(root):
    (root / "empty").mkdir()
    NETS["old"].save(root / "old" / "m")
    report = {"first": [opens_as(f) for f in each_step(root / "empty", "new", kill)], "twice": []}
    faults = {
        "interrupted": lambda step: signal_at(step, signal.SIGINT),
        "full": lambda step: disk_full_after(step * 20),
        "killed": kill,
    }
    for label, fault in faults.items():
        folders = list(each_step(root / "old", "new", fault))
        report[label] = [opens_as(folder) for folder in folders]
        report[f"{label} files"] = sorted({name for f in folders for name in os.listdir(f)})
    states = {(opens_as(folder), *sorted(os.listdir(folder))): folder for folder in folders}
    for folder in states.values():
        after = list(each_step(folder, "third", kill))
        report["twice"].append([opens_as(folder), *map(opens_as, after)])
        assert sorted(os.listdir(after[-1])) == ["m.json", "m.npy"]
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
