"""An array library with a device's manners, on top of NumPy.

It refuses host arrays and implicit copies, wraps indices as devices do, counts what crosses to and
from the host, and offers only the calls and keywords in the tables below. Those tables are
checked against CuPy in tests/backends/test_cupy_api.py: extend them only with what CuPy and dpnp
both have.
"""

import functools
import threading
import types
from collections import Counter

import numpy as np

UNARY = """abs negative sign square sqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh floor ceil trunc rint isnan isinf
    isfinite logical_not invert"""
BINARY = """add subtract multiply divide floor_divide remainder fmod power maximum minimum arctan2
    fmax hypot copysign logaddexp equal not_equal less less_equal greater greater_equal logical_and
    logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift"""


def _table(*rows):
    """For each name: the most positional arguments, and the keywords."""
    return {
        name: (count, set(keys.split())) for names, count, keys in rows for name in names.split()
    }


FUNCTIONS = _table(
    (UNARY, 1, "out"),
    (BINARY, 2, "out"),
    ("asarray zeros ones empty zeros_like ones_like empty_like", 1, "dtype"),
    ("full", 2, "dtype"),
    ("arange", 3, "dtype"),
    ("ascontiguousarray nonzero asnumpy", 1, ""),
    ("matmul broadcast_to tile", 2, ""),
    ("where moveaxis swapaxes", 3, ""),
    ("diagonal", 4, ""),
    ("clip", 3, "out"),
    ("concatenate stack", 1, "axis"),
    ("take take_along_axis repeat roll", 2, "axis"),
    ("max min any all argmax argmin", 1, "axis keepdims"),
    ("sum prod", 1, "axis keepdims dtype"),
    ("cumsum cumprod", 1, "axis dtype"),
    ("argsort", 1, "axis kind"),
)
METHODS = _table(
    ("reshape transpose", 32, ""),
    ("swapaxes", 2, ""),
    ("astype", 1, "copy"),
    ("copy", 0, ""),
    ("max min sum any all", 0, "axis keepdims"),
)
FOURIER = _table(("fft ifft rfft irfft", 1, "n axis"))
_FROM_NUMBERS = "asarray", "zeros", "ones", "empty", "full", "arange"

__version__ = np.__version__

traffic = Counter()
"""Values sent "up" and "down", "scalars" read back one at a time, and "calls" that compute."""
threads = set()


def _unwrap(item):
    if isinstance(item, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(item, (list, tuple)):
        return type(item)(_unwrap(each) for each in item)
    return item._data if isinstance(item, Array) else item


def _wrap(result):
    if isinstance(result, tuple):
        return tuple(map(_wrap, result))
    return Array(np.asarray(result)) if isinstance(result, (np.ndarray, np.generic)) else result


def _call(function, *args, **kwargs):
    threads.add(threading.get_ident())
    traffic["calls"] += 1
    return _wrap(function(*_unwrap(args), **{key: _unwrap(each) for key, each in kwargs.items()}))


def _check(name, table, args, kwargs):
    count, keywords = table[name]
    if len(args) > count or not set(kwargs) <= keywords:
        raise TypeError(f"{name} takes {count} arguments and the keywords {sorted(keywords)}")


def _index(key):
    parts = key if isinstance(key, tuple) else (key,)
    if any(isinstance(part, list) for part in parts):
        raise TypeError("a host list was used as an index")
    if len(parts) > 1 and any(isinstance(part, Array) for part in parts):
        raise IndexError("devices support only some mixes of array indices")
    return key


class Array:
    __array_ufunc__ = None

    def __init__(self, data):
        self._data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion to a host array")

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "strides", "T", "real", "imag"):
            return _wrap(getattr(self._data, name))
        if name not in METHODS:
            raise AttributeError(name)

        def method(*args, **kwargs):
            _check(name, METHODS, args, kwargs)
            return _call(getattr(self._data, name), *args, **kwargs)

        return method

    def __len__(self):
        return len(self._data)

    def __getitem__(self, key):
        return _wrap(self._data[_unwrap(_index(key))])

    def __setitem__(self, key, values):
        _call(self._data.__setitem__, _index(key), values)

    def _read(self, kind):
        traffic["scalars"] += 1
        return kind(self._data.item())

    __bool__ = functools.partialmethod(_read, bool)
    __int__ = functools.partialmethod(_read, int)
    __float__ = functools.partialmethod(_read, float)
    __hash__ = None


def _operator(name):
    return lambda self, *other: _call(getattr(self._data, name), *other)


for _name in "add sub mul truediv floordiv mod pow and or xor".split():  # noqa: SIM905
    for _side in "", "r", "i":
        setattr(Array, f"__{_side}{_name}__", _operator(f"__{_side}{_name}__"))
for _name in "neg invert abs eq ne lt le gt ge".split():  # noqa: SIM905
    setattr(Array, f"__{_name}__", _operator(f"__{_name}__"))


def asarray(data, dtype=None):
    if isinstance(data, Array):
        return data if dtype is None else data.astype(dtype, copy=False)
    array = Array(np.array(data, dtype))
    traffic["up"] += array.size
    return array


def asnumpy(array):
    traffic["down"] += array.size
    return array._data.copy()


def _transform(name, *args, **kwargs):
    _check(name, FOURIER, args, kwargs)
    return _call(getattr(np.fft, name), *args, **kwargs)


fft = types.SimpleNamespace(**{name: functools.partial(_transform, name) for name in FOURIER})


def _floor_divide(a, b):
    return np.floor(a / b) if np.result_type(a, b).kind == "f" else a // b


# Division as CuPy does it, which is less exact than NumPy's.
_DIVISION = {
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - _floor_divide(a, b) * b,
    "fmod": lambda a, b: np.fmod(a, b, dtype=float).astype(np.result_type(a, b)),
}


def __getattr__(name):
    if name not in FUNCTIONS:
        raise AttributeError(f"the strict array library has no {name!r}")

    def function(*args, **kwargs):
        _check(name, FUNCTIONS, args, kwargs)
        first = args[0][0] if name in ("concatenate", "stack") else args[0]
        if name not in _FROM_NUMBERS and not any(isinstance(a, Array) for a in (first, *args)):
            raise TypeError(f"{name} needs a device array")
        if name in ("maximum", "minimum") and kwargs.get("out") is first:
            raise ValueError(f"dpnp's {name} cannot overwrite its first argument")
        compute = _DIVISION.get(name) or getattr(np, name)
        return _call(compute, *args, **kwargs, **({"mode": "wrap"} if name == "take" else {}))

    return function
