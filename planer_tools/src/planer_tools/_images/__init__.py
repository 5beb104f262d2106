"""Reads images with their axes, prepares them for a net, and finishes and writes its results."""

from planer_tools._images.formats import FORMATS, Format, name_and_suffix
from planer_tools._images.image import Image, Scale
from planer_tools._images.opening import is_image, open_image, read_image
from planer_tools._images.pipeline import Pipeline, Port
from planer_tools._images.saving import write_image, write_npz
from planer_tools._images.stages import check_stages, staged_order

__all__ = [
    "FORMATS",
    "Format",
    "Image",
    "Pipeline",
    "Port",
    "Scale",
    "check_stages",
    "is_image",
    "name_and_suffix",
    "open_image",
    "read_image",
    "staged_order",
    "write_image",
    "write_npz",
]
