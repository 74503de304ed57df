from unittest import mock

import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import nms

from uavbench.models.boxes import multi_label_nms
from uavbench.util.decoding import suppress


@given(
    seed=st.integers(0, 10**6), spread=st.sampled_from([3, 40, 600]), max_det=st.sampled_from([1, 10, 300])
)
def test_equals_full_nms_class_by_class(seed, spread, max_det):
    torch.manual_seed(seed)
    near = torch.rand(400, 2) * spread - 100  # raw boxes can start left of the image
    boxes = torch.cat([near, near + 30 + torch.rand(400, 2) * 20], dim=1)
    scores = torch.randperm(1200).view(400, 3) / 1200
    expected = []
    for label in range(3):
        above = (scores[:, label] > 0.1).nonzero().squeeze(1)
        kept = above[nms(boxes[above], scores[above, label], 0.6)]
        expected += [(float(scores[index, label]), label, boxes[index].tolist()) for index in kept]

    found = multi_label_nms(boxes, scores, conf=0.1, iou=0.6, max_det=max_det)
    rows = list(zip(found.scores.tolist(), found.labels.tolist(), found.xyxy.tolist(), strict=True))
    assert rows == sorted(expected, reverse=True)[:max_det]


def test_one_box_can_have_several_classes():
    found = multi_label_nms(
        torch.tensor([[0.0, 0, 9, 9]]), torch.tensor([[0.25, 0.5]]), conf=0.1, iou=0.6, max_det=9
    )
    assert found.labels.tolist() == [1, 0]


def test_nothing_above_the_threshold():
    assert multi_label_nms(
        torch.rand(5, 4), torch.zeros(5, 2), conf=0.001, iou=0.6, max_det=9
    ).xyxy.shape == (0, 4)


@given(
    seed=st.integers(0, 10**6), iou=st.sampled_from([0, 0.1, 0.6, 0.9, 1]), max_det=st.sampled_from([9, 999])
)
def test_comparing_only_neighbours_gives_the_same_boxes(seed, iou, max_det):
    torch.manual_seed(seed)
    near = torch.rand(600, 2, dtype=torch.float64) * 80 - 20
    boxes = torch.cat([near, near + torch.rand(600, 2) ** 2 * 90], dim=1)
    candidates = boxes, torch.randint(2, (600,)), torch.randperm(600).double()
    expected = suppress(*candidates, iou=iou, max_det=max_det)
    with mock.patch("uavbench.util.decoding.MOST_FOR_ALL_PAIRS", 0):
        assert suppress(*candidates, iou=iou, max_det=max_det).tolist() == expected.tolist()


def test_no_candidate_is_cut_off_in_a_scene_of_very_many():
    near = 10.0 * torch.cartesian_prod(torch.arange(180), torch.arange(180))
    boxes = torch.cat([near, near + 8], dim=1)
    scores = torch.linspace(1, 0.1, 2 * len(boxes))
    labels = torch.zeros(2 * len(boxes), dtype=torch.long)
    kept = suppress(torch.cat([boxes, boxes + 0.1]), labels, scores, iou=0.6, max_det=10**6)
    assert kept.tolist() == list(range(len(boxes)))
