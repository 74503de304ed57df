"""`score` and `compare`, and what suites do with saved predictions."""

import gc
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import edit, samples_of, write
from scenes import detections_from, truth_from

from uavbench.errors import InputError
from uavbench.metrics.analysis import analyse
from uavbench.metrics.evaluation import MatchedSplit
from uavbench.metrics.protocols import rules_of
from uavbench.scoring.standalone import compare_predictions, score_predictions


@pytest.fixture
def results(project):
    """A fair detector's, on the project's dataset, with twenty test images."""
    edit("tiny.yaml", "test: {images: 4}", "test: {images: 20}")
    rng = np.random.default_rng(0)
    rows = [
        {
            "image_id": sample.id,
            "category_id": label,
            "bbox": [x1 + rng.normal(), y1 + rng.normal(), x2 - x1, y2 - y1],
            "score": rng.random(),
        }
        for sample in samples_of("tiny.yaml", "test")
        for (x1, y1, x2, y2), label in zip(sample.xyxy.tolist(), sample.labels.tolist(), strict=True)
    ]
    write("found.json", json.dumps(rows))
    return rows


@pytest.fixture
def score(cli):
    def call(rows, *options, dataset="tiny.yaml", status=0):
        if not isinstance(rows, Path):
            write("other.json", rows if isinstance(rows, str) else json.dumps(rows))
        shown = cli(
            "score",
            dataset,
            rows if isinstance(rows, Path) else "other.json",
            "--json",
            *options,
            status=status,
        )
        return shown.err if status else shown.json["coco"]["ap"]

    return call


def changed(rows, key, change):
    return [row | {key: change(row[key])} for row in rows]


def as_text(rows, folder, line):
    for row in rows:
        Path(folder).mkdir(exist_ok=True)
        with Path(folder, f"{row['image_id']}.txt").open("a", newline="\r\n") as file:
            file.write(line(*row["bbox"], row["score"], row["category_id"]) + "\n\n")
    return Path(folder)


def yolo_line(x, y, w, h, score, label):
    return f"{label} {(x + w / 2) / 96} {(y + h / 2) / 96} {w / 96} {h / 96} {score}"


def test_every_form_of_the_same_predictions_scores_the_same(results, score, monkeypatch):
    monkeypatch.setattr("uavbench.scoring.coco_results._PIECE_BYTES", 500)
    expected = score(results, "--verify")
    assert 0.5 < expected < 1
    forms = [
        results[::-1],
        [{"mask": {"counts": "},{"}} | row for row in results],
        "\ufeff" + json.dumps({"annotations": results}, indent=1),
        changed(results, "image_id", lambda name: 30_000_001 + int(name[-2:])),
        changed(results, "image_id", lambda name: f"C:\\data\\{name}.png"),
        changed(results, "category_id", float),
        [row | {"image_id": 1, "file_name": f"{row['image_id']}.png"} for row in results],
        as_text(results, "visdrone", "{},{},{},{},{},{},-1,-1,".format),
        as_text(results, "yolo", yolo_line),
    ]
    assert [score(form) for form in forms] == pytest.approx([expected] * len(forms))
    assert score(changed(results, "category_id", lambda n: n + 1), "--first-class-id", 1) == expected


def test_the_library_gives_what_the_commands_print_and_prints_nothing(results, cli, capfd, request):
    write("half.json", json.dumps(results[:20]))
    request.addfinalizer(gc.enable)
    gc.disable()
    scored = score_predictions(
        "tiny.yaml", "half.json", protocols=["coco", "voc07"], intervals=True, verify=True
    )
    compared = compare_predictions("tiny.yaml", [Path("half.json")], [Path("found.json")])
    assert (capfd.readouterr(), gc.isenabled(), scored.is_disputed) == (("", ""), False, False)
    options = ["--protocol", "coco", "--protocol", "voc07", "--intervals", "--verify", "--json"]
    shown = cli("score", "tiny.yaml", "half.json", *options)
    assert shown.json == {name: scores.model_dump(mode="json") for name, scores in scored.scores.items()}
    assert shown.err.splitlines() == scored.notes
    assert "half.json has no detection for" in scored.notes[0]
    shown = cli("compare", "tiny.yaml", "half.json", "found.json", "--json")
    assert shown.json["coco"]["ap"] == compared.differences["ap"].model_dump(mode="json")
    assert shown.err.splitlines() == [*compared.notes, "A: half.json", "B: found.json"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"protocols": "voc07", "verify": True}, "add --protocol coco"),
        ({"file_order": True}, "has no effect"),
        ({"protocols": ["cocoo"]}, "did you mean 'coco'"),
        ({"protocols": []}, "at least one"),
        ({"split": "valid"}, "did you mean 'val'"),
        ({"first_class_id": 2}, "should be 0 or 1"),
        ({"image_ids": "name"}, "should be id or stem"),
    ],
)
def test_the_library_refuses_options_that_are_wrong_or_without_effect(project, options, message):
    write("found.json", "[]")
    with pytest.raises(InputError, match=message):
        score_predictions("tiny.yaml", "found.json", **options)


def test_score_fails_if_pycocotools_disagrees(results, score, monkeypatch):
    monkeypatch.setattr("uavbench.scoring.standalone.with_pycocotools", lambda *_: {"ap": 0.0})
    assert "pycocotools DISAGREES on coco" in score(results, "--verify", status=1)


def test_no_detections_score_0(results, score):
    Path("none").mkdir()
    assert (score([]), score(Path("none"))) == (0, 0)


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("image_id", lambda name: name.replace("test", "val"), "another split"),
        ("image_id", lambda name: name.replace("19", "91"), "images are not among the labels: test-000091."),
        (
            "category_id",
            lambda n: n + 1,
            "unknown class 3; the dataset's are 0 to 2. The class ids look off by one",
        ),
        ("image_id", lambda name: int(name[-2:]) + 1, "are not among the labels: 1, "),
        ("bbox", lambda box: [value * 640 / 96 for value in box], "many boxes lie outside their image"),
        ("category_id", lambda n: n * 7, "unknown class 7, 14"),
        ("category_id", lambda n: "car", "Expected `int`, got `str` - at `$[0].category_id`"),
        ("score", lambda _: float("nan"), "other.json:1: holds a NaN"),
        ("score", lambda _: "nan", "detection 0: holds a NaN"),
        ("bbox", lambda box: [value / 96 for value in box], "look normalised"),
        ("bbox", lambda b: [b[0], b[1], b[0] + b[2], b[1] + b[3]], "look like corners"),
        ("bbox", lambda box: box[:3], "detection 0: needs a bbox of four numbers"),
    ],
)
def test_bad_predictions_name_their_cause(results, score, key, change, message):
    assert message in score(changed(results, key, change), status=2)


def test_a_shift_of_the_classes_is_seen_even_if_every_id_is_valid(results, score):
    shifted = changed([row for row in results if row["category_id"] < 2], "category_id", lambda n: n + 1)
    assert "look off by one. If they count from 1" in score(shifted, status=2)
    assert score(shifted, "--first-class-id", 0) < 0.05


def test_bad_text_files_name_their_line(results, score):
    folder = as_text(results, "yolo", lambda *row: yolo_line(*row).rpartition(" ")[0])
    assert "test-000003.txt:1: expected" in score(folder, status=2)
    assert "It has no score" in score(folder, status=2)
    write("odd/test-000000.txt", "1,2,3,-4,0.5,1,-1,-1\n1,2,3,4,50,1,-1,-1")
    refusal = score(Path("odd"), status=2)
    assert ".txt:1: the width or height is negative" in refusal
    assert ".txt:2: the score should be from 0 to 1" in refusal
    write("nan/test-000000.txt", "1,2,3,4,0.5,1,-1,-1\n\n1,2,nan,4,0.5,1,-1,-1")
    assert "test-000000.txt:3: holds a NaN" in score(Path("nan"), status=2)


def test_a_coco_file_needs_no_images_nor_torch_and_its_ids_decide_nothing(results, score, cli):
    tied = changed(results, "score", lambda value: round(value, 1))
    expected = score(tied)
    cli("data", "export", "tiny.yaml", "--out", "out")
    labels = json.loads(Path("out/annotations/test.json").read_text())
    shutil.rmtree("out")
    labels["images"] = changed(labels["images"], "id", lambda n: 30_000_020 - n)[::-1]
    labels["annotations"] = changed(
        changed(labels["annotations"], "image_id", lambda n: 30_000_020 - n), "id", lambda _: 0
    )
    write("labels.json", json.dumps(labels))
    assert (
        score(changed(tied, "image_id", lambda name: 19 - int(name[-2:])), dataset="labels.json") == expected
    )
    code = "import sys; sys.modules['torch'] = None; from uavbench.cli.main import main; main()"
    for command in (
        ["score", "labels.json", "found.json", "--analyse", "--intervals"],
        ["data", "check", "tiny.yaml"],
    ):
        subprocess.run([sys.executable, "-c", code, *command], check=True, capture_output=True)


def test_errors_confusions_and_slices():
    objects = [(0, 0, 7, 7), (30, 0, 8, 8), (60, 0, 20, 20), (100, 0, 40, 40), (0, 0, 20, 20)]
    truth = truth_from(objects, images=[0, 0, 0, 0, 1], count=2)
    scenes = replace(truth.scenes, tags={"time": np.array(["day", "night"])})
    truth = replace(truth, scenes=scenes, attributes={"occlusion": np.array([0, 1, 1, 1, 0])})
    # Two hits, then a duplicate, a wrong class, a bad box, a stray one, and a hit that is too unsure.
    boxes = [objects[0], objects[4], objects[0], objects[1], (70, 0, 20, 20), (0, 90, 9, 9), objects[3]]
    found = detections_from(boxes, [0, 0, 0, 1, 0, 0, 0], [0, 1, 0, 0, 0, 0, 0], np.linspace(1, 0.4, 7))
    analysis = analyse(MatchedSplit(found, truth, rules_of("coco")), 0.45)
    assert analysis.errors.model_dump() == dict.fromkeys(analysis.errors.model_dump(), 1) | {"hits": 2}
    assert analysis.confusion == [[2, 1, 0, 2], [0] * 4, [0] * 4, [3, 0, 0, 0]]
    assert analysis.pr_curves["a"] == [1] * 41 + [0.5] * 20 + [0] * 40
    slices = {(part.by, part.name): (part.objects, part.ap50) for part in analysis.slices}
    assert slices["size", "under 8 px"] == slices["time", "night"] == (1, pytest.approx(1))
    assert slices["size", "8 to 16 px"] == (1, 0)
    assert slices["size", "large (over 96 px)"] == slices["crowding", "over 100"] == (0, None)
    assert slices["occlusion", "0"] == (2, pytest.approx(1))
    assert slices["occlusion", "1"] == (3, pytest.approx(34 / 101 / (1 + 3 * 3 / 5)))  # 3/5 of 3 false alarms


def test_one_seed_a_side_gives_a_verdict_only_on_those_predictions(results, cli):
    write("worse.json", json.dumps(results[::2]))
    write("twin.json", json.dumps(results[1::2]))
    shown = cli("compare", "tiny.yaml", "worse.json", "found.json").out
    assert "AP50: these predictions of B score" in shown
    assert "interval over images only" in shown
    assert "is better by" not in shown
    assert "AP50: these predictions of A score" in cli("compare", "tiny.yaml", "found.json", "worse.json").out
    assert "differ by no more than" in cli("compare", "tiny.yaml", "worse.json", "twin.json").out
    for more in ([], ["--also-a", "twin.json"]):
        figure = cli("compare", "tiny.yaml", "worse.json", "found.json", *more, "--json").json["coco"]["ap"]
        assert (figure["larger_than_noise"], figure["larger_than_image_noise"]) == (None, True)
        assert (figure["interval_covers"], figure["interval"]) == ("images", figure["image_interval"])


def test_two_seeds_a_side_give_a_verdict_on_the_detectors(results, cli):
    for name, rows in {
        "a0": results[::2],
        "a1": results[1::2],
        "b1": results[1:],
        "copy": results[::-1],
    }.items():
        write(f"{name}.json", json.dumps(rows))
    command = ["compare", "tiny.yaml", "a0.json", "found.json", "--also-a", "a1.json", "--also-b"]
    assert "AP50: B is better by" in cli(*command, "b1.json").out
    assert "AP50: the difference is within the noise" in cli(*command, "a1.json").out
    figure = cli(*command, "a1.json", "--json").json["coco"]["ap"]
    assert (figure["larger_than_noise"], figure["larger_than_image_noise"]) == (False, True)
    assert figure["interval_covers"] == "images and seeds"
    assert "twice for one side, as found.json and copy.json" in cli(*command, "copy.json", status=2).err


def test_each_side_of_a_comparison_numbers_its_classes_in_its_own_way(results, cli):
    write("from-1.json", json.dumps(changed(results, "category_id", lambda n: n + 1)))
    found = cli("compare", "tiny.yaml", "from-1.json", "found.json", "--first-class-id-a", 1, "--json").json
    assert found["coco"]["ap"]["difference"] == 0


def test_variants_that_are_only_predictions(results, score, cli):
    as_text(results[::2], "theirs", yolo_line)
    write(
        "suite.yaml",
        "variants: {half: {predictions: theirs}, whole: {predictions: found.json}}\n"
        "tables: {main: {datasets: tiny.yaml, baseline: half, intervals: true, columns: [ap, recall, fps]}}",
    )
    shown, compared = cli("run", "suite.yaml"), cli("compare", "tiny.yaml", "theirs", "found.json", "--json")
    figure = compared.json["coco"]["ap"]
    difference = "({:+.1f}; {:+.1f} to {:+.1f})".format(
        *100 * np.array([figure["difference"], *figure["interval"]])
    )
    assert shown.row("whole")[1].startswith(f"{100 * score(results):.1f} (")
    assert shown.row("whole")[1].endswith(difference)
    assert shown.row("whole")[2].count(" to ") == 2
    assert shown.row("whole")[3] == "\N{EN DASH}"
    write("theirs/test-000000.txt", "")
    assert "1 of 2 runs are done" in cli("run", "suite.yaml").err
    Path("found.json").unlink()
    assert cli("report", "suite.yaml").row("whole")[1].startswith(f"{100 * score(results):.1f} (")


def test_another_protocol_scores_the_saved_predictions_without_the_weights(project, cli, home):
    cli("run", "suite.yaml")
    shutil.rmtree(home / "weights")
    edit("suite.yaml", "ap50, ap,", "ap50, ap50@coco,")
    edit("suite.yaml", "baseline:", "protocol: voc07, baseline:")
    assert cli("report", "suite.yaml").row("narrow")[2] == "unscored"
    assert cli("run", "suite.yaml", "--dry-run").row("narrow")[-1] == "rescore"
    shown = cli("run", "suite.yaml")
    assert "epoch" not in shown.err
    assert shown.row("Model")[2:4] == ["AP50", "AP50 (coco)"]
    assert "voc07 protocol unless a column names another" in shown.out
    key = cli("run", "suite.yaml", "--dry-run").row("narrow")[3]
    (saved,) = project.glob(f"results/runs/tiny/{key}/predictions-*")
    again = cli("score", "tiny.yaml", saved, "--protocol", "voc07", "--json").json["voc07"]["ap50"]
    assert shown.row("narrow")[2] == f"{100 * again:.1f}"


def test_a_submission_folder_is_sorted_and_scores_as_its_run(results, score, cli):
    write("found.json", json.dumps(results[:30]))
    write("suite.yaml", "variants: {mine: {predictions: found.json}}\ntables: {main: {datasets: tiny.yaml}}")
    cli("run", "suite.yaml", "--submission", "out")
    (folder,) = Path("out").iterdir()
    assert len(list(folder.iterdir())) == 20
    scores = np.loadtxt(folder / "test-000000.txt", delimiter=",")[:, 4]
    assert scores.tolist() == sorted(scores, reverse=True)
    assert score(folder, "--first-class-id", 1) == pytest.approx(score(results[:30]))
