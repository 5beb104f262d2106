import pytest

from support.engines import HAS_NATIVE, in_c

collect_ignore_glob = [] if HAS_NATIVE else ["test_*.py"]


@pytest.fixture
def c_runs():
    """Switches planer-native on, and counts its runs."""
    with in_c() as spy:
        yield spy
