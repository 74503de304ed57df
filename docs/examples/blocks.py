"""A block of your own, swapped into YOLOv13 and into RT-DETR."""

from torch import nn

from uavbench.detector import Detector
from uavbench.models.layers import ConvNorm
from uavbench.models.rtdetr import network as rtdetr
from uavbench.models.yolo import network as yolo


def space_to_depth(in_channels: int, out_channels: int) -> nn.Module:
    """Halves a map without dropping a pixel."""
    return nn.Sequential(nn.PixelUnshuffle(2), ConvNorm(4 * in_channels, out_channels))


def build_yolo(*, num_classes: int) -> Detector:
    model = yolo.build(num_classes=num_classes, scale="n")
    model.backbone.down3 = space_to_depth(64, 64)
    return model


def build_detr(*, num_classes: int) -> Detector:
    model = rtdetr.build(num_classes=num_classes, backbone="r18")
    model.encoder.down4 = space_to_depth(256, 256)
    return model
