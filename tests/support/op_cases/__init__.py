"""One small function for each ATen converter and each of its arguments, by family.

Each takes a tensor of shape `SHAPE`, and must also hold at `OTHER_SHAPE`. PyTorch is the reference.
"""

from support.op_cases import networks, rare, tensors
from support.op_cases.parts import OTHER_SHAPE, SHAPE, as_module

__all__ = ["FAMILIES", "OTHER_SHAPE", "SHAPE", "as_module"]

FAMILIES = {
    "convolution": networks.CONVOLUTION,
    "pooling": networks.POOLING,
    "normalization": networks.NORMALIZATION,
    "activations": networks.ACTIVATIONS,
    "resampling": networks.RESAMPLING,
    "matrices": networks.MATRICES,
    "attention": networks.ATTENTION,
    "recurrent": networks.RECURRENT,
    "arithmetic": tensors.ARITHMETIC,
    "logic": tensors.LOGIC,
    "reductions": tensors.REDUCTIONS,
    "shapes": tensors.SHAPES,
    "joining": tensors.JOINING,
    "indexing": tensors.INDEXING,
    "factories": tensors.FACTORIES,
    "spectra": rare.SPECTRA,
    "data_dependent_shapes": tensors.DATA_DEPENDENT_SHAPES,
}
