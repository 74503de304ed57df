"""What 0.2.0 (commit 0b2c54a) stored in its default folders must open in every later release.

tests/format-2 holds a finished run of `narrow`, and a run of `wide` that was stopped inside its fourth epoch.
Their recipe is short and leaves the warm-up and close_mosaic at their defaults. Never write it anew.
"""

import errno
import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import ROOT, edit, outcomes

import uavbench
from uavbench.experiment.opening import open_grid
from uavbench.experiment.snapshot import Snapshot
from uavbench.store import weights_folder
from uavbench.store.layout import RunStore
from uavbench.store.records import SCORER_REVISION, TRAINER_REVISION, RunRecord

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


def as_in_a_new_process():
    weights_folder._move_all.cache_clear()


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
    as_in_a_new_process()
    assert "Moving weights" not in cli("status", "suite.yaml").err
    shutil.rmtree(tmp_path / "cache")
    cli("predict", "suite.yaml:narrow", "fields/data.yaml", "--conf", 0.001, "--no-draw", "--out", "seen")
    scores = cli("score", "fields/data.yaml", "seen/predictions.json", "--json").json["coco"]
    assert (scores["ap50"], scores["ap"]) == pytest.approx((0.812, 0.306), abs=1e-3)


def test_a_process_searches_the_cache_only_once(monkeypatch):
    open_grid("suite.yaml", "results")
    searched = []
    monkeypatch.setattr(weights_folder, "_stored_files", searched.append)
    open_grid("suite.yaml", "results")
    assert searched == []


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
    as_in_a_new_process()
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


def test_old_rows_stay_in_the_report_until_they_are_redone(cli):
    shown = cli("run", "suite.yaml", "--table", "first", "--redo-old", "--max-minutes", 0, status=3)
    assert shown.row("narrow")[1:] == ROW


def test_the_report_after_a_run_from_python_keeps_the_old_rows():
    uavbench.run("suite.yaml", tables=["first"], redo_old=True, max_minutes=0)
    assert ROW[0] in Path("results/tables/suite/first.md").read_text()


def test_a_snapshot_of_no_runs_prepares_no_data():
    grid = open_grid("suite.yaml", "results")
    (card,) = grid.cards.values()
    shutil.rmtree(card.folder)
    Snapshot(grid, [])
    assert not card.folder.exists()
    Snapshot(grid)
    assert card.folder.exists()


def test_an_old_run_stands_for_no_variant_beside_one_that_states_its_settings(cli):
    stated = "  stated: {<<: *brief, warmup_epochs: 3, augment: {close_mosaic: 10}}\nvariants:"
    edit("suite.yaml", "brief: {", "brief: &brief {")
    edit("suite.yaml", "\nvariants:", f"\n{stated}")
    edit("suite.yaml", "{width: 12}, recipe: brief", "{width: 8}, recipe: stated")
    runs = cli("status", "suite.yaml", "--json").json
    assert [(run["variant"], run["state"]) for run in runs] == [("narrow", "missing"), ("wide", "done")]


def test_what_the_old_release_writes_after_the_move_takes_the_place_of_the_moved_file(cli, tmp_path):
    cli("status", "suite.yaml")
    (link,) = tmp_path.glob("cache/uavbench/weights/*/*/checkpoint.pt")
    moved, earlier = link.resolve(), link.read_bytes()
    os.utime(moved, (0, 0))
    link.unlink()
    link.write_bytes(b"later")
    as_in_a_new_process()
    cli("status", "suite.yaml")
    assert (moved.read_bytes(), link.resolve()) == (b"later", moved)
    assert [path.read_bytes() for path in moved.parent.glob("checkpoint-earlier-*")] == [earlier]


def test_an_old_short_run_is_found_without_the_file_that_it_started_from(cli):
    path = Path("results/runs/fields-data/50296f9c09fe4b12/record.json")
    record = RunRecord.read(path)
    record.settings, record.initial_weights = (
        record.settings.model_copy(update={"weights": "0" * 16}),
        "start.safetensors",
    )
    store = RunStore.of(Path("results"), record.settings)
    path.parent.rename(store.folder)
    store.save_record(record)
    edit("suite.yaml", "{width: 8},", "{width: 8}, weights: start.safetensors,")
    assert cli("status", "suite.yaml", "--json").json[0]["state"] == "done"
