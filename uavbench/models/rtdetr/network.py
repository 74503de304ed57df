"""RT-DETR, with each of CGWT-DETR's blocks as a switch."""

from typing import Any

import torch
from torch import Tensor, nn

from uavbench.detector import Detector, Target
from uavbench.models.boxes import extent, to_corners
from uavbench.models.layers import fold_layers
from uavbench.models.rtdetr.args import DetrArgs
from uavbench.models.rtdetr.backbones import Backbone, hgnet_l, resnet18, resnet50
from uavbench.models.rtdetr.decoder import Decoder
from uavbench.models.rtdetr.denoising import Denoising, shuffled_if_crowded
from uavbench.models.rtdetr.encoder import Encoder
from uavbench.models.rtdetr.loss import detection_loss
from uavbench.models.timm_backbone import TimmBackbone


def _backbone(args: DetrArgs) -> Backbone | TimmBackbone:
    if args.timm_name:
        return TimmBackbone(args.timm_name, (8, 16, 32), pretrained=args.pretrained)
    resnets = {"r18": resnet18, "r50": resnet50}
    return resnets[args.backbone](args.width // 4) if args.backbone in resnets else hgnet_l()


class RTDETR(Detector):
    """A backbone, the hybrid encoder and the decoder."""

    selection = "best-class"

    def __init__(self, num_classes: int, args: DetrArgs) -> None:
        super().__init__()
        self.num_classes, self.max_detections = num_classes, args.queries
        self.backbone = _backbone(args)
        self.encoder = Encoder(self.backbone.out_channels, args)
        self.decoder = Decoder(num_classes, args)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, Q, 4) corners in pixels, and (B, Q, C) class logits."""
        _, layers = self.decoder(self.encoder(self.backbone(images)))
        return to_corners(layers[-1].boxes) * extent(images), layers[-1].logits

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        size = extent(images)
        targets = [Target(target.xyxy / size, target.labels) for target in map(shuffled_if_crowded, targets)]
        denoising = Denoising.of(targets, self.num_classes)
        selection, layers = self.decoder(self.encoder(self.backbone(images)), denoising)
        with torch.autocast(images.device.type, enabled=False):
            return detection_loss(selection, layers, targets, denoising)

    def candidates(self, raw: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        boxes, logits = raw
        return boxes, logits.float().sigmoid()

    def deploy(self) -> None:
        fold_layers(self)

    def static_parts(self) -> list[nn.Module]:
        return [self.backbone, self.encoder]  # the decoder's denoising queries follow the labels

    def feature_layers(self) -> list[str]:
        return ["encoder"]


def build(*, num_classes: int, **args: Any) -> RTDETR:
    """Build the network from the arguments of `DetrArgs`."""
    return RTDETR(num_classes, DetrArgs(**args))
