"""The test kit's checks of tasks and sources. They go the way of a user, through the command."""

import contextlib
import copy
import io
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Net, read_net
from planer_tools._cli import main
from planer_tools._recipes.options import set_recipe
from planer_tools._recipes.predictor import chosen_task, predict


def check_task(name: str, net: Net, *inputs: Any, **options: Any) -> Any:
    """Return what the task of this entry predicts, or raise AssertionError for a broken rule."""
    before, given = copy.deepcopy(inputs), {name: True, **options}
    found = predict(net, *inputs, **given)
    np.testing.assert_equal(inputs, before, "a task must leave its inputs alone")
    task = chosen_task(net, given, "table")
    first, second = (list(task.rows(*inputs)) for _ in range(2))
    np.testing.assert_equal(second, first, "a task must keep no state between inputs")
    if not all(isinstance(row, (str, dict)) for row in first):
        raise AssertionError(f"a task's rows are dicts or pieces of text, not {first!r:.80}")
    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "model.planer"), Path(folder, "table.json")
        net.save(model)
        set_recipe(stored := read_net(model), **given)
        stored.save(model := model.with_stem("stored"))
        words = list(inputs)
        for n, each in enumerate(inputs):
            if isinstance(each, np.ndarray):
                np.save(path := Path(folder, f"{n}.npy"), each)
                words[n] = path
        if all(isinstance(word, (str, Path)) for word in words):
            _command("run", model, "-o", table, "--", *words)
            json.loads(table.read_text("utf-8"))
        again = list(chosen_task(read_net(model), {}, "table").rows(*inputs))
        np.testing.assert_equal(again, first, "a saved recipe must give the same result")
    return found


def check_source(source: str, *flags: str) -> Net:
    """Convert `PREFIX:NAME` with these flags, and return the saved net once its recipe holds."""
    with tempfile.TemporaryDirectory() as folder:
        _command("convert", source, *flags, "-o", model := Path(folder, "model.planer"))
        net = copy.deepcopy(read_net(model))  # so that nothing keeps the file open
    chosen_task(net, {}).check()
    return net


def _command(*words: Any) -> None:
    with contextlib.redirect_stderr(io.StringIO()) as said:
        status = main(list(map(str, words)))
    if status:
        raise AssertionError(f"planer {words[0]} failed: {said.getvalue()}")
