"""The box losses that `box_loss` chooses from. Each takes two (N, 4) tensors of corners, and gives (N,)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from uavbench.errors import InputError
from uavbench.models.boxes import EPSILON, iou_and_giou, to_centred

PairLoss = Callable[[Tensor, Tensor], Tensor]


class _Pairs:
    """The measures of paired boxes that the losses are made of. Each is (N, 2), apart from the IoU."""

    def __init__(self, predicted: Tensor, wanted: Tensor) -> None:
        self.iou, _ = iou_and_giou(predicted, wanted)
        centre, self.size = to_centred(predicted).chunk(2, dim=-1)
        wanted_centre, self.wanted_size = to_centred(wanted).chunk(2, dim=-1)
        self.offset = centre - wanted_centre
        # The sides of the smallest box around both.
        self.hull = predicted.maximum(wanted)[:, 2:] - predicted.minimum(wanted)[:, :2] + EPSILON


def _squared_length(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=-1)


def giou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Generalised IoU (Rezatofighi et al., 2019)."""
    return 1 - iou_and_giou(predicted, wanted)[1]


def diou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Distance IoU (Zheng et al., 2020)."""
    pairs = _Pairs(predicted, wanted)
    return 1 - pairs.iou + _squared_length(pairs.offset) / _squared_length(pairs.hull)


def eiou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """Efficient IoU (Zhang et al., 2022), without the focal weight."""
    pairs = _Pairs(predicted, wanted)
    return diou_loss(predicted, wanted) + _squared_length((pairs.size - pairs.wanted_size) / pairs.hull)


def siou_loss(predicted: Tensor, wanted: Tensor) -> Tensor:
    """SCYLLA-IoU (Gevorgyan, 2022), with a shape exponent of 4."""
    pairs = _Pairs(predicted, wanted)
    across, down = pairs.offset.abs().unbind(-1)
    # The paper's angle cost is sin(2 alpha). In this form its gradient is finite where the centres meet.
    angle = 2 * across * down / (_squared_length(pairs.offset) + EPSILON)
    distance = 1 - torch.exp(-(2 - angle[:, None]) * (pairs.offset / pairs.hull).square())
    mismatch = (pairs.size - pairs.wanted_size).abs() / (pairs.size.maximum(pairs.wanted_size) + EPSILON)
    shape = (1 - torch.exp(-mismatch)) ** 4
    return 1 - pairs.iou + (distance + shape).sum(dim=-1) / 2


class BoxLoss(nn.Module):
    """The loss of each positive anchor. Rows with a `quality` of 0 only pad a GPU's list."""

    def __init__(self, function: PairLoss) -> None:
        super().__init__()
        self.function = function

    def forward(self, predicted: Tensor, wanted: Tensor, quality: Tensor) -> Tensor:
        return self.function(predicted, wanted)


class WiseIoU(nn.Module):
    """Wise-IoU v3 (Tong et al., 2023): boxes of middling quality weigh most."""

    ALPHA, DELTA = 1.9, 3.0
    MOMENTUM = 0.01
    running_iou_loss: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("running_iou_loss", torch.ones(()))

    def forward(self, predicted: Tensor, wanted: Tensor, quality: Tensor) -> Tensor:
        pairs = _Pairs(predicted, wanted)
        iou_loss = 1 - pairs.iou
        if self.training:
            self._update_mean(iou_loss.detach(), quality > 0)
        distance = torch.exp(_squared_length(pairs.offset) / _squared_length(pairs.hull).detach())
        outlier_degree = iou_loss.detach() / self.running_iou_loss
        focus = outlier_degree / (self.DELTA * self.ALPHA ** (outlier_degree - self.DELTA))
        return focus * distance * iou_loss

    def _update_mean(self, iou_loss: Tensor, is_real: Tensor) -> None:
        """A batch without objects leaves the mean as it is."""
        change = ((iou_loss - self.running_iou_loss) * is_real).sum() / is_real.sum().clamp(min=1)
        self.running_iou_loss.add_(self.MOMENTUM * change)


FUNCTIONS = {"giou": giou_loss, "diou": diou_loss, "eiou": eiou_loss, "siou": siou_loss}


def build_box_loss(choice: str | PairLoss) -> nn.Module | None:
    """Build the loss that a model's `box_loss` asks for. CIoU is part of `detection_loss`, and gives None."""
    if not isinstance(choice, str):
        _check(choice)
        return BoxLoss(choice)
    if choice == "ciou":
        return None
    if choice == "wiou":
        return WiseIoU()
    if choice not in FUNCTIONS:
        raise InputError(f"box_loss: in your own factory, pass the function itself and not '{choice}'")
    return BoxLoss(FUNCTIONS[choice])


def _check(function: PairLoss) -> None:
    """Try a user's function on a good and a bad prediction, since its mistakes would train in silence."""
    name = f"box_loss {getattr(function, '__name__', function)}"
    predicted = torch.tensor([[11.0, 9, 31, 41], [24, 28, 60, 50]], requires_grad=True)
    losses = function(predicted, torch.tensor([[10.0, 10, 30, 40]] * 2))
    if not isinstance(losses, Tensor) or losses.shape != (2,):
        raise InputError(f"{name}: must return one loss for each pair of boxes, as a tensor of shape (N,)")
    if torch.is_grad_enabled() and not losses.requires_grad:
        raise InputError(f"{name}: its result has no gradient; compute it from the boxes with torch")
    if not losses[0] < losses[1]:
        raise InputError(f"{name}: must be lower for a better box. For a similarity, return 1 - similarity")
