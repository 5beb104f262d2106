"""The entries of `planer.formats` for pictures and arrays. Zarr's is with its code."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from planer_core import InputError
from planer_tools._images.file_types.pictures import create_picture
from planer_tools._images.file_types.tiff_reading import read_tiff_or_picture
from planer_tools._images.file_types.tiff_writing import create_tiff
from planer_tools._images.formats import Format, Writer
from planer_tools._images.image import Image
from planer_tools._tiling.storage import new_npy


def _read_npy(path: Path) -> Image:
    try:
        return Image(np.lib.format.open_memmap(path, "r"))
    except (ValueError, EOFError) as error:
        raise InputError(
            f"it is not a .npy file of plain numbers, or is damaged ({error})"
        ) from None


@contextlib.contextmanager
def _create_npy(path: Path, image: Image) -> Iterator[Writer]:
    with new_npy(path, image.shape, image.pixels.dtype) as array:
        yield array.__setitem__


NPY = Format(_read_npy, create=_create_npy, order=None)
TIFF = Format(read_tiff_or_picture, create=create_tiff, order="TZCSYX")
PICTURE = Format(read_tiff_or_picture, create=create_picture, order="YXCS")
READ_ONLY = Format(read_tiff_or_picture)
