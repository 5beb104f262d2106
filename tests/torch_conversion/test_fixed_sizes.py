"""Converters rely on each size that a recording calls fixed, and conditions on formulas."""

import numpy as np
import pytest
import torch
from torch import nn

from planer_torch._frontends.capture import opened, record
from planer_torch._record.formulas import Operand
from planer_torch._record.paths.meaning import Meaning, Store
from planer_torch._record.terms import evaluated
from planer_torch._verify.diagnose import replay
from support.conversion_cases import Wrap
from support.op_cases import FAMILIES, OTHER_SHAPE, SHAPE, as_module


@pytest.mark.parametrize("family", FAMILIES)
def test_fixed_sizes_hold_at_another_input_size(family):
    for name, case in FAMILIES[family].items():
        # The convolution fixes the channels, so that there is something to pass on.
        model = Wrap(lambda x, a, b: b(a(x)), nn.Conv2d(SHAPE[1], SHAPE[1], 1), as_module(case))
        with opened(model, torch.randn(SHAPE)) as source:
            recording = record(source, "trace")
            actual = replay(recording, [torch.randn(OTHER_SHAPE)])
            meaning = Meaning(recording, Store())
        axes = meaning.of[recording.graph.inputs[0]].sizes
        known = dict(zip(axes, np.array(OTHER_SHAPE), strict=True))
        for value, array in actual.items():
            if isinstance(found := meaning.of[value], Operand):
                pairs = zip(found.sizes, array.shape, strict=True)
                assert all(evaluated(term, known) in (None, n) for term, n in pairs), name
            sizes = zip(value.shape, array.shape, strict=True)
            assert all(claimed in (None, size) for claimed, size in sizes), name
            assert value.dtype == array.dtype, name
