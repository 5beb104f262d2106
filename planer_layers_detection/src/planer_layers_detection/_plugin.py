"""Entry point `planer.layers`: the kinds that model files write as `detection.KIND`."""

from planer_core import Layer, hookimpl
from planer_layers_detection._decode import AnchorFreeDecode, YoloBoxes, YoloDecode
from planer_layers_detection._deform_conv import DeformConv2d
from planer_layers_detection._nms import NMS, MultiClassNMS
from planer_layers_detection._roi_align import RoiAlign
from planer_layers_detection._space_to_depth import SpaceToDepth


@hookimpl
def planer_layers() -> list[type[Layer]]:
    return [
        YoloDecode,
        YoloBoxes,
        AnchorFreeDecode,
        SpaceToDepth,
        NMS,
        MultiClassNMS,
        RoiAlign,
        DeformConv2d,
    ]
