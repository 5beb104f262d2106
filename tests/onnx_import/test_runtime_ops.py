"""ONNX Runtime's own fused ops, against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import planer
from support.models.onnx_models import (
    assert_as_runtime,
    attributes,
    make_model,
    needs_recent_runtime,
    noise,
    open_model,
)

MS = "com.microsoft"
TOKENS = {"x": noise(2, 5, 8)}
WEIGHTS = {"g": noise(8) + 2, "b": noise(8, seed=1), "c": noise(8, seed=2), "w": noise(8, 6)}


def check(body, inputs, constants=None, **options):
    return assert_as_runtime(body, inputs, constants, domains=[MS], **options)


def optional(names, present):
    """Inputs in order, of which those that are not present are left out."""
    return ", ".join(name if name in present else '""' for name in names.split())


@pytest.mark.parametrize(
    "body",
    [
        f"y = {MS}.Gelu(x)",
        f"y = {MS}.BiasGelu(x, b)",
        f"y = {MS}.FastGelu(x)",
        f"y = {MS}.FastGelu(x, b)",
        f"y = {MS}.QuickGelu(x)",
        f"y = {MS}.QuickGelu<alpha = 1.0>(x)",
        f"y = {MS}.FusedMatMul<alpha = 0.5>(x, w)",
        f"y = {MS}.TransposeMatMul<transB = 1>(x, x)",
        f"s = Sin(x) y = {MS}.SkipLayerNormalization(x, s, g)",
        f"s = Sin(x) y = {MS}.SkipLayerNormalization<epsilon = 0.3>(x, s, g, b, c)",
        f"s = Sin(x) n, m, v, t = {MS}.SkipLayerNormalization(x, s, g, b, c) y = Div(n, t)",
        f"s = Sin(x) n, m, v, t = {MS}.SkipSimplifiedLayerNormalization(x, s, g, c) y = Mul(n, t)",
        "y = LayerNormalization<epsilon = 0.3>(x, g, b)",
        "y = SimplifiedLayerNormalization<epsilon = 0.3>(x, g)",
    ],
)
def test_ops_on_tokens(body):
    # The last op needs the type that the fused one gives, which the file does not state.
    check(f"{body} z = Pow(y, two)", TOKENS, {**WEIGHTS, "two": 2.0}, opset=13, outputs="y, z")


@given(st.lists(st.integers(0, 1), min_size=4, max_size=4))
def test_fused_matmul(flags):
    names = "transA", "transB", "transBatchA", "transBatchB"
    inputs = {"x": noise(3, 3, 3, 3), "w": noise(3, 3, 3, 3, seed=1)}
    check(f"y = {MS}.FusedMatMul{attributes(**dict(zip(names, flags, strict=True)))}(x, w)", inputs)


@pytest.mark.parametrize(
    ("activation", "constants"),
    [
        ("Relu", None),
        ("Tanh", None),
        ("Sigmoid", None),
        ("LeakyRelu", [0.3]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ],
)
@pytest.mark.parametrize("inputs", ["x, w", "x, w, b, x"])
def test_fused_conv(activation, constants, inputs):
    given = {"activation": activation, "pads": [1] * 4, "group": 2}
    given |= {"activation_params": constants} if constants else {}
    weights = {"w": noise(4, 2, 3, 3) / 4, "b": noise(4)}
    check(f"y = {MS}.FusedConv{attributes(**given)}({inputs})", {"x": noise(2, 4, 5, 6)}, weights)


@pytest.mark.parametrize(
    "given",
    [
        {"activation": "Relu", "alpha": 0.5},
        {"activation": "Softsign"},
        {"activation": "Elu", "activation_alpha": 0.3},
        {"activation": "Selu", "activation_alpha": 0.3, "activation_gamma": 2.0},
        {"activation": "HardSigmoid", "activation_alpha": 0.3, "activation_beta": 0.4},
    ],
)
def test_fused_gemm(given):
    given = attributes(**{"transA": 0, "transB": 1, "alpha": 1.0, "beta": 1.0, **given})
    check(f"y = {MS}.FusedGemm{given}(x, w, b)", {"x": noise(3, 6)}, WEIGHTS)


@given(st.sets(st.sampled_from(["kinds", "mask", "places"])))
def test_embedding_with_its_norm(present):
    ids = np.int32([[3, 0, 6, 6], [1, 2, 0, 5]])
    inputs = {"ids": ids, "kinds": ids % 2, "places": ids // 2}
    inputs["mask"] = np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])
    tables = {"words": noise(7, 8), "positions": noise(6, 8), "segments": noise(2, 8), **WEIGHTS}
    present |= {"ids", "words", "positions", "g", "b"} | {"segments" * ("kinds" in present)}
    listed = optional("ids kinds words positions segments g b mask places", present)
    body = f"y, n, total = {MS}.EmbedLayerNormalization({listed})"
    check(body, inputs, tables, outputs="y, n, total")


def mask_of(form, keys):
    rows = np.int32(np.arange(keys) < [[keys], [keys - 2]])
    return {
        "ends": np.int32([keys, keys - 2]),
        "ends and starts": np.int32([keys, keys - 2, 0, 0]) + np.int32([0, 0, 1, 0]),
        "rows": rows,
        "matrix": np.int32(noise(2, 5, keys) > -0.5) | np.int32(np.arange(keys) == 0),
    }[form]


MASKS = st.sampled_from(["ends", "ends and starts", "rows", "matrix"])


@given(st.sets(st.sampled_from(["mask", "past", "bias", "causal", "scale", "sizes"])), MASKS)
def test_attention(present, form):
    if "past" in present:  # ONNX Runtime takes neither with it
        present -= {"bias", "sizes"}
    if "causal" in present and form == "ends and starts":  # the first query would see nothing
        form = "ends"
    keys, given = 5 + 3 * ("past" in present), {"num_heads": 2}
    inputs = {**TOKENS, "mask": mask_of(form, keys), "past": noise(2, 2, 2, 3, 4)}
    given |= {"unidirectional": 1} if "causal" in present else {}
    given |= {"scale": 0.3, "mask_filter_value": -3.0} if "scale" in present else {}
    given |= {"qkv_hidden_sizes": [6, 6, 12]} if "sizes" in present else {}
    constants = {"w": noise(8, 24) / 3, "b": noise(24), "bias": noise(1, 2, 5, keys)}
    listed = optional("x w b mask past bias", {"x", "w", "b", *present})
    outputs = "y, present" if "past" in present else "y"
    body = f"{outputs} = {MS}.Attention{attributes(**given)}({listed})"
    check(body, inputs, constants, outputs=outputs)


@given(st.sets(st.sampled_from(["b", "mask", "bias", "past", "causal", "cached"])), MASKS)
def test_multi_head_attention(present, form):
    cached = "cached" in present
    present -= {"past", "causal"} if cached else set()
    keys, shape = 5 + 3 * ("past" in present), (2, 2, 5, 4) if cached else (2, 5, 8)
    inputs = {"x": noise(2, 5, 8), "k": noise(*shape, seed=1), "v": noise(*shape, seed=2)}
    inputs |= {"past": noise(2, 2, 3, 4), "past_v": noise(2, 2, 3, 4, seed=1)}
    inputs["mask"] = mask_of(form.split()[0], keys)
    present |= {"x", "k", "v", "past_v" * ("past" in present)}
    given = attributes(num_heads=2, unidirectional=int("causal" in present))
    outputs = "y, keys, values" if "past" in present else "y"
    listed = optional("x k v b mask bias past past_v", present)
    body = f"{outputs} = {MS}.MultiHeadAttention{given}({listed})"
    check(body, inputs, {"b": noise(24), "bias": noise(2, 2, 5, keys)}, outputs=outputs)


@pytest.mark.parametrize(("queries", "keys"), [(1, 5), (2, 5), (5, 2)])
@pytest.mark.parametrize("past", ["", ', "", "", "", past, past'])
@needs_recent_runtime
def test_the_last_causal_query_sees_every_key(queries, keys, past):
    inputs = {"x": noise(2, queries, 8), "k": noise(2, keys, 8), "past": noise(2, 2, 3, 4)}
    op = f"{MS}.MultiHeadAttention{attributes(num_heads=2, unidirectional=1)}"
    check(f"y, keys, values = {op}(x, k, k{past})", inputs, outputs="y, keys, values")


@given(st.sets(st.sampled_from(["interleaved", "by head", "partly", "from an offset"])))
def test_rotary_embedding(present):
    given = {"interleaved": int("interleaved" in present)}
    given |= {"num_heads": 2, "rotary_embedding_dim": 4} if "partly" in present else {}
    angles = noise(12, 2 if "partly" in present else 4)
    inputs = {"x": noise(2, 2, 3, 8) if "by head" in present else noise(2, 3, 16)}
    inputs["places"] = np.array([4] if "from an offset" in present else [[0, 1, 2], [7, 5, 11]])
    body = f"y = {MS}.RotaryEmbedding{attributes(**given)}(x, places, cos, sin)"
    check(body, inputs, {"cos": np.cos(angles), "sin": np.sin(angles)})


@given(
    st.sets(st.sampled_from(["packed", "rotary", "interleaved", "window", "softcap"])),
    # The samples' lengths with the new positions, how many those are, and the size of the past.
    st.sampled_from([([4, 4], 4, 0), ([6, 4], 1, 5), ([7], 3, 4), ([3, 5], 1, 9), ([4], 4, 9)]),
)
@needs_recent_runtime
def test_group_query_attention(present, step):
    lengths, new, held = step
    batch, given = len(lengths), {"num_heads": 4, "kv_num_heads": 2}
    given |= {"do_rotary": 1} if "rotary" in present else {}
    given |= {"rotary_interleaved": 1} if "interleaved" in present else {}
    given |= {"local_window_size": 2} if "window" in present else {}
    given |= {"softcap": 1.5, "scale": 0.7} if "softcap" in present else {}
    filled = np.arange(held)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - new
    inputs = {name: noise(batch, new, 32, seed=n) for n, name in enumerate(("k", "v"))}
    inputs |= {f"past{n}": noise(batch, 2, held, 16, seed=n) * filled for n in (1, 2)}
    inputs |= {"q": noise(batch, new, 128 if "packed" in present else 64)}
    inputs |= {"last": np.int32(lengths) - 1, "total": np.array(max(lengths), np.int32)}
    listed = 'q, "", ""' if "packed" in present else "q, k, v"
    listed += ", past1, past2, last, total" + ", cos, sin" * ("rotary" in present)
    body = f"y, keys, values = {MS}.GroupQueryAttention{attributes(**given)}({listed})"
    tables = {"cos": np.cos(noise(16, 8)), "sin": np.sin(noise(16, 8))}
    check(body, inputs, tables, outputs="y, keys, values")


@given(
    st.sets(st.sampled_from(["ids", "bias", "sinks"])),
    # The samples' lengths, the counts of queries and of new keys, and the size of the past.
    st.sampled_from([([3, 3], 3, 3, 0), ([6, 4], 1, 1, 5), ([7], 3, 3, 4), ([4], 1, 0, 4)])
    | st.tuples(st.tuples(st.integers(3, 15)), st.just(2), st.just(2), st.sampled_from([-3, -5])),
)
@needs_recent_runtime
def test_further_inputs_of_group_query_attention(present, step):
    lengths, queries, new, held = step  # a negative size is that of a windowed cache
    batch, total = len(lengths), max(lengths)
    given = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "k_quant_type": "NONE"}
    given |= {"sliding_window_cache": 1, "local_window_size": 3} if held < 0 else {}
    inputs = {name: noise(batch, new, 32, seed=n) for n, name in enumerate(("k", "v"))}
    inputs |= {f"past{n}": noise(batch, 2, abs(held), 16, seed=n) for n in (1, 2)}
    inputs |= {"q": noise(batch, queries, 64), "bias": noise(1, 4, queries, total)}
    inputs |= {"last": np.int32(lengths) - 1, "total": np.array(total, np.int32)}
    inputs |= {"ids": np.arange(batch * queries)[::-1].reshape(batch, -1) * 2, "sinks": noise(4)}
    more = ", ".join(name if name in present else '""' for name in ("ids", "bias", "sinks"))
    op = f"{MS}.GroupQueryAttention{attributes(**given)}"
    body = f"y, keys, values = {op}(q, k, v, past1, past2, last, total, cos, sin, {more})"
    if held < 0:  # the rows after the window's three are not specified
        body += " kept = Slice(keys, zero, three, two)"
    tables = {"cos": np.cos(noise(16, 8)), "sin": np.sin(noise(16, 8))}
    tables |= {"zero": np.array([0]), "two": np.array([2]), "three": np.array([3])}
    check(body, inputs, tables, outputs="y, kept" if held < 0 else "y")


@given(st.sets(st.sampled_from(["b", "past"])), st.integers(1, 2), st.integers(1, 5), st.booleans())
@needs_recent_runtime
def test_causal_convolution(present, dilation, length, activates):
    given = attributes(dilation=dilation, activation="silu" if activates else "none")
    body = f"y, state = {MS}.CausalConvWithState{given}(x, w, {optional('b past', present)})"
    inputs = {"x": noise(2, 4, length), "past": noise(2, 4, 2 * dilation)}
    check(body, inputs, {"w": noise(4, 1, 3), "b": noise(4)}, outputs="y, state")


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (f"y = {MS}.Attention<num_heads = 2, do_rotary = 1>(x, w)", "do_rotary=1"),
        (f"y = {MS}.Attention<num_heads = 2, novelty = 1>(x, w)", "novelty"),
        (f"y = {MS}.MultiHeadAttention<num_heads = 2>(x)", "packed"),
        (f"y = {MS}.BiasGelu(x, b, c)", "too many"),
        (f'y = {MS}.FusedConv<activation = "Odd">(x, w)', "Odd"),
    ],
)
def test_other_forms_are_refused(body, complaint):
    with pytest.raises(planer.UnsupportedError, match=complaint):
        open_model(make_model(body, TOKENS, WEIGHTS, domains=[MS]))


def test_a_mask_that_is_packed_for_a_gpu_is_refused():
    inputs = {**TOKENS, "mask": np.int32([5, 5, 0, 5, 10, 0, 5, 10])}
    body = f'y = {MS}.MultiHeadAttention<num_heads = 2>(x, x, x, "", mask)'
    with pytest.raises(planer.PlanerError, match="packed for a GPU"):
        open_model(make_model(body, inputs, domains=[MS])).run(None, inputs)
