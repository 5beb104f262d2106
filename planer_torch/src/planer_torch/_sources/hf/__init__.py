"""The source `hf:NAME`: a model of transformers, from the Hugging Face hub or from a folder."""

from collections.abc import Callable, Mapping
from typing import Any

from planer_core import Net, hookimpl
from planer_torch._sources.hf import pictures, text
from planer_torch._sources.hf.repository import Repository


@hookimpl
def planer_source(name: str, options: Mapping[str, Any], note: Callable[[str], None]) -> Net:
    repository = Repository(name, options, note)
    net: Net = (pictures if pictures.takes(repository) else text).convert(repository)
    return net
