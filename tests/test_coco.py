import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from uavbench.data.cards import load_card
from uavbench.data.prepare import prepare
from uavbench.engine.predict import score
from uavbench.metrics.coco import score_coco
from uavbench.metrics.detections import Detections, Truth

CLASSES = ["a", "b", "c"]


def with_pycocotools(detections, truth):
    def rows(side):
        boxes = np.column_stack([side.xyxy[:, :2], side.xyxy[:, 2:] - side.xyxy[:, :2]]).tolist()
        for image, label, box in zip(side.images.tolist(), side.labels.tolist(), boxes, strict=True):
            yield {"image_id": image, "category_id": label, "bbox": box, "area": box[2] * box[3]}

    labels = COCO()
    labels.dataset = {
        "images": [{"id": image} for image in range(4)],
        "categories": [{"id": label} for label in range(3)],
        "annotations": [
            row | {"id": n + 1, "iscrowd": int(truth.ignored[n])} for n, row in enumerate(rows(truth))
        ],
    }
    labels.createIndex()
    found = [row | {"score": detections.scores[n]} for n, row in enumerate(rows(detections))]
    evaluator = COCOeval(labels, labels.loadRes(sorted(found, key=lambda row: row["bbox"])), "bbox")
    evaluator.params.maxDets = [500]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0]
    parts = [
        precision[..., 0],
        precision[0, ..., 0],
        precision[5, ..., 0],
        *(precision[..., n] for n in (1, 2, 3)),
    ]
    return [part[part > -1].mean() if (part > -1).any() else None for part in parts]


def random_scene(seed, objects, count):
    """Whole-number boxes and few distinct scores, so that ties of both kinds are common."""
    rng = np.random.default_rng(seed)
    near = rng.integers(0, 8, (objects, 2)) * 4
    xyxy = np.column_stack([near, near + rng.choice([16, 32, 40, 96, 112], (objects, 2))]).astype(float)
    truth = Truth(
        rng.integers(3, size=objects), xyxy, rng.integers(2, size=objects), rng.random(objects) < 0.2
    )
    source = rng.integers(objects, size=count)
    stray = rng.random(count) < 0.15
    detections = Detections(
        np.where(stray, rng.integers(4, size=count), truth.images[source]),
        xyxy[source] + rng.integers(-1, 2, (count, 4)) * 4,
        np.where(stray, rng.integers(3, size=count), truth.labels[source]),
        rng.integers(1, 9, count) / 8,
    )
    return detections, truth


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 80))
def test_equals_pycocotools(seed, objects, count):
    detections, truth = random_scene(seed, objects, count)
    ours = score_coco(detections, truth, CLASSES)
    values = [ours.ap, ours.ap50, ours.ap75, ours.ap_small, ours.ap_medium, ours.ap_large]
    assert values == pytest.approx(with_pycocotools(detections, truth), abs=1e-9)


def test_the_order_of_detections_decides_nothing():
    detections, truth = random_scene(0, 30, 80)
    backwards = Detections(*(array[::-1] for array in vars(detections).values()))
    assert score_coco(backwards, truth, CLASSES) == score_coco(detections, truth, CLASSES)


def row_of_objects(count, ignored=False):
    xyxy = np.array([[30.0 * n, 0, 30 * n + 10, 10] for n in range(count)])
    zeros = np.zeros(count, int)
    return Detections(zeros, xyxy, zeros, np.linspace(0.9, 0.1, count)), Truth(
        zeros, xyxy, zeros, zeros + ignored > 0
    )


@pytest.mark.parametrize(("count", "expected"), [(150, 1), (500, 1), (1000, 51 / 101)])
def test_the_cap_is_500(count, expected):
    assert score_coco(*row_of_objects(count), CLASSES).ap == pytest.approx(expected)


def test_ignored_boxes_are_neither_missed_nor_false_alarms():
    detections, truth = row_of_objects(3)
    truth.ignored[[0, 2]] = True
    without_the_last = Detections(*(array[:2] for array in vars(detections).values()))
    assert score_coco(without_the_last, truth, CLASSES).ap == 1


def test_no_detections_score_0_and_an_absent_class_is_undefined():
    detections, truth = row_of_objects(2)
    scores = score_coco(Detections(*(array[:0] for array in vars(detections).values())), truth, CLASSES)
    assert (scores.ap, scores.per_class["a"]["ap"], scores.per_class["b"]["ap"], scores.ap_large) == (
        0,
        0,
        None,
        None,
    )


def test_real_predictions_score_as_under_pycocotools(shared):
    dataset = prepare(load_card("nwpu-vhr10"), shared / "data/nwpu-vhr10.zip")
    samples = dataset.samples("test")
    rows = json.loads((shared / "reference/yolov13n-nwpu-test-predictions.json").read_text())
    index, xywh = {sample.id: n for n, sample in enumerate(samples)}, np.array([row["bbox"] for row in rows])
    detections = Detections(
        np.array([index[row["image_id"]] for row in rows]),
        np.column_stack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]),
        np.array([row["category_id"] - 1 for row in rows]),
        np.array([row["score"] for row in rows]),
    )
    ours = score(detections, samples, dataset.manifest.classes)
    theirs = json.loads((shared / "reference/scores.json").read_text())["nwpu_test"]["coco"]
    assert [ours.ap, ours.ap50, ours.ap75] == pytest.approx(
        [theirs["ap"], theirs["ap50"], theirs["ap75"]], abs=1e-9
    )
    point = json.loads((shared / "reference/scores.json").read_text())["nwpu_test"]["ultralytics"]
    assert [ours.precision, ours.recall] == pytest.approx([point["precision"], point["recall"]], abs=1e-6)
    assert [row["ap50"] for row in ours.per_class.values()] == pytest.approx(
        theirs["per_class_ap50"], abs=1e-9
    )
