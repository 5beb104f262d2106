"""Runs a net on an image, as `planer run` does, without the command line."""

from pathlib import Path

import numpy as np

from planer import Identity
from planer_tools._images import Pipeline, Port, open_image
from planer_tools._tiling import Sizing
from support.models.tiling_models import chain

GREY, COLOUR, VOLUME = (None, 1, None, None), (None, 3, None, None), (None, 1, None, None, None)


def unchanged(shape=GREY):
    return chain(Identity(), shape=shape)


def stages(**values):
    """`stages(scale=1, normalize={"value": "standard", "over": "stack"})`, in the order given."""
    return [{"kind": k, **(v if isinstance(v, dict) else {"value": v})} for k, v in values.items()]


def through(net, source, before=(), after=(), *, out=None, sizing=None, progress=None, **options):
    """The net's one output as an Image, or nothing if it goes to `out`."""
    ports = [port if isinstance(port, Port) else Port(stages=port) for port in (before, after)]
    pipeline = Pipeline(net, ports[:1], ports[1:], Sizing(**sizing or {}))
    targets = {"output": Path(out)} if out else {}
    return pipeline.run([open_image(source, **options)], targets, None, progress).get("output")


def seen(source, shape=GREY, before=(), **options):
    """What a net with this input shape is given."""
    return through(unchanged(shape), source, before, **options).pixels


def levels(*shape, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)
