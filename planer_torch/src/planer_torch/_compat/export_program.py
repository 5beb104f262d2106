"""What an `ExportedProgram` holds that has no public way to be read."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch.export import ExportedProgram

from planer_torch._compat.lookup import member, private

# A program describes its arguments and results by this module's trees, and by nothing else.
_TREES = "torch.utils._pytree"


def unflatten(leaves: Iterable[Any], structure: Any) -> Any:
    """The tree that a program's `in_spec` or `out_spec` describes."""
    return private(f"{_TREES}.tree_unflatten")(leaves, structure)


def leaves_by_path(tree: Any) -> dict[Any, Any]:
    return dict(private(f"{_TREES}.tree_flatten_with_path")(tree)[0])


def leaf_at(tree: Any, path: Any) -> Any:
    return private(f"{_TREES}.key_get")(tree, path)


def path_code(path: Any) -> str:
    """A path as guards spell it, such as `['x'][0]`."""
    return str(private(f"{_TREES}.keystr")(path))


def guards_code(program: ExportedProgram) -> list[str]:
    """What the model took for granted about sizes, as Python source. The graph has none of it."""
    return list(member(program, "_guards_code"))


def range_guards_code(program: ExportedProgram, inputs: dict[int, torch.fx.Node]) -> list[str]:
    """The stated ranges of these inputs' sizes, and how they are tied. Each is `L[position]`.

    PyTorch works these out only while it builds `program.module()`, as a check that it calls.
    """
    paths = [(private(f"{_TREES}.SequenceKey")(position),) for position in inputs]
    write = private("torch.export._unlift._get_input_guards_for_graph")
    return list(write(list(inputs.values()), program.range_constraints, paths))


def formula(size: torch.SymInt) -> Any:
    """A free size as a SymPy expression, which only its node has."""
    return member(size.node, "expr")


def example_size(size: torch.SymInt) -> int | None:
    """A free size's value in the example. `int(size)` would fix it there."""
    return member(size.node, "hint")  # type: ignore[no-any-return]


def is_op(target: Any) -> bool:
    """Whether a node calls one of PyTorch's ops, whose class has no public name."""
    return isinstance(target, private("torch._ops.OpOverload"))


def checks_type_and_device(target: Any) -> bool:
    """Export puts this op before each cast, to hold the program to the example's types."""
    return str(target) == "aten._assert_tensor_metadata.default"
