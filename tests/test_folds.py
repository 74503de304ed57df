"""A table pools the folds of `data split --folds` into one row."""

import shutil
import statistics
from pathlib import Path

import pytest
from conftest import edit, rewrite, squares, write

import uavbench

SUITE = """\
recipes: {brief: {image_size: 64, epochs: 1, batch_size: 8}}
variants:
  narrow: {model: "./net.py:build", args: {width: 8}, recipe: brief}
  wide: {model: "./net.py:build", args: {width: 16}, recipe: brief}
tables:
  main: {datasets: [cv.yaml], baseline: narrow, columns: [ap50]}
"""


@pytest.fixture
def folds(cli, project):
    squares("set")
    cli("data", "split", "set/data.yaml", "--out", "cv.yaml", "--folds", 2, "--fractions", "60,40")
    write("suite.yaml", SUITE)


def test_a_row_is_the_mean_and_the_spread_of_its_folds(cli, folds, project):
    cli("run", "suite.yaml", "--in-process")
    scores = {8: [0.2, 0.4], 16: [0.5, 0.9]}
    left = {width: list(values) for width, values in scores.items()}
    rewrite(
        project, "evaluation-*", lambda own, width, _: own["scores"]["coco"].update(ap50=left[width].pop())
    )
    shown = cli("report", "suite.yaml")
    assert shown.row("wide")[1:] == ["70.0 \N{PLUS-MINUS SIGN} 28.3 (+40.0)", "2"]
    assert "standard deviation over 2 folds, with seed 0" in shown.out
    assert "different copies" not in shown.out
    row = uavbench.table("suite.yaml").iloc[0]
    assert (row.dataset, row.seeds, row.runs) == ("cv", 1, 2)
    assert row.ap50_std == pytest.approx(100 * statistics.stdev(scores[8]))
    assert "cv-fold-2.yaml" in cli("compare", "suite.yaml:narrow", "suite.yaml:wide", status=2).err
    cli("compare", "cv-fold-2.yaml", "suite.yaml:narrow", "suite.yaml:wide")

    cli("bundle", "suite.yaml", "--out", "all.zip")
    shutil.rmtree("set")
    for card in Path().glob("cv*.yaml"):
        card.unlink()
    assert cli("report", "all.zip", "--out", "again").row("wide") == shown.row("wide")
    assert cli("report", "suite.yaml").row("wide") == shown.row("wide")

    next(
        path for path in project.glob("results/runs/*/*/evaluation-*") if '"ap50": 0.9' in path.read_text()
    ).unlink()
    assert cli("report", "suite.yaml").row("wide")[1:] == ["50.0", "1 of 2"]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("suite.yaml", "baseline:", "intervals: true, baseline:", "no effect on folds"),
        ("suite.yaml", "baseline:", "trained_on: set/data.yaml, baseline:", "one fold's card"),
        ("cv.yaml", "fold-2", "fold-1", "listed twice"),
        ("cv-fold-2.yaml", "green", "blue", "the same classes"),
    ],
)
def test_what_folds_cannot_give_is_refused(cli, folds, file, old, new, message):
    edit(file, old, new)
    assert message in cli("run", "suite.yaml", "--dry-run", status=2).err
