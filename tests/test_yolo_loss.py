import math
import subprocess
import sys
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import complete_box_iou

from uavbench.config.catalog import resolve_model
from uavbench.detector import Target
from uavbench.models.boxes import complete_iou, wasserstein_similarity
from uavbench.models.factory import build_model
from uavbench.models.transfers import send
from uavbench.models.yolo.assigner import assign
from uavbench.models.yolo.head import STRIDES, AnchorOutput
from uavbench.models.yolo.loss import NWD, detection_loss


def random_case(seed, counts, height=64, width=96):
    torch.manual_seed(seed)
    shapes = [(height // stride, width // stride) for stride in STRIDES]
    # Short distances are likelier, so that predictions overlap the objects.
    bias = -0.7 * torch.arange(16.0).repeat(4).view(64, 1, 1)
    levels = [(torch.randn(len(counts), 64, *s) + bias, torch.randn(len(counts), 3, *s)) for s in shapes]
    targets = []
    for count in counts:
        corners = torch.rand(count, 2, 2).sort(dim=1).values * torch.tensor([width, height])
        targets.append(Target(corners.flatten(1), torch.randint(3, (count,))))
    return AnchorOutput.of(levels), targets


def assign_one_at_a_time(output, targets):
    """The assigner's definition, spelled out: {(image, anchor): (object, quality)}."""
    result = {}
    for image, target in enumerate(targets):
        if not len(target.labels):
            continue
        margins = torch.cat(
            [output.points - target.xyxy[:, None, :2], target.xyxy[:, None, 2:] - output.points], -1
        )
        overlap = complete_box_iou(target.xyxy, output.boxes()[image]).clamp(min=0) * (margins.amin(-1) > 0)
        alignment = output.class_logits[image].sigmoid().T[target.labels].sqrt() * overlap**6
        claims = {}
        for index, row in enumerate(alignment):
            for anchor in row.topk(10).indices.tolist():
                if row[anchor] > 0:
                    claims.setdefault(anchor, []).append(index)
        owners = {a: by[0] if len(by) == 1 else int(overlap[:, a].argmax()) for a, by in claims.items()}
        for anchor, index in owners.items():
            own = [other for other, owner in owners.items() if owner == index]
            scale = overlap[index, own].max() / (alignment[index, own].max() + 1e-9)
            result[image, anchor] = (index, float(alignment[index, anchor] * scale))
    return result


@given(st.integers(0, 10**6), st.lists(st.integers(0, 12), min_size=1, max_size=3))
def test_assigner_follows_its_definition(seed, counts):
    output, targets = random_case(seed, counts)
    expected, found = assign_one_at_a_time(output, targets), assign(output, targets)
    places = list(zip(found.images.tolist(), found.anchors.tolist(), strict=True))
    assert sorted(places) == sorted(expected)
    for row, (image, anchor) in enumerate(places):
        index, quality = expected[image, anchor]
        assert torch.equal(found.xyxy[row], targets[image].xyxy[index])
        assert found.labels[row] == targets[image].labels[index]
        assert float(found.quality[row]) == pytest.approx(quality, abs=1e-4)


@given(st.integers(0, 10**6), st.lists(st.integers(0, 12), min_size=1, max_size=3))
def test_with_boxes_on_the_host_the_loss_is_the_same(seed, counts):
    output, targets = random_case(seed, counts)
    as_on_a_gpu = [Target(target.xyxy, target.labels, target.xyxy) for target in targets]
    torch.testing.assert_close(
        detection_loss(output, as_on_a_gpu, None), detection_loss(output, targets, None)
    )


def test_with_boxes_on_the_host_the_loss_reads_nothing_from_the_device():
    """The meta device holds no values, so whatever would wait for a GPU raises on it."""
    output = AnchorOutput.of([(torch.empty(1, 64, n, n, device="meta"),) * 2 for n in (8, 4, 2)])
    (target,) = random_case(0, [5])[1]
    terms = detection_loss(
        output, [Target(target.xyxy.to("meta"), target.labels.to("meta"), target.xyxy)], None
    )
    assert all(term.is_meta for term in terms.values())


def test_a_box_whose_edge_only_touches_anchor_points_gets_none():
    output, _ = random_case(0, [0])
    assert len(assign(output, [Target(torch.tensor([[12.0, 12, 16, 20]]), torch.tensor([0]))]).anchors) == 0


def test_loss_follows_its_definition():
    output, targets = random_case(1, [5, 0, 3])
    positives = assign_one_at_a_time(output, targets)
    wanted = torch.zeros_like(output.class_logits)
    box = dfl = nwd = 0
    for (image, anchor), (index, quality) in positives.items():
        truth, predicted = targets[image].xyxy[index], output.boxes()[image, anchor]
        wanted[image, anchor, targets[image].labels[index]] = quality
        box += quality * (1 - float(complete_box_iou(predicted[None], truth[None])))
        nwd += quality * (1 - float(wasserstein_similarity(predicted, truth, 12.8)))
        distances = (truth - output.points[anchor].repeat(2)).abs() / output.strides[anchor]
        for side, distance in enumerate(distances.clamp(max=14.99).tolist()):
            low, logs = int(distance), output.side_logits[image, anchor, side].log_softmax(0).tolist()
            dfl -= quality * ((low + 1 - distance) * logs[low] + (distance - low) * logs[low + 1]) / 4
    total = max(sum(quality for _, quality in positives.values()), 1)
    classes = float(torch.nn.BCELoss(reduction="sum")(output.class_logits.sigmoid(), wanted))
    expected = {"box": 7.5 * box / total, "class": 0.5 * classes / total, "dfl": 1.5 * dfl / total}

    assert {k: float(v) for k, v in detection_loss(output, targets, None).items()} == pytest.approx(
        expected, rel=1e-4
    )
    blended = detection_loss(output, targets, NWD(0.25, 12.8))["box"]
    assert float(blended) == pytest.approx(7.5 * (0.75 * box + 0.25 * nwd) / total, rel=1e-4)


def test_nwd_of_a_known_pair():
    # Centres differ by (3, 4) and sizes by (2, 4).
    value = wasserstein_similarity(torch.tensor([0.0, 0, 10, 10]), torch.tensor([2.0, 2, 14, 16]), 12.8)
    assert float(value) == pytest.approx(math.exp(-math.sqrt(9 + 16 + (4 + 16) / 4) / 12.8))


def test_ciou_is_finite_for_a_collapsed_box():
    assert complete_iou(torch.tensor([5.0, 5, 5, 5]), torch.tensor([0.0, 0, 10, 10])).isfinite()


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory in Linux's unit")
def test_memory_holds_for_a_crowded_mosaic_beside_empty_images():
    script = """
import resource, torch
from uavbench.detector import Target
from uavbench.models.yolo.head import AnchorOutput
from uavbench.models.yolo.loss import detection_loss
torch.manual_seed(0)
output = AnchorOutput.of([(torch.randn(16, 64, n, n), torch.randn(16, 10, n, n)) for n in (80, 40, 20)])
near = torch.rand(3000, 2) * 540
crowded = Target(torch.cat([near, near + 4 + torch.rand(3000, 2) * 96], 1), torch.randint(10, (3000,)))
empty = Target(torch.zeros(0, 4), torch.zeros(0, dtype=torch.long))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert detection_loss(output, [crowded] + [empty] * 15, None)["box"] > 0
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""
    megabytes = int(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert megabytes < 300  # one dense batch x objects x anchors array alone would take 1,600


@given(st.integers(0, 10**6))
def test_with_a_least_side_even_a_speck_gets_an_anchor(seed):
    output, _ = random_case(seed, [0])
    corner = torch.rand(1, 2) * torch.tensor([93, 61])
    target = Target(torch.cat([corner, corner + 3 * torch.rand(1, 2) + 0.01], dim=1), torch.tensor([0]))
    found = assign(output, [target], least_side=16)
    assert found.quality.max() > 0.05
    assert (found.xyxy == target.xyxy).all()
    assert (output.points[found.anchors] - corner).abs().max() < 8 + 3


@given(st.integers(0, 10**6), st.lists(st.integers(0, 12), min_size=1, max_size=3), st.sampled_from([0, 16]))
def test_the_padded_rows_of_a_gpu_add_no_gradient(seed, counts, least_side):
    output, targets = random_case(seed, counts)
    logits = [output.side_logits.requires_grad_(), output.class_logits.requires_grad_()]
    as_on_a_gpu = [Target(target.xyxy, target.labels, target.xyxy) for target in targets]
    padded, plain = (assign(output, given, least_side) for given in (as_on_a_gpu, targets))
    assert torch.equal(padded.anchors[: len(plain.anchors)], plain.anchors)
    assert not padded.quality[len(plain.anchors) :].any()
    losses = [
        sum(detection_loss(output, given, None, least_side).values()) for given in (as_on_a_gpu, targets)
    ]
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))


def test_what_goes_to_cuda_is_pinned_first():
    tensor = mock.Mock(is_cpu=True)
    sent = send(tensor, torch.device("cuda"))
    tensor.pin_memory().to.assert_called_once_with(torch.device("cuda"), non_blocking=True)
    assert sent is tensor.pin_memory().to()


@pytest.mark.parametrize(
    ("model", "module", "copies"), [("yolov13n", "yolo.assigner", 2), ("rtdetr-r18", "rtdetr.loss", 1)]
)
def test_a_loss_sends_what_the_host_worked_out_in_few_copies(model, module, copies):
    network, (_, targets) = build_model(resolve_model(model, {}), 3), random_case(0, [3, 0, 2])
    with mock.patch(f"uavbench.models.{module}.send", wraps=send) as sending:
        network.loss(torch.rand(3, 3, 64, 96), targets)
    assert sending.call_count == copies
