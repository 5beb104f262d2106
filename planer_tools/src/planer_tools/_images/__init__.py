"""Reads images with their axes, prepares them for a net, and finishes and writes its results."""

from planer_tools._images.image import Image
from planer_tools._images.opening import READABLE, is_image, open_image
from planer_tools._images.pipeline import Pipeline, Port
from planer_tools._images.saving import FORMATS, name_and_suffix, write_image, write_npz
from planer_tools._images.stages import check_stages, staged_order

__all__ = [
    "FORMATS",
    "READABLE",
    "Image",
    "Pipeline",
    "Port",
    "check_stages",
    "is_image",
    "name_and_suffix",
    "open_image",
    "staged_order",
    "write_image",
    "write_npz",
]
