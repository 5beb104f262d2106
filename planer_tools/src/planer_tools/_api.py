"""The public names of `planer_tools`."""

from planer_tools._images import Image
from planer_tools._recipes.options import set_recipe
from planer_tools._recipes.predictor import predict
from planer_tools._reports.drawing import show
from planer_tools._reports.network import to_networkx
from planer_tools._reports.profile import profile
from planer_tools._reports.summary import summary
from planer_tools._tiling import run_tiled

__all__ = [
    "Image",
    "predict",
    "profile",
    "run_tiled",
    "set_recipe",
    "show",
    "summary",
    "to_networkx",
]
