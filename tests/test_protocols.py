"""Each protocol against its own program, or against vectors measured with it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import jpeg, write
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import detections_from, random_scene, scored, truth_from

from uavbench.config.schema import PROTOCOLS
from uavbench.data.cards import load_card
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.metrics.scores import resampled
from uavbench.models.adapters.ultralytics import _tasks
from uavbench.scoring.verify import largest_difference, with_pycocotools

SCENES = (st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 80))


def row(*numbers):
    return [(30 * number, 0, 10, 10) for number in numbers]


# AP50, or AP50 and AP, under visdrone, coco-100, ultralytics-8.3, ultralytics and voc07.
VECTORS = {
    "V1": (row(0), row(0), [1, 1, 0.995, 0.995, 1]),
    "V2": (row(0, 1), row(0), [0.5, 0.504950, 0.75, 0.495, 6 / 11]),
    "V3": (row(*range(10)), row(0), [0.1, 0.108911, 0.55, 0.095, 2 / 11]),
    "V4": (row(0, 1), row(0, 5, 1), [0.833333, 0.834983, 0.828333, 0.828333, 28 / 33]),
    "V5": (
        [(0, 0, 10, 10), (3, 0, 10, 10)],
        [(0, 0, 10, 10), (1, 0, 10, 10)],
        [(1, 0.7), (1, 0.702970), 0.6225, (0.995, 0.695), 6 / 11],
    ),
    "V6": (row(*range(150)), row(*range(150)), [1, 0.663366, 0.995, 0.995, 1]),
    "V7": (row(0), [(0, 0, 10, 5)], [(1, 0.1), (1, 0.1), (0.995, 0.0995), (0.995, 0.0995), 1]),
    "V8": (row(*range(10)), row(*range(7)), [0.7, 0.693069, 0.85, 0.695, 7 / 11]),
}


@pytest.mark.parametrize("name", VECTORS)
def test_vectors(name):
    objects, found, expected = VECTORS[name]
    protocols = ["visdrone", "coco-100", "ultralytics-8.3", "ultralytics", "voc07"]
    for protocol, values in zip(protocols, expected, strict=True):
        scores = scored(detections_from(found), truth_from(objects), protocol)
        assert (scores.ap50, scores.ap) == pytest.approx(np.broadcast_to(values, 2), abs=1e-6), protocol


@pytest.mark.parametrize("protocol", ["ultralytics", "ultralytics-8.3"])
def test_precision_and_recall_of_v4(protocol):
    scores = scored(detections_from(row(0, 5, 1)), truth_from(row(0, 1)), protocol)
    assert (scores.precision, scores.recall) == pytest.approx((2 / 3, 1))


REGION = "50,50,40,40,0,0,0,0"
OTHERS = ["0,30,5,5,0.1,11,-1,-1"] * 500
CAR = "0,0,10,10,0.9,4,-1,-1"


def extra(x, y):
    return [f"{x},{y},10,10,0.95,4,-1,-1", CAR]


@pytest.mark.parametrize(
    ("images", "options", "expected"),
    [
        ([([], [CAR]), ([], [CAR]), (["60,60,10,10,1,1,0,0"], [CAR])], [], 0.75),
        ([(["30,0,10,10,0,4,0,0"], extra(30, 0))], [], 0.5),
        ([(["30,0,10,10,0,11,0,0"], extra(30, 0))], [], 0.5),
        ([([REGION, "70,70,10,10,1,4,0,0"], extra(55, 55))], [], 1),
        *(
            ([([REGION], extra(x, 60))], [], ap)
            for x, ap in [(43, 0.5), (43.5, 1), (44, 1), (85, 1), (86, 0.5)]
        ),
        ([([], [*OTHERS, CAR])], ["--file-order"], 0),
        ([([], [CAR, *OTHERS])], ["--file-order"], 1),
        ([([], [*OTHERS, CAR])], [], 1),
        ([([], [])], [], 0),
        ([(["50,50,2,40,0,0,0,0", "56,50,2,40,0,0,0,0"], extra(49, 60))], [], 1),
    ],
    ids=["D1", "D2", "D3", "D4", *["D5"] * 5, "D6 before", "D6 after", "D6 by score", "D7", "D8"],
)
def test_visdrone_vectors(project, cli, images, options, expected):
    for number, (labels, found) in enumerate(images):
        write(f"src/test/images/{number}.jpg", jpeg(number, 100, 100))
        write(f"src/test/annotations/{number}.txt", "\n".join(["0,0,10,10,1,4,0,0", *labels]))
        write(f"found/{number}.txt", "\n".join(found))
    cli("data", "prepare", "visdrone", "--from", "src")
    scores = cli("score", "visdrone", "found", "--protocol", "visdrone", "--json", *options).json
    assert scores["visdrone"]["ap"] == pytest.approx(expected)


def test_the_visdrone_toolkits_seven_figures_worked_out_by_hand(project, cli):
    cars = [f"{20 * (n % 12)},{20 * (n // 12)},10,10" for n in range(120)]
    write("src/test/annotations/a.txt", "\n".join(f"{box},1,4,0,0" for box in cars))
    write("found/a.txt", "\n".join(f"{box},{0.9 - n / 1000},4,-1,-1" for n, box in enumerate(cars)))
    # A missed pedestrian, and one more car. Its IoU is 0.72, so it is a hit at five of the ten thresholds.
    write("src/test/annotations/b.txt", "0,0,10,10,1,4,0,0\n50,50,10,10,1,1,0,0")
    write("found/b.txt", "0,0,10,7.2,0.5,4,-1,-1")
    for shade, name in enumerate("ab"):
        write(f"src/test/images/{name}.jpg", jpeg(shade, 300, 300))
    cli("data", "prepare", "visdrone", "--from", "src")
    found = cli("score", "visdrone", "found", "--protocol", "visdrone", "--json").json["visdrone"]
    hits = {"ap": 120.5, "ap50": 121, "ap75": 120, "ar1": 1.5, "ar10": 10.5, "ar100": 100.5, "ar500": 120.5}
    for name, count in hits.items():  # cars are in two images and pedestrians in one, so cars weigh 2/3
        assert found[name] == pytest.approx(2 / 3 * count / 121), name


def test_voc_counts_both_end_pixels_and_excuses_only_the_best_overlap():
    assert scored(detections_from([(2, 0, 5, 5)]), truth_from([(0, 0, 5, 5)]), "voc12").ap == 1
    truth = truth_from([*row(0), (30, 0, 40, 40)], ignored=[False, True])
    on_it_twice = scored(detections_from([(30, 0, 40, 40), (31, 0, 40, 40), *row(0)]), truth, "voc12")
    inside_it = scored(detections_from(row(1, 0)), truth, "voc12")
    assert (on_it_twice.ap, inside_it.ap, inside_it.ap75) == (1, 0.5, None)
    assert scored(detections_from(row(0, 5, 1)), truth_from(row(0, 1)), "voc12").ap == pytest.approx(5 / 6)


@pytest.mark.parametrize(
    ("protocol", "count", "expected"),
    [
        ("coco", 500, 1),
        ("coco", 1000, 1),
        ("coco-500", 1000, 51 / 101),
        ("coco-1000", 1000, 1),
        ("visdrone", 1000, 0.5),
        ("voc12", 1000, 1),
        ("ultralytics", 600, 0.995),
        ("ultralytics-8.3", 600, 0.75),
    ],
)
def test_caps(protocol, count, expected):
    boxes = row(*range(count))
    assert scored(detections_from(boxes), truth_from(boxes), protocol).ap == pytest.approx(expected)


@settings(max_examples=150)
@given(*SCENES, st.sampled_from([3, 500]))
def test_coco_equals_pycocotools(seed, objects, count, cap):
    detections, truth = random_scene(seed, objects, count)
    assert (
        largest_difference(scored(detections, truth, cap=cap), with_pycocotools(detections, truth, cap))
        < 1e-9
    )


@given(*SCENES)
def test_ultralytics_equals_the_installed_package(seed, objects, count):
    _tasks()  # imports it offline
    from ultralytics.engine.validator import BaseValidator
    from ultralytics.utils.metrics import ap_per_class, box_iou

    detections, truth = random_scene(seed, objects, count, ties=False)
    detections, kept = detections[np.argsort(-detections.scores)], truth[~truth.ignored]
    validator = object.__new__(BaseValidator)
    validator.iouv = torch.linspace(0.5, 0.95, 10)
    hits = np.zeros((count, 10), bool)
    for image in range(4):
        own, true = detections[detections.images == image], kept[kept.images == image]
        if len(own) and len(true.labels):
            corners = (
                torch.tensor(np.hstack([b[:, :2], b[:, :2] + b[:, 2:]])).float()
                for b in (true.xywh, own.xywh)
            )
            labels = torch.tensor(own.labels), torch.tensor(true.labels)
            hits[detections.images == image] = validator.match_predictions(*labels, box_iou(*corners)).numpy()
    ours = scored(detections, truth, "ultralytics")
    if not len(kept.labels):
        assert ours.ap is None
        return
    _, _, precision, recall, _, ap, *_ = ap_per_class(hits, detections.scores, detections.labels, kept.labels)
    theirs = [ap.mean(), ap[:, 0].mean(), precision.mean(), recall.mean()]
    assert [ours.ap, ours.ap50, ours.precision, ours.recall] == pytest.approx(theirs, abs=1e-9)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_order_of_detections_decides_nothing(protocol):
    detections, truth = random_scene(0, 30, 200)
    shuffled = detections[np.random.default_rng(0).permutation(200)]
    assert scored(shuffled, truth, protocol, cap=20) == scored(detections, truth, protocol, cap=20)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_no_detections_score_0_and_an_absent_class_is_undefined(protocol):
    scores = scored(detections_from([]), truth_from(row(0, 1)), protocol)
    assert (scores.ap, scores.recall, scores.ap_large) == (0, 0, None)
    by_class = {name: own["ap"] for name, own in scores.per_class.items()}
    assert by_class == ({"all classes": 0} if protocol == "uavdt" else {"a": 0, "b": None, "c": None})
    assert scored(detections_from(row(0)), truth_from([]), protocol).ap is None


@pytest.mark.parametrize("protocol", PROTOCOLS)
@settings(max_examples=10)
@given(st.integers(0, 10**6), st.lists(st.integers(0, 3), min_size=4, max_size=4))
def test_weighting_images_equals_really_resampling_them(protocol, seed, drawn):
    detections, truth = random_scene(seed, 30, 80, ties=False)

    def really(side):
        rows = [np.flatnonzero(side.images == image) for image in drawn]
        return replace(side[np.concatenate(rows)], images=np.repeat(range(4), list(map(len, rows))))

    expected = scored(really(detections), really(truth), protocol)
    evaluation, weights = (
        MatchedSplit(detections, truth, rules_of(protocol)),
        np.bincount(drawn, minlength=4)[None],
    )
    size = "ap_over_32" if protocol == "ai-tod" else "ap_medium"
    name, key = ("all classes", "ap") if protocol == "uavdt" else ("b", "ap50")
    found = resampled(evaluation, expected, [("ap",), (size,), ("per_class", name, key)], weights)
    wanted = np.array([expected.ap, getattr(expected, size), expected.per_class[name][key]], float)
    assert np.concatenate(list(found.values())) == pytest.approx(wanted, abs=1e-9, nan_ok=True)


def test_made_up_nwpu_predictions_score_as_worked_out_by_hand(project, cli):
    first, second = load_card("nwpu-vhr10").splits["test"][:2]
    for shade, name in enumerate((first, second)):
        write(f"src/positive image set/{name}.jpg", jpeg(shade))
        write(f"src/ground truth/{name}.txt", "(10,10),(30,30),1\n(50,40),(90,70),2\n")
    cli("data", "prepare", "nwpu-vhr10", "--from", shutil.make_archive("nwpu", "zip", "src"))
    # The airplanes are a hit, a false alarm and a hit, as in V4. One of the two ships is found, as in V2.
    rows = [
        (first, 1, [10, 10, 20, 20], 0.9),
        (first, 1, [60, 0, 20, 20], 0.8),
        (second, 1, [10, 10, 20, 20], 0.7),
        (second, 2, [50, 40, 40, 30], 0.6),
    ]
    results = [{"image_id": int(n), "category_id": c, "bbox": box, "score": s} for n, c, box, s in rows]
    write("found.json", json.dumps(results))
    expected = {
        "coco": [(51 + 50 * 2 / 3) / 101, 51 / 101],
        "voc07": [(6 + 5 * 2 / 3) / 11, 6 / 11],
        "voc12": [(1 + 2 / 3) / 2, 1 / 2],
        "ultralytics": [0.495 + 0.5 * 2 / 3, 0.495],
        "ultralytics-8.3": [0.495 + 0.5 * 2 / 3, 0.75],
    }
    options = [part for protocol in expected for part in ("--protocol", protocol)]
    found = cli("score", "nwpu-vhr10", "found.json", *options, "--verify", "--json").json
    for protocol, by_class in expected.items():
        scores = found[protocol]
        assert [scores["per_class"][name]["ap50"] for name in ("airplane", "ship")] == pytest.approx(by_class)
        assert scores["ap"] == pytest.approx(np.mean(by_class))
    assert found["coco"]["pycocotools_difference"] < 1e-9


def test_real_nwpu_predictions(shared, cli):
    cli("data", "prepare", "nwpu-vhr10", "--from", shared / "data/nwpu-vhr10.zip")
    expected = json.loads((shared / "reference/scores.json").read_text())["nwpu_test"]
    options = [part for protocol in expected for part in ("--protocol", protocol)]
    predictions = shared / "reference/yolov13n-nwpu-test-predictions.json"
    found = cli("score", "nwpu-vhr10", predictions, *options, "--verify", "--json").json
    found["coco"]["per_class_ap50"] = [own["ap50"] for own in found["coco"]["per_class"].values()]
    for protocol, figures in expected.items():
        for name, value in figures.items():
            assert found[protocol][name] == pytest.approx(value, abs=1e-9 if protocol == "coco" else 1e-6)
    assert found["coco"]["pycocotools_difference"] < 1e-9


@pytest.mark.parametrize(
    ("protocol", "cap", "ceiling"),
    [
        ("coco", 1800, None),
        ("coco-500", 500, 610 / 1010),
        ("coco-900", 900, None),
        ("visdrone", 500, 510 / 1010),
        ("ultralytics", 1000, None),
        ("ultralytics-8.3", 300, 310 / 1010),
        ("voc12", None, None),
    ],
)
def test_a_perfect_detector_finds_a_crowd_or_the_ceiling_is_given(protocol, cap, ceiling):
    boxes = [(20 * (n % 40), 20 * (n // 40), 10, 10) for n in range(1010)]
    labels, images = [0] * 900 + [1] * 110, [0] * 1000 + [1] * 10
    truth = truth_from(boxes, labels, images, count=2)
    scores = scored(detections_from(boxes, labels, images), truth, protocol)
    assert (scores.cap, scores.recall_ceiling) == (cap, pytest.approx(ceiling))
    if ceiling is None:
        assert scores.ap == pytest.approx(0.995 if protocol == "ultralytics" else 1)
