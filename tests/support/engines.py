"""Runs a comparison on NumPy, which is the tests' default, and again with planer-native."""

import contextlib
import importlib.util
import warnings
from unittest import mock

import planer

HAS_NATIVE = importlib.util.find_spec("planer_native") is not None


@contextlib.contextmanager
def by_default():
    """Nets share their layers between C and NumPy as for users, but may not give up on C."""
    previous = planer.optimizers_off()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*Planer goes on without it")
            yield
    finally:
        planer.optimizers_off(*previous)


@contextlib.contextmanager
def in_c():
    """Nets give C even their smallest layers, and may not give up on it. Yields a spy on it."""
    from planer_native import _program, _runs, _self_test

    _self_test.check_library()
    run, spy = _program.Program.run, mock.Mock()  # the spy holds no arrays

    def counted(*arguments):
        spy()
        return run(*arguments)

    with (
        by_default(),
        mock.patch.object(_runs, "_FEWEST_VALUES", 0),
        mock.patch.object(_program.Program, "run", counted),
    ):
        yield spy


def on_each_engine(call, *arguments, must_use_c=False):
    """The results of the call without planer-native and, where it is installed, with it."""
    results = [call(*arguments)]
    if HAS_NATIVE:
        with in_c() as runs:
            results.append(call(*arguments))
        assert runs.called or not must_use_c, "no layer ran in C"
    return results
