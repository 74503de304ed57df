"""Box forms, similarity of paired boxes, and picking detections. Boxes are (..., 4) corners by default."""

import math

import torch
from torch import Tensor

from uavbench.util.decoding import best_boxes as best_boxes
from uavbench.util.decoding import multi_label_nms as multi_label_nms

EPSILON = 1e-7


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """CIoU of each pair. Unlike torchvision's, it stays finite for a box of height 0."""
    left1, top1, right1, bottom1 = first.unbind(-1)
    left2, top2, right2, bottom2 = second.unbind(-1)
    width1, height1 = right1 - left1, bottom1 - top1 + EPSILON
    width2, height2 = right2 - left2, bottom2 - top2 + EPSILON

    overlap_x = (right1.minimum(right2) - left1.maximum(left2)).clamp(min=0)
    overlap_y = (bottom1.minimum(bottom2) - top1.maximum(top2)).clamp(min=0)
    intersection = overlap_x * overlap_y
    iou = intersection / (width1 * height1 + width2 * height2 - intersection + EPSILON)

    hull_x = right1.maximum(right2) - left1.minimum(left2)
    hull_y = bottom1.maximum(bottom2) - top1.minimum(top2)
    centre_distance = ((left1 + right1 - left2 - right2) ** 2 + (top1 + bottom1 - top2 - bottom2) ** 2) / 4

    aspect = 4 / math.pi**2 * ((width2 / height2).atan() - (width1 / height1).atan()) ** 2
    trade_off = (aspect / (aspect - iou + (1 + EPSILON))).detach()
    return iou - centre_distance / (hull_x**2 + hull_y**2 + EPSILON) - trade_off * aspect


def iou_and_giou(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of each pair. The two sides broadcast against each other."""
    (near1, far1), (near2, far2) = first.chunk(2, dim=-1), second.chunk(2, dim=-1)
    intersection = _area((far1.minimum(far2) - near1.maximum(near2)).clamp(min=0))
    union = _area(far1 - near1) + _area(far2 - near2) - intersection + EPSILON
    hull = _area(far1.maximum(far2) - near1.minimum(near2)) + EPSILON
    iou = intersection / union
    return iou, iou - (hull - union) / hull


def _area(size: Tensor) -> Tensor:
    return size[..., 0] * size[..., 1]


def to_corners(centred: Tensor) -> Tensor:
    """(cx, cy, w, h) -> corners."""
    centre, size = centred.chunk(2, dim=-1)
    return torch.cat([centre - size / 2, centre + size / 2], dim=-1)


def to_centred(corners: Tensor) -> Tensor:
    """Corners -> (cx, cy, w, h)."""
    near, far = corners.chunk(2, dim=-1)
    return torch.cat([(near + far) / 2, far - near], dim=-1)


def extent(images: Tensor) -> Tensor:
    """(W, H, W, H): the factor between a box in pixels and in fractions of the image."""
    height, width = images.shape[-2:]
    # Filled on the device: a copy from the host could not be part of a CUDA graph.
    sides = [images.new_full((1,), side, dtype=torch.float32) for side in (width, height)]
    return torch.cat(sides * 2)


def wasserstein_similarity(first: Tensor, second: Tensor, constant: float) -> Tensor:
    """NWD of each pair, with boxes modelled as Gaussians. `constant` is in the boxes' unit."""
    near, far = (first - second).chunk(2, dim=-1)
    centre, size = (near + far) / 2, far - near
    distance = (centre**2 + size**2 / 4).sum(-1)
    return torch.exp(-(distance + EPSILON).sqrt() / constant)
