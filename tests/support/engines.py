"""Runs a comparison on NumPy, and again with planer-native."""

import contextlib
import importlib.util
import itertools
import sys
from pathlib import Path
from unittest import mock

import planer

_TESTS = str(Path(__file__).parent.parent)
HAS_NATIVE = importlib.util.find_spec("planer_native") is not None


@contextlib.contextmanager
def without(*optimizers):
    previous = planer.optimizers_off(*optimizers)
    try:
        yield
    finally:
        planer.optimizers_off(*previous)


def by_default():
    """Nets share their layers between C and NumPy as for users."""
    return without()


@contextlib.contextmanager
def in_c():
    """Nets give C even their smallest layers. Yields a spy on it."""
    from planer_native import _program, _runs, _self_test

    _self_test.check_library()
    _self_test.check_integers()
    run, spy = _program._Call.__call__, mock.Mock()  # the spy holds no arrays

    def counted(*arguments):
        spy()
        return run(*arguments)

    with (
        by_default(),
        mock.patch.object(_runs, "_FEWEST_VALUES", 0),
        mock.patch.object(_program._Call, "__call__", counted),
    ):
        yield spy


def on_each_engine(call, *arguments, must_use_c=False):
    """The results of the call without planer-native and, where it is installed, with it."""
    with without("native"):
        results = [call(*arguments)]
    if HAS_NATIVE:
        with in_c() as runs:
            results.append(call(*arguments))
        assert runs.called or not must_use_c, "no layer ran in C"
    return results


def was_interrupted(run, at):
    """Press Ctrl-C at this call or return, counting those of Python and of C functions."""
    events = itertools.count()

    def interrupt(frame, event, argument):
        if not frame.f_code.co_filename.startswith(_TESTS) and next(events) == at:
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    try:
        run()
    except (KeyboardInterrupt, planer.PlanerError):
        pass
    finally:
        sys.setprofile(None)
    return next(events) > at
