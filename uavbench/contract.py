"""The check that every built-in model passes. Run it on your own `Detector` before you train it."""

import copy

import torch
from torch import Tensor

from uavbench.detector import Boxes, Detector, Target

MAX_DET = 20


class ContractError(AssertionError):
    """A model breaks what the harness relies on."""


def check_detector(model: Detector, num_classes: int, *, height: int = 128, width: int = 160) -> None:
    """Raise `ContractError` at the first broken promise. Works on a copy, on the CPU."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = copy.deepcopy(model).cpu().to(memory_format=torch.channels_last)
        images = torch.rand(2, 3, height, width).contiguous(memory_format=torch.channels_last)
        images[1] /= 2  # unlike images, so that mixing them shows
        _check_loss(model.train(), images, num_classes)
        _disturb(model, images)
        with torch.no_grad():
            _check_inference(model.eval(), images, num_classes)


def _require(holds: bool | Tensor, promise: str) -> None:
    if not holds:
        raise ContractError(promise)


def _check_loss(model: Detector, images: Tensor, num_classes: int) -> None:
    size = torch.tensor([images.shape[3], images.shape[2]] * 2)
    xyxy = torch.tensor([[0.1, 0.1, 0.25, 0.3], [0.3, 0.2, 0.95, 0.9], [0.0, 0.8, 0.2, 1.0]]) * size
    some = Target(xyxy, torch.tensor([0, num_classes - 1, 0]))
    none = Target(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
    for case, targets in [("without targets", [none, none]), ("with targets", [some, none])]:
        model.zero_grad()
        terms = model.loss(images, targets)
        _require(isinstance(terms, dict) and bool(terms), "loss() must return a dict of named terms")
        for name, term in terms.items():
            _require(
                isinstance(term, Tensor) and term.ndim == 0, f"the {name} loss {case} must be a scalar tensor"
            )
            _require(term.isfinite(), f"the {name} loss {case} must be finite")
        torch.stack(list(terms.values())).sum().backward()
        for name, parameter in model.named_parameters():
            _require(
                parameter.grad is None or parameter.grad.isfinite().all(),
                f"{name} {case}: gradient not finite",
            )
    unused = [name for name, own in model.named_parameters() if own.requires_grad and own.grad is None]
    _require(not unused, f"the loss gives no gradient to {', '.join(unused)}")


@torch.no_grad()
def _disturb(model: Detector, images: Tensor) -> None:
    """Move weights and statistics off their starting values, where zeros and ones would hide a bad fold."""
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.add_(0.01 * torch.randn_like(parameter))
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model.loss(images, [Target(torch.tensor([[8.0, 8, 40, 40]]), torch.tensor([0]))] * len(images))


def _check_inference(model: Detector, images: Tensor, num_classes: int) -> None:
    def detect(network: Detector, batch: Tensor, max_det: int) -> list[Boxes]:
        # No suppression, so that rounding cannot change which boxes survive.
        return network.decode(network(batch), conf=0.0, iou=1.0, max_det=max_det)

    # Double precision, since an untrained network can magnify rounding a thousandfold.
    model, images = model.double(), images.double()
    found = detect(model, images, MAX_DET)
    _require(len(found) == len(images), "decode() must return one Boxes for each image")
    for boxes in found:
        count = len(boxes.scores)
        _require(0 < count <= MAX_DET, "decode() must return from 1 to max_det detections at conf=0")
        _require(
            boxes.xyxy.shape == (count, 4) and boxes.labels.shape == (count,),
            "Boxes must be (N, 4), (N,), (N,)",
        )
        _require(boxes.xyxy.isfinite().all(), "boxes must be finite")
        _require(boxes.xyxy.max() > 2, "boxes must be corners in input pixels, not fractions")
        _require(
            ((boxes.labels >= 0) & (boxes.labels < num_classes)).all(),
            "labels must run from 0 to num_classes - 1",
        )
        _require(((boxes.scores >= 0) & (boxes.scores <= 1)).all(), "scores must lie in [0, 1]")
        _require((boxes.scores.diff() <= 0).all(), "detections must come by falling score")

    # The other side gets more room, since near ties may swap across the cut.
    alone = detect(model, images[:1], 2 * MAX_DET)[0]
    _require(_is_within(found[0], alone), "an image's detections must not depend on the rest of its batch")
    model.deploy()
    folded = detect(model.double().eval(), images, 2 * MAX_DET)
    _require(all(map(_is_within, found, folded)), "the detections must be the same after deploy()")


def _is_within(some: Boxes, more: Boxes) -> bool:
    same_box = (some.xyxy[:, None] - more.xyxy).abs().amax(dim=-1) < 0.05
    same_score = torch.isclose(some.scores[:, None], more.scores, rtol=1e-3, atol=1e-7)
    return bool((same_box & same_score & (some.labels[:, None] == more.labels)).any(dim=1).all())
