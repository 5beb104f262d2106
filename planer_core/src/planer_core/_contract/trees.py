"""Walks trees: items inside nested tuples, lists, dicts and slices."""

from collections.abc import Callable, Iterator
from typing import Any


def leaves(tree: Any, kind: Any) -> Iterator[Any]:
    """The instances of `kind`, a class or a tuple of classes, in order."""
    if isinstance(tree, kind):
        yield tree
    elif isinstance(tree, (tuple, list, dict)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            if isinstance(item, kind):
                yield item
            elif isinstance(item, (tuple, list, dict, slice)):
                yield from leaves(item, kind)
    elif isinstance(tree, slice):
        yield from leaves((tree.start, tree.stop, tree.step), kind)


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
    return any(True for _ in leaves(tree, kind))
