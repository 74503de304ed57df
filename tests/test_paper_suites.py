import json
import re
import shutil

import cv2
import numpy as np
import pytest
import yaml
from conftest import ROOT, edit

from uavbench.config.suite import load_suite
from uavbench.data.cards import load_card
from uavbench.data.dataset import open_dataset
from uavbench.metrics.detections import Detections, from_corners
from uavbench.metrics.scores import headline_scores
from uavbench.scoring.truth import truth_of

ROWS = "10,10,20,10,1,4,0,1\n40,10,10,20,1,1,0,0,\n60,60,30,30,0,0,0,0\n10,60,20,20,0,11,0,0\n"


@pytest.mark.parametrize(("suite", "runs"), [("waveuav", 3 * 28), ("cgwt", 3 * 18), ("all", 3 * 24 * 7)])
def test_dry_run_lists_each_distinct_run_once(project, cli, suite, runs):
    shown = cli("run", suite, "--dry-run").out
    keys = re.findall(r"\| ([0-9a-f]{16}) \|", shown)
    assert len(keys) == len(set(keys)) == runs
    assert "uavbench data prepare hit-uav --from" in shown


@pytest.mark.parametrize(("suite", "paper"), [("waveuav", "waveuav-yolo"), ("cgwt", "cgwt-detr")])
def test_every_figure_in_the_papers_tables_is_quoted(shared, suite, paper):
    tables = re.split(r"^Table (\d)\. ", (shared / f"papers/{paper}.txt").read_text(), flags=re.MULTILINE)[1:]
    quotes = [quote for table in load_suite(suite).tables.values() for quote in table.reported]
    for number, text in zip(tables[::2], tables[1::2], strict=True):
        rows = [
            line.replace(",", "").replace(" M", "").split("\t")[1:]
            for line in text.splitlines()
            if "\t" in line
        ]
        printed = [[float(cell) for cell in row if re.fullmatch(r"\+?[\d.]+", cell)] for row in rows[1:]]
        quoted = [
            [float(value) for value in q.values.values()] for q in quotes if f"Table {number}" in q.source
        ]
        for row in printed if (suite, number) != ("cgwt", "1") else []:  # that one is the recipe
            row = [round(100 * value, 6) if value < 1 else value for value in row]
            assert any(row == values[: len(row)] for values in quoted), (number, row)


@pytest.fixture
def visdrone(project, cli):
    for split in ("train", "val", "test"):
        name = f"VisDrone2019-DET-{split}"
        for part in ("images", "annotations"):
            (project / "VisDrone" / name / part).mkdir(parents=True)
        for stem in (f"{split}1", f"{split}2"):
            cv2.imwrite(f"VisDrone/{name}/images/{stem}.jpg", np.zeros((100, 120, 3), np.uint8))
            (project / f"VisDrone/{name}/annotations/{stem}.txt").write_text(ROWS)
    return json.loads(cli("data", "prepare", "visdrone", "--from", "VisDrone", "--json").out)


def test_visdrone_regions_protect_detections_but_others_do_not(visdrone):
    assert (visdrone["splits"]["val"]["boxes"], visdrone["splits"]["val"]["ignored_boxes"]) == (4, 4)
    dataset = open_dataset(load_card("visdrone"))
    sample = dataset.samples("val")[0]

    def car_ap(first_box):
        xyxy = np.array([first_box, [10, 10, 30, 20]], float)
        detections = Detections(np.zeros(2, int), from_corners(xyxy), np.array([3, 3]), np.array([0.9, 0.8]))
        return headline_scores(detections, truth_of([sample], dataset.manifest.classes)).per_class["car"][
            "ap"
        ]

    assert (car_ap([65, 65, 75, 75]), car_ap([10, 60, 30, 80])) == pytest.approx((1, 0.5))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,3,4,1,12,0,0", "unknown category 12"),
        ("1,2,3,4,0.9,1,-1,-1", "a file of detections"),
        ("1,2,nan,4,1,1,0,0", "expected"),
    ],
)
def test_broken_visdrone_rows(visdrone, project, cli, row, message):
    (project / "VisDrone/VisDrone2019-DET-val/annotations/val1.txt").write_text(ROWS + row)
    assert re.search(
        f"val1.txt:5: .*{message}", cli("data", "prepare", "visdrone", "--from", "VisDrone", status=2).err
    )


def test_a_table_of_the_paper_runs_on_visdrone_and_names_the_limit_on_recall(visdrone, cli):
    options = [
        "--table",
        "nwd",
        "--seed",
        0,
        "--set",
        "epochs=1",
        "--set",
        "image_size=64",
        "--set",
        "evaluation.max_det=1",
    ]
    shown = cli("run", "waveuav", *options)
    assert (
        "waveuav, nwd on visdrone test: with max_det 1, recall cannot pass 50.0%; the fullest image holds 2"
        in shown.err
    )
    assert "missing" not in shown.out
    assert "partial or altered copy of VisDrone2019-DET: train has 2 of 6,471 images" in shown.out


def test_too_few_queries_are_named_before_training(project, cli):
    edit("suite.yaml", '"./net.py:build", args: {width: 8}', "rtdetr-r18, args: {width: 32, queries: 1}")
    shown = cli("run", "suite.yaml", "--set", "epochs=1", "--set", "resize=stretch").err
    assert shown.index("narrow on tiny test: with 1 queries, recall cannot pass") < shown.index("epoch 1/1")


def test_a_table_of_statistics_outlives_the_data(project, cli, home):
    edit("suite.yaml", "tables:", "tables:\n  counts: {kind: dataset, datasets: [tiny.yaml]}")
    assert cli("report", "suite.yaml", "--table", "counts").row("tiny")[2:] == ["missing"] * 4
    car = json.loads(cli("data", "prepare", "tiny.yaml", "--json").out)["splits"]["train"]["per_class"]["car"]
    cli("run", "suite.yaml", "--table", "counts")
    shutil.rmtree(home)
    assert cli("report", "suite.yaml", "--table", "counts").row("tiny")[1:4] == ["train", "12", str(car)]


def test_columns_by_class(project, cli):
    edit("suite.yaml", "ap50, ap,", "ap50.car, ap50.bus, ap50.boat, ap50, recall,")
    *classes, mean = map(float, cli("run", "suite.yaml").row("narrow")[2:6])
    assert np.mean(classes) == pytest.approx(mean, abs=0.1)
    edit("suite.yaml", "ap50.bus", "ap50.buss")
    assert "unknown class 'buss'; did you mean 'bus'?" in cli("report", "suite.yaml", status=2).err


@pytest.mark.slow
def test_every_variant_trains_and_is_scored_and_profiled(project, cli):
    """Each with its own recipe, cut down to three steps on small synthetic images."""
    for name in ("waveuav", "cgwt", "all"):
        suite = yaml.safe_load((ROOT / f"suites/{name}.yaml").read_text())
        suite["tables"] = {
            "main": {"datasets": ["tiny.yaml"], "columns": ["ap50", "params_m", "gflops", "fps"]}
        }
        (project / f"{name}.yaml").write_text(yaml.safe_dump(suite, sort_keys=False))
        short = ["epochs=1", "image_size=128", "batch_size=4", "effective_batch_size=4"]
        shown = cli(
            "run", f"{name}.yaml", "--seed", 0, *(part for change in short for part in ("--set", change))
        )
        print(shown.out)
        for variant in suite["variants"].values():
            ap50, *costs = map(float, shown.row(variant["label"])[1:])
            assert ap50 >= 0
            assert min(costs) > 0
