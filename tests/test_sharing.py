"""Several devices, commands and machines at work on one suite."""

import shutil
import threading
from pathlib import Path

import pytest
from conftest import edit, launch, outcomes, until

from uavbench.store import locks as sharing
from uavbench.util.progress import say

# Each training notes its start, and then waits until another has started too.
MEETING = """    def start_epoch(self, epoch, epochs):
        import os, time
        if epoch == 0:
            open(f"started-{self.head.in_channels}-{os.getpid()}", "w").close()
            deadline = time.monotonic() + 60
            while sum(name.startswith("started-") for name in os.listdir()) < 2:
                assert time.monotonic() < deadline
                time.sleep(0.05)

    def candidates"""


def started():
    return sorted(path.name.split("-")[1] for path in Path().glob("started-*"))


@pytest.mark.parametrize("devices", ["cpu,cpu", pytest.param("cuda:0,cuda:0", marks=pytest.mark.cuda)])
def test_runs_are_spread_over_devices(project, cli, devices):
    edit("net.py", "    def candidates", MEETING)
    shown = cli("run", "suite.yaml", "--device", devices)
    assert started() == ["16", "8"]
    assert f"{devices.partition(',')[0]} |   epoch 3/3" in shown.err
    assert shown.err.index("Profiling") > shown.err.rindex("epoch 3/3")


@pytest.mark.parametrize(
    ("devices", "message"), [("cpu,gpu", "expected auto"), ("cpu,cuda:99", "PyTorch sees")]
)
def test_every_device_is_checked_first(project, cli, devices, message):
    assert message in cli("run", "suite.yaml", "--device", devices, status=2).err
    assert not outcomes()


def test_the_back_end_is_checked_first(project, cli):
    assert (
        "needs a CUDA" in cli("run", "suite.yaml", "--device", "cpu", "--backend", "cuda-graph", status=2).err
    )


def test_two_commands_share_the_work(project, cli):
    edit("net.py", "    def candidates", MEETING)
    with launch("run", "suite.yaml") as other:
        until(started)
        assert cli("status", "suite.yaml").row("narrow")[3] == "running"
        ours = cli("run", "suite.yaml")
        printed = other.communicate()[1]
    assert other.returncode == 0, printed
    assert started() == ["16", "8"]
    assert (ours.err + printed).count("Profiling") == 2
    assert "missing" not in ours.out


@pytest.mark.parametrize(
    ("first", "second", "waits"),
    [
        ((sharing.using, "cuda-a"), (sharing.alone_on, "cuda-a"), True),
        ((sharing.alone_on, "cuda-a"), (sharing.using, "cuda-a"), True),
        ((sharing.alone_on, "cpu"), (sharing.alone_on, "cpu"), True),
        ((sharing.using, "cuda-a"), (sharing.alone_on, "cpu"), True),
        ((sharing.using, "cuda-a"), (sharing.alone_on, "cuda-b"), False),
        ((sharing.using, "cpu"), (sharing.using, "cpu"), False),
    ],
)
def test_timing_has_its_device_to_itself(first, second, waits):
    entered = threading.Event()

    def enter():
        with second[0](second[1]):
            entered.set()

    with first[0](first[1]):
        threading.Thread(target=enter, daemon=True).start()
        assert entered.wait(0.3 if waits else 10) != waits
    assert entered.wait(10)


def test_profile_waits_for_a_run_and_not_for_one_that_was_killed(project, cli, monkeypatch):
    edit("net.py", "    def candidates", MEETING)
    with launch("run", "suite.yaml", "--device", "cpu") as other:
        until(started)
        monkeypatch.setattr(sharing, "say", lambda text: (say(text), other.kill()))
        shown = cli("profile", "net.py:build", "--image-size", 64, "--device", "cpu", "--backend", "eager")
        assert other.poll() == -9
    assert "waiting to time" in shown.err


def test_results_merge_by_copying(project, cli, home, monkeypatch):
    edit("suite.yaml", "recipes:", "seeds: [0, 1]\nrecipes:")
    cli("run", "suite.yaml", "--seed", 0)
    monkeypatch.setenv("UAVBENCH_HOME", str(home.with_name("other")))
    cli("run", "suite.yaml", "--seed", 1, "--results", "theirs")
    monkeypatch.setenv("UAVBENCH_HOME", str(home))
    shutil.copytree("theirs", "results", dirs_exist_ok=True)
    merged = cli("run", "suite.yaml")
    assert "4 of 4 runs are done already" in merged.err
    assert merged.row("narrow")[-1] == "2"


def test_another_runs_predictions_are_not_scored_for_this_one(project, cli):
    cli("run", "suite.yaml")
    first, second = Path("results").rglob("predictions-*")
    shutil.copy(first, second)
    edit("suite.yaml", "ap50, ap,", "ap50@voc07,")
    plan = cli("run", "suite.yaml", "--dry-run")
    assert sorted(plan.row(name)[-1] for name in ("narrow", "wide")) == ["rescore", "score"]
