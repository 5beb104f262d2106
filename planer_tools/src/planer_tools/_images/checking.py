"""The test kit's check of a format."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np

from planer_core import InputError
from planer_tools._images.image import Image, checked
from planer_tools._images.opening import read_image
from planer_tools._images.saving import write_image


def check_format(path: str | os.PathLike[str], expected: Image, tolerance: float = 0) -> None:
    """Raise AssertionError unless the file holds `expected`, and half of the file is refused.

    A file that is not there is first written from `expected`. `tolerance` is the largest
    difference of a value, for a format with losses.
    """
    path, expected = Path(path), checked(expected)
    if not path.exists():
        write_image(path, expected)
    found, equal = read_image(path), np.testing.assert_equal
    equal(found.sizes, expected.sizes, "The format gives other axes.")
    pixels = found.to_array(expected.axes) if expected.axes else found.pixels
    equal(pixels.shape, expected.shape, "The format gives another shape.")
    equal(pixels.dtype.name, expected.pixels.dtype.name, "The format gives another type.")
    np.testing.assert_allclose(pixels * 1.0, expected, 0, tolerance, err_msg="Its values differ.")
    equal(found.channels, expected.channels, "The format gives other names of channels.")
    for axis, scale in expected.calibration.items():
        own = found.calibration.get(axis)
        if not (own and np.isclose(own.step, scale.step, 1e-5, 0) and own.unit == scale.unit):
            raise AssertionError(f"The format gives the calibration {own} for {axis}, not {scale}.")
    if path.is_file():
        with tempfile.TemporaryDirectory() as folder, contextlib.suppress(InputError):
            (half := Path(folder, path.name)).write_bytes(
                path.read_bytes()[: path.stat().st_size // 2]
            )
            equal(
                read_image(half).pixels, found.pixels, "The format accepts a file that is cut off."
            )
