"""A whole detector of your own: each 8-pixel cell predicts the object whose centre lies in it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.detector import Boxes, Detector, Target
from uavbench.models.boxes import complete_iou, multi_label_nms

STRIDE = 8


class CentreNet(Detector):
    def __init__(self, num_classes: int, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for in_channels, stride in [(3, 2), (width, 2), (width, 2), (width, 1)]:
            layers += [
                nn.Conv2d(in_channels, width, 3, stride, 1, bias=False),
                nn.BatchNorm2d(width),
                nn.ReLU(),
            ]
        self.body = nn.Sequential(*layers)
        self.head = nn.Conv2d(width, 4 + num_classes, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(B, 3, H, W) -> (B, H/8, W/8, 4) corners in pixels, and (B, H/8, W/8, C) class logits."""
        output = self.head(self.body(images)).permute(0, 2, 3, 1).float()
        rows, columns = (torch.arange(size, device=images.device) for size in output.shape[1:3])
        cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=-1)
        centres, reach = (cells + 0.5) * STRIDE, F.softplus(output[..., :4] + 1) * STRIDE
        return torch.cat([centres - reach[..., :2], centres + reach[..., 2:]], dim=-1), output[..., 4:] - 4

    def loss(self, images: Tensor, targets: list[Target]) -> dict[str, Tensor]:
        boxes, logits = self(images)
        wanted, box_errors = torch.zeros_like(logits), []
        for image, target in enumerate(targets):
            columns, rows = ((target.xyxy[:, :2] + target.xyxy[:, 2:]) / 2 / STRIDE).long().T
            wanted[image, rows, columns, target.labels] = 1
            box_errors.append(1 - complete_iou(boxes[image, rows, columns], target.xyxy))
        objects = max(1, sum(map(len, box_errors)))
        return {
            "box": 2 * torch.cat(box_errors).sum() / objects,
            "class": F.binary_cross_entropy_with_logits(logits, wanted, reduction="sum") / objects,
        }

    def decode(self, raw: tuple[Tensor, Tensor], *, conf: float, iou: float, max_det: int) -> list[Boxes]:
        return [
            multi_label_nms(
                boxes.flatten(0, 1), logits.flatten(0, 1).sigmoid(), conf=conf, iou=iou, max_det=max_det
            )
            for boxes, logits in zip(*raw, strict=True)
        ]


def build(*, num_classes: int, width: int = 32) -> Detector:
    return CentreNet(num_classes, width)
