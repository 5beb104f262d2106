"""Attention becomes one layer in each of its spellings, and gives what its parts give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planer
from support.fusion import Sketch, check, kinds

HEADS, SIZE = 3, 4
WIDTH = HEADS * SIZE
LOWEST = float(np.finfo(np.float32).min)
ELSEWHERE = st.lists(st.integers(0, 200), max_size=2)


def project(s, x, spelling):
    """q, k and v, each (batch, heads, length, size)."""
    batch, length = s.sizes(x, 2)

    def split(y, order=(0, 2, 1, 3)):
        return s.Permute(s.Reshape(y, shape=[batch, length, -1, SIZE]), axes=order)

    if spelling == "separate":
        return [split(s(planer.Dense(WIDTH, WIDTH, bias=n != 1), x)) for n in range(3)]
    if spelling == "shared keys and values":
        both = s.Split(s(planer.Dense(WIDTH, 2 * WIDTH), x), count=2, axis=-1, outputs=2)
        return [split(y) for y in (s.Mul(s(planer.Dense(WIDTH, WIDTH), x), 0.7), *both)]
    if spelling == "length first":
        y = s(planer.Dense(WIDTH, 3 * WIDTH), s.Permute(x, axes=[1, 0, 2]))
        pieces = s.Split(y, count=3, axis=2, outputs=3)
        shape = [length, batch, HEADS, SIZE]
        return [s.Permute(s.Reshape(y, shape=shape), axes=[1, 2, 0, 3]) for y in pieces]
    y = s(planer.Dense(WIDTH, 3 * WIDTH), x)
    if spelling == "interleaved":
        y = s.Permute(s.Reshape(y, shape=[batch, length, HEADS, 3, SIZE]), axes=[3, 0, 2, 1, 4])
    else:
        y = s.Permute(s.Reshape(y, shape=[batch, length, 3, HEADS, SIZE]), axes=[2, 0, 3, 1, 4])
    if spelling == "unbound":
        return [s.Squeeze(piece, axes=0) for piece in s.Split(y, count=3, outputs=3)]
    return [s.Index(y, index=[n]) for n in ((2, 0, -2) if spelling == "reordered" else range(3))]


def attend(s, q, k, v, allowed, spelling, masking):
    addend = s.Where(allowed, 0.0, LOWEST)
    if spelling == "whole":
        mask = {"none": [], "added": [addend]}.get(masking, [allowed])
        return s.Attention(q, k, v, *mask, causal=masking == "two")
    if spelling == "einsum":
        scores = s.Mul(s.Einsum(q, k, equation="bhid,bhjd->bhij"), 0.4)
    elif spelling == "scaled before":
        scores = s.MatMul(s.Mul(q, 0.6), s.Mul(0.7, s.Permute(k, axes=[0, 1, 3, 2])))
    else:
        scores = s.Div(s.MatMul(q, s.Permute(k, axes=[0, 1, 3, 2])), 2.0)
    if masking in ("added", "two"):
        scores = s.Add(addend, s.Add(scores, s.noise(HEADS, 1, 1)) if masking == "two" else scores)
    elif masking != "none":
        scores = s.Where(allowed, scores, LOWEST if masking == "filled" else -np.inf)
    weights = s.Softmax(scores)
    if spelling == "transposed":
        swap = [0, 1, 3, 2]
        return s.Permute(
            s.MatMul(s.Permute(v, axes=swap), s.Permute(weights, axes=swap)), axes=swap
        )
    if spelling == "cleared":
        weights = s.Where(s.Unary(weights, function="isnan"), 0.0, weights)
    return s.MatMul(weights, v)


def block(projection, spelling, masking, also=()):
    s = Sketch()
    x, mask = s.input(None, None, WIDTH), s.input(None, None, dtype="bool")
    y = attend(s, *project(s, x, projection), s.Unsqueeze(mask, axes=[1, 2]), spelling, masking)
    batch, length = s.sizes(x, 2)
    if projection == "length first":
        y = s.Reshape(s.Permute(y, axes=[2, 0, 1, 3]), shape=[-1, WIDTH])
        y = s.Reshape(s(planer.Dense(WIDTH, WIDTH), y), shape=[length, batch, WIDTH])
        y = s.Permute(y, axes=[1, 0, 2])
    else:
        y = s.Reshape(s.Permute(y, axes=[0, 2, 1, 3]), shape=[batch, length, WIDTH])
        y = s(planer.Dense(WIDTH, WIDTH), y)
    return s, s.net(s(planer.LayerNorm(WIDTH), s.Add(x, y)), also=also)


PROJECTIONS = "separate", "shared keys and values", "length first", "packed", "unbound", "reordered"
SPELLINGS = "plain", "whole", "einsum", "scaled before", "transposed", "cleared"
MASKINGS = "none", "added", "two", "filled", "infinite"


@pytest.mark.slow
@settings(max_examples=80)
@given(
    st.sampled_from([*PROJECTIONS, "interleaved"]),
    st.sampled_from(SPELLINGS),
    st.sampled_from(MASKINGS),
    ELSEWHERE,
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 5)), min_size=1, max_size=2),
)
def test_it_equals_its_parts(projection, spelling, masking, also, sizes):
    s, net = block(projection, spelling, masking, also)
    for batch, length in sizes:  # short rows are often masked throughout
        check(net, s.noise(batch, length, WIDTH), s.noise(batch, length) > -0.5)


@pytest.mark.parametrize("case", range(12))
def test_a_block_is_four_layers_at_any_size(case):
    spelling = SPELLINGS[(case + case // 6) % 6]
    s, net = block(PROJECTIONS[case % 6], spelling, MASKINGS[case % 5])
    for batch in 1, 2:
        graph = check(net, s.noise(batch, 7, WIDTH), np.ones((batch, 7), bool))
        main = [node.layer for node in graph.nodes if node.outputs[0].shape[1] == 7]
        assert [layer.name for layer in main] == ["dense", "attention", "dense", "layernorm"]
        assert main[0].out_features == 3 * WIDTH


@given(st.integers(1, 3), st.integers(1, 3), ELSEWHERE)
def test_windows_with_a_mask_of_their_own(batch, windows, also):
    s = Sketch()
    q, k, v = (s.Flatten(s.input(None, windows, HEADS, 5, SIZE), start=0, end=1) for _ in range(3))
    scores = s.Add(s.MatMul(q, s.Permute(k, axes=[0, 1, 3, 2])), s.noise(1, HEADS, 5, 5))
    scores = s.Add(
        s.Reshape(scores, shape=[-1, windows, HEADS, 5, 5]), s.noise(1, windows, 1, 5, 5)
    )
    net = s.net(s.MatMul(s.Softmax(s.Reshape(scores, shape=[-1, HEADS, 5, 5])), v), also=also)
    graph = check(net, *s.noise(3, batch, windows, HEADS, 5, SIZE))
    assert also or kinds(graph)["FusedAttention"] == 1


def test_cross_attention_with_fewer_heads_for_its_keys():
    s = Sketch()
    x, memory = s.input(None, None, 8), s.input(None, None, 8)

    def heads(y, count, size=2):
        y = s(planer.Dense(8, count * size), y)
        return s.Permute(
            s.Reshape(y, shape=[0, 0, count, size], copy_zeros=True), axes=[0, 2, 1, 3]
        )

    y = s.Attention(heads(x, 4), heads(memory, 2), heads(memory, 2, 3))
    net = s.net(s.Flatten(s.Permute(y, axes=[0, 2, 1, 3]), start=2))
    for length in 3, 5:
        graph = check(net, s.noise(2, 3, 8), s.noise(2, length, 8))
        assert kinds(graph) == {"FusedDense": 2, "FusedAttention": 1}


@pytest.mark.parametrize("near_miss", ["axis", "mild fill", "scaled mask", "wider mask"])
def test_what_only_looks_like_attention(near_miss):
    s = Sketch()
    q, k, v, mask = (s.input(None, None, None) for _ in range(4))
    scores = s.MatMul(q, k)
    if near_miss == "mild fill":
        scores = s.Where(s.Compare(mask, 0.0, relation="gt"), scores, -2.0)
    else:
        scores = s.Add(scores, mask)
    scores = s.Mul(scores, 3.0) if near_miss == "scaled mask" else scores
    net = s.net(s.MatMul(s.Softmax(scores, axis=1 if near_miss == "axis" else 2), v))
    queries = 1 if near_miss == "wider mask" else 4
    check(net, s.noise(2, queries, 3), s.noise(2, 3, 4), s.noise(2, 4, 5), s.noise(2, 4, 4))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("garbage", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("spelling", ["plain", "whole", "cleared"])
@pytest.mark.parametrize("masking", ["added", "filled", "infinite"])
def test_only_a_mask_that_replaces_hides_garbage_in_a_key(masking, spelling, garbage):
    s = Sketch()
    inputs = [s.input(None, HEADS, None, SIZE) for _ in range(3)]
    net = s.net(attend(s, *inputs, s.input(None, dtype="bool"), spelling, masking))
    (q, k, v), allowed = s.noise(3, 2, HEADS, 40, SIZE), np.arange(40) < 30
    clean = net(q, k, v, allowed)
    k[0, :, 30:] = garbage
    assert kinds(check(net, q, k, v, allowed))["FusedAttention"] == 1
    assert np.allclose(net(q, k, v, allowed), clean, atol=1e-5) == (masking != "added")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from([LOWEST, -1e30, -np.inf])), max_size=3),
    st.integers(0, 99),
)
def test_each_of_several_masks_keeps_its_meaning(masks, seed):
    s = Sketch(seed)
    q, k, v = (s.input(None, None, None) for _ in range(3))
    scores = s.MatMul(q, k)
    for replaces, fill in masks:
        hidden = s.input(None, None, None, dtype="bool")
        if replaces:
            scores = s.Where(hidden, fill, scores)
        else:
            scores = s.Add(scores, s.Where(hidden, fill, 0.0))
    net, arrays = s.net(s.MatMul(s.Softmax(scores), v)), s.noise(3, 30, 3, 3)
    arrays[1, ::2, 0, 1] = np.nan
    graph = check(net, *arrays, *(s.noise(30, 1 + n % 2 * 2, 3) > 0 for n in range(len(masks))))
    assert kinds(graph)["FusedAttention"] == 1


@pytest.mark.parametrize("spelling", ["whole", "plain"])
@pytest.mark.parametrize("copying", ["expand", "repeat", "tile"])
@pytest.mark.parametrize("shared", [1, 2])
def test_shared_heads_are_read_in_place(spelling, copying, shared):
    s = Sketch()
    q, k, v = (s.input(None, heads, None, SIZE) for heads in (3 * shared, shared, shared))

    def copied(x):
        if copying == "repeat":
            return s.Repeat(x, repeats=3, axis=1)
        # With the copies outermost, the heads that share do not follow each other.
        axis, sizes = (2, [-1, -1, 3, -1, -1]) if copying == "expand" else (1, [-1, 3, -1, -1, -1])
        x = s.Expand(s.Unsqueeze(x, axes=axis), shape=sizes)
        return s.Reshape(x, shape=[0, 3 * shared, -1, SIZE], copy_zeros=True)

    net = s.net(attend(s, q, copied(k), copied(v), True, spelling, "none"))
    graph = check(net, s.noise(2, 3 * shared, 5, SIZE), *s.noise(2, 2, shared, 7, SIZE))
    assert (kinds(graph) == {"FusedAttention": 1}) == (copying != "tile")


def test_equal_layers_run_once_and_projections_merge():
    s = Sketch()
    x, shifts = s.input(None, WIDTH), [0.0, 0.0, 1.0]
    masks = [s.Compare(s.Flip(x, axes=[1]), shift, relation="gt") for shift in shifts]
    products = [s(planer.Dense(WIDTH, 5, bias=n == 1), x) for n in range(3)]
    found = kinds(check(s.net(*masks, *products), s.noise(4, WIDTH)))
    assert found == {"Flip": 1, "Compare": 2, "FusedDense": 1, "Split": 1}
