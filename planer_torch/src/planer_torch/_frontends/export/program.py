"""Reads an ExportedProgram, by stepping through its graph with the example."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from planer_core import InputError, UnsupportedError, leaves, map_leaves
from planer_torch._compat.export_program import (
    checks_type_and_device,
    formula,
    guards_code,
    is_op,
    leaf_at,
    leaves_by_path,
    path_code,
    range_guards_code,
    unflatten,
)
from planer_torch._errors import CaptureError
from planer_torch._frontends.export.guards import Guards
from planer_torch._model.borrow import narrowed_types
from planer_torch._model.source import Source, plain_outputs
from planer_torch._record.calls import record_call
from planer_torch._record.numbers import is_arithmetic
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Number, Tracked, examples, fix

_WRAPPERS = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}


class ProgramSource(Source):
    """A program that was exported elsewhere. It brings its own example."""

    def __init__(self, program: ExportedProgram, example: Any) -> None:
        self._program = program
        self._skeleton = unflatten(
            range(program.call_spec.in_spec.num_leaves), program.call_spec.in_spec
        )
        if example is None and program.example_inputs is not None:
            args, kwargs = program.example_inputs
            example = {**dict(zip(self._argument_names(), args, strict=False)), **kwargs}
        super().__init__(program, example)
        self.reader = ProgramReader(program)

    def _argument_names(self) -> list[str]:
        args, kwargs = self._skeleton
        stated = getattr(self._program.module_call_graph[0].signature, "forward_arg_names", None)
        inputs = list(self._program.graph_signature.user_inputs)
        first = [str(inputs[min(leaves_by_path(arg).values(), default=0)]) for arg in args]
        usable = stated and len(stated) >= len(args)
        return [*(stated[: len(args)] if stated and usable else first), *kwargs]

    def _signature(self) -> inspect.Signature:
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return inspect.Signature([inspect.Parameter(n, kind) for n in self._argument_names()])

    def flat(self, inputs: Sequence[Any]) -> list[Any]:
        """One item for each of the program's own inputs."""
        given, (args, kwargs) = self.arguments(inputs)[0], self._skeleton
        paths = leaves_by_path((*args, *kwargs.values()))
        try:
            return [leaf_at(given, path) for path in paths]
        except (LookupError, AttributeError, TypeError):
            raise InputError("the example does not have the structure that was exported") from None

    def spellings(self) -> list[list[str]]:
        """For each of the program's inputs, what its guards may call it."""
        args, kwargs = self._skeleton
        found: list[list[str]] = [[] for _ in leaves_by_path(self._skeleton)]
        by_name = dict(zip(self._argument_names(), (*args, *kwargs.values()), strict=True))
        ways = {"args": args, "kwargs": kwargs, "flat_args": list(range(len(found)))}, by_name
        for way in ways:
            for path, position in leaves_by_path(way).items():
                found[position].append(f"L{path_code(path)}")
        for position, name in enumerate(self._program.graph_signature.user_inputs):
            # `forward(*xs)` has inputs named xs_0, xs_1, and guards that say L['xs'][0].
            stem, _, index = str(name).rpartition("_")
            found[position] += [f"L[{stem!r}][{index}]"] * index.isdigit()
        return found

    def run(self, inputs: Sequence[torch.Tensor]) -> Any:
        return self.reader.structured(self.reader.run(self.flat([t.clone() for t in inputs])))

    def state(self) -> dict[int, str]:
        return self.reader.state()


def read_program(source: Any, recorder: Recorder, inputs: list[Tracked]) -> Any:
    reader, items = source.reader, source.flat(inputs)
    guards = [
        (code, "a guard of the exported program", True) for code in guards_code(source.module)
    ]
    results = reader.read(recorder, items, source.spellings(), guards)
    if all(isinstance(size, int) for tensor in inputs for size in tensor.dims):
        recorder.conditions.tell(
            "the program was exported for one input shape, without dynamic_shapes"
        )
    return reader.structured(results)


class ProgramReader:
    """`prefix` is the part of each module path that is not the model's own."""

    def __init__(self, program: ExportedProgram, prefix: str = "") -> None:
        self._program, self._prefix = program, prefix
        # In a float32 model, a cast to half is part of what the model computes.
        weights = list(program.parameters())
        self._narrowed = {weight.dtype for weight in weights} & set(narrowed_types(weights))
        held = {**program.state_dict, **program.constants}
        self._specs = program.graph_signature.input_specs
        self._held: dict[Any, torch.Tensor] = {}
        copies: dict[int, torch.Tensor] = {}
        for spec in self._specs:
            if spec.kind != InputKind.USER_INPUT:
                tensor = held.get(spec.target or "")
                if not isinstance(tensor, torch.Tensor):
                    raise UnsupportedError(f"the program takes a {spec.kind.name.lower()}")
                own = tensor.detach().to("cpu", self._dtype(tensor.dtype), copy=True)
                self._held[spec.target] = copies.setdefault(id(tensor), own)

    def _dtype(self, dtype: torch.dtype) -> torch.dtype:
        return torch.float32 if dtype in self._narrowed else dtype

    def state(self) -> dict[int, str]:
        return {tensor.data_ptr(): name for name, tensor in self._held.items()}

    def structured(self, results: list[Any]) -> Any:
        positions = unflatten(range(len(results)), self._program.call_spec.out_spec)
        return map_leaves(plain_outputs(positions), int, results.__getitem__)

    def _arguments(self, items: list[Any], hold: Any) -> list[Any]:
        remaining = iter(items)
        return [
            next(remaining) if spec.kind == InputKind.USER_INPUT else hold(self._held[spec.target])
            for spec in self._specs
        ]

    def _user_results(self, results: Sequence[Any]) -> list[Any]:
        specs = self._program.graph_signature.output_specs
        return [r for r, s in zip(results, specs, strict=True) if s.kind == OutputKind.USER_OUTPUT]

    def run(self, items: list[Any]) -> list[Any]:
        """PyTorch's own results."""
        reader = self

        class InFloat32(torch.fx.Interpreter):
            def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
                if checks_type_and_device(target):
                    return None
                if target.__name__ in _WRAPPERS:
                    module, *operands = args[_WRAPPERS[target.__name__] :]
                    return InFloat32(module).run(*operands, enable_io_processing=False)
                args, kwargs = map_leaves(
                    (args, kwargs), torch.device, lambda _: torch.device("cpu")
                )
                args, kwargs = map_leaves((args, kwargs), torch.dtype, reader._dtype)
                return target(*args, **kwargs)

        arguments = self._arguments(items, lambda tensor: tensor)
        interpreter = InFloat32(self._program.graph_module)
        return self._user_results(interpreter.run(*arguments, enable_io_processing=False))

    def read(
        self,
        recorder: Recorder,
        items: list[Any],
        spellings: list[list[str]],
        guards: list[tuple[str, str, bool]],
    ) -> list[Any]:
        """Record the program. Each guard comes with its origin, and whether it is reported."""
        named = {name: item for names, item in zip(spellings, items, strict=True) for name in names}
        named.update((f"L[{position}]", item) for position, item in enumerate(items))
        checker = Guards(recorder, named)
        for guard in guards:
            checker.require(*guard)
        self._check_inputs(recorder, checker, items)
        arguments = self._arguments(items, recorder.constant)
        results = self._step_through(recorder, self._program.graph_module, arguments)
        for spec, result in zip(self._program.graph_signature.output_specs, results, strict=True):
            if spec.kind == OutputKind.BUFFER_MUTATION:
                buffer = recorder.constant(self._held[spec.target])
                record_call(recorder, torch.ops.aten.copy_.default, buffer, result)
        return self._user_results(results)

    def _check_inputs(self, recorder: Recorder, checker: Guards, items: list[Any]) -> None:
        """What the program says of its inputs besides its guards: sizes, ranges and multiples."""
        nodes = self._program.graph.find_nodes(op="placeholder")
        own = [n for n, s in zip(nodes, self._specs, strict=True) if s.kind == InputKind.USER_INPUT]
        tensors = [(i, node) for i, node in enumerate(own) if isinstance(items[i], Tracked)]
        for node, item in zip(own, items, strict=True):
            stated = node.meta["val"]
            is_fixed = not isinstance(item, Tracked) and not isinstance(stated, torch.SymInt)
            if is_fixed and (torch.is_tensor(stated) or stated != item):
                raise InputError(f"the program was exported with {node.name}={stated!r}")
        for position, node in tensors:
            shape, given = node.meta["val"].shape, items[position]
            fixed = [n if isinstance(n, int) else None for n in shape]
            actual = tuple(given.example.shape)
            if len(fixed) != len(actual) or any(
                f not in (None, n) for f, n in zip(fixed, actual, strict=True)
            ):
                raise InputError(
                    f"the program takes {node.name} of shape {tuple(fixed)}, not {actual}"
                )
            for dim, size in enumerate(shape):
                if isinstance(size, int) or formula(size).is_number:
                    fix(given.sizes[dim])
                elif (step := _step(formula(size))) > 1:
                    code = f"L[{position}].size()[{dim}] % {step} == {actual[dim] % step}"
                    checker.require(code, "as exported", not self._prefix)
        for code in range_guards_code(self._program, dict(tensors)):
            checker.require(code, "as exported", not self._prefix)

    def _step_through(self, recorder: Recorder, module: Any, arguments: Sequence[Any]) -> Any:
        nodes, remaining = list(module.graph.nodes), iter(arguments)
        last_use = {used: node for node in nodes for used in node.all_input_nodes}
        values: dict[Any, Any] = {}
        for node in nodes:
            args, kwargs = map_leaves((node.args, node.kwargs), torch.fx.Node, values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                held = operator.attrgetter(node.target)(module)
                values[node] = map_leaves(held, torch.Tensor, recorder.constant)
            elif _only_checks_an_offset(node):
                values[node] = 0
            else:
                stack = list(node.meta.get("nn_module_stack", {}).values())
                path = f"{stack[-1][0]}." if stack else ""
                recorder.log.where = path.removeprefix(self._prefix).rstrip(".")
                args, kwargs = map_leaves((args, kwargs), torch.dtype, self._dtype)
                values[node] = self._call(recorder, node.target, args, kwargs)
            for used in node.all_input_nodes:
                if last_use[used] is node:
                    del values[used]
        raise AssertionError("every graph ends with its output")

    def _call(self, recorder: Recorder, target: Any, args: Any, kwargs: Any) -> Any:
        if is_op(target):
            return record_call(recorder, target, *args, **kwargs)
        name = target.__name__
        if target is operator.getitem:
            return args[0][args[1]]
        if name in _WRAPPERS:
            module, *operands = args[_WRAPPERS[name] :]
            return self._step_through(recorder, module, operands)
        if name == "cond":
            test, if_true, if_false, operands = args
            return self._cond(recorder, test, if_true, if_false, operands)
        if name == "sym_ite":
            return recorder.numbers.choose(*args)
        if name == "sym_sum":
            return recorder.numbers.reduce("add", leaves(args, (int, Number)))
        args = [given for given in args if given is not None]  # round(x, None)
        if is_arithmetic(name, args):
            return recorder.numbers.compute(name, *args)
        raise CaptureError(f"{name}, in {recorder.log.place}, is not supported")

    def _cond(
        self, recorder: Recorder, test: Any, if_true: Any, if_false: Any, operands: Any
    ) -> Any:
        """A net has no branches, so it computes both sides, which `torch.cond` keeps pure."""
        site = f"torch.cond in {recorder.log.place}"
        if getattr(test, "from_data", False):
            sides = [self._step_through(recorder, side, operands) for side in (if_true, if_false)]
            both = list(zip(*sides, strict=True))
            if all(examples(one).shape == examples(other).shape for one, other in both):
                return _either(recorder, test, both, site)
        taken = if_true if recorder.conditions.branch(recorder.number(test), site) else if_false
        return self._step_through(recorder, taken, operands)


def _either(recorder: Recorder, test: Any, pairs: list[tuple[Any, ...]], site: str) -> list[Any]:
    """The first of each pair where the test holds, and otherwise the second."""
    text = f"both sides of {site} must agree in shape"
    for pair in pairs:
        for sizes in zip(*map(recorder.shape, pair), strict=True):
            recorder.conditions.require(
                recorder.numbers.compute("eq", *sizes), text, reported=False
            )
    choice, where = recorder.number(test), torch.ops.aten.where.self
    return [record_call(recorder, where, recorder.tensor(choice), *pair) for pair in pairs]


def _only_checks_an_offset(node: Any) -> bool:
    """PyTorch 2.16 asserts that some slices start at 0 or later, as all do. To read the offset
    would fix the tensor's shape."""
    return node.target is torch.ops.aten.sym_storage_offset.default and all(
        user.target is operator.ge and user.args == (node, 0) for user in node.users
    )


def _step(expression: Any) -> int:
    """The factor in a size such as `32 * k + 1`."""
    factor = expression.as_coeff_Add()[1].as_coeff_Mul()[0]
    return int(factor) if factor.is_Integer else 1
