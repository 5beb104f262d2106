import pytest

from planer_layers_basic._kernels.runtime import blas


@pytest.fixture(params=[False, True], ids=["packing BLAS", "in-place BLAS"])
def either_blas(request, monkeypatch):
    """The kernels for both kinds of processor, whichever this one is."""
    monkeypatch.setattr(blas, "favours_small_products", lambda: request.param)
