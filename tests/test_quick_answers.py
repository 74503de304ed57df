"""A plan, a status and the refusal of a bad argument never wait for torch, which takes seconds to import."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import jpeg, rewrite, write

from uavbench.experiment.profile_plan import Machine
from uavbench.runner.known_machine import KnownMachine

COMMANDS = """
import contextlib, io, json, sys
from uavbench.cli.main import main

def answer(line):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        try:
            main(line.split())
        except SystemExit as end:
            return end.code, out.getvalue()

print(json.dumps([answer(line) for line in sys.argv[1:]]))
"""
# Each with a part of its message.
REFUSED = {
    "run absent": "unknown suite",
    "run smoke --device gpu": "expected auto, cpu",
    "run smoke --backend absent": "absent",
    "run smoke --variant absent": "unknown variant",
    "run smoke --set image_size=33": "multiple of 32",
    "run smoke --submission a.jpg": "not a folder",
    "run smoke --executor slurm --slurm absent.yaml": "No such file",
    "status absent": "unknown suite",
    "report smoke --table absent": "unknown table",
    "profile absent": "unknown model",
    "profile smoke --device gpu": "expected auto, cpu",
    "profile yolov13n --image-size 33": "multiple of 32",
    "profile yolov13n --arg absent=1": "unknown key",
    "profile yolov13n --images absent": "no such folder",
    "predict yolov13n a.jpg": "no trained weights",
    "predict w.safetensors absent.jpg": "no such image",
    "predict w.safetensors a.jpg --device gpu": "expected auto, cpu",
    "explain w.safetensors a.jpg --device gpu": "expected auto, cpu",
    "export absent": "unknown model",
    "export yolov13n --precision int8": "needs --calibration",
    "profile yolov13n --weights absent.safetensors": "no such weights file",
    "score tiny.yaml absent.json": "no such file",
    "compare absent a.json b.json": "unknown dataset",
    "data prepare absent": "unknown dataset",
}


def without_torch(*lines):
    """Give each command's status and output. No process that they start may import torch either."""
    write("planted/torch.py", "open('imported', 'w').close(); raise ImportError('torch was imported')")
    path = os.pathsep.join([str(Path("planted").absolute()), os.environ["PYTHONPATH"]])
    command = [sys.executable, "-c", COMMANDS, *lines]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path})
    assert not Path("imported").exists()
    return json.loads(printed)


def test_bad_arguments_are_refused_without_torch(project):
    write("a.jpg", jpeg(0))
    write("w.safetensors", "")
    for (line, message), (status, printed) in zip(REFUSED.items(), without_torch(*REFUSED), strict=True):
        assert (status, message in printed) == (2, True), (line, printed)


def test_a_finished_suite_is_planned_without_torch_and_truthfully(trained, home):
    def to_do():
        (_, plan), (_, status) = without_torch("run suite.yaml --dry-run", "status suite.yaml")
        assert "2 done" in status
        return plan

    (stored,) = home.glob("machines/*")  # by the run that trained the suite
    stored.unlink()
    asking = subprocess.check_output([sys.executable, "-c", COMMANDS, "run suite.yaml --dry-run"], text=True)
    assert "0 of 2 runs have work left" in asking
    assert "0 of 2 runs have work left" in to_do()
    rewrite(trained, "profile-*", lambda profile, *_: profile["timing"]["environment"].update(threads=77))
    assert "2 of 2 runs have work left" in to_do()


@pytest.mark.parametrize("change", ["threads", "package", "restart", "damage"])
def test_the_device_is_asked_again_after_a_change(tmp_path, home, monkeypatch, change):
    monkeypatch.syspath_prepend(tmp_path)
    machine = Machine({"threads": 2, "tf32": False}, ["eager"], [], ["onnxruntime"])
    KnownMachine("auto", "fp32").remember(machine)
    assert KnownMachine("auto", "fp32").recall() == machine
    assert KnownMachine("cuda:1", "fp32").recall() is KnownMachine("auto", "bf16").recall() is None
    if change == "threads":
        monkeypatch.setenv("OMP_NUM_THREADS", "77")
    elif change == "package":
        (tmp_path / "openvino-9.dist-info").mkdir()
    elif change == "restart":
        monkeypatch.setattr("psutil.boot_time", lambda: 1.0)
    else:
        next(home.glob("machines/*")).write_text("[")
    assert KnownMachine("auto", "fp32").recall() is None
