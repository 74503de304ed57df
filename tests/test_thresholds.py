"""The confidence for a wanted precision or recall, and `compare` on a suite's variants."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import edit, rewrite, write

import uavbench

# Of five cars, in the order of the scores: three hits, two false alarms, a hit and a false alarm.
CARS = [(0.9, True), (0.8, True), (0.7, True), (0.6, False), (0.5, False), (0.4, True), (0.3, False)]


def scene(folder, detections, objects=5):
    """Cars in a row, and a bus. A boat is a class without objects."""
    boxes = [(1, [20 * n, 0, 10, 10]) for n in range(objects)] + [(2, [0, 50, 10, 10])]
    labels = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 20 * objects, "height": 100}],
        "categories": [{"id": n, "name": name} for n, name in enumerate(["car", "bus", "boat"], 1)],
        "annotations": [
            {"id": n, "image_id": 1, "category_id": label, "bbox": box}
            for n, (label, box) in enumerate(boxes)
        ],
    }
    free = iter(boxes)
    found = [
        {"image_id": 1, "category_id": 1, "score": score, "bbox": next(free)[1] if is_hit else [0, 80, 9, 9]}
        for score, is_hit in detections
    ]
    write(folder / "labels.json", json.dumps(labels))
    write(folder / "found.json", json.dumps(found))
    return folder / "labels.json", folder / "found.json"


@pytest.mark.parametrize(
    ("goal", "wanted", "expected"),
    [
        ("precision", 0.9, (True, 0.7, 1, 0.6)),
        ("precision", 0.65, (True, 0.4, 4 / 6, 0.8)),  # past the dip to 0.6
        ("recall", 0.4, (True, 0.7, 1, 0.6)),  # a third hit costs no precision
        ("recall", 0.8, (True, 0.4, 4 / 6, 0.8)),
        ("recall", 1, (False, 0.4, 4 / 6, 0.8)),
    ],
)
def test_the_threshold_gives_up_as_little_as_it_can(tmp_path, goal, wanted, expected):
    found = uavbench.score(*scene(tmp_path, CARS), **{f"wanted_{goal}": wanted}).thresholds["coco"][goal]
    car, bus, boat = found.per_class.values()
    assert (car.is_reached, car.confidence, car.precision, car.recall) == expected
    assert (bus.is_reached, bus.confidence, boat) == (False, None, None)


def test_a_threshold_gives_its_figures_when_it_is_applied_even_among_ties(tmp_path):
    random = np.random.default_rng(0)
    scores = sorted(random.integers(1, 30, 120) / 31, reverse=True)
    detections = [(score, random.random() < score) for score in scores]
    result = uavbench.score(*scene(tmp_path, detections, objects=99), wanted_precision=0.8)
    own = result.thresholds["coco"]["precision"].all_classes

    def kept(confidence):
        return [is_hit for score, is_hit in detections if score >= confidence]

    assert (own.precision, own.recall) == (np.mean(kept(own.confidence)), sum(kept(own.confidence)) / 100)
    assert own.hits == max(sum(kept(score)) for score in scores if np.mean(kept(score)) >= 0.8)


def test_score_prints_the_thresholds_and_refuses_a_percentage(tmp_path, cli):
    files = scene(tmp_path, CARS)
    shown = cli("score", *files, "--wanted-precision", 0.9)
    assert shown.row("All classes together")[1:] == ["yes", "0.7000", "100.00", "50.00", "3", "0"]
    as_json = cli("score", *files, "--wanted-recall", 0.8, "--json").json
    assert as_json["coco"]["thresholds"]["recall"]["per_class"]["car"]["confidence"] == 0.4
    for wanted in (90, 0, "nan"):
        assert "such as 0.9" in cli("score", *files, "--wanted-recall", wanted, status=2).err


def test_compare_takes_a_suites_variants_as_it_takes_their_files(trained, cli):
    files = {}
    for path in trained.glob("results/runs/*/*/record.json"):
        files[json.loads(path.read_text())["settings"]["model"]["args"]["width"]] = next(
            path.parent.glob("pred*")
        )
    expected = cli("compare", "tiny.yaml", files[8], files[16], "--json").json
    assert expected["coco"]["ap"]["difference"] != 0
    for names in (
        ["suite.yaml:narrow", "suite.yaml:wide"],
        ["tiny.yaml", "suite.yaml:narrow", "suite.yaml:wide"],
        [files[8], "suite.yaml:wide"],
    ):
        assert cli("compare", *names, "--json").json == expected


def test_compare_takes_runs_that_were_scored_on_another_dataset(trained, cli):
    Path("other.yaml").write_text(Path("tiny.yaml").read_text().replace("height: 96", "height: 96, seed: 5"))
    edit("suite.yaml", "datasets: [tiny.yaml]", "trained_on: tiny.yaml, datasets: [other.yaml]")
    cli("run", "suite.yaml")
    scores = {}
    for path in trained.glob("results/runs/*/*/evaluation-*-on-other-*.json"):
        width = json.loads((path.parent / "record.json").read_text())["settings"]["model"]["args"]["width"]
        scores[width] = json.loads(path.read_text())["scores"]["coco"]["ap"]
    found = cli("compare", "suite.yaml:narrow", "suite.yaml:wide", "--json").json["coco"]["ap"]
    assert found["difference"] == pytest.approx(scores[16] - scores[8])
    assert found["difference"] != 0


def test_compare_names_what_it_cannot_find(trained, cli):
    def message(*arguments):
        return " ".join(cli("compare", *arguments, status=2).err.split())

    pair = ["suite.yaml:narrow", "suite.yaml:wide"]
    assert "did you mean 'wide'" in message(pair[0], "suite.yaml:wid")
    assert "no current predictions of it for the val split" in message(*pair, "--split", "val")
    assert "has no runs on synthetic" in message("synthetic", *pair)
    assert "DATASET A B" in message("a.json", "b.json")
    assert "--set has no effect" in message("tiny.yaml", "a.json", "b.json", "--set", "epochs=1")
    edit("suite.yaml", "recipes:", "seeds: [0, 1]\nrecipes:")
    assert "wide on tiny, seed 1 is missing, so it is left out" in cli("compare", *pair).out
    rewrite(trained, "record.json", lambda content, width, _: content.update(trainer=width // 8))
    assert "different revisions" in message(*pair)
    shutil.copy("tiny.yaml", Path("other.yaml"))
    edit("other.yaml", "images: 24", "images: 25")
    edit("suite.yaml", "[tiny.yaml]", "[tiny.yaml, other.yaml]")
    assert "Name one of these before A: tiny.yaml, other.yaml" in message(*pair)
