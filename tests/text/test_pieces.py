"""Streamed text and chat templates, which need no model."""

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from planer_core import InputError, ModelError

tokenizers = pytest.importorskip("tokenizers")

from planer_text._chat import rendered  # noqa: E402
from planer_text._vocabulary import joined_punctuation, pieces, stripped, until  # noqa: E402

PARTS = st.lists(st.text("ab .", max_size=4), max_size=8)
MESSAGES = [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "{{ 7 }}é"}]


def by_bytes():
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    own = tokenizers.Tokenizer(tokenizers.models.BPE({x: n for n, x in enumerate(alphabet)}, []))
    own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder = tokenizers.decoders.ByteLevel()
    return own


def with_byte_fallback():
    names, steps = ["▁", "a", *(f"<0x{n:02X}>" for n in range(256))], tokenizers.decoders
    model = tokenizers.models.BPE({x: n for n, x in enumerate(names)}, [], byte_fallback=True)
    own = tokenizers.Tokenizer(model)
    own.normalizer = tokenizers.normalizers.Replace(" ", "▁")
    own.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse()])
    return own


@pytest.mark.parametrize("own", [by_bytes(), with_byte_fallback()], ids=["bytes", "fallback"])
@given(st.text("a é中🔬", max_size=3), st.text("a é中🔬", max_size=8))
def test_no_piece_holds_half_a_character(own, before, text):
    stored, (earlier, tokens) = (
        {"tokenizer": own.to_str()},
        (own.encode(x).ids for x in (before, text)),
    )
    assert list(pieces(stored, tokens, earlier)) == list(text)
    assert "".join(pieces(stored, tokens + own.encode("🔬").ids[:-1], earlier)) == text


@given(PARTS, st.lists(st.text("ab .", min_size=1, max_size=3), max_size=2))
def test_pieces_are_treated_as_one_text(parts, stops):
    whole = "".join(parts)
    assert "".join(stripped(parts)) == whole.strip()
    assert "".join(joined_punctuation(parts)) == whole.replace(" .", ".")
    found = "".join(until(parts, stops))
    assert whole.startswith(found) and not any(stop in found for stop in stops)
    assert found == whole or whole[len(found) :].startswith(tuple(stops))


def render(template, messages=MESSAGES):
    return rendered({"chat_template": template, "special_tokens": {"eos_token": "</s>"}}, messages)


@pytest.mark.parametrize(
    "template",
    [
        "{% for m in messages[::-1] if m.role != 'x' %}{{ loop.index0 % 2 ~ m['content'] | trim }}"
        "{{ messages[loop.index0].role + eos_token }}{% if loop.last %}{% break %}{% endif %}"
        "{% endfor %}",
        "{% set ns = namespace(text='') %}{% for key, x in messages[0].items() %}"
        "{% set ns.text = ns.text + '{}={}'.format(key, x.replace('e', 'ee')) %}{% endfor %}"
        "{{ ns.text }}{{ '-' * 3 }}{{ '%s!' % eos_token }}{{ ', '.join(['a', 'b']) }}",
        "{% macro names(all) %}{{ all | map(attribute='role') | join('+') }}{{ caller() }}"
        "{% endmacro %}{% set x | upper | trim %}{% call names(messages) %}! {% endcall %}"
        "{% endset %}{{ x }}{% filter indent(2) %}a\nb{% endfilter %}{{ x is string }}",
    ],
)
def test_counting_changes_no_result(template):
    plain = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"]).from_string(template)
    assert render(template) == plain.render(messages=MESSAGES, eos_token="</s>")


def test_the_names_that_transformers_adds():
    template = "{%- generation %}{{ messages[1].content | tojson }}{% endgeneration %}"
    assert render(template) == '"{{ 7 }}é"'
    with pytest.raises(InputError, match="refuses these messages: no system"):
        render("{{ raise_exception('no system') }}")


@pytest.mark.parametrize(
    "template",
    [
        "{% set s = 'a' * 9999 %}{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}",
        "{{ 'a' * 10000000000 }}",
        "{{ 9 ** 9999999999 }}",
        "{{ 'a' | center(10000000000) }}",
        "{{ '{:10000000000}'.format(1) }}",
        "{% set n = namespace(s='a') %}{% for _ in range(99) %}{% set n.s=n.s~n.s %}{% endfor %}",
        "{% set n = namespace(s=1) %}{% for _ in range(99) %}{% set n.s=[n.s,n.s] %}{% endfor %}",
        "{{ messages.__class__.__mro__ }}",
        "{{ messages.append(1) }}",
        "{% if %}",
    ],
)
def test_a_template_cannot_run_away(template):
    with pytest.raises(ModelError, match="chat template"):
        render(template)
