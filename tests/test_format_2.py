"""What 0.2.0 (commit 0b2c54a) stored in its default folders must open in every later release.

tests/format-2 holds a finished run of `narrow`, and a run of `wide` that was stopped inside its fourth epoch.
Their recipe is short and leaves the warm-up and close_mosaic at their defaults. Never write it anew.
"""

import errno
import json
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, edit, outcomes

from uavbench.store import weights_folder
from uavbench.store.records import SCORER_REVISION, TRAINER_REVISION

ROW = ["81.2 (23.0 to 97.8)", "30.6 (17.6 to 43.1)", "0.00", "729.5"]  # as that release printed it
STORED = ROOT / "tests/format-2"
WIDE = "results/runs/fields-data/c02834bef6cca4f2/record.json"


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, brief_timing, home):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.delenv("UAVBENCH_HOME")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "lasting"))
    monkeypatch.chdir(tmp_path / "project")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("uavbench/weights/*/*/*")}


def test_its_records_fill_their_tables(cli):
    narrow, wide = cli("status", "suite.yaml", "--json").json
    assert (narrow["state"], narrow["epoch"], wide["state"], wide["epoch"]) == ("done", 20, "unfinished", 3)
    assert cli("report", "suite.yaml", "--table", "first").row("narrow")[1:] == ROW
    edit("suite.yaml", "recipes:", "evaluation: {max_det: 300}\nrecipes:")
    assert cli("report", "suite.yaml", "--table", "first").row("narrow")[1:] == ROW


def test_its_weights_leave_the_cache_and_predict_after_the_cache_is_emptied(cli, tmp_path):
    assert "Moving weights" in cli("status", "suite.yaml").err
    # A suite may name a file by its old path, so that still leads to it.
    assert contents(tmp_path / "lasting") == contents(tmp_path / "cache") == contents(STORED / "cache") != {}
    assert "Moving weights" not in cli("status", "suite.yaml").err
    shutil.rmtree(tmp_path / "cache")
    cli("predict", "suite.yaml:narrow", "fields/data.yaml", "--conf", 0.001, "--no-draw", "--out", "seen")
    scores = cli("score", "fields/data.yaml", "seen/predictions.json", "--json").json["coco"]
    assert (scores["ap50"], scores["ap"]) == pytest.approx((0.812, 0.306), abs=1e-3)


def test_weights_that_cannot_be_moved_are_used_where_they_are(cli, tmp_path, monkeypatch):
    copy = weights_folder._copy

    def until_the_disk_is_full(source, target):
        if source.name == "checkpoint.pt":
            raise OSError(errno.ENOSPC, "No space left on device", target)
        copy(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(weights_folder, "_copy", until_the_disk_is_full)
        shown = cli("status", "suite.yaml", "--json")
    assert "No space left" in shown.err
    assert [(run["epoch"], Path(run["weights"]).is_file()) for run in shown.json] == [(20, True), (3, True)]
    cli("status", "suite.yaml")
    assert contents(tmp_path / "lasting") == contents(STORED / "cache")


def test_its_stopped_run_goes_on_under_the_schedule_that_it_began_with(cli):
    before = outcomes()
    assert "resuming after epoch 3 and 2 batches" in cli("run", "suite.yaml").err
    after = outcomes()
    assert after.keys() == before.keys()
    for key, (state, history, *_) in after.items():
        assert (state, history[: len(before[key][1])]) == ("done", before[key][1])
    first, second = ([epoch["lr"] for epoch in history] for _, history, *_ in after.values())
    assert first == second
    assert json.loads(Path(WIDE).read_text())["trainer"] == 2


def test_old_and_new_rows_are_not_compared_until_the_old_are_redone(cli):
    Path(WIDE).unlink()
    mixed = cli("run", "suite.yaml", "--table", "both")
    assert mixed.row("narrow")[1] == "81.2"
    assert "(" not in mixed.row("wide")[1]
    assert "--redo-old" in mixed.out
    plan = cli("run", "suite.yaml", "--redo-old", "--dry-run")
    assert (plan.row("narrow")[-1], plan.row("wide")[-1]) == ("train, score, profile", "nothing")
    redone = cli("run", "suite.yaml", "--table", "both", "--redo-old")
    assert "(" in redone.row("wide")[1]
    assert cli("report", "suite.yaml", "--table", "both").out == redone.out
    for run in cli("status", "suite.yaml", "--json").json:
        folder = Path("results/runs/fields-data", run["key"])
        assert json.loads((folder / "record.json").read_text())["trainer"] == TRAINER_REVISION
        assert json.loads(next(folder.glob("evaluation-*")).read_text())["scorer"] == SCORER_REVISION
    assert Path("results/runs/fields-data/50296f9c09fe4b12/record.json").is_file()
