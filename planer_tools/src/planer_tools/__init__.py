"""Planer's command, recipes, pictures, tiling and reports. Users reach them through `planer`.

Plugins import these names from here. Each loads on first use, so that a program starts without the
others.
"""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "option": "_errors",
    "Format": "_images",
    "Image": "_images",
    "Scale": "_images",
    "read_image": "_images",
    "write_image": "_images",
    "quantize": "_quantizing",
    "set_recipe": "_recipes.options",
    "PictureTask": "_recipes.pictures",
    "chosen_task": "_recipes.predictor",
    "predict": "_recipes.predictor",
    "Option": "_recipes.task",
    "Task": "_recipes.task",
    "show": "_reports.drawing",
    "to_networkx": "_reports.network",
    "profile": "_reports.profile",
    "summary": "_reports.summary",
    "run_tiled": "_tiling",
}

if TYPE_CHECKING:
    from planer_tools._errors import option as option
    from planer_tools._images import Format as Format
    from planer_tools._images import Image as Image
    from planer_tools._images import Scale as Scale
    from planer_tools._images import read_image as read_image
    from planer_tools._images import write_image as write_image
    from planer_tools._quantizing import quantize as quantize
    from planer_tools._recipes.options import set_recipe as set_recipe
    from planer_tools._recipes.pictures import PictureTask as PictureTask
    from planer_tools._recipes.predictor import chosen_task as chosen_task
    from planer_tools._recipes.predictor import predict as predict
    from planer_tools._recipes.task import Option as Option
    from planer_tools._recipes.task import Task as Task
    from planer_tools._reports.drawing import show as show
    from planer_tools._reports.network import to_networkx as to_networkx
    from planer_tools._reports.profile import profile as profile
    from planer_tools._reports.summary import summary as summary
    from planer_tools._tiling import run_tiled as run_tiled
else:
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'planer_tools' has no attribute {name!r}")
        return getattr(importlib.import_module(f"planer_tools.{_MODULES[name]}"), name)
