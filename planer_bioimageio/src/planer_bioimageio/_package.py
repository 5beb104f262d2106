"""A package's description and files, in a zip or beside a YAML file. Nothing is downloaded."""

from __future__ import annotations

import hashlib
import posixpath
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import yaml

from planer_core import MissingFileError, ModelError, UnsupportedError

_DESCRIPTION_NAMES = ("bioimageio.yaml", "rdf.yaml", "model.yaml")
_MAX_DESCRIPTION_BYTES = 256_000
_MAX_INFLATION, _SMALL_FILE_BYTES = 100, 64_000_000
_BLOCK_BYTES = 1 << 20


class _Loader(yaml.SafeLoader):
    """Leaves numbers and words as text. PyYAML would type them by YAML 1.1, and these are 1.2."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":null")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class Package:
    """`folder` holds the files, or receives those that are asked for from `archive`."""

    def __init__(
        self,
        description: dict[str, Any],
        folder: Path,
        archive: zipfile.ZipFile | None = None,
        top: str = "",
    ) -> None:
        self.description = description
        self._folder, self._archive, self._top = folder, archive, top

    def file(self, entry: Any) -> Path:
        """The file that the description names, with or without a checksum."""
        source = entry if isinstance(entry, str) else entry["source"]
        is_address = "://" in source
        if is_address:  # Zenodo's addresses end in NAME/content
            name = unquote(posixpath.basename(urlsplit(source).path.removesuffix("/content")))
        else:
            name = source
        name = posixpath.normpath(name.replace("\\", "/"))
        if name.startswith(("/", "../")) or ":" in name:
            raise ModelError(f"{source!r} lies outside the package: move it in")
        path = self._folder / name
        self._unpack(name, path)
        if not path.is_file():
            advice = f": Planer downloads nothing, so add it from {source}" if is_address else ""
            raise MissingFileError(f"the package lacks {name}{advice}")
        stated = None if isinstance(entry, str) else entry.get("sha256")
        if stated and stated.lower() != _sha256(path):
            raise ModelError(f"{name} has another SHA-256 than the description gives: get it again")
        return path

    def _unpack(self, name: str, path: Path) -> None:
        member = posixpath.join(self._top, name)
        if self._archive is None or member not in self._archive.namelist():
            return
        info = self._archive.getinfo(member)
        if info.file_size > max(_SMALL_FILE_BYTES, _MAX_INFLATION * info.compress_size):
            raise ModelError(
                f"{name} would grow over {_MAX_INFLATION} times when unpacked, to "
                f"{info.file_size:,} bytes: if that is right, unzip it and open the YAML file"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._archive.open(info) as packed, path.open("wb") as file:
            file.writelines(_blocks(packed))


@contextmanager
def opened(path: Path) -> Iterator[Package | None]:
    """The package, or None if the file is some other YAML or zip file."""
    if path.suffix.lower() != ".zip":
        with path.open("rb") as file:
            description = _description(file)
        yield Package(description, path.parent) if description else None
        return
    try:
        with zipfile.ZipFile(path) as archive, tempfile.TemporaryDirectory() as folder:
            if (name := _description_name(archive)) is None:
                yield None
                return
            with archive.open(name) as packed:
                description = _description(packed)
            top = posixpath.dirname(name)
            yield Package(description, Path(folder), archive, top) if description else None
    except zipfile.BadZipFile as error:
        raise ModelError(f"it is damaged or cut off ({error}): get it again") from None


def _description_name(archive: zipfile.ZipFile) -> str | None:
    """The topmost description: a folder that was zipped by hand has it one level down."""
    found = [
        (name.count("/"), rank, name)
        for name in archive.namelist()
        for rank, ending in enumerate(_DESCRIPTION_NAMES)
        if f"/{name}".endswith((f"/{ending}", f".{ending}")) and "/." not in f"/{name}"
    ]
    return min(found)[-1] if found else None


def _description(file: IO[bytes]) -> dict[str, Any] | None:
    data = file.read(_MAX_DESCRIPTION_BYTES + 1)
    if len(data) > _MAX_DESCRIPTION_BYTES:
        raise ModelError(f"a description may have {_MAX_DESCRIPTION_BYTES:,} bytes, and no more")
    try:
        description = yaml.load(data, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ModelError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(description, dict) or "format_version" not in description:
        return None
    if description.get("type", "model") != "model":
        raise ModelError("its `type` must be `model`: it describes another kind of resource")
    version = description["format_version"]
    if not isinstance(version, str) or version.split(".")[:2] not in (["0", "4"], ["0", "5"]):
        raise UnsupportedError("only formats 0.4 and 0.5 are read: see its format_version")
    return description


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(_BLOCK_BYTES), b"")


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in _blocks(file):
            digest.update(block)
    return digest.hexdigest()
