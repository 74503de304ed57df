"""The task-aligned assigner: which anchors learn which object.

It works on the list of (object, anchor) pairs whose anchor lies inside the object, never on a dense
batch x objects x anchors array. Memory follows the objects' area, so a crowded mosaic costs little and
the empty images beside it cost nothing.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from uavbench.detector import Target
from uavbench.models.boxes import complete_iou
from uavbench.models.transfers import send
from uavbench.models.yolo.head import AnchorOutput

TOP_K = 10
SCORE_POWER = 0.5
OVERLAP_POWER = 6
LEAST_OVERLAP = 0.1  # with a least side, the anchor at an object's centre counts as overlapping this much


@dataclass(frozen=True)
class Positives:
    """One row for each anchor that has an object to learn."""

    images: Tensor
    anchors: Tensor
    xyxy: Tensor
    labels: Tensor
    quality: Tensor  # the class target, and the weight of the box terms


@torch.no_grad()
def assign(output: AnchorOutput, targets: list[Target], least_side: float = 0) -> Positives:
    """Choose the anchors that are to learn each object.

    With a `least_side` in pixels, a narrower object takes its candidates from a box that is so wide.
    """
    xyxy = torch.cat([target.xyxy for target in targets])
    labels = torch.cat([target.labels for target in targets])
    image_of = torch.cat([torch.full_like(target.labels, image) for image, target in enumerate(targets)])
    batch, anchor_count, _ = output.class_logits.shape

    # Listing pairs on a GPU would make the host wait for their number, and so for the whole forward pass.
    on_host = [target.host_xyxy for target in targets if target.host_xyxy is not None]
    regions = torch.cat(on_host) if on_host else xyxy
    listed = _anchors_inside(_widened(regions, least_side) if least_side else regions, output.grids)
    objects, anchors = (send(part, xyxy.device) for part in listed)
    images = image_of[objects]
    overlap = complete_iou(xyxy[objects], output.boxes_at(images, anchors)).clamp(min=0)
    if least_side:
        # A tiny object may overlap none of the first predictions, and would then never be learnt.
        is_central = anchors == _central_anchors(xyxy, output.grids[0])[objects]
        overlap = torch.where(is_central, overlap.clamp(min=LEAST_OVERLAP), overlap)
    score = output.class_logits[images, anchors, labels[objects]].sigmoid()
    alignment = score**SCORE_POWER * overlap**OVERLAP_POWER

    taken = (_rank_within(objects, alignment) < TOP_K) & (alignment > 0)
    slots = images * anchor_count + anchors
    claims = slots.new_zeros(batch * anchor_count).scatter_add(0, slots, taken.long())[slots]
    # A contested anchor goes to the object that it overlaps most, even one that had not taken it.
    taken = torch.where(claims > 1, _rank_within(slots, overlap) == 0, taken)

    # For the same reason, a GPU gets as many rows as there can be. The spare ones have a quality of 0.
    most = min(len(taken), TOP_K * len(xyxy))
    pairs = (taken.nonzero_static(size=most) if on_host else taken.nonzero()).squeeze(1)
    objects, overlap, alignment = (
        objects[pairs],
        *(values[pairs] * (pairs >= 0) for values in (overlap, alignment)),
    )
    best_overlap, best_alignment = (
        values.new_zeros(len(xyxy)).scatter_reduce(0, objects, values, "amax")[objects]
        for values in (overlap, alignment)
    )
    quality = alignment * best_overlap / (best_alignment + 1e-9)
    return Positives(images[pairs], anchors[pairs], xyxy[objects], labels[objects], quality)


def _widened(xyxy: Tensor, least_side: float) -> Tensor:
    margins = (least_side - (xyxy[:, 2:] - xyxy[:, :2])).clamp(min=0) / 2
    return xyxy + torch.cat([-margins, margins], dim=1)


def _central_anchors(xyxy: Tensor, finest: tuple[int, int, int]) -> Tensor:
    """The index of the first level's anchor that is nearest to each object's centre."""
    rows, columns, stride = finest
    column, row = ((xyxy[:, :2] + xyxy[:, 2:]) / (2 * stride)).long().unbind(1)
    return row.clamp(0, rows - 1) * columns + column.clamp(0, columns - 1)


def _anchors_inside(xyxy: Tensor, grids: list[tuple[int, int, int]]) -> tuple[Tensor, Tensor]:
    """Object and anchor index of every pair whose anchor point lies strictly inside the object."""
    all_objects, all_anchors = [], []
    level_start = 0
    for rows, columns, stride in grids:
        cells = xyxy / stride - 0.5  # anchor points are now whole numbers
        first = (cells[:, :2].floor().long() + 1).clamp(min=0)
        end = cells[:, 2:].ceil().long()
        across = (end[:, 0].clamp(max=columns) - first[:, 0]).clamp(min=0)
        down = (end[:, 1].clamp(max=rows) - first[:, 1]).clamp(min=0)
        counts = across * down
        objects = torch.repeat_interleave(counts)
        nth = torch.arange(len(objects), device=xyxy.device) - (counts.cumsum(0) - counts)[objects]
        row, column = first[objects, 1] + nth // across[objects], first[objects, 0] + nth % across[objects]
        all_objects.append(objects)
        all_anchors.append(level_start + row * columns + column)
        level_start += rows * columns
    return torch.cat(all_objects), torch.cat(all_anchors)


def _rank_within(groups: Tensor, values: Tensor) -> Tensor:
    """Each element's place, from 0, among those of its group by falling value."""
    order = values.argsort(descending=True, stable=True)
    sorted_groups, regrouped = groups[order].sort(stable=True)
    ranks = torch.empty_like(groups)
    positions = torch.arange(len(groups), device=groups.device)
    ranks[order[regrouped]] = positions - torch.searchsorted(sorted_groups, sorted_groups)
    return ranks
