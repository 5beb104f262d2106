"""What a recording computes, as terms. Two recordings with the same terms give the same results."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import torch

from planer_core import Node, Value, leaves, map_leaves
from planer_torch._record.formulas import Op, Operand, sizes_of
from planer_torch._record.paths import identities
from planer_torch._record.recorder import Recording
from planer_torch._record.symbols import Axis, frozen_copy
from planer_torch._record.terms import Algebra, Table, Term, evaluated


class Store:
    """What the meanings of one model's recordings share."""

    def __init__(self) -> None:
        self.table: Table = {}
        self.arrays: dict[Term, np.ndarray[Any, Any]] = {}
        self.constants: dict[Value, Operand] = {}
        self.folded: dict[Term, list[Operand]] = {}
        self.without_formula: set[Axis] = set()

    def constant(self, array: np.ndarray[Any, Any]) -> Operand:
        digest = hashlib.sha256(np.ascontiguousarray(array).data).digest()
        op = "constant" if array.any() else "zero constant"
        term = Algebra(self.table).term(op, array.dtype.str, array.shape, digest)
        self.arrays.setdefault(term, array)
        return Operand(term, array.shape)

    def held(self, value: Value) -> Operand:
        if value not in self.constants:
            assert value.constant is not None
            self.constants[value] = self.constant(value.constant)
            # Each recording brings its own copy of the weights, and one is enough.
            value.constant = self.arrays[self.constants[value].term]
        return self.constants[value]


class Result(NamedTuple):
    """The outputs, and the assertions about the data."""

    outputs: Any
    assertions: frozenset[Any]


class Meaning:
    """A recording where the assumptions of `algebra` hold; by default, at any size.

    `of` maps each value to an `Operand` or a number. `unknown` says where to read each size that
    has no formula.
    """

    def __init__(self, recording: Recording, store: Store, algebra: Algebra | None = None) -> None:
        self._recording, self._store = recording, store
        self._log = recording.log
        self._algebra = algebra or Algebra(store.table)
        self._axes: dict[Axis, Any] = {}
        self._before_reshape: dict[Term, Operand] = {}
        self._example: dict[Term, Any] | None = None if algebra else {}
        self.of: dict[Value, Any] = {}
        self.unknown: dict[Term, tuple[Value, int, Axis]] = {}
        for position, value in enumerate(recording.graph.inputs):
            axes = range(len(self._log.sizes[value]))
            sizes = [self._algebra.term("axis", position, axis, kind=int) for axis in axes]
            self._set(value, self._algebra.term("input", position), sizes)
        for node in self._log.steps:
            if node.outputs:
                self._read(node)

    @property
    def result(self) -> Result:
        checks = self._recording.conditions.checks
        return Result(
            _frozen(map_leaves(self._recording.graph.outputs, Value, self._fetch)),
            frozenset(self.of[check.test.value] for check in checks if check.test.from_data),
        )

    def _fetch(self, value: Value) -> Any:
        return self.of[value] if value.constant is None else self._store.held(value)

    def _read(self, node: Node) -> None:
        operands = {value: self._fetch(value) for value in node.inputs}
        if node.op.startswith("aten::new_"):  # these take nothing from their input but its type
            model = node.args["input"]
            operands[model] = self._store.constant(np.zeros(0, model.dtype))
        args = map_leaves(dict(node.args), Value, operands.__getitem__)
        first = node.outputs[0]
        if first not in self._log.sizes:
            self.of[first] = self._number(node, args)
            return
        if node.op == "aten::reshape":  # of several in a row, only the last has any effect
            args["input"] = self._before_reshape.get(args["input"].term, args["input"])
        op = Op(node.op, args, [None] * len(self._log.sizes[first]), self._algebra)
        same = identities.unchanged(op)
        tensors = leaves(node.args.get("tensors", node.args.get("input")), Value)
        if same and all(value.dtype == first.dtype for value in tensors):
            self._set(first, *same)
            return
        term = self._algebra.term(node.op, _frozen(identities.respelled(op)))
        if (folded := self._folded(node, term, operands)) is not None:
            for value, constant in zip(node.outputs, folded, strict=True):
                self._set(value, *constant)
            return
        for position, value in enumerate(node.outputs):
            sizes = self._log.sizes[value]
            is_new = any(isinstance(size, Axis) and size not in self._axes for size in sizes)
            found = sizes_of(op, value in self._log.pointwise) if is_new else ()
            found = found if len(found) == len(sizes) else [None] * len(sizes)
            self._set(value, self._algebra.term("result", term, position), found)
        if node.op == "aten::reshape":
            self._before_reshape[self.of[first].term] = args["input"]

    def _number(self, node: Node, args: dict[str, Any]) -> Any:
        name, first = node.op.removeprefix("aten::"), args["input"]
        kind = type(np.zeros((), node.outputs[0].dtype).item())
        if name == "size":
            return first.sizes[args["dim"]]
        if not isinstance(first, Operand):
            operands = [given for key, given in args.items() if key not in ("alpha", "dtype")]
            return self._algebra.compute(name, *operands, kind=kind)
        if first.term in self._store.arrays:
            return self._store.arrays[first.term].item()
        return self._algebra.term("item", first.term, kind=kind)

    def _folded(self, node: Node, term: Term, operands: dict[Value, Any]) -> list[Operand] | None:
        """The results, where the assumptions leave nothing open that they depend on."""
        store = self._store
        if term not in store.folded:
            terms = [item.term if isinstance(item, Operand) else item for item in operands.values()]
            is_open = any(isinstance(item, Term) and item not in store.arrays for item in terms)
            if is_open or node.outputs[0] in self._log.random:
                return None

            def contents(value: Value) -> Any:
                item = operands[value]
                return torch.tensor(store.arrays[item.term]) if isinstance(item, Operand) else item

            results = leaves(self._log.steps[node].run(contents), torch.Tensor)
            store.folded[term] = [store.constant(frozen_copy(result)) for result in results]
        return store.folded[term]

    def _set(self, value: Value, term: Term, size_terms: Any) -> None:
        sizes = self._log.sizes[value]
        for dim, (size, formula) in enumerate(zip(sizes, size_terms, strict=True)):
            if isinstance(size, Axis) and size not in self._axes:
                if formula is None or not self._is_trusted(size, formula):
                    formula = self._algebra.term("size", term, dim, kind=int)
                self._axes[size] = formula
                if self._example is not None and getattr(formula, "op", "") in ("axis", "size"):
                    self._example[formula] = size.example
                    self.unknown.setdefault(formula, (value, dim, size))
        found = [self._axes[size] if isinstance(size, Axis) else size for size in sizes]
        self.of[value] = Operand(term, tuple(found))

    def _is_trusted(self, size: Axis, formula: Any) -> bool:
        """A formula misses where, say, a size that the model works out is -1."""
        checked = self._example is not None and not size.label
        if checked and evaluated(formula, self._example) != size.example:  # type: ignore[arg-type]
            self._store.without_formula.add(size)
        return size not in self._store.without_formula


def _frozen(tree: Any) -> Any:
    """A key for arguments or outputs, in which 1, 1.0 and True differ."""
    if isinstance(tree, Operand):
        return tree.term
    if isinstance(tree, dict):
        return tuple((name, _frozen(item)) for name, item in tree.items())
    if isinstance(tree, (tuple, list)):
        return (type(tree), *map(_frozen, tree))
    if isinstance(tree, (bool, float, complex, np.dtype)):
        return type(tree), repr(tree)
    return tree if isinstance(tree, Hashable) else (object, id(tree))
