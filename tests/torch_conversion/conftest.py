import pytest
import torch


@pytest.fixture(params=["trace", "export"])
def frontend(request):
    return request.param


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
