import pytest

from planer_core import register_plugin
from planer_core.testing import isolated_registry
from support.toys import TOYS


@pytest.fixture(autouse=True)
def toys():
    """The namespace `toy`, for one test."""
    with isolated_registry():
        register_plugin("toy", TOYS)
        yield
