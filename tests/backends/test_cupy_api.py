"""The calls that the strict library allows are documented by the installed CuPy. Needs no GPU.

The backend suite keeps every layer within those calls. `make test-cupy-api` runs this file on each
major version of CuPy.
"""

import inspect
import re

import pytest

import planer
from support import strict_arrays

cupy = pytest.importorskip("cupy")


def documented(name, call):
    """A stand-in with the call's signature, as the reference manual shows it."""
    if isinstance(call, cupy.ufunc):
        assert "out (cupy.ndarray)" in cupy.ufunc.__call__.__doc__
        return inspect.Signature(
            [inspect.Parameter(f"x{k}", inspect.Parameter.POSITIONAL_ONLY) for k in range(call.nin)]
            + [inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)]
        )
    # Compiled calls give their signature in the first line of their docstring.
    start = rf"{name}\(" if inspect.isbuiltin(call) else rf"\w+\.{name}\(self"
    found = re.match(rf"{start}(.*?)\)", call.__doc__ or "")
    if found is None:
        return inspect.signature(call)
    parameters = []
    for text in filter(None, found[1].split(",")):
        word = text.partition("=")[0].split()[-1]
        starred = any(each.kind is each.VAR_POSITIONAL for each in parameters)
        kind = (
            inspect.Parameter.KEYWORD_ONLY if starred else inspect.Parameter.POSITIONAL_OR_KEYWORD
        )
        if word.startswith("*"):
            parameters.append(inspect.Parameter(word[1:], inspect.Parameter.VAR_POSITIONAL))
        else:
            default = None if "=" in text else inspect.Parameter.empty
            parameters.append(inspect.Parameter(word, kind, default=default))
    return inspect.Signature(parameters)


@pytest.mark.parametrize(
    ("owner", "name", "count", "keywords"),
    [
        (owner, name, *allowed)
        for owner, table in [
            (cupy, strict_arrays.FUNCTIONS),
            (cupy.fft, strict_arrays.FOURIER),
            (cupy.ndarray, strict_arrays.METHODS),
        ]
        for name, allowed in table.items()
    ],
)
def test_call_is_documented(owner, name, count, keywords):
    documented(name, getattr(owner, name)).bind(*range(count), **dict.fromkeys(keywords))


def test_an_undocumented_keyword_is_noticed():
    for owner, name in (cupy, "negative"), (cupy, "nonzero"), (cupy.ndarray, "astype"):
        with pytest.raises(TypeError):
            documented(name, getattr(owner, name)).bind(0, where=None)


def test_arrays_have_the_operators_and_attributes():
    special = {name for name in vars(strict_arrays.Array) if re.fullmatch(r"__[a-z]+__", name)}
    wanted = special - {"__getattr__", "__dict__", "__weakref__", "__module__", "__firstlineno__"}
    assert {*wanted, "shape", "ndim", "size", "dtype", "strides", "T"} <= set(dir(cupy.ndarray))


def test_selection_succeeds_or_says_why():
    try:
        with planer.use_backend("cupy") as library:
            assert library.zeros is cupy.zeros
    except planer.BackendError as error:
        assert "no usable device" in str(error)
        with pytest.raises(RuntimeError):
            cupy.zeros(1).get()
