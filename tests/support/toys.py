"""Small layers and source graphs, for testing the core without any plugin of substance."""

import numpy as np

from planer_core import Graph, Layer, Node, Value, parameter


class Affine(Layer):
    def __init__(self, size=1, power=1):
        self.power = power
        self.weight = parameter(size)
        self.bias = parameter(size)

    def forward(self, x):
        return x**self.power * self.weight + self.bias

    def output_shape(self, shape):
        return np.broadcast_shapes(shape, self.weight.shape)


class Scale(Layer):
    """Written the long way: its own `load`, and no call to `super().__init__()`."""

    name = "scale"

    def __init__(self, channels):
        self.gain = np.zeros(channels, np.float32)

    def forward(self, x):
        return x * self.gain

    def load(self, buf):
        self.gain[:] = buf[: self.gain.size]
        return self.gain.size


class Plus(Layer):
    def __init__(self, amount=0):
        self.amount = amount

    def forward(self, x):
        return (sum(x) if isinstance(x, list) else x) + np.float32(self.amount)


class Halves(Layer):
    result_count = 2

    def forward(self, x):
        return tuple(np.split(x, 2))


class Length(Layer):
    reads_shapes_only = True

    def forward(self, x):
        return np.int64(len(x))


class Positive(Layer):
    """A check: it gives nothing, and refuses inputs that are not positive."""

    def forward(self, x):
        if not (x > 0).all():
            raise ValueError("not positive")
        return ()


TOYS = [Affine, Scale, Plus, Halves, Length, Positive]


class Source:
    """Writes a graph of source ops: `y = source.op("add", input=source.x, other=1)`."""

    def __init__(self):
        self.x = Value("x", (None,), "float32")
        self.nodes = []

    def op(self, op, outputs=1, defaults=None, where="", **args):
        values = tuple(Value(shape=(None,), dtype="float32") for _ in range(outputs))
        self.nodes.append(Node(op, args, values, where, defaults or {}))
        return values[0] if outputs == 1 else values

    def graph(self, outputs):
        return Graph([self.x], self.nodes, outputs)
