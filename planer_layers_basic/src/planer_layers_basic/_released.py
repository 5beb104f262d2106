"""Lets the pickles of release 0.1.0 find the private modules that they name."""

import importlib
import sys

_MOVED = {
    "_layers.nn": "activations conv dense normalization patches pooling products "
    "recurrent resize sampling",
    "_layers.tensor": "arithmetic gather padding reductions shapes sizes slicing",
}
for _folder, _names in _MOVED.items():
    for _name in _names.split():
        _module = importlib.import_module(f"planer_layers_basic.{_folder}.{_name}")
        sys.modules[f"planer_layers_basic._{_name}"] = _module
sys.modules["planer_layers_basic._kernels.convolution"] = importlib.import_module(
    "planer_layers_basic._kernels.conv.convolution"
)
