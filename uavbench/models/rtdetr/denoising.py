"""Denoising queries: jittered copies of the labels, which the decoder learns to restore or to reject."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from uavbench.detector import Target
from uavbench.models.boxes import to_centred

POSITIVE_SLOTS = 100
MAX_OBJECTS = 1500  # of one image that get slots, since attention grows with their square
LABEL_NOISE = 0.25


def shuffled_if_crowded(target: Target) -> Target:
    """So that the first `MAX_OBJECTS` are a fair sample."""
    if len(target.labels) <= MAX_OBJECTS:
        return target
    order = torch.randperm(len(target.labels), device=target.labels.device)
    return Target(target.xyxy[order], target.labels[order])


@dataclass(frozen=True)
class Denoising:
    """D = 2 x size x groups slots. Each group has `size` near copies, then `size` far ones."""

    labels: Tensor  # (B, D)
    boxes: Tensor  # (B, D, 4), centred and in [0, 1]
    filled: Tensor  # (B, D): images with fewer objects than `size` leave slots unused
    size: int
    groups: int

    @classmethod
    def of(cls, targets: list[Target], num_classes: int) -> "Denoising | None":
        """For targets whose corners are fractions of the image."""
        targets = [Target(t.xyxy[:MAX_OBJECTS], t.labels[:MAX_OBJECTS]) for t in targets]
        size = max(len(target.labels) for target in targets)
        if not size:
            return None
        groups = max(1, POSITIVE_SLOTS // size)
        labels = pad_sequence([t.labels for t in targets], batch_first=True, padding_value=-1).repeat(
            1, 2 * groups
        )
        corners = pad_sequence([t.xyxy for t in targets], batch_first=True).repeat(1, 2 * groups, 1)
        filled = labels >= 0

        is_redrawn = torch.rand_like(labels, dtype=torch.float32) < LABEL_NOISE
        labels = torch.where(is_redrawn, torch.randint_like(labels, num_classes), labels.clamp(min=0))
        is_far = torch.arange(labels.shape[1], device=labels.device) // size % 2
        shifts = (torch.rand_like(corners) + is_far[:, None]) * (2 * torch.randint_like(corners, 2) - 1)
        half_sizes = (corners[..., 2:] - corners[..., :2]).repeat(1, 1, 2) / 2
        return cls(labels, to_centred((corners + shifts * half_sizes).clamp(0, 1)), filled, size, groups)

    def visibility(self, queries: int) -> Tensor:
        """(D + Q, D + Q): whether a row may attend to a column. No slot is seen from outside its group."""
        group = torch.arange(self.labels.shape[1] + queries, device=self.labels.device) // (2 * self.size)
        return (group[:, None] == group) | (group >= self.groups)

    def pairs(self, objects: int) -> tuple[Tensor, Tensor]:
        """An image's near slots, and the object that each is a copy of."""
        indices, groups = (
            torch.arange(n, device=self.labels.device) for n in (min(objects, self.size), self.groups)
        )
        return (groups[:, None] * 2 * self.size + indices).flatten(), indices.repeat(self.groups)
