"""TorchScript and its tracer. PyTorch 2.16 keeps them under private names, and may drop them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any
from unittest import mock

import torch
from torch.autograd.function import Function, FunctionCtx

from planer_core import UnsupportedError
from planer_torch._compat.lookup import PYTORCH_FOLDER, available, patched, private

# Private attributes of a tensor whose answers follow from neither its data nor its sizes.
PRIVATE_DESCRIPTIONS = frozenset({"_version", "_is_view"})
# These files only pass a call on, from the model to `__torch_function__`.
DISPATCH_FILES = tuple(PYTORCH_FOLDER + f for f in ("overrides.py", "_tensor.py", "__init__.py"))
# All ways to ask whether a model is being captured end in one of these.
CAPTURE_QUESTIONS = (
    *("torch._C._is_tracing", "torch._C._get_tracing_state"),
    *("torch.compiler.is_exporting", "torch.compiler.is_compiling"),
)
_TRACE, _LOAD = "torch.jit._trace.trace", "torch.jit._serialization.load"
_TRACER = (_TRACE, "torch._C._get_tracing_state", "torch._C._get_value_trace")


def has_tracer() -> bool:
    return all(map(available, _TRACER))


def is_script(module: Any) -> bool:
    name = "torch.jit.ScriptModule"
    return available(name) and isinstance(module, private(name))


def run_tracer(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    private(_TRACE)(module, inputs, check_trace=False)


def load(path: Path) -> Any:
    if not available(_LOAD):
        raise UnsupportedError(
            f"{path} is a TorchScript file, and PyTorch {torch.__version__} cannot read those. "
            "Convert it in an environment with PyTorch 2.9 to 2.16, or build the model in Python "
            "and pass the module to torch2planer"
        )
    return private(_LOAD)(path, map_location="cpu")


def unoptimized() -> AbstractContextManager[Any]:
    """TorchScript's optimiser takes long over the first calls, and those are all that are made."""
    name = "torch.jit.optimized_execution"
    context: AbstractContextManager[Any] = (
        private(name)(False) if available(name) else nullcontext()
    )
    return context


def is_tracing() -> bool:
    """Unlike `torch.jit.is_tracing`, this is false inside `untraced`."""
    return private("torch._C._get_tracing_state")() is not None


def trace_graph() -> Any:
    """The graph that is being traced. Markers are put into it, and lost sizes are put back."""
    return private("torch._C._get_tracing_state")().graph()


def traced(tensor: torch.Tensor) -> Any:
    """The value in the trace that stands for a tensor."""
    return private("torch._C._get_value_trace")(tensor)


@contextmanager
def untraced() -> Iterator[None]:
    """Lets Planer look at a tensor without leaving that in the trace."""
    state, set_state = (
        private("torch._C._get_tracing_state")(),
        private("torch._C._set_tracing_state"),
    )
    set_state(None)
    try:
        yield
    finally:
        set_state(state)


def inline_once(graph: Any) -> None:
    """Replace calls by their bodies. `inlined_graph` does that only for a finished module."""
    private("torch._C._jit_pass_inline")(graph)


def argument_names(schema: str) -> list[str]:
    """A node of a TorchScript graph gives its schema only as text."""
    return [argument.name for argument in private("torch._C.parse_schema")(schema).arguments]


def script_type(item: Any) -> Any:
    """TorchScript's type of a Python object, which decides an `isinstance` in a scripted model."""
    return private("torch._C._jit_try_infer_type")(item).type()


def compiled_split() -> Any:
    """The op behind `Tensor.split`, since that method turns a traced size into an int first."""
    return private("torch._VF.split")


def only_validates(code: CodeType) -> bool:
    """Whether this is one of PyTorch's functions that look at sizes only in order to raise."""
    named_so = code.co_name.lstrip("_").startswith(("verify", "check", "mha_shape_check"))
    return named_so and code.co_filename.startswith(PYTORCH_FOLDER)


def is_assertion(code: CodeType) -> bool:
    """Whether this is `torch._assert`, or the `torch._check` of `checks_taking_sizes`."""
    return code.co_name == "_assert"


def redispatch(function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    """Run the body of one of PyTorch's Python functions, and keep the current mode for its ops."""
    if hasattr(torch.overrides, "redispatch_function"):  # from PyTorch 2.13
        return private("torch.overrides.redispatch_function")(function, types, args, kwargs)
    return _without_dispatch(function)(*args, **kwargs)


@functools.cache
def _without_dispatch(function: FunctionType) -> FunctionType:
    """A copy for which the usual first line, `if has_torch_function(...)`, finds nothing."""
    tests = (f"has_torch_function{ending}" for ending in ("", "_unary", "_variadic"))
    scope = {**function.__globals__, **dict.fromkeys(tests, lambda *_: False)}
    twin = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin


def tensor_methods(**methods: Callable[..., Any]) -> Any:
    """A context in which tensors have these methods. A traced size is a tensor, not an int."""
    replacements: Any = methods
    return mock.patch.multiple(torch.Tensor, create=True, **replacements)


def functions_inlined() -> Any:
    """Trace the `forward` of an autograd.Function like any code; the tracer would hide it."""
    original = vars(Function)["apply"]

    def apply(cls: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            return original.__get__(None, cls)(*args, **kwargs)
        if cls.setup_context is not Function.setup_context:
            return cls.forward(*args, **kwargs)
        context = FunctionCtx()
        vars(context)["needs_input_grad"] = (False,) * len(args)
        return cls.forward(context, *args, **kwargs)

    return patched("torch.autograd.Function.apply", classmethod(apply))


def checks_taking_sizes() -> Any:
    """`torch._check` insists on a bool, and a traced comparison of sizes is a tensor."""
    check = private("torch._check_with")

    def _assert(error: Any, holds: Any, *args: Any, **kwargs: Any) -> None:
        check(error, bool(holds) if torch.is_tensor(holds) else holds, *args, **kwargs)

    return patched("torch._check_with", _assert)
