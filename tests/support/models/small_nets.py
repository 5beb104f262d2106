"""Small nets built by hand, with seeded weights, for tests of the views and the command line."""

import numpy as np

import planer


def seeded(net):
    random = np.random.default_rng(0)
    for layer in net.layers.values():
        for name in "weight", "bias":
            if (old := getattr(layer, name, None)) is not None:
                setattr(layer, name, random.normal(0, 0.3, old.shape))
    return net


def chain(*rows):
    """The layers of these rows, one after the other."""
    return seeded(planer.Net().load_json(rows, [("x", [row[0] for row in rows], "y")]))


class UNet(planer.Net):
    def __init__(self, levels=3):
        self.downs = [planer.Conv2d(4 if n else 1, 4, 3, 1) for n in range(levels + 1)]
        self.ups = [planer.Conv2d(8, 4, 3, 1) for _ in range(levels)]
        self.relu, self.pool = planer.ReLU(), planer.Maxpool(2)
        self.double, self.join = planer.UpSample(2), planer.Concatenate()

    def forward(self, x):
        x, skips = self.relu(self.downs[0](x)), []
        for down in self.downs[1:]:
            skips.append(x)
            x = self.relu(down(self.pool(x)))
        for up in self.ups:
            x = self.relu(up(self.join([skips.pop(), self.double(x)])))
        return x
