"""`score` reads predictions as their writer meant them, and names what it leaves out."""

import json
from pathlib import Path

import pytest
from conftest import jpeg, samples_of, write
from scenes import detections_from

pytestmark = pytest.mark.usefixtures("project")
TEXT_ORDER = sorted(map(str, range(1, 13)))  # 1, 10, 11, 12, 2 and so on


def labels(stems, objects, *, ids=None, classes=("car",), crowds=0):
    """`objects` are (image's place, label, box). Image and category ids count from 1."""
    ids = ids or range(1, len(stems) + 1)
    content = {
        "images": [
            {"id": n, "file_name": f"{stem}.jpg", "width": 1000, "height": 1000}
            for n, stem in zip(ids, stems, strict=True)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": [
            {"image_id": ids[place], "category_id": label + 1, "bbox": box, "iscrowd": int(n < crowds)}
            for n, (place, label, box) in enumerate(objects)
        ],
    }
    write("labels.json", json.dumps(content))


def predictions(keys, objects, path="found.json", ids=(1, 2, 3), names=None):
    rows = [
        {"image_id": keys[place], "category_id": ids[label], "bbox": box, "score": 0.9}
        | ({"file_name": names[place]} if names else {})
        for place, label, box in objects
    ]
    write(path, json.dumps(rows))


def drifting(count):
    """One object in each frame, which moves so slowly that it overlaps itself in the next."""
    return [(place, 0, [100 + 2 * place, 100, 20, 20]) for place in range(count)]


@pytest.fixture
def score(cli):
    def call(*options, path="found.json"):
        shown = cli("score", "labels.json", path, "--json", *options)
        return pytest.approx(shown.json["coco"]["ap"]), shown.err

    return call


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("id_type", [int, str])
@pytest.mark.parametrize("key_type", [int, str])
@pytest.mark.parametrize("meant", ["id", "stem"])
def test_numbers_that_are_both_ids_and_stems(score, width, id_type, key_type, meant):
    labels([stem.zfill(width) for stem in TEXT_ORDER], drifting(12), ids=list(map(id_type, range(1, 13))))
    predictions(list(map(key_type, TEXT_ORDER if meant == "stem" else range(1, 13))), drifting(12))
    ap, notes = score()
    assert ap == 1
    assert f"They are read as {meant}s" in notes


def test_weak_evidence_keeps_cocos_reading_or_is_refused(score, cli):
    labels(["2", "1"], drifting(2))
    predictions([1, 2], drifting(2))
    assert score()[0] == 1
    predictions([2, 1], drifting(2))
    refusal = cli("score", "labels.json", "found.json", status=2).err
    assert "2 is the id of the image '1' and the stem of '2'" in refusal
    assert "--image-ids stem" in refusal
    assert (score("--image-ids", "stem")[0], score("--image-ids", "id")[0]) == (1, 0.7)
    predictions([2, 1], drifting(2), names=["2.jpg", "1.jpg"])
    assert score() == (1, "")
    predictions([1, 2], drifting(2), names=["renamed-a.jpg", "renamed-b.jpg"])
    assert score() == (
        1,
        "found.json: its file_names are not those of the labels, so its image_ids are used.\n",
    )


def test_a_poor_detectors_lucky_hit_does_not_unseat_cocos_reading(score):
    objects = [(place, 0, [40 * n, 50 * place, 20, 20]) for place in range(2) for n in range(20)]
    labels(["2", "1"], objects)
    predictions([1, 2], [(0, 0, objects[-1][2])] + [(1, 0, [20 * n, 500, 20, 20]) for n in range(39)])
    ap, notes = score()
    assert ap == 0
    assert "0 fit an object better by id, and 1 by stem. They are read as ids" in notes


def test_names_are_never_taken_for_ids_nor_merged(cli):
    labels(["a", "b"], drifting(2))
    detections_from([box for *_, box in drifting(2)], images=[0, 1]).save(
        Path("run.npz"), ["1", "2"], ["car"]
    )
    predictions([1, 2], drifting(2), names=["1", "2"])
    for path in ("run.npz", "found.json"):
        assert "not among the labels: 1, 2" in cli("score", "labels.json", path, status=2).err
    predictions(["train/a", "test/a"], drifting(2))
    assert "both train/a and test/a would be" in cli("score", "labels.json", "found.json", status=2).err
    labels(["07", "007"], drifting(2))
    predictions([7, 7], drifting(2))
    assert "not among the labels: 7" in cli("score", "labels.json", "found.json", status=2).err


def class_list(path, ids, names):
    categories = [{"id": n, "name": name} for n, name in zip(ids, names, strict=True)]
    write(path, json.dumps({"info": {}, "categories": categories, "annotations": [], "images": []}))


def test_classes_are_matched_by_name_where_the_predictions_name_them(score, cli):
    objects = [(0, label, [100 * label, 0, 50, 50]) for label in range(3)]
    labels(["a"], objects, classes=["car", "van", "bus"])
    class_list("out/images.json", [0, 1, 2], ["bus", "Car", "van"])
    for path in ("out/predictions.json", "out/predictions-vs.json"):
        predictions(["a"], objects, path, ids=[1, 2, 0])
        assert score(path=path)[0] == 1
    class_list("out/images-vs.json", [1, 2, 3], ["van", "bus", "car"])
    predictions(["a"], objects, "out/predictions-vs.json", ids=[3, 1, 2])
    assert score(path="out/predictions-vs.json")[0] == 1
    detections_from([box for *_, box in objects], [1, 2, 0]).save(
        Path("run.npz"), ["a"], ["bus", "car", "van"]
    )
    assert score(path="run.npz")[0] == 1
    write("yolo/classes.txt", "bus\ncar\nvan\n")
    write("yolo/a.txt", "\n".join(f"{(n + 1) % 3} {n / 10 + 0.025} 0.025 0.05 0.05 0.9" for n in range(3)))
    assert score(path="yolo") == (1, "")
    class_list("out/images.json", [0, 1, 2], ["bus", "car", "ship"])
    refusal = cli("score", "labels.json", "out/predictions.json", status=2).err
    assert "Only they have: ship. Only the dataset has: van." in refusal
    write("out/images.json", '["a.jpg"]')  # another program's
    predictions(["a"], objects, "out/predictions.json")
    assert score(path="out/predictions.json")[0] == 1


def test_a_suite_matches_the_classes_of_predict_by_name(cli):
    samples = samples_of("tiny.yaml", "test")
    objects = [
        (place, label, [x1, y1, x2 - x1, y2 - y1])
        for place, sample in enumerate(samples)
        for (x1, y1, x2, y2), label in zip(sample.xyxy.tolist(), sample.labels.tolist(), strict=True)
    ]
    predictions([sample.id for sample in samples], objects, "out/predictions.json")
    write("none.json", "[]")
    class_list(
        "out/images.json",
        [1, 2, 3],
        cli("score", "tiny.yaml", "none.json", "--json").json["coco"]["per_class"],
    )
    write(
        "suite.yaml",
        "variants: {mine: {predictions: out/predictions.json}}\n"
        "tables: {main: {datasets: tiny.yaml, columns: [ap]}}",
    )
    assert cli("run", "suite.yaml").row("mine")[1] == "100.0"


def test_a_crowd_scores_100_or_the_ceiling_is_given(score, cli):
    objects = [(0, 0, [20 * (n % 30), 20 * (n // 30), 10, 10]) for n in range(600)]
    labels(["a"], objects)
    predictions(["a"], objects)
    ap, notes = score("--verify")
    assert ap == 1
    assert "pycocotools agrees" in notes
    assert "cannot pass" not in notes
    ceiling = "coco-100 keeps 100 detections for each image and class, so recall cannot pass 16.6%"
    assert ceiling in cli("score", "labels.json", "found.json", "--protocol", "coco-100").out
    compared = cli("compare", "labels.json", "found.json", "found.json", "--protocol", "coco-100", "--json")
    assert ceiling in compared.err
    assert compared.json["coco-100"]["ap"]["recall_ceiling"] == pytest.approx(1 / 6)
    predictions(["a"], objects[:300])
    assert "cut at 300 detections an image, so recall cannot pass 50.0%" in score()[1]
    predictions(["a"], objects[:317])
    assert "cut at" not in score()[1]


def test_crowds_are_named_and_labels_of_nothing_else_are_refused(score, cli):
    predictions([1, 2], drifting(2))
    labels(["a", "b"], drifting(2), crowds=1)
    assert "cannot be hits: car (1 of 2)" in score()[1]
    assert (
        "1 ignored boxes as missed" in cli("score", "labels.json", "found.json", "--protocol", "visdrone").out
    )
    labels(["a", "b"], drifting(2), crowds=2)
    assert "all 2 boxes are marked iscrowd" in cli("score", "labels.json", "found.json", status=2).err


@pytest.mark.parametrize(
    ("row", "order"),
    [
        ("0 0.9 0.5 0.5 0.2 0.2", "class score x y width height"),
        ("0 0.9 0.4 0.4 0.6 0.6", "class score left top right bottom"),
        ("0 0.4 0.4 0.2 0.2 0.9", "class left top width height score"),
        ("0 0.9 400 400 600 600", "class x y width height score"),
    ],
)
def test_columns_in_another_order_are_refused(score, cli, row, order):
    labels(["a"], [(0, 0, [400, 400, 200, 200])])
    write("found/a.txt", row)
    refusal = cli("score", "labels.json", "found", status=2).err
    assert "order of the columns" in refusal
    assert order in refusal
    write("found/a.txt", "0 0.5 0.5 0.2 0.2 0.9")
    assert score(path="found") == (1, "")


def test_what_a_folder_lacks_or_holds_in_vain_is_named(cli):
    for number, stem in enumerate("ab"):
        write(f"src/test/images/{stem}.jpg", jpeg(number, 100, 100))
        write(f"src/test/annotations/{stem}.txt", "0,0,10,10,1,4,0,0")
    cli("data", "prepare", "visdrone", "--from", "src")
    write("found/a.txt", "0,0,10,10,0.9,4,-1,-1\n50,50,10,10,0.9,11,-1,-1")
    for name in ("found/b.csv", "found/more/b.txt"):
        write(name, "0,0,10,10,0.9,4,-1,-1")
    notes = cli("score", "visdrone", "found", "--json").err
    assert "no detection for 1 of the 2 images: b." in notes
    assert "Passed over: b.csv, more/." in notes
    assert "leaves out 1 of the detections, in: a." in notes


def test_an_attribute_with_too_many_values_is_named(score):
    labels(list("abcdefghijklm"), drifting(13))
    content = json.loads(Path("labels.json").read_text())
    for track, item in enumerate(content["annotations"]):
        item["attributes"] = {"track": track}
    write("labels.json", json.dumps(content))
    predictions(range(1, 14), drifting(13))
    assert "over 12 values: track." in score("--analyse")[1]
