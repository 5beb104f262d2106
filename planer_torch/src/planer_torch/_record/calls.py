"""Where the front ends hand in each op that a model runs."""

from __future__ import annotations

from typing import Any

import torch

from planer_core import UnsupportedError
from planer_torch._record import quantization, schemas, spelling, writes
from planer_torch._record.numbers import Numbers, is_arithmetic
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Call, Number


def record_call(recorder: Recorder, op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Apply a PyTorch operator overload to tracked tensors, numbers and literals."""
    call = schemas.bind(op, *args, **kwargs)
    if (number := _arithmetic(recorder.numbers, call)) is not None:
        return number
    if call.name == "aten::_pack_padded_sequence" or "batch_sizes" in call.args:
        raise UnsupportedError(
            f"{recorder.log.place} uses packed sequences, for which Planer has no layers: give "
            "the recurrent layer a plain tensor, with sequences of one length in each call"
        )
    if call.name in quantization.OBSERVED:
        return quantization.fake_quantized(recorder, call)
    call = spelling.fitted_to_schema(recorder, call)
    if any(parameter.written for parameter in schemas.parameters(op)):
        return writes.in_place(recorder, call)
    return spelling.respell(recorder, call)


def _arithmetic(numbers: Numbers, call: Call) -> Any:
    """The result, if this is Python arithmetic that the tracer wrote as a tensor op."""
    name, args = call.name.removeprefix("aten::"), dict(call.args)
    name = name if name.endswith("__") else name.rstrip("_")
    if name == "to" and args.get("dtype") == torch.int64 and isinstance(args["input"], Number):
        return numbers.cast(args["input"], int)
    rounding = args.pop("rounding_mode", None)
    if args.pop("alpha", 1) != 1:
        return None
    operands = list(args.values())
    if name == "rsub":
        name, operands = "sub", operands[::-1]
    if not is_arithmetic(name, operands):
        return None
    result = numbers.compute("floor_divide" if rounding == "floor" else name, *operands)
    return numbers.cast(result, int) if rounding == "trunc" else result
