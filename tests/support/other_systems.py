"""With `--skip-missing`, a test is skipped if it needs what this system lacks.

That is a package other than Planer's own, or threads or processes that the test itself starts.
"""

import sys
import traceback

import pytest
from hypothesis import settings

LACKS = "can't start new thread", "does not support processes"
needs_threads = pytest.mark.skipif(sys.platform == "emscripten", reason="needs threads")
# Windows makes them only with a privilege, and Wine not at all.
needs_links = pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")


def pytest_addoption(parser):
    parser.addoption("--skip-missing", action="store_true", help=__doc__.splitlines()[0])
    parser.addoption("--examples", type=int, help="The most examples for a Hypothesis test.")


def pytest_collection_modifyitems(config, items):
    """A profile would not do, since a test's own settings come before it."""
    if most := config.getoption("--examples"):
        for test in (item.function for item in items):
            if own := getattr(test, "_hypothesis_internal_use_settings", None):
                fewer = min(most, own.max_examples)
                test._hypothesis_internal_use_settings = settings(own, max_examples=fewer)


def what_is_missing(error):
    cause = error
    while cause is not None:
        if isinstance(cause, ModuleNotFoundError) and cause.name:
            ours = cause.name.startswith("planer") and not cause.name.endswith(("torch", "onnx"))
            return None if ours else cause.name
        cause = cause.__cause__
    modules = [
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    if not any(name.startswith("planer") for name in modules):
        return "threads or processes" if any(text in str(error) for text in LACKS) else None
    return None


def skip_if_missing(report, error, node):
    if (
        report.failed
        and node.config.getoption("--skip-missing")
        and (name := what_is_missing(error))
    ):
        report.outcome, report.longrepr = "skipped", (__file__, 0, f"needs {name}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    failure = report.call.excinfo if report.failed else None
    return skip_if_missing(report, failure and failure.value, collector)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    return skip_if_missing((yield), call.excinfo and call.excinfo.value, item)
