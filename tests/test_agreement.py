"""The check of a back end, on planted faults."""

import pytest
import torch
from torch import nn

from uavbench.config.backends import BACKENDS, BackendRow
from uavbench.config.schema import Inference
from uavbench.config.sizes import Size
from uavbench.detector import Detector
from uavbench.engine.backends.agreement import TOLERANCE, BackendError, require_agreement
from uavbench.engine.backends.base import Backend
from uavbench.engine.devices import CPU
from uavbench.engine.predict import Predictor
from uavbench.models.boxes import multi_label_nms

CUDA = torch.device("cuda", 0)
CONDITIONS = [(CPU, "fp32"), (CUDA, "fp32"), (CUDA, "fp16"), (CUDA, "bf16"), (CPU, "int8")]
OBJECTS, BEST, BACKGROUND = 30, 0, 200  # the rows of the objects, of the surest one, and of one without any


class Fixed(Detector):
    """300 candidates at 640 px. The first rows hold objects from 6 to 500 px, and the rest score low."""

    def __init__(self, selection="nms"):
        super().__init__()
        self.selection, self.unused = selection, nn.Parameter(torch.zeros(1))
        random = torch.Generator().manual_seed(0)
        corners = 640 * torch.rand(300, 2, generator=random)
        sides = torch.logspace(0.8, 2.7, 300)[torch.randperm(300, generator=random), None]
        scores = 0.02 * torch.rand(300, 3, generator=random)
        scores[range(OBJECTS), [row % 3 for row in range(OBJECTS)]] = torch.linspace(0.9, 0.3, OBJECTS)
        self.output = torch.cat([corners, corners + sides], dim=1)[None], scores[None]

    def forward(self, images):
        return tuple(part.repeat(len(images), 1, 1) for part in self.output)

    def loss(self, images, targets):
        raise NotImplementedError

    def candidates(self, raw):
        return raw


class OwnDecoding(Fixed):
    def decode(self, raw, **limits):
        return [multi_label_nms(boxes, scores, **limits) for boxes, scores in zip(*raw, strict=True)]


def all_boxes_15_px_off(boxes, scores):
    boxes += 15


def one_side_of_one_box_15_px_off(boxes, scores):
    largest = (boxes[0, :OBJECTS, 2] - boxes[0, :OBJECTS, 0]).argmax()
    boxes[:, largest, 2] += 15


def all_boxes_5_px_off(boxes, scores):
    boxes[..., ::2] += 5


def scores_a_fifth_too_low(boxes, scores):
    scores *= 0.8


def one_wrong_score(boxes, scores):
    scores[:, BEST] /= 2


def a_dropped_detection(boxes, scores):
    scores[:, OBJECTS - 1] = 0.01


def an_added_detection(boxes, scores):
    scores[:, BACKGROUND, 1] = 0.3


def swapped_classes(boxes, scores):
    scores[..., :2] = scores[..., :2].flip(-1)


def one_detection_of_another_class(boxes, scores):
    scores[:, BEST] = scores[:, BEST].roll(1, -1)


def a_nan(boxes, scores):
    boxes[:, BACKGROUND] = torch.nan


FAULTS = [
    all_boxes_15_px_off,
    one_side_of_one_box_15_px_off,
    all_boxes_5_px_off,
    scores_a_fifth_too_low,
    one_wrong_score,
    a_dropped_detection,
    an_added_detection,
    swapped_classes,
    one_detection_of_another_class,
    a_nan,
]
MODELS = [Fixed("nms"), Fixed("best-pairs"), OwnDecoding()]


def check(model, found, device, precision, expected=None):
    to_raw = tuple if model.has_own_decoding else None
    require_agreement("it", model, expected or model.output, found, device, precision, to_raw)


def with_fault(output, fault):
    found = [part.clone() for part in output]
    fault(*found)
    return found


def test_every_precision_is_covered():
    assert TOLERANCE.keys() == {"tf32", *(precision for _, precision in CONDITIONS)}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_fails_in_every_precision(fault):
    for model in MODELS:
        for device, precision in CONDITIONS:
            with pytest.raises(BackendError, match="it does not give the expected output"):
                check(model, with_fault(model.output, fault), device, precision)


@pytest.mark.parametrize("fault", [all_boxes_15_px_off, swapped_classes, a_dropped_detection])
def test_a_fault_also_fails_where_no_detection_is_confident(fault):
    model = Fixed()
    weak = model.output[0], model.output[1] / 100
    if fault is a_dropped_detection:
        weak[1][:, OBJECTS - 1] *= 10
        found = [weak[0], weak[1].index_fill(1, torch.tensor(OBJECTS - 1), 0)]
    else:
        found = with_fault(weak, fault)
    for device, precision in CONDITIONS:
        with pytest.raises(BackendError):
            check(model, found, device, precision, weak)


@pytest.mark.parametrize("model", MODELS, ids=["nms", "ranked", "own"])
def test_rounding_passes_in_its_own_precision_only(model):
    boxes, scores = model.output
    rounded = [boxes.half().float(), scores.bfloat16().float()]
    check(model, rounded, CUDA, "bf16")
    check(model, [boxes.half().float(), scores.half().float()], CUDA, "fp16")
    with pytest.raises(BackendError):
        check(model, rounded, CPU, "fp32")


def test_a_detr_may_reorder_its_queries_and_choose_others_at_the_cut():
    model, order = Fixed("best-pairs"), torch.randperm(300, generator=torch.Generator().manual_seed(1))
    boxes, scores = (part.clone() for part in model.output)
    boxes[:, BACKGROUND:] += 100
    check(model, [boxes[:, order], scores[:, order]], CPU, "fp32")
    with pytest.raises(BackendError):
        check(Fixed("nms"), [boxes[:, order], scores[:, order]], CPU, "fp32")


def test_an_untrained_detr_whose_scores_all_tie_is_still_checked():
    model = Fixed("best-pairs")
    tied = model.output[0], torch.full_like(model.output[1], 0.01)
    check(model, tied, CUDA, "fp16", tied)
    with pytest.raises(BackendError):
        check(model, with_fault(tied, all_boxes_15_px_off), CUDA, "fp16", tied)


def test_the_error_gives_pixels_and_scores():
    model = Fixed()
    with pytest.raises(BackendError, match=r"moves or loses .* score 0\.9\. .* 15\.0 pixels off"):
        check(model, with_fault(model.output, all_boxes_15_px_off), CUDA, "fp16")
    with pytest.raises(BackendError, match=r"adds a detection with the score 0\.3\."):
        check(model, with_fault(model.output, an_added_detection), CUDA, "fp16")


class Shifting(Backend):
    def build(self, flat, example):
        return lambda images: with_fault(flat(images), all_boxes_15_px_off)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("model", MODELS, ids=["nms", "ranked", "own"])
def test_a_predictor_refuses_a_faulty_back_end(monkeypatch, model, precision):
    monkeypatch.setitem(BACKENDS, "shifting", BackendRow("test_agreement:Shifting"))
    with pytest.raises(BackendError, match="the shifting back end does not give the expected output"):
        Predictor(model, Size.square(64), Inference(precision=precision), CPU, backend="shifting")
