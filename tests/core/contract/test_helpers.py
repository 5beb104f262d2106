"""The public helpers: tree walkers, the weight cache, the vector reader and `Plan`."""

import io
import zipfile
from collections import namedtuple

import numpy as np
import pytest

import planer
from planer_core import (
    Graph,
    Node,
    Plan,
    Value,
    WeightCache,
    leaves,
    map_leaves,
    named_leaves,
    read_vector,
)

pytestmark = pytest.mark.usefixtures("toys")

Point = namedtuple("Point", "x y")


def test_both_walkers_visit_the_same_leaves_in_the_same_order():
    tree, seen = {"a": [1, Point(2, "text")], "b": (slice(3, None, 4), None)}, []
    changed = map_leaves(tree, int, lambda n: seen.append(n) or -n)
    assert seen == list(leaves(tree, int)) == [1, 2, 3, 4]
    assert changed == {"a": [-1, (-2, "text")], "b": (slice(-3, None, -4), None)}
    assert type(changed["a"][1]) is Point
    assert list(named_leaves({"a": [1, None, (2,)]}, "y")) == [("y.a.0", 1), ("y.a.2.0", 2)]


def test_a_cached_result_goes_with_its_source():
    cache, first, second = WeightCache(), np.ones(2), np.ones(2)
    made = cache.get([first, None], list)
    assert cache.get([first, None], list) is made
    assert cache.get([second, None], list) is not made
    assert cache.get([first, None], list, "other details") is not made
    del first
    assert len(cache) == 1


def test_a_weak_entry_also_goes_with_its_result():
    cache, source = WeightCache(weak=True), np.ones(2)
    view = cache.get([source], source.view)
    assert cache.get([source], source.view) is view
    del view
    assert len(cache) == 0


def test_a_vector_is_read_from_a_zip_member():
    with zipfile.ZipFile(io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        with archive.open("w.npy", "w") as file:
            np.save(file, np.arange(3, dtype=">f8"))
        vector = read_vector(archive.open("w.npy"), 3, "float32", "float64")
        assert vector.tolist() == [0, 1, 2] and not vector.flags.writeable
        for count, dtype, cause in (4, "float64", "another model"), (3, "uint8", "not of uint8"):
            with pytest.raises(planer.ModelError, match=cause):
                read_vector(archive.open("w.npy"), count, dtype)


def test_a_plan_inside_a_layer_reports_the_inner_layer_once():
    x, y = Value("x"), Value()

    class Outer(planer.Layer):
        def forward(self, array):
            inner = Graph([x, x], [Node.of(planer.Dense(2, 1), [x], [y], "inner")], y)
            return Plan(inner).run([array, array])

    plan = Plan(Graph([x], [Node.of(Outer(), [x], [y], "outer")], y))
    assert plan.run([np.ones((1, 2), np.float32)]).shape == (1, 1)
    with pytest.raises(planer.LayerError, match=r"^layer 'inner' \(dense\) failed"):
        plan.run([np.ones((1, 3), np.float32)])


def test_any_edited_attribute_reaches_a_folded_result():
    class Offset(planer.Layer):
        amount = 1

        def forward(self, x):
            return x + self.amount

    layer, y = Offset(), Value()
    net = planer.Net.from_graph(Graph([], [Node.of(layer, [Value(constant=1.0)], [y])], y))
    assert net() == 2
    layer.amount = 5
    assert net() == 6
