"""Models of transformers that take pictures."""

from planer_core import Net, UnsupportedError
from planer_torch._sources.hf.repository import Repository


def takes(repository: Repository) -> bool:
    """Whether the config is that of a model whose only input is a picture."""
    auto, kind = repository.transformers, type(repository.config)
    heads = "IMAGE_CLASSIFICATION", "OBJECT_DETECTION"
    return any(map(repository.fits, heads)) or kind in auto.MODEL_FOR_IMAGE_MAPPING


def convert(repository: Repository) -> Net:
    raise UnsupportedError(f"{repository.name} takes pictures: convert a callable that builds it")
