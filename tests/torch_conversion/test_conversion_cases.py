"""The small models that other converters get wrong."""

import pytest
import torch

from planer import PlanerError, UnsupportedError, read_net
from support.conversion import assert_same, convert, convert_with_warnings
from support.conversion_cases import cases

CASES = cases()


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.may_refuse])
def test_matches_at_both_sizes(name, frontend, tmp_path):
    case = CASES[name]
    convert(case.model, case.shape, tmp_path / "net", frontend=frontend)
    assert_same(read_net(tmp_path / "net"), case.model, case.shape, case.other)


@pytest.mark.parametrize("name", ["size_through_python", "branch_on_size"])
def test_size_in_python_is_told_and_checked(name, frontend):
    case = CASES[name]
    net, told = convert_with_warnings(case.model, case.shape, frontend=frontend)
    assert "conversion_cases.py" in told
    assert_same(net, case.model, case.shape, (2, 4, 12, 9))
    with pytest.raises(PlanerError, match="breaks a condition.*conversion_cases.py"):
        net(torch.randn(case.other))


@pytest.mark.parametrize("name", ["branch_on_data", "branch_on_unlikely_data"])
def test_branch_on_data_is_refused_even_unverified(name, frontend, capfd):
    with pytest.raises(UnsupportedError, match="(?s)input's data.*conversion_cases.py"):
        convert(CASES[name].model, frontend=frontend, verify=False)
    assert capfd.readouterr() == ("", "")
