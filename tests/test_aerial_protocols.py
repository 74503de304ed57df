"""The protocols of UAVDT, DOTA and AI-TOD, on cases that are worked out by hand, and against pycocotools."""

import io
import json
from contextlib import redirect_stdout
from dataclasses import replace

import numpy as np
import pytest
from conftest import write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scenes import detections_from, scored, truth_from

from uavbench.config.schema import IGNORED_REGION
from uavbench.metrics.analysis import analyse
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of

A, B, FAR = (0, 0, 10, 10), (30, 0, 10, 10), (200, 200, 10, 10)
AI_TOD_SIZES = ["ap_under_8", "ap_8_16", "ap_16_32", "ap_over_32"]


@pytest.mark.parametrize(("height", "expected"), [(7, 1), (6.9, 0)])
def test_uavdt_has_one_threshold_and_adds_no_pixel(height, expected):
    scores = scored(detections_from([(0, 0, 10, height)]), truth_from([A]), "uavdt")
    assert (scores.ap, scores.ap50, scores.ap75, scores.cap) == (expected, None, None, None)


def test_uavdt_pools_the_classes_and_takes_the_exact_area():
    # A hit under another class, the same box again, and a hit. The third object is missed.
    truth = truth_from([A, B, FAR], labels=[0, 1, 2])
    scores = scored(detections_from([A, A, B], labels=[2, 0, 1]), truth, "uavdt")
    assert scores.ap == pytest.approx((1 + 2 / 3) / 3)
    assert list(scores.per_class) == ["all classes"]


def test_uavdt_gives_a_detection_the_best_object_that_is_free():
    # The second detection has an IoU of 1 with the object that is taken, and of 9/11 with the other.
    assert scored(detections_from([A, A]), truth_from([A, (1, 0, 10, 10)]), "uavdt").ap == 1


@pytest.mark.parametrize(
    ("box", "image", "expected"),
    [
        ((51, 51, 38, 38), 0, 1),
        ((60, 60, 0, 0), 0, 1),
        ((50, 51, 10, 10), 0, 0.5),
        ((51, 50, 10, 10), 0, 0.5),
        ((80, 51, 10, 10), 0, 0.5),
        ((51, 80, 10, 10), 0, 0.5),
        ((85, 60, 10, 10), 0, 0.5),
        ((51, 51, 38, 38), 1, 0.5),
    ],
    ids=["inside", "a point", "left", "top", "right", "bottom", "in two together", "in another frame"],
)
def test_uavdt_deletes_only_the_detections_strictly_inside_one_region(box, image, expected):
    regions = [(50, 50, 40, 40), (90, 50, 40, 40)]
    truth = truth_from([A, *regions], labels=[0, IGNORED_REGION, IGNORED_REGION], count=2)
    assert scored(detections_from([box, A], images=[image, 0]), truth, "uavdt").ap == expected


def test_uavdt_keeps_an_object_in_a_region_so_it_is_missed():
    inside = (60, 60, 10, 10)
    truth = truth_from([A, inside, (50, 50, 40, 40)], labels=[0, 0, IGNORED_REGION])
    assert scored(detections_from([inside, A]), truth, "uavdt").ap == 0.5


def test_uavdts_errors_are_counted_at_its_own_threshold():
    evaluation = MatchedSplit(detections_from([(0, 0, 10, 6)]), truth_from([A]), rules_of("uavdt"))
    found = analyse(evaluation, 0)
    assert (found.errors.localisation, found.errors.duplicate, found.confusion) == (1, 0, [[0, 1], [1, 0]])


def test_dota_adds_a_pixel_and_needs_more_than_half():
    # With both end pixels, the object has 10 x 10. These have 10 x 5 and 10 x 5.25.
    truth, half, more = truth_from([(0, 0, 9, 9)]), [(0, 0, 9, 4)], [(0, 0, 9, 4.25)]
    assert scored(detections_from(half), truth, "voc07").ap == pytest.approx(1)
    assert scored(detections_from(half), truth, "dota").ap == 0
    scores = scored(detections_from(more), truth, "dota")
    assert (scores.ap, scores.ap50, scores.ap75) == (pytest.approx(1), pytest.approx(1), None)


def test_dota_excuses_difficult_boxes_and_takes_eleven_points():
    difficult = (100, 0, 10, 10)
    truth = truth_from([A, B, difficult, FAR], labels=[0, 0, 0, 1], ignored=[False, False, True, False])
    # Excused twice, then a hit, a duplicate and a hit. The other class is never found.
    scores = scored(detections_from([difficult, difficult, A, A, B]), truth, "dota")
    assert scores.per_class["a"]["ap"] == pytest.approx((6 + 5 * 2 / 3) / 11)
    assert scores.ap == pytest.approx((6 + 5 * 2 / 3) / 22)


def test_ai_tods_ranges_hold_both_ends_and_the_last_has_none():
    # The objects of 8 and of 200 pixels are found, and those of 4 and of 16 are not.
    boxes = [(0, 0, 8, 8), (300, 0, 200, 200), (50, 0, 4, 4), (100, 0, 16, 16)]
    scores = scored(detections_from(boxes[:2]), truth_from(boxes), "ai-tod")
    assert [getattr(scores, name) for name in AI_TOD_SIZES] == pytest.approx([51 / 101, 51 / 101, 0, 1])
    assert (scores.ap_small, scores.ap_medium) == (None, None)  # COCO's, under the same words


def test_only_ai_tod_goes_by_the_stated_area():
    truth = replace(truth_from([(0, 0, 40, 40)]), stated_areas=np.array([50.0]))
    found = detections_from([(0, 0, 40, 40)])
    scores = scored(found, truth, "ai-tod")
    assert (scores.ap_under_8, scores.ap_over_32) == (pytest.approx(1), None)
    assert scored(found, truth, "coco").ap_small is None


def test_ai_tod_keeps_1500_of_each_class():
    boxes = [(20 * (n % 50), 20 * (n // 50), 10, 10) for n in range(2100)]
    labels = [0] * 2000 + [1] * 100
    scores = scored(detections_from(boxes, labels), truth_from(boxes, labels), "ai-tod")
    assert [scores.per_class[name]["ap"] for name in "ab"] == pytest.approx([76 / 101, 1])
    assert (scores.cap, scores.recall_ceiling) == (1500, pytest.approx(1600 / 2100))


def tiny_objects(seed):
    """COCO labels and results, with sizes on the ends of the ranges, crowds, and more than the cap."""
    rng = np.random.default_rng(seed)
    annotations, results = [], []
    for number in range(1, 121):
        side = int(rng.choice([4, 8, 12, 16, 24, 32, 70]))
        box = [*rng.integers(0, 700, 2).tolist(), side, side]
        place = {"image_id": int(rng.integers(3)), "category_id": int(rng.integers(2))}
        facts = {"area": side**2 * float(rng.choice([1, 0.6])), "iscrowd": int(rng.random() < 0.05)}
        annotations.append({"id": number, "bbox": box, **place, **facts})
        for _ in range(rng.integers(3)):
            moved = box + rng.uniform(-0.15, 0.15, 4) * side
            results.append({"bbox": moved.tolist(), "score": rng.random(), **place})
    for x, y in rng.uniform(0, 700, (1600, 2)).tolist():
        results.append(
            {"bbox": [x, y, 9, 9], "score": rng.uniform(0.2, 0.5), "image_id": 0, "category_id": 0}
        )
    images = [{"id": n, "file_name": f"tile_{n}.png", "width": 800, "height": 800} for n in range(3)]
    categories = [{"id": 0, "name": "airplane"}, {"id": 1, "name": "bridge"}]
    return {"info": {}, "images": images, "categories": categories, "annotations": annotations}, results


def test_ai_tod_equals_pycocotools_with_the_same_settings(project, cli):
    labels, results = tiny_objects(0)
    write("labels.json", json.dumps(labels))
    write("found.json", json.dumps(results))
    with redirect_stdout(io.StringIO()):
        truth = COCO("labels.json")
        evaluator = COCOeval(truth, truth.loadRes("found.json"), "bbox")
        evaluator.params.maxDets = [1500]
        evaluator.params.areaRng = [[0, 1e10], [0, 8**2], [8**2, 16**2], [16**2, 32**2], [32**2, 1e10]]
        evaluator.evaluate()
        evaluator.accumulate()
    precision = evaluator.eval["precision"][..., 0]
    parts = {"ap50": precision[0, ..., 0], "ap75": precision[5, ..., 0]}
    parts |= {name: precision[..., n] for n, name in enumerate(["ap", *AI_TOD_SIZES])}
    ours = cli("score", "labels.json", "found.json", "--protocol", "ai-tod", "--verify", "--json").json[
        "ai-tod"
    ]
    for name, part in parts.items():
        assert 0 < ours[name] == pytest.approx(part[part > -1].mean(), abs=1e-9), name
    assert ours["pycocotools_difference"] < 1e-9


def test_score_and_compare_print_these_protocols_beside_coco(project, cli):
    labels, results = tiny_objects(1)
    write("labels.json", json.dumps(labels))
    write("a.json", json.dumps(results[:60]))
    write("b.json", json.dumps(results[:100]))
    options = [part for name in ("uavdt", "ai-tod", "dota", "coco") for part in ("--protocol", name)]
    shown = cli("score", "labels.json", "a.json", *options, "--analyse")
    for text in ("all classes", "AP over 32 px", "AP large", "At IoU 0.7", "very tiny", "11 points"):
        assert text in shown.out
    compared = cli("compare", "labels.json", "a.json", "b.json", "--protocol", "uavdt", "--json").json[
        "uavdt"
    ]
    assert list(compared) == ["ap"]
    assert compared["ap"]["difference"] > 0
