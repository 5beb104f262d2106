import os
from importlib.util import find_spec

import pytest

import planer

# `make test-opencl` names dpnp here, which makes its absence a failure instead of a skip.
_REQUIRED = os.environ.get("PLANER_TEST_BACKENDS", "").split()
_USUAL = ["strict", "cupy"] if find_spec("cupy") else ["strict"]


@pytest.fixture(scope="session", params=_REQUIRED or _USUAL)
def xp(request):
    """An array library with a device. It is known to Planer, and not selected."""
    name = "support.strict_arrays" if request.param == "strict" else request.param
    try:
        with planer.use_backend(name) as library:
            pass
    except planer.BackendError as error:
        if _REQUIRED or request.param == "strict":
            raise
        pytest.skip(str(error))
    return library
