"""Running and reading a suite from Python."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from conftest import edit, write

import uavbench

SCRIPT = """
import sys
import uavbench

with open("started.txt", "a") as file:
    file.write("once ")
assert uavbench.run("suite.yaml", overrides=["epochs=1"], variants=["narrow"]).is_done
assert "torch" not in sys.modules
"""


def test_a_script_without_a_main_guard_runs_once_and_prints_nothing(project):
    edit("suite.yaml", ", fps]", "]")
    write("script.py", SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert Path("started.txt").read_text() == "once "
    assert uavbench.history("suite.yaml", overrides=["epochs=1"]).variant.tolist() == ["narrow"]
    assert Path("results/tables/suite+epochs=1/main.md").is_file()


def test_run_changes_no_setting_of_the_process_and_prints_when_asked(project, capsys):
    def settings():
        return dict(os.environ), signal.getsignal(signal.SIGINT), sys.modules["__main__"], list(sys.path)

    before = settings()
    assert uavbench.run(project / "suite.yaml", overrides=["epochs=1"], verbose=True).is_done
    assert settings() == before
    assert "epoch 1/1" in capsys.readouterr().err


def test_a_table_is_the_csv_with_plain_labels(trained, cli):
    edit("suite.yaml", "label: Wide one", "label: + Wide")
    cli("report", "suite.yaml", "--format", "csv", "--out", "paper")
    written, frame = (
        pd.read_csv(io.StringIO(Path("paper/main.csv").read_text())),
        uavbench.table("suite.yaml"),
    )
    assert list(frame.columns) == list(written.columns)
    assert frame.ap.tolist() == pytest.approx(written.ap.tolist(), abs=1e-6)
    assert frame.label.tolist() == ["narrow", "+ Wide"]
    assert "test split" in frame.attrs["caption"]


def test_a_figure_that_is_missing_is_nan(project):
    assert uavbench.table("suite.yaml", "main").ap.isna().tolist() == [True, True]
    assert uavbench.history("suite.yaml").empty
    with pytest.raises(uavbench.InputError, match="did you mean 'main'"):
        uavbench.table("suite.yaml", "mian")


def test_the_history_has_a_row_for_each_run_and_epoch(trained, cli):
    history = uavbench.history("suite.yaml")
    assert history.groupby("variant").epoch.max().to_dict() == {"narrow": 60, "wide": 60}
    assert history.loss.tolist() == pytest.approx((history.box_loss + history.class_loss).tolist())
    best = [100 * run["best_val_ap"] for run in cli("status", "suite.yaml", "--json").json]
    assert history.groupby("variant").val_ap.max().tolist() == pytest.approx(best)


def test_in_process_a_models_error_reaches_the_caller_with_its_frames(project):
    edit("net.py", "boxes, logits = self(images)", "raise KeyError(__import__('os').getpid())")
    with pytest.raises(KeyError, match=str(os.getpid())) as raised:
        uavbench.run("suite.yaml", variants=["wide"], in_process=True)
    assert raised.traceback[-1].name == "loss"


def test_in_process_one_run_is_done_and_timed(project, cli):
    shown = cli("run", "suite.yaml", "--variant", "wide", "--in-process")
    assert ("missing" in shown.row("narrow"), "missing" in shown.row("Wide one")) == (True, False)
    assert "did you mean 'wide'" in cli("run", "suite.yaml", "--variant", "wife", status=2).err
