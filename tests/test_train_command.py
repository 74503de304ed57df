"""`train`, and the estimate that it shares with `run --dry-run --estimate`."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
import yaml
from conftest import edit, squares, write

import uavbench
from uavbench.config.schema import Recipe
from uavbench.data.cards import load_card
from uavbench.engine import trial
from uavbench.experiment.estimate import Pace
from uavbench.runner.options import Options
from uavbench.store.records import RunRecord
from uavbench.tools.train import write_suite
from uavbench.tools.train_suite import DEFAULT_BACKBONE, TrainRequest

OWN_MODEL = ["--model", "./net.py:build", "--arg", "width=8", "--set", "image_size=64"]


def pace(start=0, epoch=10, validation=4, scoring=0):
    return Pace(start, epoch, validation, scoring, 0, None, 0, 0, 0)


def suite_of(**options):
    request = TrainRequest("tiny.yaml", Path("out"), **options)
    return yaml.safe_load(request.suite_text(load_card("tiny.yaml"), request.overrides))


def test_it_leaves_weights_a_report_and_a_suite_that_run_repeats(cli, project):
    squares("set")
    edit("set/data.yaml", "test: images/test\n", "")
    command = ["train", "set/data.yaml", "--out", "out/first", *OWN_MODEL, "--set", "epochs=2"]
    assert "scores are those of val" in cli(*command).err
    found = uavbench.load("./net.py:build", weights="out/first/best.safetensors", args={"width": 8})
    assert found.names == ["red", "green"]
    assert "val split" in Path("out/first/report/scores.md").read_text()
    (record,) = Path("out/first/results").glob("runs/*/*/record.json")
    assert len(RunRecord.read(record).history) == 2
    plan = cli("run", "out/first/suite.yaml", "--results", "out/first/results", "--dry-run")
    assert plan.row("model")[-2:] == ["done", "nothing"]

    weights = Path("out/first/best.safetensors").read_bytes()
    assert "other options" in cli(*command[:-1], "epochs=3", status=2).err
    assert "1 of 1 runs are done already" in cli(*command).err
    assert Path("out/first/best.safetensors").read_bytes() == weights


def test_the_default_is_kestrel_with_a_pretrained_backbone_and_its_own_recipe(project):
    suite = suite_of(overrides=["optimizer.lr=1e-5", "evaluation.conf=0.01"])
    assert suite["variants"] == {
        "kestrel-n": {"model": "kestrel-n", "recipe": "training", "args": {"backbone": DEFAULT_BACKBONE}}
    }
    assert (suite["recipes"], suite["evaluation"]) == (
        {"training": {"optimizer": {"lr": 1e-5}}},
        {"conf": 0.01},
    )
    assert suite["tables"]["scores"]["datasets"] == ["../tiny.yaml"]


def test_weights_name_their_model_but_never_code(project):
    def save(family, **args):
        header = json.dumps({"model": {"family": family, "revision": 1, "args": args}})
        safetensors.numpy.save_file({"a": np.zeros(1)}, "w.safetensors", {"uavbench": header})

    save("yolov13", scale="s", p2=True)
    assert suite_of(weights="w.safetensors")["variants"] == {
        "yolov13s": {
            "model": "yolov13s",
            "recipe": "training",
            "args": {"p2": True},
            "weights": "../w.safetensors",
        }
    }
    save("yolov13", scale="n", box_loss="net.py:build")
    assert "args" not in suite_of(weights="w.safetensors")["variants"]["yolov13n"]
    save("yolov13", scale="n", p9=True)
    with pytest.raises(uavbench.InputError, match="its model's p9: unknown key"):
        suite_of(weights="w.safetensors")
    save("net.py:build")
    with pytest.raises(uavbench.InputError, match="Name the model with --model"):
        suite_of(weights="w.safetensors")


def test_minutes_become_epochs_once(project, monkeypatch):
    monkeypatch.setattr("uavbench.tools.train.pace_of", lambda *_: pace(start=20, scoring=30))
    request = TrainRequest("tiny.yaml", Path("out"), "./net.py:build", minutes=10)
    suite = write_suite(request, "cpu", Options()).suite
    # 570 seconds, less 15 for finishing and 50 outside the epochs, at 14 for an epoch with its validation.
    assert yaml.safe_load(suite.read_text())["recipes"] == {"training": {"epochs": 36}}
    monkeypatch.setattr("uavbench.tools.train.pace_of", lambda *_: pace(epoch=9999))
    write_suite(request, "cpu", Options())
    assert "epochs: 36" in suite.read_text()
    write_suite(TrainRequest("tiny.yaml", Path("out"), "./net.py:build", minutes=1), "cpu", Options())
    assert "epochs: 1}" in suite.read_text()


@pytest.mark.parametrize(
    ("epochs", "every", "done"), [(1, 20, 0), (20, 20, 0), (21, 20, 0), (7, 3, 3), (7, 3, 2)]
)
def test_every_validation_is_counted(epochs, every, done):
    due = [epoch for epoch in range(done + 1, epochs + 1) if epoch % every == 0 or epoch == epochs]
    assert pace().seconds(epochs, every, done) == 10 * (epochs - done) + 4 * len(due)
    seconds = pace().seconds(epochs, every)
    assert [pace().epochs_within(seconds - less, Recipe(validate_every=every)) for less in (0, 1)] == [
        epochs,
        epochs - 1,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "epoch=3"], "--set epoch: unknown key"),
        (["--arg", "p3=true"], "--arg p3: unknown key"),
        (["--model", "kestrel"], "did you mean"),
        (["--minutes", "0"], "above 0"),
        (["--minutes", "5", "--set", "epochs=3"], "leave out --set epochs"),
        (["--out", "."], "already holds a suite.yaml"),
        (["--out", "net.py"], "not a folder"),
    ],
)
def test_mistakes_are_named_as_they_were_typed(cli, project, arguments, message):
    before = Path("suite.yaml").read_text()
    assert message in cli("train", "tiny.yaml", "--out", "out", *arguments, status=2).err
    assert Path("suite.yaml").read_text() == before


def test_a_dataset_given_as_a_suite_is_named(cli, project):
    write("set/data.yaml", "train: images\nnames: [a]")
    write("labels.json", '{"images": [], "categories": []}')
    for name in ("tiny.yaml", "set/data.yaml", "labels.json", "visdrone"):
        assert f"uavbench train {name} --out" in cli("run", name, status=2).err
    assert "is a folder, not a suite" in cli("run", "set", status=2).err


def test_the_estimate_follows_the_trial_and_leaves_no_run(cli, project, monkeypatch):
    """The clock moves by a second for each batch, and not otherwise."""
    clock, backward = [0.0], torch.Tensor.backward

    def one_second(loss):
        clock[0] += 1
        backward(loss)

    monkeypatch.setattr(torch.Tensor, "backward", one_second)
    monkeypatch.setattr(trial.time, "perf_counter", lambda: clock[0])
    shown = cli("run", "suite.yaml", "--dry-run", "--estimate", "--in-process", "--seed", 0, "--seed", 1)
    assert shown.err.count("Timing a short trial") == 2
    # Two variants and two seeds, with three epochs of three batches.
    assert shown.row("All")[2:4] == ["4", "0:00:36"]
    assert not list(project.glob("results/runs/*/*"))
    assert "without --dry-run" in cli("run", "suite.yaml", "--estimate", status=2).err
