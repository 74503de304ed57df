"""Box, class and distribution focal losses."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uavbench.detector import Target
from uavbench.models.boxes import complete_iou, wasserstein_similarity
from uavbench.models.yolo.assigner import assign
from uavbench.models.yolo.head import BINS, AnchorOutput, corners, expected_distances

GAINS = {"box": 7.5, "class": 0.5, "dfl": 1.5}


@dataclass(frozen=True)
class NWD:
    """Blends the normalised Wasserstein distance into the box term."""

    weight: float
    constant: float  # in input pixels


def detection_loss(
    output: AnchorOutput,
    targets: list[Target],
    nwd: NWD | None,
    least_side: float = 0,
    box_loss: nn.Module | None = None,
) -> dict[str, Tensor]:
    """Return the three weighted terms for a batch. Without a `box_loss`, that term is CIoU's."""
    positives = assign(output, targets, least_side)
    images, anchors, quality = positives.images, positives.anchors, positives.quality

    class_targets = output.class_logits.new_zeros(output.class_logits.shape)
    _, anchor_count, classes = class_targets.shape
    places = (images * anchor_count + anchors) * classes + positives.labels
    class_targets.view(-1).scatter_add_(0, places, quality.to(class_targets.dtype))
    class_error = F.binary_cross_entropy_with_logits(output.class_logits, class_targets, reduction="sum")

    strides = output.strides[anchors]
    points, wanted = output.points[anchors] / strides, positives.xyxy / strides
    side_logits = output.side_logits[images, anchors]
    predicted = corners(points, expected_distances(side_logits))
    if box_loss:
        similarity = 1 - box_loss(predicted * strides, positives.xyxy, quality)
    else:
        similarity = complete_iou(predicted, wanted)
    if nwd:
        closeness = wasserstein_similarity(predicted * strides, positives.xyxy, nwd.constant)
        similarity = torch.lerp(similarity, closeness, nwd.weight)
    wanted_distances = torch.cat([points - wanted[:, :2], wanted[:, 2:] - points], dim=1)

    sums = {
        "box": (quality * (1 - similarity)).sum(),
        "class": class_error,
        "dfl": (quality * _distribution_error(side_logits, wanted_distances)).sum(),
    }
    normaliser = quality.sum().clamp(min=1)
    return {name: GAINS[name] * value / normaliser for name, value in sums.items()}


def _distribution_error(side_logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy against the two bins around each (P, 4) distance, averaged over the sides."""
    bins = torch.arange(BINS, device=distances.device)
    shares = (1 - (distances.clamp(0, BINS - 1.01).unsqueeze(-1) - bins).abs()).clamp(min=0)
    return -(shares * side_logits.log_softmax(dim=-1)).sum(dim=-1).mean(dim=-1)
