"""The caches of keys and values that transformers' language models take and return.

Outside the model, a cache is a tuple with the tensors of each layer: `(keys, values)`, followed
in an encoder-decoder model by those of the cross-attention.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import torch

ADVICE = (
    "A net can take and return a DynamicCache() of transformers that was made without a config, "
    "or an EncoderDecoderCache of two: pass one in the example."
)


def is_cache(item: Any) -> bool:
    return any(cls.__name__.endswith("Cache") for cls in type(item).__mro__)


def _is(item: Any, name: str) -> bool:
    """Whether it has exactly this class: a subclass may keep more state."""
    return (type(item).__module__, type(item).__name__) == ("transformers.cache_utils", name)


def _parts(cache: Any) -> list[Any]:
    if _is(cache, "EncoderDecoderCache"):
        return [cache.self_attention_cache, cache.cross_attention_cache]
    return [cache]


def is_plain(cache: Any) -> bool:
    """Whether its tensors are all its state. A sliding window, for one, also counts its tokens."""
    return all(
        _is(part, "DynamicCache")
        and hasattr(part, "layers")
        and all(_is(layer, "DynamicLayer") for layer in part.layers)
        for part in _parts(cache)
    )


def cross_attention_layers(item: Any) -> dict[int, Any]:
    """Those that hold tensors, by their index. Empty unless it is an encoder-decoder's cache."""
    layers = item.cross_attention_cache.layers if _is(item, "EncoderDecoderCache") else ()
    return {index: layer for index, layer in enumerate(layers) if _is_filled(layer)}


def _filled_layers(cache: Any) -> Iterator[list[Any]]:
    for layers in zip_longest(*[part.layers for part in _parts(cache)]):
        if filled := [layer for layer in layers if _is_filled(layer)]:
            yield filled


def _is_filled(layer: Any) -> bool:
    # A layer that is ready for its first keys holds a flat, empty tensor.
    return layer is not None and layer.keys is not None and layer.keys.dim() > 1


def tensors(cache: Any) -> tuple[tuple[torch.Tensor, ...], ...]:
    """The contents of a plain cache."""
    return tuple(
        tuple(tensor for layer in layers for tensor in (layer.keys, layer.values))
        for layers in _filled_layers(cache)
    )


def with_tensors(cache: Any, contents: tuple[tuple[Any, ...], ...]) -> Any:
    """A copy of a plain cache with other contents. The model may add to it."""
    uncopied = {id(tensor): tensor for layer in tensors(cache) for tensor in layer}
    own = copy.deepcopy(cache, uncopied)
    for layers, given in zip(_filled_layers(own), contents, strict=True):
        for layer, keys, values in zip(layers, given[::2], given[1::2], strict=True):
            layer.keys, layer.values = keys, values
    return own


def length(layer: Any) -> Any:
    """As a layer's `get_seq_length`, without the test that bars an empty cache from the net."""
    return layer.keys.shape[-2] if _is_filled(layer) else 0
