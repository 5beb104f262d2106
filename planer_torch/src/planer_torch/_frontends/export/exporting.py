"""The `torch.export` front end for a module: exports it with every size free."""

from __future__ import annotations

import io
import os
from contextlib import redirect_stderr, suppress
from typing import Any

import torch
from torch import nn
from torch.export import Dim, ExportedProgram
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from planer_core import UnsupportedError, leaves, map_leaves
from planer_torch._compat.export_empty import empty_sizes_guarded
from planer_torch._compat.export_guards import ExportGuards
from planer_torch._compat.export_shapes import sizes_left_free
from planer_torch._compat.lookup import package_of
from planer_torch._errors import module_label
from planer_torch._frontends.export.free_sizes import spare_needless_guards
from planer_torch._frontends.export.plain_values import as_plain_values
from planer_torch._frontends.export.program import ProgramReader
from planer_torch._model.holdings import attributes_restored
from planer_torch._model.source import Source
from planer_torch._record.conditions import refusal
from planer_torch._record.recorder import Recorder
from planer_torch._record.symbols import Tracked

_RESULTS = (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool)


def export(source: Source, recorder: Recorder, inputs: list[Tracked]) -> Any:
    exported = None
    if source.inputs[0].shape[:1] == (1,):
        # PyTorch takes short cuts for a batch of one, and then holds the program to them.
        doubled = [torch.cat([t, t]) if t.shape[:1] == (1,) else t for t in source.inputs]
        with suppress(Exception):  # the model itself may need a batch of one
            general = _Exported(source, doubled)
            exported = general if general.takes(source.inputs) else None
    exported = exported or _at_example(source)
    spellings = [[f"L['inputs'][{i}]", f"L['args'][{i}]"] for i in range(len(inputs))]
    reader = ProgramReader(exported.program, prefix="model.")
    results = iter(reader.read(recorder, list(inputs), spellings, exported.guards()))
    return map_leaves(exported.outputs, _RESULTS, lambda _: next(results))


def _at_example(source: Source) -> _Exported:
    try:
        return _Exported(source, source.inputs)
    except RuntimeError:
        if not any(1 in tensor.shape for tensor in source.inputs):
            raise
    # Export lets a size of 1 broadcast only if it is fixed.
    return _Exported(source, source.inputs, fix_ones=True)


class _Flat(nn.Module):
    """Takes and returns flat tuples, so that any arguments and any result can be exported."""

    def __init__(self, model: nn.Module, run: Any) -> None:
        super().__init__()
        self.model, self.run = model, run

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.run(inputs)


class _Exported:
    """`outputs` has the structure of the model's result."""

    program: ExportedProgram

    def __init__(self, source: Source, inputs: list[torch.Tensor], fix_ones: bool = False) -> None:
        self._source = source
        free = tuple(
            {dim: Dim.AUTO for dim, size in enumerate(tensor.shape) if size != 1 or not fix_ones}
            for tensor in inputs
        )
        flat, copies = _Flat(source.module, self._run), tuple(t.clone() for t in inputs)
        try:
            # A failed export prints the graph that it had got to.
            with (
                attributes_restored(source.module),
                sizes_left_free(),
                redirect_stderr(io.StringIO()),
            ):
                self.program = torch.export.export(
                    flat, copies, dynamic_shapes={"inputs": free}, strict=False
                )
        except GuardOnDataDependentSymNode as error:
            raise UnsupportedError(refusal([_site(error, source.module)])) from error

    def _run(self, inputs: Any) -> tuple[Any, ...]:
        self._guards = ExportGuards(inputs)
        self._about_empty: dict[str, str] = {}
        with (
            spare_needless_guards(self._guards),
            empty_sizes_guarded(inputs, self._about_empty),
            as_plain_values(self._source),
        ):
            self.outputs = self._source.call(inputs)
        return tuple(leaves(self.outputs, _RESULTS))

    def takes(self, inputs: list[torch.Tensor]) -> bool:
        return self._guards.hold_for(inputs)

    def guards(self) -> list[tuple[str, str, bool]]:
        """Each guard as code, with its place, and whether that is in the model's own code."""
        return [
            (code, f"a guard of torch.export, {site or 'inside PyTorch'}", bool(site))
            for code, site in (*self._about_empty.items(), *self._guards.listed(self.program))
        ]


def _site(error: Exception, model: nn.Module) -> str:
    """The model's own line, and its module, nearest to where an error was raised."""
    paths = {id(module): path for path, module in model.named_modules()}
    line, path, entry = "a line", "", error.__traceback__
    while entry is not None:
        frame, file = entry.tb_frame, entry.tb_frame.f_code.co_filename
        path = paths.get(id(frame.f_locals.get("self")), path)
        if package_of(frame) not in ("torch", "planer_torch"):
            line = f"{os.path.basename(file)}:{entry.tb_lineno}"
        entry = entry.tb_next
    return f"{line} in {module_label(path)}"
