"""Entry points `planer.sources`: `timm:NAME`, `torchvision:NAME` and `module:callable`."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import planer_torch
from planer_core import InputError, Net, hookimpl
from planer_torch._sources.checkpoints import build_module
from planer_torch._sources.hubs import published


@dataclass(frozen=True)
class _Source:
    prefix: str

    @hookimpl
    def planer_source(
        self, name: str, options: Mapping[str, Any], note: Callable[[str], None]
    ) -> Net:
        source, examples, checkpoint = self.prefix + name, options["example"], options["checkpoint"]

        def build(callable_name: str, keywords: dict[str, Any]) -> Any:
            return build_module(callable_name, keywords, checkpoint, options["key"], note)

        if named := published(source, options["arguments"], build, pretrained=checkpoint is None):
            noise = np.random.default_rng(0).standard_normal(named.shape).astype(np.float32)
            module, examples = named.module, examples or (noise,)
        elif not examples:
            raise InputError("a PyTorch module needs an example input: add --shape 1x3x224x224")
        else:
            module = build(source, options["arguments"])
            if checkpoint is None:
                note(f"no --checkpoint, so the weights are those that {source} sets")
        frontend = options["frontend"] or "auto"
        with tempfile.TemporaryDirectory() as folder:  # given a path, it verifies what a file holds
            net = planer_torch.torch2planer(
                module, Path(folder, "net"), examples, frontend=frontend
            )
        if named:
            net.meta["recipe"] = named.recipe
        return net


timm, torchvision, callables = _Source("timm:"), _Source("torchvision:"), _Source("")
