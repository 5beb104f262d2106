"""Converts PyTorch models for Planer. PyTorch is imported when a conversion is first asked for."""

from typing import TYPE_CHECKING

from planer_core import PluginError
from planer_torch._report import ConversionWarning, Report, conversion_report

__all__ = ["ConversionWarning", "Report", "conversion_report", "torch2planer"]

if TYPE_CHECKING:
    from planer_torch._convert import torch2planer
else:

    def __getattr__(name):
        if name != "torch2planer":
            raise AttributeError(f"module 'planer_torch' has no attribute {name!r}")
        try:
            from planer_torch._convert import torch2planer
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise PluginError("converting a PyTorch model needs PyTorch: install torch") from error
        return torch2planer
