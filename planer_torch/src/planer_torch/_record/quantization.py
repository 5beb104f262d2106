"""The fused op of quantisation-aware training, which observes a tensor and then rounds it."""

from __future__ import annotations

from typing import Any

import torch

from planer_core import map_leaves
from planer_torch._errors import StateError
from planer_torch._record.recorder import Recorder
from planer_torch._record.spelling import record_pure
from planer_torch._record.symbols import Call, examples

aten = torch.ops.aten
OBSERVED = ("aten::fused_moving_avg_obs_fake_quant", "aten::_fused_moving_avg_obs_fq_helper")


def fake_quantized(recorder: Recorder, call: Call) -> Any:
    """With the observer off, the range is fixed, and this is plain fake quantisation."""
    args = call.args
    if not recorder.pin(args["fake_quant_on"]):
        result = record_pure(recorder, aten.clone.default, args["input"])
    elif recorder.pin(args["observer_on"]):
        raise StateError(
            f"the observer in {recorder.log.place} changes its range with each call, and a net "
            "keeps no state: first call model.apply(torch.ao.quantization.disable_observer)"
        )
    else:
        for name in "running_min", "running_max":
            recorder.pin(args[name])
        # The op ignores the scale and zero point that it is given, and writes those of the range.
        own = map_leaves(examples(args), torch.Tensor, torch.clone)
        call.run(own)
        grid = own["scale"], own["zero_point"]
        if args["per_row_fake_quant"]:
            op = aten.fake_quantize_per_channel_affine.default
            options = [*map(recorder.constant, grid), args["ch_axis"]]
        else:
            op = aten.fake_quantize_per_tensor_affine.default
            options = [tensor.item() for tensor in grid]
        limits = args["quant_min"], args["quant_max"]
        result = record_pure(recorder, op, args["input"], *options, *limits)
    return result if call.name == OBSERVED[0] else [result, None]  # the mask is for gradients
