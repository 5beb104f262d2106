"""Converting a model in a test, and holding the net to PyTorch."""

import warnings

import torch

from planer_torch import ConversionWarning, torch2planer
from support.accuracy import LAYER, assert_matches
from support.engines import on_each_engine

SHAPE, OTHER = (1, 4, 9, 12), (3, 4, 14, 11)


def convert(model, example=SHAPE, path=None, **options):
    """A shape stands for a random example. Any warning is an error."""
    if isinstance(example, tuple) and isinstance(example[0], int):
        example = torch.randn(example)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return torch2planer(model, path, example, **options)


def convert_with_warnings(model, example=SHAPE, **options):
    """The net, and the text of its warnings."""
    if isinstance(example, tuple) and isinstance(example[0], int):
        example = torch.randn(example)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = torch2planer(model, None, example, **options)
    assert all(warning.category is ConversionWarning for warning in caught)
    return net, "\n".join(str(warning.message) for warning in caught)


def assert_same(net, model, *shapes, limit=LAYER):
    for shape in shapes or (SHAPE, OTHER):
        x = torch.randn(shape)
        with torch.no_grad():
            expected = model(x.clone())
        for found in on_each_engine(net, x.numpy()):
            assert_matches(found, expected, limit)
