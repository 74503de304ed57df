"""The check that a back end finds what it should: the same best detections, in pixels and in scores."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uavbench.detector import Boxes, Detector
from uavbench.errors import InputError
from uavbench.store.profile_records import is_lack_of_memory


@dataclass(frozen=True)
class Tolerance:
    """How far rounding may move half of the detections. None may move `WORST_CASE` times as far."""

    pixels: float  # of a box's side; a small box gets a tenth of its size, or one pixel, if that is less
    logit: float  # of its score, so that low scores count too; 0.1 turns 0.5 into 0.525


TOLERANCE = {
    "fp32": Tolerance(0.1, 0.01),
    "tf32": Tolerance(1.5, 0.1),
    "fp16": Tolerance(1.5, 0.1),
    "bf16": Tolerance(4, 0.25),
    "int8": Tolerance(4, 0.3),
}
WORST_CASE = 3
CONFIDENT = 0.25
FEWEST, MOST = 20, 300  # detections that are compared; weak ones make up the number if few are confident
_SCORE_RANGE = (1e-4, 0.99)  # runtimes approximate smaller scores coarsely, and bf16 rounds larger ones
# By how much a detection's logit passes that of a DETR's median query.
_TIE, _CLEAR_LEAD = 0.01, 1.5

Candidates = tuple[Tensor, Tensor]  # one image's (A, 4) boxes and (A, C) scores


class BackendError(InputError):
    """A back end cannot run this model, or does not give eager's output."""


def first_line(error: Exception) -> str:
    """Return the start of what a library's error says of its cause."""
    return str(error.__cause__ or error).strip().partition("\n")[0]


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Turn whatever a library raises in this block into a `BackendError`."""
    try:
        yield
    except Exception as error:
        if is_lack_of_memory(f"{error!r} {error.__cause__!r}"):
            raise BackendError(f"{what} ran out of memory") from error
        raise BackendError(f"{what} cannot run this model: {first_line(error)}") from error


def require_agreement(
    what: str,
    model: Detector,
    expected: Sequence[Tensor],
    found: Sequence[Tensor],
    device: torch.device,
    precision: str,
    to_raw: Callable[[Any], Any] | None = None,
) -> None:
    """Raise `BackendError` if the detections differ by more than rounding explains.

    The outputs are (boxes, scores). For a model with its own `decode`, `to_raw` makes them its input.
    """
    start = f"{what} does not give the expected output"
    if [output.shape for output in found] != [output.shape for output in expected]:
        raise BackendError(f"{start}: the shapes differ")
    if not all(output.isfinite().all() for output in (*expected, *found)):
        raise BackendError(f"{start}: it has NaN or infinite values in {precision}")
    if to_raw:
        expected, found = _decoded(model, [to_raw(expected), to_raw(found)])
    # On CUDA, float32 convolutions may round to TF32.
    tolerance = TOLERANCE["tf32" if (precision, device.type) == ("fp32", "cuda") else precision]
    is_ranked = model.selection != "nms" or model.has_own_decoding
    for wanted, given in zip(_by_image(expected), _by_image(found), strict=True):
        if fault := _unmatched(wanted, given, tolerance, is_ranked=is_ranked):
            raise BackendError(f"{start}: it moves or loses {fault}")
        if fault := _unmatched(given, wanted, tolerance, is_ranked=is_ranked):
            raise BackendError(f"{start}: it adds {fault}")


def _by_image(outputs: Sequence[Tensor]) -> Iterator[Candidates]:
    boxes, scores = (output.cpu().double() for output in outputs)
    return zip(boxes, scores, strict=True)


def _decoded(model: Detector, raws: Sequence[Any]) -> list[Candidates]:
    """Decode each output with the model's own rule, and write its detections as a batch of candidates."""
    # With an IoU of 1 nothing is suppressed, so a near tie cannot change which box survives.
    batches = [model.decode(raw, conf=0, iou=1, max_det=MOST) for raw in raws]
    images = [image for batch in batches for image in batch]
    rows = max(MOST, *(len(image.labels) for image in images))
    classes = 1 + max((label for image in images for label in image.labels.tolist()), default=0)
    return [_as_candidates(batch, rows, int(classes)) for batch in batches]


def _as_candidates(batch: Sequence[Boxes], rows: int, classes: int) -> Candidates:
    boxes, scores = torch.zeros(len(batch), rows, 4), torch.zeros(len(batch), rows, classes)
    for index, image in enumerate(batch):
        count = len(image.labels)
        boxes[index, :count] = image.xyxy.cpu()
        scores[index, torch.arange(count), image.labels.cpu().long()] = image.scores.cpu().float()
    return boxes, scores


def _logit(scores: Tensor) -> Tensor:
    return scores.clamp(*_SCORE_RANGE).logit()


def _unmatched(ours: Candidates, theirs: Candidates, tolerance: Tolerance, *, is_ranked: bool) -> str | None:
    """Describe one of our best detections that theirs lack, or return None if they have them all."""
    (all_boxes, all_scores), (their_boxes, their_scores) = ours, theirs
    count = min(max(int((all_scores >= CONFIDENT).sum()), FEWEST), MOST, all_scores.numel())
    scores, places = all_scores.flatten().topk(count)
    rows, labels = places // all_scores.shape[1], places % all_scores.shape[1]
    boxes = all_boxes[rows]
    # A detection's partner is in the same row. A DETR ranks its queries, so there it may be in any row.
    partners = torch.arange(len(their_boxes)).expand(count, -1) if is_ranked else rows[:, None]
    partner_scores = their_scores[partners, labels[:, None]]
    pixels = (their_boxes[partners] - boxes[:, None]).abs().amax(dim=2)
    sides = (boxes[:, 2:] - boxes[:, :2]).amax(dim=1, keepdim=True)
    errors, nearest = torch.maximum(
        pixels / (sides / 10).clamp(min=1).clamp(max=tolerance.pixels),
        (_logit(partner_scores) - _logit(scores)[:, None]).abs() / tolerance.logit,
    ).min(dim=1)

    is_compared = must_be_there = torch.ones(count, dtype=torch.bool)
    if is_ranked:  # rounding decides which of nearly equal queries are chosen, above all when untrained
        lead = _logit(scores) - _logit(all_scores.amax(dim=1).median())
        if (lead > _TIE).any():  # or else all tie, and they are all that there is to compare
            is_compared = lead > _TIE
        must_be_there = (scores >= CONFIDENT) & (lead > _CLEAR_LEAD)
    is_wrong = must_be_there & (errors > WORST_CASE)
    if (is_off := is_compared & (errors > 1)).sum() > is_compared.sum() / 2:
        is_wrong |= is_off
    if not is_wrong.any():
        return None
    first = int(is_wrong.nonzero()[0])
    return (
        f"a detection with the score {scores[first]:.3g}. Its closest match has the score "
        f"{partner_scores[first, nearest[first]]:.3g}, and is {pixels[first, nearest[first]]:.1f} pixels off"
    )
