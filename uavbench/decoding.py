"""Picking one image's detections among a network's candidates."""

from dataclasses import dataclass

import torch
from torch import Tensor

from uavbench.schema import Selection

MAX_CANDIDATES = 30_000


@dataclass(frozen=True)
class Boxes:
    """One image's detections by falling score: (N, 4) corners in input pixels, (N,) classes and scores."""

    xyxy: Tensor
    labels: Tensor
    scores: Tensor


def select(xyxy: Tensor, scores: Tensor, rule: Selection, *, conf: float, iou: float, max_det: int) -> Boxes:
    """From (A, 4) boxes and their (A, C) class scores."""
    if rule == "nms":
        return multi_label_nms(xyxy, scores, conf=conf, iou=iou, max_det=max_det)
    if rule == "best-class":
        best_scores, labels = scores.max(dim=-1)
        return best_boxes(xyxy, labels, best_scores, conf=conf, max_det=max_det)
    count, classes = scores.shape
    labels = torch.arange(classes, device=scores.device).repeat(count)
    return best_boxes(
        xyxy.repeat_interleave(classes, 0), labels, scores.flatten(), conf=conf, max_det=max_det
    )


def best_boxes(xyxy: Tensor, labels: Tensor, scores: Tensor, *, conf: float, max_det: int) -> Boxes:
    """The decoding of a detector that needs no NMS."""
    best_scores, best = scores.topk(min(max_det, len(scores)))
    best = best[best_scores > conf]
    return Boxes(xyxy[best], labels[best], scores[best])


def multi_label_nms(xyxy: Tensor, scores: Tensor, *, conf: float, iou: float, max_det: int) -> Boxes:
    """Per-class greedy NMS over every (box, class) pair above `conf`, for (A, 4) boxes and (A, C) scores."""
    anchors, labels = (scores > conf).nonzero(as_tuple=True)
    boxes, scores = xyxy.index_select(0, anchors), scores[anchors, labels]
    kept = suppress(boxes, labels, scores, iou=iou, max_det=max_det)
    return Boxes(boxes[kept], labels[kept], scores[kept])


def suppress(xyxy: Tensor, labels: Tensor, scores: Tensor, *, iou: float, max_det: int) -> Tensor:
    """The rows that survive per-class greedy NMS, by falling score.

    Whether a candidate survives depends only on better ones. So NMS on the best few gives exactly the
    start of the full result, and more are looked at only while fewer than `max_det` survive.
    """
    from torchvision.ops import batched_nms  # it takes seconds to import, and some commands decode nothing

    limit, considered = min(len(scores), MAX_CANDIDATES), 4 * max_det
    while True:
        best_scores, best = scores.topk(min(considered, limit))
        boxes = xyxy[best]
        # batched_nms parts classes by adding offsets, which is only sound for coordinates from 0 up.
        shifted = boxes - boxes.min().clamp(max=0) if limit else boxes
        survivors = best[batched_nms(shifted, best_scores, labels[best], iou)[:max_det]]
        if len(survivors) == max_det or considered >= limit:
            return survivors
        considered *= 4
