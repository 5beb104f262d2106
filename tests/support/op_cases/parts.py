"""What the cases are made of."""

import math

import torch
import torch.nn.functional as F
from torch import nn

SHAPE, OTHER_SHAPE = (2, 4, 9, 12), (3, 4, 14, 11)
aten = torch.ops.aten
_generator = torch.Generator().manual_seed(0)


def weights(*shape):
    return torch.randn(shape, generator=_generator)


class Applied(nn.Module):
    """Calls `function(x, *parts)`, where the parts are modules and constant tensors."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.count = function, len(parts)
        for number, part in enumerate(parts):
            held = part if isinstance(part, nn.Module) else nn.Parameter(part, requires_grad=False)
            setattr(self, f"part{number}", held)
            for tensor in part.parameters() if held is part else ():
                tensor.data = 0.5 * weights(*tensor.shape)

    def forward(self, x):
        return self.function(x, *(getattr(self, f"part{n}") for n in range(self.count)))


def on(prepare, module):
    return Applied(lambda x, layer: layer(prepare(x)), module)


def same(x):
    return x


def line(x):
    return x.flatten(2)


def volume(x):
    return torch.stack([x, x.flip(1), -x, x * x], 2)


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def ints(x, dtype=torch.int64):
    return (x * 4).to(dtype)


def places(x):
    """Indices from 0 to 3 that depend on the data."""
    return (x.abs() * 7).long() % 4


def with_nan(x):
    return torch.where(x > 1.5, math.nan, torch.where(x < -1.5, -math.inf, x))


def with_statistics(norm):
    norm.running_mean.copy_(weights(4))
    norm.running_var.copy_(weights(4).abs() + 0.2)
    return norm


def each(names, call):
    """A case for each of these functions of torch or torch.nn.functional."""
    functions = {name: getattr(torch, name, None) or getattr(F, name) for name in names.split()}
    return {name: lambda x, f=function: call(f, x) for name, function in functions.items()}


def as_module(case):
    return (case if isinstance(case, nn.Module) else Applied(case)).eval()
