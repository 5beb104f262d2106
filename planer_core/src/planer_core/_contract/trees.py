"""Walks trees: items inside nested tuples, lists, dicts and slices."""

from collections.abc import Callable, Iterator
from typing import Any

_SCALARS = {int, str, bool, float, type(None)}


def leaves(tree: Any, kind: Any) -> Iterator[Any]:
    """The instances of `kind`, a class or a tuple of classes, in order."""
    return iter(_gathered((tree,), kind, []))


def _gathered(items: Any, kind: Any, found: list[Any]) -> list[Any]:
    for item in items:
        if isinstance(item, kind):
            found.append(item)
        elif type(item) in _SCALARS:  # most items, for which this is the quickest test
            continue
        elif isinstance(item, (tuple, list, dict)):
            _gathered(item.values() if isinstance(item, dict) else item, kind, found)
        elif isinstance(item, slice):
            _gathered((item.start, item.stop, item.step), kind, found)
    return found


def map_leaves(tree: Any, kind: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of the tree with each instance of `kind` changed. Named tuples keep their class."""
    if isinstance(tree, kind):
        return change(tree)
    if not isinstance(tree, (tuple, list, dict, slice)):
        return tree
    if isinstance(tree, dict):
        return {key: map_leaves(item, kind, change) for key, item in tree.items()}
    if isinstance(tree, slice):
        return slice(*map_leaves([tree.start, tree.stop, tree.step], kind, change))
    items = [change(x) if isinstance(x, kind) else map_leaves(x, kind, change) for x in tree]
    return getattr(tree, "_make", tuple)(items) if isinstance(tree, tuple) else items


def named_leaves(tree: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each item of nested tuples, lists and dicts but None, with its path: `name.boxes.0`."""
    if isinstance(tree, (tuple, list, dict)):
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from named_leaves(item, f"{name}.{key}" if name else str(key))
    elif tree is not None:
        yield name, tree


def contains(tree: Any, kind: Any) -> bool:
    return bool(_gathered((tree,), kind, []))
