"""Picking one image's detections among a network's candidates."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

# How candidates become detections: by NMS, as each one's best class, or as the best (box, class) pairs.
Selection = Literal["nms", "best-class", "best-pairs"]

MOST_FOR_ALL_PAIRS = 30_000  # torchvision's NMS compares every two boxes, which is too slow for more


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

    considered = min(4 * max_det, len(scores))
    while True:
        best_scores, best = scores.topk(considered)
        boxes = xyxy[best]
        if considered > MOST_FOR_ALL_PAIRS:
            kept = _suppress_neighbours(boxes, labels[best], iou, max_det)
        else:
            # batched_nms parts classes by adding offsets, which is only sound for coordinates from 0 up.
            shifted = boxes - boxes.min().clamp(max=0) if considered else boxes
            kept = batched_nms(shifted, best_scores, labels[best], iou)[:max_det]
        if len(kept) == max_det or considered == len(scores):
            return best[kept]
        considered = min(4 * considered, len(scores))


def _suppress_neighbours(xyxy: Tensor, labels: Tensor, iou: float, max_det: int) -> Tensor:
    """The same NMS for boxes by falling score, in a time that grows only with their number."""
    from scipy.spatial import KDTree

    boxes = xyxy.detach().cpu().double().nan_to_num(0, 0, 0).numpy()
    classes = labels.cpu().numpy()
    starts, ends = boxes[:, :2], boxes[:, 2:]
    centres, sides, areas = (starts + ends) / 2, (ends - starts).max(axis=1), (ends - starts).prod(axis=1)
    # A box that overlaps another by over `iou` is under 1 / iou times as wide, so its centre is near.
    reaches = np.minimum(sides * (1 - iou) / max(iou, 1e-9), (sides + sides.max()) / 2).clip(min=0)
    tree, is_suppressed = KDTree(centres), np.zeros(len(boxes), bool)
    kept: list[int] = []
    for index in range(len(boxes)):
        if is_suppressed[index]:
            continue
        kept.append(index)
        if len(kept) == max_det:
            break
        near = np.array(tree.query_ball_point(centres[index], reaches[index], p=np.inf), np.intp)
        near = near[(near > index) & (classes[near] == classes[index])]
        if len(near):
            extents = np.minimum(ends[near], ends[index]) - np.maximum(starts[near], starts[index])
            shared = extents.clip(min=0).prod(axis=1)
            is_suppressed[near] |= shared > iou * (areas[near] + areas[index] - shared)
    return torch.tensor(kept, device=xyxy.device)
