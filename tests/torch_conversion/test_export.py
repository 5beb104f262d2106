"""The `torch.export` front end keeps sizes free, loses no guard, and names what PyTorch lacks."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from planer import PlanerError, UnsupportedError
from support.conversion import OTHER, SHAPE, assert_same, convert, convert_with_warnings
from support.conversion_cases import Wrap


def cropped_after_padding(x):
    padded = F.pad(x, (0, (4 - x.shape[3] % 4) % 4)).cumsum(3)
    return padded[..., : x.shape[3]].contiguous()


def test_a_crop_that_takes_nothing_from_the_example_stays_free():
    model = Wrap(cropped_after_padding)
    assert_same(convert(model, frontend="export"), model)


def test_a_write_to_what_was_contiguous_already_reaches_the_original():
    def write(x):
        y = x * 2
        y.contiguous().add_(1)
        y.transpose(2, 3).contiguous().add_(5)
        return y

    assert_same(convert(Wrap(write), frontend="export"), Wrap(write))


@pytest.mark.parametrize("part", [slice(7), slice(-7, None), slice(2, -1, 3), slice(-20, 10)])
def test_a_slice_is_clamped_at_any_size(part):
    model = Wrap(lambda x: x[:, :, part].sum(2) * x[:, :, part].shape[2])
    assert_same(convert(model, frontend="export"), model, SHAPE, OTHER, (1, 4, 4, 5), (1, 4, 25, 2))


def test_a_list_of_a_free_length_fixes_that_length():
    model = Wrap(lambda x: x * len(x[0, 0, :, 0].tolist()))
    net, told = convert_with_warnings(model, frontend="export")
    assert "test_export.py" in told
    assert_same(net, model, (2, 4, 9, 5))
    with pytest.raises(PlanerError, match="expected shape"):
        net(torch.randn(OTHER))


def test_a_list_whose_length_depends_on_the_data_is_refused():
    with pytest.raises(UnsupportedError, match="depends on the input's data"):
        convert(Wrap(lambda x: x * len(x[x > 0].tolist())), frontend="export")


def test_a_guard_that_pytorch_leaves_out_is_not_lost(monkeypatch):
    monkeypatch.setattr("torch.export.exported_program._convert_guards_to_code", lambda _: [])
    with pytest.raises(UnsupportedError, match="could not check them all"):
        convert(Wrap(lambda x: x * 2 if x.shape[2] > 5 else x), frontend="export")


@pytest.mark.parametrize(
    "name",
    [
        "torch.export._unlift._get_input_guards_for_graph",
        "torch.export._trace.produce_guards_and_solve_constraints",
        "torch._meta_registrations.pooling_output_shape_pad_lr",
    ],
)
def test_a_missing_private_name_is_told_with_the_tested_releases(name, monkeypatch):
    monkeypatch.delattr(name)
    with pytest.raises(UnsupportedError, match=rf"has no {name}.* tested with PyTorch 2\.9"):
        convert(Wrap(torch.relu), frontend="export")


def test_pooling_in_a_program_that_was_exported_elsewhere():
    model, free = torch.nn.MaxPool2d(2), ({0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO},)
    program = torch.export.export(model, (torch.randn(2, 4, 9, 12),), dynamic_shapes=free)
    net, _ = convert_with_warnings(program, None)
    assert_same(net, model, (3, 4, 15, 6))
    if torch.__version__ < "2.13":  # these hold the program itself to odd or even sizes
        with pytest.raises(PlanerError, match=r"% 2.*a guard of the exported program"):
            net(torch.randn(OTHER))
    else:
        assert_same(net, model, OTHER)
