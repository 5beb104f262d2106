"""Keeps what is computed from weights, such as a packed, folded or device copy."""

import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class WeightCache:
    """Results by the identity of the read-only arrays that they were made from.

    An entry is dropped when one of its arrays is freed, so a result must not refer to them. With
    `weak=True` it may, and the entry is also dropped once nothing else holds the result.
    """

    def __init__(self, *, weak: bool = False) -> None:
        self._weak = weak
        self._entries: dict[Hashable, tuple[Callable[[], Any], list[weakref.ref[Any]]]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, sources: Sequence[Any], make: Callable[[], _T], details: Hashable = None) -> _T:
        """The result for these arrays (or Nones) and details, from `make()` the first time."""
        key, entries = (details, *map(id, sources)), self._entries
        arrays = [source for source in sources if source is not None]
        result, watchers = entries.get(key) or (lambda: None, [])
        # Ctrl-C can keep an entry from being dropped, and a new array may then get the same id.
        found = result()
        if found is not None and all(w() is a for w, a in zip(watchers, arrays, strict=True)):
            return found  # type: ignore[no-any-return]

        def drop(_: object) -> None:
            entries.pop(key, None)

        # No lock, which a fork could inherit while it is held. A race only repeats the work.
        made = make()
        watchers = [weakref.ref(array, drop) for array in arrays]
        entries[key] = weakref.ref(made, drop) if self._weak else lambda: made, watchers
        return made


class cached_property(Generic[_T]):
    """As in functools from Python 3.12: without a lock, which an interrupt could leave taken."""

    def __init__(self, make: Callable[[Any], _T]) -> None:
        self._make, self.__doc__ = make, make.__doc__

    def __get__(self, holder: Any, cls: Any = None) -> _T:
        if holder is None:
            return self  # type: ignore[return-value]
        made: _T = vars(holder).setdefault(self._make.__name__, self._make(holder))
        return made
