"""A decoder's step runs in C, and its cache grows in place without changing any result."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from planer_core import Plan
from planer_native import _caches
from support.accuracy import assert_matches
from support.engines import in_c, on_each_engine, was_interrupted
from support.fusion import Sketch

HEADS, SHARED, SIZE, WORDS = 4, 2, 8, 11
EMPTY = [np.zeros((1, SHARED, 0, SIZE), np.float32)] * 2


@pytest.fixture(autouse=True)
def small_caches_grow_too(monkeypatch):
    monkeypatch.setattr(_caches, "_WORTH_SHARING", 0)


def decoder(scatters=False):
    """From tokens, their places, keys and values: a result, and the new keys and values."""
    s = Sketch()
    tokens, places = (s.input(None, None, dtype="int64") for _ in range(2))
    x, cache = s(planer.Embedding(WORDS, 16), tokens), []
    own = s.Unsqueeze(places, axes=[1, 3])

    def project(heads):
        y = s.Reshape(s(planer.Dense(16, heads * SIZE), x), shape=[0, 0, -1, SIZE], copy_zeros=True)
        return s.Permute(y, axes=[0, 2, 1, 3])

    for _ in range(2):
        past, new = s.input(None, SHARED, None, SIZE), project(SHARED)
        if scatters:
            grown = s.Pad(past, padding=[[0, s.Size(tokens, axis=1)], [0, 0]])
            cache.append(s.Scatter(grown, s.Expand(own, shape=s.Size(new)), new, axis=2))
        else:
            cache.append(s.Concatenate(past, new, axis=2))
    seen = s.Compare(s.Arange(start=0, stop=s.Size(cache[0], axis=2)), own, relation="le")
    return s.net(s.Attention(project(HEADS), *cache, seen), *cache)


def inputs_for(tokens, cache, back=0):
    return [np.array([tokens]), np.arange(len(tokens))[None] + cache[0].shape[2] - back, *cache]


def step(net, tokens, cache, back=0):
    """The new cache, after a comparison with the plain layers."""
    inputs = inputs_for(tokens, cache, back)
    expected, found = Plan(net.graph).run(inputs), net(*inputs)
    assert_matches(found, expected)
    return found[1:]


def warm(net):
    cache = step(net, [1, 2], EMPTY)
    for token in range(4):
        cache = step(net, [token], cache)
    return cache


@pytest.mark.parametrize("scatters", [False, True])
def test_a_cache_that_is_fed_back_is_seldom_copied(scatters, c_runs):
    net, copies = decoder(scatters), 0
    cache = warm(net)
    c_runs.reset_mock()
    for token in range(150):
        new = step(net, [token % WORDS], cache)
        copies += not np.shares_memory(new[0], cache[0])
        cache = new
    assert 1 <= copies <= 2
    assert c_runs.call_count == 150
    del cache, new
    gc.collect()
    assert not _caches._returned


NETS = decoder(), decoder(scatters=True)
ACTIONS = st.sampled_from(["feed", "feed", "replace", "replace", "write", "swap", "cut", "rewrite"])


@given(st.sampled_from(NETS), st.lists(st.tuples(ACTIONS, st.integers(0, 5)), max_size=12))
def test_no_result_changes_while_it_is_held(net, actions):
    with in_c():
        held = [warm(net)]
        copies = [np.array(held[0])]
        for action, number in actions:
            n = -1 - number % len(held)
            if action == "write":
                if held[n][0].flags.writeable:
                    held[n][0][...] = copies[n][0] = number
            else:
                fed = {"swap": held[n][::-1], "cut": [x[:, :, :-1] for x in held[n]]}
                fed, back = fed.get(action, held[n]), int(action == "rewrite")
                new = step(net, [number] * (1 + number % 2), fed, back)
                if action == "replace":
                    del held[n], copies[n], fed
                held.append(new)
                copies.append(np.array(new))
            for cache, copy in zip(held, copies, strict=True):
                np.testing.assert_array_equal(cache, copy)


def test_a_caller_who_keeps_each_cache_may_write_to_it(c_runs):
    held = [EMPTY]
    for token in range(6):
        held.append(step(NETS[0], [token], held[-1]))
        assert all(x.flags.writeable and x.flags.c_contiguous for x in held[-1])


def test_threads_branch_from_one_cache(c_runs):
    net = NETS[0]
    cache = warm(net)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda token: net(*inputs_for([token], cache)), range(WORDS)))
    for token, found in enumerate(results):
        assert_matches(found, Plan(net.graph).run(inputs_for([token], cache)))
    assert sum(np.shares_memory(found[1], cache[0]) for found in results) == 1


def test_an_interrupted_step_can_be_repeated(c_runs):
    net = NETS[1]
    cache = warm(net)
    for at in range(0, 1000, 23):
        was_interrupted(lambda cache=cache: net(*inputs_for([3], cache)), at)
        cache = step(net, [4], cache)


def test_a_cache_that_gains_nothing_is_not_copied(c_runs):
    s = Sketch()
    q, k, v = (s.input(None, 2, None, SIZE) for _ in range(3))
    net, (query, *cache) = s.net(s.Attention(q, k, v), k, v), s.noise(3, 1, 2, 5, SIZE)
    expected = Plan(net.graph).run([query, *cache])
    for _ in range(4):
        found = net(query, *cache)
        is_shared, cache = np.shares_memory(found[1], cache[0]), found[1:]
        assert_matches(found, expected)
    assert is_shared


@pytest.mark.parametrize("token", [WORDS, -WORDS - 1, 2**40])
def test_a_token_out_of_range_is_named(token, c_runs):
    with pytest.raises(planer.LayerError, match=f"index {token} is out of range"):
        NETS[0](*inputs_for([1, token], EMPTY))
    c_runs.reset_mock()
    step(NETS[0], [-WORDS, WORDS - 1], EMPTY)
    assert c_runs.called


@pytest.mark.parametrize("queries", [2, 30])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_future_value_that_is_not_finite_spoils_its_column(queries, value):
    s = Sketch()
    net = s.net(s.Attention(*(s.input(None, None, SIZE) for _ in range(3)), causal=True))
    q, k, v = s.noise(2, queries, SIZE), *s.noise(2, 2, 200, SIZE)
    v[0, -1, 3] = value
    (expected,), (found,) = on_each_engine(net, q, k, v, must_use_c=True)
    assert np.isnan(expected).sum() == queries
    np.testing.assert_allclose(found, expected, atol=1e-5)
