"""Python's operators for what stands for an array. The basic plugin's layers do the work."""

from collections.abc import Callable
from typing import Any


def _binary(kind: str, *arguments: Any) -> tuple[Callable[[Any, Any], Any], ...]:
    return (
        lambda self, other: self._apply(kind, arguments, [self, other]),
        lambda self, other: self._apply(kind, arguments, [other, self]),
    )


class Arithmetic:
    __array_ufunc__ = None  # makes `array * value` defer to the value

    def _apply(self, kind: str, arguments: tuple[Any, ...], operands: list[Any]) -> Any:
        """The result of the basic layer of this kind, built with these arguments."""
        raise NotImplementedError

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __floordiv__, __rfloordiv__ = _binary("div", "floor")
    __mod__, __rmod__ = _binary("mod")
    __matmul__, __rmatmul__ = _binary("matmul")
    __pow__, __rpow__ = _binary("pow")

    def __neg__(self) -> Any:
        return self._apply("neg", (), [self])

    def __abs__(self) -> Any:
        return self._apply("unary", ("abs",), [self])
