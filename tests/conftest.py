import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of test data that is read in place."""
    folder = os.environ.get("PLANER_TEST_DATA")
    if not folder:
        pytest.skip("PLANER_TEST_DATA is not set")
    return Path(folder)
