"""Entry point `planer.layers`: the kinds that model files write as `detection.KIND`."""

import planer_layers_detection as detection
from planer_core import Layer, hookimpl


@hookimpl
def planer_layers() -> list[type[Layer]]:
    exported = [getattr(detection, name) for name in detection.__all__]
    return [item for item in exported if isinstance(item, type) and issubclass(item, Layer)]
