"""Hungarian matching, and the varifocal, L1 and GIoU losses. Target corners are fractions of the image."""

import numpy as np
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from uavbench.detector import Target
from uavbench.models.boxes import iou_and_giou, to_centred, to_corners
from uavbench.models.rtdetr.attention import at_least_float32
from uavbench.models.rtdetr.decoder import Prediction
from uavbench.models.rtdetr.denoising import Denoising
from uavbench.models.transfers import send

GAINS = {"class": 1.0, "l1": 5.0, "giou": 2.0}
CLASS_COST = 2.0
OBJECTS_AT_ONCE = 1000  # working out a cost takes many times the memory of the result

Pairs = list[tuple[Tensor, Tensor]]  # for each image: queries, and the object that each is to predict


def detection_loss(
    selection: Prediction, layers: list[Prediction], targets: list[Target], denoising: Denoising | None
) -> dict[str, Tensor]:
    """Each term, summed over the selection, every layer, and every layer's denoising slots."""
    slots = denoising.labels.shape[1] if denoising else 0
    outputs = [selection, *(layer[slots:] for layer in layers)]
    supervised = list(zip(outputs, match(outputs, targets), strict=True))
    if denoising:
        known = [denoising.pairs(len(target.labels)) for target in targets]
        supervised += [(layer[:slots], known) for layer in layers]
    terms = [output_loss(prediction, pairs, targets) for prediction, pairs in supervised]
    return {name: gain * torch.stack([term[name] for term in terms]).sum() for name, gain in GAINS.items()}


@torch.no_grad()
def match(outputs: list[Prediction], targets: list[Target]) -> list[Pairs]:
    """The cheapest one-to-one assignment of each output's queries, image by image."""
    all_boxes = torch.stack([output.boxes for output in outputs], dim=1).unsqueeze(-2)
    all_scores = at_least_float32(torch.stack([output.logits for output in outputs], dim=1)).sigmoid()
    all_costs = [
        _costs(boxes, scores[..., labels], xyxy)
        for boxes, scores, target in zip(all_boxes, all_scores, targets, strict=True)
        for xyxy, labels in zip(
            target.xyxy.split(OBJECTS_AT_ONCE), target.labels.split(OBJECTS_AT_ONCE), strict=True
        )
    ]
    # In one piece, so that the host waits for a GPU once in a step.
    on_host = torch.cat(all_costs, dim=-1).cpu().split([len(target.labels) for target in targets], dim=-1)
    solved = [
        torch.from_numpy(np.stack(linear_sum_assignment(costs[output].numpy())))
        for output in range(len(outputs))
        for costs in on_host
    ]
    # And back in one piece.
    on_device = send(torch.cat(solved, dim=1), all_boxes.device).split(
        [own.shape[1] for own in solved], dim=1
    )
    pairs = [(queries, objects) for queries, objects in on_device]
    return [pairs[start : start + len(targets)] for start in range(0, len(pairs), len(targets))]


def _costs(boxes: Tensor, p: Tensor, xyxy: Tensor) -> Tensor:
    """Of each query for each object. `p` is the query's score for the object's class."""
    focal = 0.75 * p**2 * (1 - p + 1e-8).log() - 0.25 * (1 - p) ** 2 * (p + 1e-8).log()
    distance = (boxes - to_centred(xyxy)).abs().sum(dim=-1)
    _, giou = iou_and_giou(to_corners(boxes), xyxy)
    costs = CLASS_COST * focal + GAINS["l1"] * distance + GAINS["giou"] * (1 - giou)
    # A diverged network must end in a NaN loss, not in an error from the solver.
    return costs.nan_to_num(0, 0, 0)


def output_loss(prediction: Prediction, pairs: Pairs, targets: list[Target]) -> dict[str, Tensor]:
    """One output's three terms, before their gains."""
    images = torch.cat([torch.full_like(queries, image) for image, (queries, _) in enumerate(pairs)])
    queries = torch.cat([queries for queries, _ in pairs])
    wanted = torch.cat([target.xyxy[objects] for target, (_, objects) in zip(targets, pairs, strict=True)])
    labels = torch.cat([target.labels[objects] for target, (_, objects) in zip(targets, pairs, strict=True)])
    boxes, logits = prediction.boxes[images, queries], at_least_float32(prediction.logits)
    iou, giou = iou_and_giou(to_corners(boxes), wanted)

    quality = torch.zeros_like(logits)
    quality[images, queries, labels] = iou.detach()
    # The gradient also flows through the background's weight, as in the paper's baseline.
    weights = 0.75 * logits.sigmoid() ** 2
    weights[images, queries, labels] = iou.detach()
    sums = {
        "class": (weights * F.binary_cross_entropy_with_logits(logits, quality, reduction="none")).sum(),
        "l1": (boxes - to_centred(wanted)).abs().sum(),
        "giou": (1 - giou).sum(),
    }
    return {name: value / max(len(queries), 1) for name, value in sums.items()}
