"""The public names of `planer_tools`."""

from planer_tools._errors import option
from planer_tools._images import Format, Image, Scale, read_image, write_image
from planer_tools._quantizing import quantize
from planer_tools._recipes.options import set_recipe
from planer_tools._recipes.pictures import PictureTask
from planer_tools._recipes.predictor import chosen_task, predict
from planer_tools._recipes.task import Option, Task
from planer_tools._reports.drawing import show
from planer_tools._reports.network import to_networkx
from planer_tools._reports.profile import profile
from planer_tools._reports.summary import summary
from planer_tools._tiling import run_tiled

__all__ = [
    "Format",
    "Image",
    "Option",
    "PictureTask",
    "Scale",
    "Task",
    "chosen_task",
    "option",
    "predict",
    "profile",
    "quantize",
    "read_image",
    "run_tiled",
    "set_recipe",
    "show",
    "summary",
    "to_networkx",
    "write_image",
]
