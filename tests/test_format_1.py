"""What commit 9bd84a7 stored must open in every later release. Never write tests/format-1 anew.

It holds a finished run of `narrow`, a run of `wide` that was stopped after its second epoch, and their data.
"""

import shutil
from pathlib import Path

import pytest
from conftest import ROOT, outcomes

ROW = ["40.7 (7.5 to 84.2)", "12.2 (2.1 to 46.1)", "0.00", "635.4"]  # as that release printed it


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, brief_timing):
    shutil.copytree(ROOT / "tests/format-1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "project")


def test_its_records_open(cli):
    narrow, wide = cli("status", "suite.yaml", "--json").json
    assert (narrow["state"], narrow["epoch"], wide["state"], wide["epoch"]) == ("done", 30, "unfinished", 2)
    assert cli("report", "suite.yaml", "--table", "first").row("narrow")[1:] == ROW


def test_its_predictions_weights_data_and_checkpoint_are_used(cli):
    (predictions,) = Path().rglob("predictions-*")
    assert cli("score", "tiny.yaml", predictions, "--json").json["coco"]["ap50"] == pytest.approx(
        0.407, abs=1e-3
    )
    before = outcomes()
    shown = cli("run", "suite.yaml")
    assert "resuming after epoch 2\n" in shown.err
    for key, (state, history, *_) in outcomes().items():
        assert (state, history[: len(before[key][1])]) == ("done", before[key][1])
    again = cli("run", "suite.yaml", "--set", "evaluation.max_det=299")
    assert again.row("narrow")[1:3] == ROW[:2]
