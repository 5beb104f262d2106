"""The hooks of the `basic` namespace."""

from __future__ import annotations

import planer_layers_basic
from planer_core import Layer, hookimpl


@hookimpl
def planer_layers() -> list[type[Layer]]:
    exported = [getattr(planer_layers_basic, name) for name in planer_layers_basic.__all__]
    return [item for item in exported if isinstance(item, type)]
