"""How benchmarks/gpu.py keeps its time and its records."""

import importlib
import json
import sys
from pathlib import Path

import pytest
from conftest import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr("cpuinfo.get_cpu_info", lambda: {"brand_raw": "A processor"})
    return importlib.import_module("gpu")


def test_a_stage_keeps_what_it_found_before_a_failure_and_before_its_time_ran_out(gpu, tmp_path, monkeypatch):
    stage = gpu.Stage("trial", "cpu", tmp_path, is_quick=True)
    stage.run("sound", [sys.executable, "-c", """print('{"fps": 2, "weights": "/secret/best"}')"""])
    assert stage.has_passed
    stage.run("broken", [sys.executable, "-c", f"open('{Path.home()}/secret/absent')"])
    monkeypatch.setattr(gpu, "STAGE_SECONDS", 0)
    stage.run("slow", [sys.executable, "-c", "import time; time.sleep(600)"])
    text = (tmp_path / "trial.json").read_text()
    sound, broken, slow = json.loads(text)["commands"].values()
    assert (sound["result"], broken["outcome"], slow["outcome"]) == (
        {"fps": 2, "weights": ".../best"},
        "failed with status 1",
        "out of time",
    )
    assert "FileNotFoundError" in broken["log"][-1]
    assert "secret" not in text
    assert not stage.has_passed
