"""A model as one file, `NAME.planer`: an uncompressed zip of its pair."""

import io
import os
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from planer_core._contract.arrays import Array
from planer_core._contract.errors import ModelError
from planer_core._files.vector import write_vector

# A pair that someone has zipped by hand is compressed, but weights never shrink this much.
_GREATEST_RATIO, _ALWAYS_UNPACKED = 20, 1 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends in the lengths of the name and of the extra field


def write_archive(file: IO[bytes], name: str, text: bytes, vector: Array) -> None:
    # A bare ZipInfo has a fixed date, so one model always gives the same bytes.
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(f"{name}.json"), text)
        entry = zipfile.ZipInfo(f"{name}.npy")
        entry.file_size = vector.nbytes  # from which zipfile knows whether it needs 64 bits
        with archive.open(entry, "w") as member:
            write_vector(member, vector)


@contextmanager
def opened_pair(file: IO[bytes]) -> Iterator[tuple[IO[bytes], Any]]:
    """The graph and the weights in an archive, whatever their name."""
    size = file.seek(0, os.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            graph, weights = (_only(archive, suffix) for suffix in (".json", ".npy"))
            if graph.file_size + weights.file_size > _GREATEST_RATIO * size + _ALWAYS_UNPACKED:
                raise ModelError(
                    f"it unpacks to more than the limit of {_GREATEST_RATIO} times its size: "
                    "zip the pair without compression"
                )
            with archive.open(graph) as first, archive.open(weights) as second:
                is_stored = weights.compress_type == zipfile.ZIP_STORED
                yield first, _Stored(file, weights) if is_stored else second
    except (zipfile.BadZipFile, EOFError) as error:
        raise ModelError(f"it is truncated or altered, or is not a zip file ({error})") from error


class _Stored(io.RawIOBase):
    """An uncompressed member, read in place. zipfile would copy and check it twice over."""

    def __init__(self, file: Any, entry: zipfile.ZipInfo) -> None:
        file.seek(entry.header_offset)
        name_and_extra = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        self._file, self._start, self._size = file, file.tell() + name_and_extra, entry.file_size
        self._position = 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + self._position)
        count: int = self._file.readinto(memoryview(buffer)[: self._size - self._position])
        self._position += count
        return count


def _only(archive: zipfile.ZipFile, suffix: str) -> zipfile.ZipInfo:
    found = [
        entry
        for entry in archive.infolist()
        if entry.filename.lower().endswith(suffix) and not entry.filename.startswith("__MACOSX/")
    ]
    if len(found) != 1:
        raise ModelError(f"it holds {len(found)} {suffix} files, and a model's zip holds one")
    if found[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ModelError("it is compressed in an unusual way: zip the pair without compression")
    return found[0]
