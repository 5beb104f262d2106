"""Videos, by imageio and FFmpeg. Both ways go a frame at a time, so any length fits in memory."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from planer_core import Array, FileError, InputError
from planer_tools._errors import option
from planer_tools._images.file_types.pictures import as_levels
from planer_tools._images.formats import Format, Writer, reader_library
from planer_tools._images.image import Image, Scale
from planer_tools._images.units import for_ngff
from planer_tools._tiling.storage import Where

_USUAL_RATE = 25
_SECONDS = {"microsecond": 1e-6, "millisecond": 1e-3, "second": 1}


def _imageio() -> Any:
    reader_library("imageio_ffmpeg", "a video", "imageio-ffmpeg")
    return reader_library("imageio.v2", "a video")


class _Frames:
    """Decodes onwards, and starts again for an earlier frame: seeking by time can miss one."""

    dtype = np.dtype(np.uint8)

    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._open()
        facts = self._reader.get_meta_data()
        self.rate, self.shape = facts["fps"], (self._reader.count_frames(), *facts["size"][::-1], 3)

    def _open(self) -> None:
        # FFmpeg would otherwise repeat and drop frames, to give them a constant rate.
        as_stored = ["-map", "0:v:0", "-fps_mode", "passthrough"]
        self._reader = _imageio().get_reader(self._path, "FFMPEG", output_params=as_stored)
        self._position = -1

    def _frame(self, position: int) -> Array:
        if position < self._position:
            self._reader.close()
            self._open()
        while self._position < position:
            self._last, self._position = self._reader.get_next_data(), self._position + 1
        return self._last

    def __getitem__(self, where: Where) -> Array:
        return np.stack([self._frame(n)[where[1:]] for n in range(self.shape[0])[where[0]]])


def _read(path: Path) -> Image:
    try:
        frames = _Frames(path)
    except OSError as error:  # whose text is all that FFmpeg printed
        raise InputError("it holds no video that FFmpeg reads, or is damaged") from error
    return Image(frames, "TYXS", {"T": Scale(1 / frames.rate, "s")} if frames.rate else {})


@contextlib.contextmanager
def _create(path: Path, image: Image) -> Iterator[Writer]:
    """H.264. All axes but those of a picture count as time."""
    first = image.axes.index("Y")
    stack, shape = image.shape[:first], image.shape[first:]
    if math.prod(shape[2:]) not in (1, 3):
        advice = f"write .npy or .tif, or use {option('apply', 'argmax')}"
        raise InputError(f"a result of shape {image.shape} is no video: {advice}")
    if image.pixels.dtype.kind in "iu" and not (image.white or image.metadata.get("range")):
        raise InputError(f"a video would blur its labels: write .tif, or give {option('range')}")
    step, unit, _ = image.calibration.get("T", Scale(1))
    seconds = step * _SECONDS.get(for_ngff(unit), 0)
    is_even = not (shape[0] % 2 or shape[1] % 2)  # colour at half the resolution needs that
    video = _imageio().get_writer(
        path.resolve(),
        "FFMPEG",
        fps=1 / seconds if 1e-3 <= seconds <= 1 else _USUAL_RATE,
        pixelformat="yuv420p" if is_even else "yuv444p",
        macro_block_size=1,
        quality=7,
    )
    waiting: dict[int, Array] = {}
    filled, written = np.zeros(math.prod(stack), int), 0

    def write(where: Where, block: Array) -> None:
        nonlocal written
        numbers = np.arange(len(filled)).reshape(stack)[where[:first]].ravel().tolist()
        for number, part in zip(numbers, block.reshape(-1, *block.shape[first:]), strict=True):
            waiting.setdefault(number, np.empty(shape, block.dtype))[where[first:]] = part
            filled[number] += part.size
        while written in waiting and filled[written] == math.prod(shape):
            frame = waiting.pop(written).reshape(*shape[:2], -1)
            video.append_data(as_levels(frame, image, "video", 255))
            written += 1

    with video:
        yield write
    if not path.is_file() or not path.stat().st_size:
        raise FileError(f"FFmpeg could not write {path.name}")


VIDEO = Format(_read, create=_create, order="YXCS")
READ_ONLY = Format(_read)
