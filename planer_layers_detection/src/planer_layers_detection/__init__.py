"""Planer's detection plugin: YOLO decoding, NMS, region and deformable layers, and a detector."""

from planer_core import keep_pickles
from planer_layers_detection._detecting.detections import Detections
from planer_layers_detection._detecting.drawing import draw_detections
from planer_layers_detection._detector import Detector
from planer_layers_detection._layers.decode import AnchorFreeDecode, YoloBoxes, YoloDecode
from planer_layers_detection._layers.deform_conv import DeformConv2d
from planer_layers_detection._layers.nms import NMS, MultiClassNMS
from planer_layers_detection._layers.roi_align import RoiAlign
from planer_layers_detection._layers.space_to_depth import SpaceToDepth
from planer_layers_detection._released import FORMER_MODULES

__all__ = [
    "NMS",
    "AnchorFreeDecode",
    "DeformConv2d",
    "Detections",
    "Detector",
    "MultiClassNMS",
    "RoiAlign",
    "SpaceToDepth",
    "YoloBoxes",
    "YoloDecode",
    "draw_detections",
]

keep_pickles(__name__, FORMER_MODULES)
