"""The `torch.export` front end for a module: exports it with every size free."""

from __future__ import annotations

import os
from typing import Any

import sympy
import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import _config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from planer_core import UnsupportedError
from planer_torch._borrow import attributes_restored
from planer_torch._conditions import refusal
from planer_torch._program import ProgramReader
from planer_torch._recorder import Recorder
from planer_torch._source import Source, plain_outputs
from planer_torch._symbols import Tracked, find, replace

_TORCH = os.path.dirname(torch.__file__) + os.sep
_RESULTS = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


class _Flat(nn.Module):
    """Takes and returns flat tuples, so that any arguments and any result can be exported."""

    def __init__(self, source: Source, seen: list[Any]) -> None:
        super().__init__()
        self.model = source.module
        self.arguments, self.note = source.arguments, seen.append

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        args, kwargs = self.arguments(inputs)
        outputs = plain_outputs(self.model(*args, **kwargs))
        self.note(outputs)
        return tuple(find(outputs, _RESULTS))


def export(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    program, outputs = _exported(source, source.inputs)
    if any(_batch_is_fixed_at_one(program)):
        # PyTorch takes short cuts for a size of 1, and then holds the program to them.
        doubled = [torch.cat([t, t]) if t.shape[:1] == (1,) else t for t in source.inputs]
        try:
            general = _exported(source, doubled)
            if _allows_batch_one(general[0]):
                program, outputs = general
        except Exception:  # the model itself needs a batch of one
            pass
    spellings = [[f"L['inputs'][{i}]", f"L['args'][{i}]"] for i in range(len(inputs))]
    reader = ProgramReader(program, prefix="model.")
    results = iter(reader.read(recorder, list(inputs), spellings, _guards(program)))
    recorder.state.update(reader.state())
    return replace(outputs, _RESULTS, lambda _: next(results))


def _exported(source: Source, inputs: list[torch.Tensor]) -> tuple[ExportedProgram, Any]:
    seen: list[Any] = []
    free = tuple(dict.fromkeys(range(tensor.dim()), Dim.AUTO) for tensor in inputs)
    # Without this setting, export assumes that no size is 0 or 1, and does not say where.
    with attributes_restored(source.module), _config.patch(backed_size_oblivious=True):  # type: ignore[attr-defined]
        try:
            program = torch.export.export(
                _Flat(source, seen),
                tuple(tensor.clone() for tensor in inputs),
                dynamic_shapes={"inputs": free},
                strict=False,
            )
        except GuardOnDataDependentSymNode as error:
            raise UnsupportedError(refusal([_site(error, source.module)])) from error
    return program, seen[-1]


def _site(error: Exception, model: nn.Module) -> str:
    """The model's own line, and its module, nearest to where an error was raised."""
    paths = {id(module): path for path, module in model.named_modules()}
    line, path, entry = "a line", "", error.__traceback__
    while entry is not None:
        frame, file = entry.tb_frame, entry.tb_frame.f_code.co_filename
        path = paths.get(id(frame.f_locals.get("self")), path)
        if not file.startswith((_TORCH, os.path.dirname(__file__))):
            line = f"{os.path.basename(file)}:{entry.tb_lineno}"
        entry = entry.tb_next
    return f"{line} in module {path!r}" if path else f"{line} in the top module"


def _input_sizes(program: ExportedProgram) -> list[Any]:
    names = program.graph_signature.user_inputs
    return [
        n.meta["val"].shape for n in program.graph.find_nodes(op="placeholder") if n.name in names
    ]


def _batch_is_fixed_at_one(program: ExportedProgram) -> list[bool]:
    shapes = [shape for shape in _input_sizes(program) if shape]
    sizes = [shape[0] if isinstance(shape[0], int) else shape[0].node.expr for shape in shapes]
    ranges = program.range_constraints
    return [size == 1 or (size in ranges and ranges[size].upper < 3) for size in sizes]


def _allows_batch_one(program: ExportedProgram) -> bool:
    shapes = [shape for shape in _input_sizes(program) if shape]
    if all(isinstance(shape[0], int) for shape in shapes):
        return False
    batches = {
        s[0].node.expr: 1 for s in shapes if not isinstance(s[0], int) and s[0].node.hint == 2
    }
    guards = [guard for guard in _all_guards(program) if not _only_about_layout(guard)]
    return all(guard.expr.xreplace(batches) != sympy.false for guard in guards)


def _shape_env(program: ExportedProgram) -> Any:
    return program.graph.find_nodes(op="placeholder")[-1].meta["val"].fake_mode.shape_env


def _all_guards(program: ExportedProgram) -> list[Any]:
    return list(_shape_env(program).guards)


def _origin(guard: Any) -> tuple[str, int]:
    place = guard.sloc.framework_loc
    return getattr(place, "filename", str(place)), getattr(place, "lineno", 0)


def _only_about_layout(guard: Any) -> bool:
    """Inside an op, PyTorch asks whether a size is 0 or 1 just to work out strides."""
    file, expression = _origin(guard)[0], guard.expr
    inside_op = file.startswith(_TORCH) and not file.startswith(_TORCH + "nn" + os.sep)
    return bool(inside_op and isinstance(expression, sympy.Ne) and expression.rhs in (0, 1))


def _guards(program: ExportedProgram) -> list[tuple[str, str, bool]]:
    """Each guard as code, with its place, and whether that is in the model's own code."""
    found = []
    guards, codes = _all_guards(program), program._guards_code
    # The two lists differ only if PyTorch left a guard out, and then the places are unknown.
    for guard, code in zip(
        guards if len(guards) == len(codes) else [None] * len(codes), codes, strict=True
    ):
        if guard is None:
            found.append((code, "a guard of torch.export", True))
        elif not _only_about_layout(guard):
            file, line = _origin(guard)
            own = not file.startswith(_TORCH) or file == torch.__file__
            site = f"{os.path.basename(file)}:{line}" if own else "inside PyTorch"
            found.append((code, f"a guard of torch.export, {site}", own))
    return found
