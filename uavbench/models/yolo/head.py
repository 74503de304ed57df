"""The anchor-free detection head, and the meaning of its output."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from uavbench.models.layers import ConvNorm

STRIDES = (8, 16, 32)
BINS = 16  # each side's distance is a distribution over 0 to 15 cells
BOX_CHANNELS = 4 * BINS

Levels = list[tuple[Tensor, Tensor]]  # per stride: (B, 64, H, W) box logits and (B, C, H, W) class logits


class Head(nn.Module):
    """A box branch and a class branch for each level."""

    def __init__(self, boxes: Iterable[nn.Module], classes: Iterable[nn.Module]) -> None:
        super().__init__()
        self.boxes, self.classes = nn.ModuleList(boxes), nn.ModuleList(classes)

    def forward(self, features: Sequence[Tensor]) -> Levels:
        branches = zip(features, self.boxes, self.classes, strict=True)
        return [(boxes(x), classes(x)) for x, boxes, classes in branches]


def yolo_head(channels: Sequence[int], num_classes: int, strides: Sequence[int] = STRIDES) -> Head:
    """Build YOLO's head for the maps at `strides`."""
    hidden = max(channels[0], min(num_classes, 100))
    levels = zip(channels, strides, strict=True)
    return Head(
        [_box_branch(width) for width in channels],
        [_class_branch(width, hidden, num_classes, stride) for width, stride in levels],
    )


def class_layer(channels: int, num_classes: int, stride: int) -> nn.Conv2d:
    """The last layer of a class branch. Its prior is five objects in a 640-pixel image, whatever the size."""
    logits = nn.Conv2d(channels, num_classes, 1)
    assert logits.bias is not None
    nn.init.constant_(logits.bias, math.log(5 / num_classes / (640 / stride) ** 2))
    return logits


def _box_branch(channels: int) -> nn.Sequential:
    logits = nn.Conv2d(BOX_CHANNELS, BOX_CHANNELS, 1)
    assert logits.bias is not None
    nn.init.ones_(logits.bias)
    return nn.Sequential(ConvNorm(channels, BOX_CHANNELS, 3), ConvNorm(BOX_CHANNELS, BOX_CHANNELS, 3), logits)


def _class_branch(channels: int, hidden: int, num_classes: int, stride: int) -> nn.Sequential:
    logits = class_layer(hidden, num_classes, stride)
    return nn.Sequential(
        nn.Sequential(ConvNorm(channels, channels, 3, groups=channels), ConvNorm(channels, hidden)),
        nn.Sequential(ConvNorm(hidden, hidden, 3, groups=hidden), ConvNorm(hidden, hidden)),
        logits,
    )


@dataclass(frozen=True)
class AnchorOutput:
    """The head's output in float32, with all levels' anchors in one row-by-row sequence of length A."""

    side_logits: Tensor  # (B, A, 4, BINS): left, top, right, bottom
    class_logits: Tensor  # (B, A, C)
    points: Tensor  # (A, 2) in pixels
    strides: Tensor  # (A, 1)
    grids: list[tuple[int, int, int]]  # each level's rows, columns and stride

    @classmethod
    def of(cls, levels: Levels, level_strides: Sequence[int] = STRIDES) -> "AnchorOutput":
        sides, classes = (
            torch.cat([x.flatten(2).transpose(1, 2) for x in maps], dim=1).float()
            for maps in zip(*levels, strict=True)
        )
        grids = [
            (boxes.shape[2], boxes.shape[3], stride)
            for (boxes, _), stride in zip(levels, level_strides, strict=True)
        ]
        points, strides = [], []
        for rows, columns, stride in grids:
            ys, xs = (torch.arange(count, device=sides.device) + 0.5 for count in (rows, columns))
            points.append(torch.cartesian_prod(ys, xs).flip(1) * stride)
            strides.append(sides.new_full((rows * columns, 1), stride))
        return cls(sides.unflatten(2, (4, BINS)), classes, torch.cat(points), torch.cat(strides), grids)

    def boxes(self) -> Tensor:
        """(B, A, 4) corners in pixels."""
        return corners(self.points, expected_distances(self.side_logits) * self.strides)

    def boxes_at(self, images: Tensor, anchors: Tensor) -> Tensor:
        """(N, 4) corners in pixels, for N pairs of an image's and an anchor's index."""
        distances = expected_distances(self.side_logits[images, anchors]) * self.strides[anchors]
        return corners(self.points[anchors], distances)


def expected_distances(side_logits: Tensor) -> Tensor:
    """(..., 4, BINS) -> (..., 4) in cells."""
    return side_logits.softmax(dim=-1) @ torch.arange(BINS, device=side_logits.device, dtype=torch.float32)


def corners(points: Tensor, distances: Tensor) -> Tensor:
    """Turn points and their distances to four sides into boxes."""
    return torch.cat([points - distances[..., :2], points + distances[..., 2:]], dim=-1)
