import numpy as np
import pytest
import torch
import torchvision
from hypothesis import example, given, settings
from hypothesis import strategies as st

from planer import PlanerError
from planer_layers_detection import NMS
from planer_layers_detection._layers import nms as _nms

# Small whole coordinates give duplicates, empty and inverted boxes, ties and exact overlaps.
ROWS = st.lists(st.tuples(*[st.integers(0, 5)] * 4, st.integers(0, 3), st.integers(0, 2)))
THRESHOLDS = st.sampled_from([0, 0.1, 0.2, 0.25, 0.3, 1 / 3, 0.5, 0.6, 2 / 3, 0.7, 0.75, 1])


def reference(boxes, scores, threshold):
    return torchvision.ops.nms(torch.tensor(boxes), torch.tensor(scores), threshold).numpy()


def reference_per_class(boxes, scores, classes, threshold):
    """As batched_nms, but with ties in a defined order."""
    stays = np.zeros(len(boxes), bool)
    for label in np.unique(classes):
        members = np.flatnonzero(classes == label)
        stays[members[reference(boxes[members], scores[members], threshold)]] = True
    ranking = np.argsort(-scores, kind="stable")
    return ranking[stays[ranking]]


def scattered(count, seed):
    rng = np.random.default_rng(seed)
    corner, size = rng.uniform(0, 200, (count, 2)), rng.uniform(1, 40, (count, 2))
    return np.hstack([corner, corner + size]).astype(np.float32), rng.random(count, np.float32)


@settings(max_examples=200)
@given(ROWS, THRESHOLDS, st.sampled_from(["float32", "float64"]), st.booleans())
@example([], 0.5, "float32", True)
@example([(1, 1, 1, 1, 2, 0)] * 3, 0.0, "float32", True)
@example([(0, 0, 5, 1, 3, 0), (0, 0, 3, 1, 2, 0)], 0.6, "float32", True)
def test_equals_torchvision(rows, threshold, dtype, upright):
    table = np.array(rows, dtype).reshape(-1, 6)
    boxes, scores, classes = table[:, :4], table[:, 4], table[:, 5].astype(np.int64)
    if upright:
        boxes[:, 2:] += boxes[:, :2]
    kept = NMS(threshold)(boxes, scores)
    assert kept.dtype == np.int64
    assert kept.tolist() == reference(boxes, scores, threshold).tolist()
    expected = reference_per_class(boxes, scores, classes, threshold)
    assert NMS(threshold)(boxes, scores, classes).tolist() == expected.tolist()


@settings(max_examples=15)
@given(st.integers(100, 2500), st.sampled_from([1, 3, 80]), st.floats(0.05, 0.8))
def test_equals_torchvision_over_many_blocks(count, class_count, threshold):
    boxes, scores = scattered(count, count)
    classes = np.random.default_rng(0).integers(class_count, size=count)
    assert NMS(threshold)(boxes, scores).tolist() == reference(boxes, scores, threshold).tolist()
    expected = reference_per_class(boxes, scores, classes, threshold)
    assert NMS(threshold)(boxes, scores, classes).tolist() == expected.tolist()


def test_an_overlap_exactly_at_the_threshold_stays():
    boxes, scores = np.float32([[0, 0, 4, 4], [0, 0, 4, 2]]), np.float32([0.9, 0.8])
    assert NMS(0.5)(boxes, scores).tolist() == [0, 1]
    assert NMS(np.nextafter(0.5, 0))(boxes, scores).tolist() == [0]


def test_values_that_are_not_finite_go_as_in_torchvision():
    boxes, scores = scattered(300, 0)
    boxes[3, 0], boxes[7, 2], boxes[9] = np.nan, np.inf, (-np.inf, -np.inf, np.inf, np.inf)
    scores[[5, 50, 60, 70]] = np.nan, np.nan, np.inf, -np.inf
    assert NMS(0.2)(boxes, scores).tolist() == reference(boxes, scores, 0.2).tolist()


def test_no_overlap_table_grows_with_the_box_count(monkeypatch):
    sizes, clashes = [], _nms._Candidates.clashes

    def counting(self, rows, columns):
        sizes.append(len(rows) * len(columns))
        return clashes(self, rows, columns)

    monkeypatch.setattr(_nms._Candidates, "clashes", counting)
    assert len(NMS(0.9)(*scattered(3000, 0))) > 2900
    assert max(sizes) <= 1 << 15


@pytest.mark.parametrize("shapes", [[(3, 5), (3,)], [(3, 4), (2,)], [(3, 4), (3,), (4,)], [(3, 4)]])
def test_mismatched_inputs_are_refused(shapes):
    with pytest.raises(PlanerError, match="expected shape|it takes"):
        NMS()([np.zeros(shape, np.float32) for shape in shapes])
