"""What 0.3.0 (commit 7b33cfc) stored must open in every later release.

tests/format-2-records holds a finished run of the suite in tests/format-2, at a rectangular size. Never write
it anew.
"""

import shutil

import pytest
from conftest import ROOT

SUITE = ["suite.yaml", "--table", "first", "--set", "image_size=96x64"]
ROW = ["71.0 (13.5 to 97.2)", "23.9 (10.2 to 43.7)", "0.00", "92.9"]  # as that release printed it


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch, home):
    shutil.copytree(ROOT / "tests/format-2/project", tmp_path / "project", ignore=lambda *_: ["results"])
    shutil.copytree(ROOT / "tests/format-2-records", tmp_path, dirs_exist_ok=True)
    monkeypatch.delenv("UAVBENCH_HOME")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "lasting"))
    monkeypatch.chdir(tmp_path / "project")


def test_its_record_fills_its_table(cli):
    assert cli("report", *SUITE).row("narrow")[1:] == ROW


def test_its_weights_give_its_scores(cli, tmp_path):
    (weights,) = tmp_path.rglob("best.safetensors")
    options = ["--weights", weights, "--conf", 0.001, "--no-draw", "--out", "seen"]
    cli("predict", "./net.py:build", "fields/data.yaml", "--arg", "width=8", *options)
    scores = cli("score", "fields/data.yaml", "seen/predictions.json", "--json").json["coco"]
    assert (scores["ap50"], scores["ap"]) == pytest.approx((0.710, 0.239), abs=1e-3)
