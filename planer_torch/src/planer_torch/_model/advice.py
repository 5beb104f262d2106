"""What to try when a conversion fails, going by the classes of the model's modules."""

from __future__ import annotations

import re
from collections.abc import Iterator

from torch import nn

from planer_core import UnsupportedError
from planer_layers_basic.graphs import find_converters
from planer_torch._errors import module_label

MODULE_OP = "module::"
# The package's reference modules and its `FloatFunctional` compute in floats.
_QUANTIZED = re.compile(r"torch\.ao\.nn\.quantized\.(?!reference|modules\.functional_modules)")
_DETECTOR = (
    "{name} is one of torchvision's detectors, whose Python code decides by the boxes that it "
    "finds. Go through ONNX, for which torchvision has code of its own:\n"
    '  torch.onnx.export(model.eval(), ([image],), "detector.onnx", dynamo=False)\n'
    '  net = planer.read_net("detector.onnx")\n'
    "That needs planer-onnx and planer-layers-detection, and the net refuses a picture in which "
    "no box passes the threshold. `model.backbone` converts directly."
)
_LOOP = (
    "Its {part}s are finished in an ONNX Loop, which Planer does not read. For the boxes alone, "
    "first set `model.roi_heads.{part}_predictor = None`."
)


def op_name(cls: type) -> str:
    """The op that a converter for this module class converts."""
    return f"{MODULE_OP}{cls.__module__}.{cls.__qualname__}"


def advice(model: nn.Module) -> str:
    classes = list(dict.fromkeys(type(module) for module in model.modules()))
    return "\n".join([*_inherited_converters(classes), *_detectors(model)])


def refuse_quantized(model: object) -> None:
    """Name the cause of a failure, where PyTorch's own message would mislead."""
    for path, module in model.named_modules() if isinstance(model, nn.Module) else ():
        if any(_QUANTIZED.match(cls.__module__) for cls in type(module).__mro__):
            raise UnsupportedError(
                f"{module_label(path)} ({type(module).__name__}) is quantised, and Planer does not "
                "convert PyTorch's quantised modules. Convert the model as it was before "
                "quantize_dynamic or convert, with int8=True for a smaller file"
            )


def _inherited_converters(classes: list[type]) -> Iterator[str]:
    rules = {op: name for name, rule in find_converters()[0].items() for op in rule.targets}
    for cls in classes:
        nearest = next((parent for parent in cls.__mro__ if op_name(parent) in rules), cls)
        if nearest is not cls:
            own, parent = cls.__name__, nearest.__name__
            yield (
                f"{own} has no converter, but its parent class {parent} has "
                f"({rules[op_name(nearest)]}). A converter is not inherited, since a subclass may "
                f"compute something else: if {own} does not, write @converter({parent}, {own})."
            )


def _detectors(model: nn.Module) -> Iterator[str]:
    for module in model.modules():
        packages = [cls.__module__ for cls in type(module).__mro__]
        ours = any(package.startswith("torchvision.models.detection.") for package in packages)
        # A detector's backbone and heads come from the same package, and convert.
        if ours and hasattr(module, "transform"):
            yield _DETECTOR.format(name=type(module).__name__)
            heads = getattr(module, "roi_heads", None)
            for part in "mask", "keypoint":
                if getattr(heads, f"{part}_predictor", None) is not None:
                    yield _LOOP.format(part=part)
            return
