"""Runs graphs of fused layers on the NumPy kernels, and checks them against their plain forward."""

import math
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
from hypothesis import strategies as st

from planer_core import Graph, Node, Plan, Value
from planer_layers_basic import settings
from planer_layers_basic._engine import rules, schedule
from planer_layers_basic._engine.chains import Chain, make_chains
from planer_layers_basic._kernels.conv import depthwise, im2col, winograd
from planer_layers_basic._kernels.ops import (
    attention,
    norms,
    pixelwise,
    product,
    projection,
    resampling,
    steps,
)
from planer_layers_basic._kernels.runtime import blas
from planer_layers_basic.fused import Step
from support.accuracy import assert_matches

NUMBER_STEPS = [
    *(Step(op, (1.5,)) for op in ["add", "sub", "rsub", "mul", "div", "max", "min"]),
    *(Step("clip", bounds) for bounds in [(0, math.inf), (-1, 2), (-math.inf, 0.5)]),
    Step("saturate", (-1, 2)),
    *(Step("leaky", (slope,)) for slope in (0.1, -1.5, 3)),
    *(Step("silu", (beta,)) for beta in (1.0, 1.702)),
    *map(Step, ["sigmoid", "tanh", "gelu", "gelu_tanh", "hard_swish", "mish"]),
    *map(Step, ["abs", "erf", "sin", "cos"]),
    *(Step("hard_sigmoid", (0.2, 0.5)), Step("elu", (1, 1, 1)), Step("softplus", (1, 20))),
]
OPERAND_STEPS = [*map(Step, ["add", "sub", "rsub", "mul", "max", "min", "prelu"])]
any_steps = st.lists(st.sampled_from(NUMBER_STEPS) | st.sampled_from(OPERAND_STEPS), max_size=3)


@contextmanager
def small_bands(draw):
    """Gives small arrays the seams, threads and choices of kernel that large ones have."""
    band, either = draw(st.sampled_from([300, 5000, 100_000])), st.sampled_from([0, 10**9])
    banded = im2col, depthwise, winograd, projection, pixelwise, norms, attention, resampling
    threaded = im2col, depthwise, resampling, attention, schedule
    changes = [
        *((module, "_BAND", band) for module in banded),
        *((module, "_WORTH_A_THREAD", 0) for module in threaded),
        (pixelwise, "_COPIED_BAND", band),
        (resampling, "_AVERAGED_BAND", band),
        (resampling, "_LONGEST_SUM", draw(st.sampled_from([7, 512]))),
        (steps, "TEMPORARY", min(band, steps.TEMPORARY)),
        (im2col, "_FEWEST_PIXELS", 7),
        (projection, "_FEWEST_ROWS", 7),
        (projection, "_HEAVY", draw(either)),
        (projection, "_WAITING", draw(either) - 10**8),
        (attention, "_FEWEST_QUERIES", 3),
        (depthwise, "_WORTH_A_CALL", draw(either)),
        (winograd, "_FEWEST_TILES", 2),
        (winograd, "_ROUND", 3 * band),
        (winograd, "_MANY_TILES", draw(either)),
        (product, "_SMALL", 100 * band),
        (product, "_DEEPEST", draw(st.sampled_from([64, 1024]))),
        (blas, "favours_small_products", mock.Mock(return_value=draw(st.booleans()))),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(mock.patch.object(*change))
        stack.enter_context(settings.use_threads(draw(st.integers(1, 3))))
        yield


class Sketch:
    """A graph with shapes, made a layer at a time."""

    def __init__(self, draw):
        self.draw, self.inputs, self.nodes = draw, [], []
        self.rng = np.random.default_rng(draw(st.integers(0, 99)))

    def noise(self, *shape, spread=1.0):
        return self.rng.normal(0, spread, shape).astype("float32")

    def input(self, shape):
        self.inputs.append(Value(shape=tuple(shape), dtype="float32"))
        return self.inputs[-1]

    def operand(self, shape):
        """An input or a constant that broadcasts to this shape."""
        kept = self.draw(st.sampled_from([range(9), [1], [0, 1], [len(shape) - 1], [0, 2, 3], []]))
        shape = [size if axis in kept else 1 for axis, size in enumerate(shape)]
        shape = shape[1:] if shape[0] == 1 else shape
        return self.input(shape) if self.draw(st.booleans()) else Value(constant=self.noise(*shape))

    def add(self, layer, *inputs):
        """The layer's result or results. Its steps get their operands here."""
        found = layer.output_shape(*(value.shape for value in inputs))
        taking = [step for step in getattr(layer, "steps", ()) if step.takes_input]
        inputs = [*inputs, *(self.operand(found) for _ in taking)]
        outputs = [Value(shape=shape) for shape in (found if isinstance(found, list) else [found])]
        self.nodes.append(Node.of(layer, inputs, outputs))
        return outputs if isinstance(found, list) else outputs[0]

    def array(self, shape, layout):
        """Noise that is contiguous (0), has axis 1 last in memory (1), or has gaps (2)."""
        if layout == 1 and len(shape) > 2:
            return np.moveaxis(self.noise(shape[0], *shape[2:], shape[1]), -1, 1)
        return self.noise(*shape, 2)[..., 0] if layout == 2 else self.noise(*shape)

    def check(self, *results, one_chain=True):
        """Direct, recorded and replayed runs against float64, which no kernel takes."""
        graph = Graph(self.inputs, self.nodes, list(results)).pruned()
        eager = {kind: rule._replace(fewest=0) for kind, rule in rules.RULES.items()}
        with mock.patch.dict(rules.RULES, eager):
            planned = make_chains(graph, singly=False)
        assert not one_chain or [type(node.layer) for node in planned.nodes] == [Chain]
        layouts, plan, kept = [self.draw(st.integers(0, 2)) for _ in self.inputs], Plan(planned), []
        with small_bands(self.draw):
            for _ in range(3):
                arrays = list(map(self.array, [value.shape for value in self.inputs], layouts))
                kept.append((plan.run(arrays), Plan(graph).run([x.astype(float) for x in arrays])))
        for found, expected in kept:
            assert_matches(found, [array.astype("float32") for array in expected])
