"""Makes transformers' models run the same ops at each step of generation, so one net serves all.

Left alone, they take one path for a prompt and an empty cache, and another for later tokens. This
applies only while a model is captured: the net is verified against the model as it is.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import nn

from planer_torch._model import caches

_ENCODED = "key_value_states"


def _padded_mask(original: Any, mask: Any, length: Any, offset: Any, **options: Any) -> Any:
    """Pads by nothing, where the original asks whether the mask is too short."""
    if mask is None or options:
        return original(mask, length, offset, **options)
    lacking = length + offset - mask.shape[-1]
    return F.pad(mask, (0, (lacking + abs(lacking)) // 2))


def _may_skip_mask(original: Any, padding_mask: Any, *args: Any, **kwargs: Any) -> Any:
    """A captured model never skips a mask that it is given, but tests its size before saying so."""
    return padding_mask is None and original(padding_mask, *args, **kwargs)


def _attention(original: Any, module: Any, *tensors: Any, **options: Any) -> Any:
    """The original asks whether there are several queries, even where no answer would matter."""
    usual = {"is_causal": getattr(module, "is_causal", True)}
    given = usual | {key: value for key, value in options.items() if value is not None}
    if len(tensors) != 4 or "softcap" in given or (tensors[3] is None and given["is_causal"]):
        return original(module, *tensors, **options)
    query, key, value, mask = tensors
    if (bias := given.get("position_bias")) is not None:
        library = sys.modules[original.__module__]
        mask = library.create_position_bias_mask(bias, mask, False, query, key)
    is_grouped = getattr(module, "num_key_value_groups", 1) > 1
    mixed = F.scaled_dot_product_attention(
        query, key, value, mask, scale=given.get("scaling"), enable_gqa=is_grouped
    )
    return mixed.transpose(1, 2).contiguous(), None


def _all_experts(own: Any, x: Any, chosen: Any, shares: Any) -> Any:
    """Runs every expert, and gives a share of 0 to those not chosen, so no size depends on data."""
    name = "gate_up_proj" if own.has_gate else "up_proj"
    up, down = getattr(own, name), own.down_proj
    if own.is_transposed:
        up, down = up.transpose(1, 2), down.transpose(1, 2)
    count, width = up.shape[:2]
    shares = ((chosen[:, :, None] == torch.arange(count)) * shares[:, :, None]).sum(1)
    y = F.linear(
        x, up.flatten(0, 1), getattr(own, f"{name}_bias").flatten() if own.has_bias else None
    )
    y = (own._apply_gate if own.has_gate else own.act_fn)(y.reshape(-1, width))
    y = y.reshape(x.shape[0], count, down.shape[2]) * shares[:, :, None]
    y = F.linear(y.flatten(1), down.transpose(0, 1).flatten(1))
    return y + shares @ own.down_proj_bias if own.has_bias else y


# Each is called with the function that it replaces, and then with that function's arguments.
_WITHOUT_BRANCHES: dict[tuple[str, str], Any] = {
    ("masking_utils", "prepare_padding_mask"): _padded_mask,
    ("masking_utils", "_ignore_causal_mask_sdpa"): _may_skip_mask,
    # Otherwise shared heads are regrouped for one token, and copied for several.
    ("integrations.sdpa_attention", "use_gqa_in_sdpa"): lambda *_, **__: True,
}


@contextmanager
def same_ops_at_each_step(model: nn.Module, given: list[Any]) -> Iterator[None]:
    """`given` are the containers in the arguments. The caches among them must be copies."""
    with ExitStack() as stack:
        for (path, name), replacement in _WITHOUT_BRANCHES.items():
            owner = sys.modules.get(f"transformers.{path}")
            if original := getattr(owner, name, None):
                replaced = functools.partial(replacement, original)
                stack.enter_context(mock.patch.object(owner, name, replaced))
        modeling = sys.modules.get("transformers.modeling_utils")
        if functions := getattr(modeling, "ALL_ATTENTION_FUNCTIONS", None):
            attention = functools.partial(_attention, functions["sdpa"])
            stack.enter_context(mock.patch.dict(functions._local_mapping, sdpa=attention))
        if layer := getattr(sys.modules.get("transformers.cache_utils"), "DynamicLayer", None):
            stack.enter_context(mock.patch.object(layer, "get_seq_length", caches.length))
        for module in model.modules():  # transformers gives this to each mixture of experts
            if getattr(module, "has_post_expert_norm", None) is False:
                forward = functools.partial(_all_experts, module)
                stack.enter_context(mock.patch.dict(vars(module), forward=forward))
        for cache in filter(caches.cross_attention_layers, given):
            hook = _CrossAttention(cache).before_attention
            for module in filter(_projects_encoder_states, model.modules()):
                stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        yield


def _projects_encoder_states(module: nn.Module) -> bool:
    return (
        type(module).__module__.startswith("transformers.")
        and _ENCODED in inspect.signature(module.forward).parameters
        and not any(map(_projects_encoder_states, module.children()))
    )


class _CrossAttention:
    """Fills an empty cache from the encoder's states, and leaves a filled one as it is.

    The model decides that by a flag, which a net would not see. Here it always projects the
    states, but they are sliced to nothing where the cache is filled.
    """

    def __init__(self, cache: Any) -> None:
        self._cache, self._layers = cache, caches.cross_attention_layers(cache)
        self._is_sliced = False
        for index, layer in self._layers.items():
            cache.is_updated[index] = False
            layer.update = functools.partial(self._update, layer)

    def before_attention(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        layer, states = self._layers.get(getattr(module, "layer_idx", -1)), kwargs.get(_ENCODED)
        if layer is None or states is None or not any(v is self._cache for v in kwargs.values()):
            return None
        self._is_sliced = True
        # One spare position, since a model cannot infer its number of heads from an empty tensor.
        states = torch.cat(
            [states[:, layer.get_seq_length() * states.shape[1] :], states[:, :1]], 1
        )
        return args, {**kwargs, _ENCODED: states}

    def _update(self, layer: Any, keys: Any, values: Any, *_: Any, **__: Any) -> tuple[Any, Any]:
        new = slice(-1) if self._is_sliced else slice(layer.get_seq_length() * keys.shape[2], None)
        self._is_sliced = False
        layer.keys = torch.cat([layer.keys, keys[:, :, new]], 2)
        layer.values = torch.cat([layer.values, values[:, :, new]], 2)
        return layer.keys, layer.values
