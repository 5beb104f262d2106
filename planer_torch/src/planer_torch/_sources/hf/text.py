"""Models of transformers that take text or speech."""

from planer_core import Net, UnsupportedError
from planer_torch._sources.hf.repository import Repository


def convert(repository: Repository) -> Net:
    raise UnsupportedError(
        f"{repository.name} takes no pictures: convert a callable that builds it"
    )
