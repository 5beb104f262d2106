"""TorchScript's functions, from where every tested release of PyTorch keeps them."""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import save
from torch.jit._trace import trace

__all__ = ["freeze", "save", "script", "trace"]
