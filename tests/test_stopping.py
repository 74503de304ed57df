"""A suite that is stopped in any way goes on to the same result."""

import errno
import os
import random
import shutil
import signal
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from conftest import NOISY_BODY, edit, launch, outcomes, until

from uavbench.errors import InputError
from uavbench.runner.failures import attempt
from uavbench.util.files import atomic_write, require_room

DETR = "{model: rtdetr-r18, args: {width: 32, queries: 20, decoder_layers: 1}, recipe: brief}"
HOOK = "boxes, logits = self(images)"
PREAMBLE = """STRIDE = 8
import os, resource, signal, time, uavbench.util.stopping

def await_stop():
    while not uavbench.util.stopping.received:
        time.sleep(0.01)
"""


@pytest.fixture
def unbroken(project, cli):
    """Runs the suite into another folder, and returns a check that `results` has come to the same."""
    edit("net.py", "self.body(images)", NOISY_BODY)
    edit("suite.yaml", ", fps]", "]")
    edit("suite.yaml", "effective_batch_size: 4", "effective_batch_size: 8")

    def run():
        table = cli("run", "suite.yaml", "--results", "unbroken").out

        def check():
            assert outcomes() == outcomes("unbroken")
            assert Path("results/tables/suite/main.md").read_text().strip() == table.strip()

        return check

    return run


def at_batch_5(action):
    """The narrow model does this in its second epoch, once the file `armed` exists."""
    condition = (
        "self.body[1].num_batches_tracked == 4 and self.head.in_channels == 8 and os.path.exists('armed')"
    )
    edit("net.py", HOOK, f"if {condition}:\n            os.remove('armed'); {action}\n        {HOOK}")
    edit("net.py", "STRIDE = 8\n", PREAMBLE)


def assert_nothing_outlives(command):
    def survivors():
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.Error):
                if os.getsid(process.pid) == command.pid and process.status() != psutil.STATUS_ZOMBIE:
                    yield process

    until(lambda: not list(survivors()), 10)


@pytest.mark.parametrize("kills", [3, pytest.param(30, marks=pytest.mark.slow)])
def test_sigkill_at_any_moment_changes_nothing(unbroken, home, kills):
    if kills > 3:
        edit("suite.yaml", "tables:", f"  detr: {DETR}\ntables:")
    check, rng, moments = unbroken(), random.Random(0), []
    while True:
        # Every other one comes in the middle of a write.
        moment = f"{rng.randint(1, 14)} {len(moments) % 2 * rng.uniform(0.001, 0.1)}"
        armed = {"KILL": moment} if len(moments) < kills else {}
        with launch("run", "suite.yaml", "--workers", rng.choice([0, 2]), **armed) as command:
            printed = command.communicate(timeout=120)[1]
        assert_nothing_outlives(command)
        if command.returncode == -signal.SIGKILL:
            moments.append(moment)
            print(moment, "after:", printed.splitlines()[-1])
            continue
        assert command.returncode == 0, printed
        check()
        assert not [*Path("results").rglob("*.tmp"), *home.rglob("*.tmp"), *home.rglob("checkpoint.pt")]
        if len(moments) == kills:
            return
        shutil.rmtree("results")


@pytest.mark.parametrize(
    ("sending", "status"), [("os.killpg(0, signal.SIGINT)", 130), ("os.killpg(0, signal.SIGTERM)", 143)]
)
def test_a_signal_stops_with_a_checkpoint_within_the_epoch(unbroken, cli, sending, status):
    at_batch_5(f"{sending}; await_stop()")
    check = unbroken()
    Path("armed").touch()
    with launch("run", "suite.yaml", "--workers", 2) as command:
        printed = command.communicate()[1]
    assert (command.returncode, "Traceback" in printed) == (status, False)
    assert_nothing_outlives(command)
    assert cli("report", "suite.yaml").row("narrow")[2] == "unfinished"
    assert "resuming after epoch 1 and 2 batches" in cli("run", "suite.yaml").err
    check()


def test_max_minutes(unbroken, cli):
    at_batch_5("await_stop()")
    check = unbroken()
    Path("armed").touch()
    stopped = cli("run", "suite.yaml", "--max-minutes", 0.1, status=3)
    assert (stopped.row("narrow")[2], stopped.row("Wide one")[2]) == ("unfinished", "missing")
    narrow, wide = cli("status", "suite.yaml", "--json").json
    assert (narrow["state"], narrow["epoch"], narrow["epochs"], narrow["best_epoch"]) == (
        "unfinished",
        1,
        3,
        1,
    )
    assert (narrow["seconds_left"] > 0, wide["seconds_left"]) == (True, None)
    assert "resuming after epoch 1 and 2 batches" in cli("run", "suite.yaml").err
    check()


def test_a_full_disk_stops_the_suite_and_keeps_the_previous_checkpoint(unbroken, cli):
    is_due = "time.monotonic = lambda now=time.monotonic: now() + 100"
    at_batch_5(f"resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)); {is_due}")
    check = unbroken()
    Path("armed").touch()
    assert "checkpoint.pt: File too large. Make room" in cli("run", "suite.yaml", status=2).err
    assert [run["state"] for run in cli("status", "suite.yaml", "--json").json] == ["unfinished", "missing"]
    assert "resuming after epoch 1\n" in cli("run", "suite.yaml").err
    check()


@pytest.mark.parametrize(
    ("action", "message", "logged"),
    [
        ("print('last words'); os.kill(os.getpid(), signal.SIGSEGV)", "Segmentation fault", "in loss"),
        ("print('last words'); os.kill(os.getpid(), 9)", "as when memory runs out", "last words"),
        ("torch.empty(2**50)", "out of memory. Nothing was changed", "Traceback"),
        ("raise SystemExit(0)", "SystemExit", "Traceback"),
    ],
)
def test_a_run_that_dies_fails_alone_and_is_tried_again(unbroken, cli, action, message, logged):
    at_batch_5(action)
    check = unbroken()
    Path("armed").touch()
    failed = cli("run", "suite.yaml", status=1)
    assert failed.row("narrow")[2] == "failed"
    assert message in failed.out
    assert logged in next(Path("results").rglob("error.log")).read_text()
    assert cli("status", "suite.yaml").row("wide")[3:5] == ["done", "3/3"]
    cli("run", "suite.yaml")
    check()


def test_an_edit_while_a_run_trains_is_never_answered_with_its_result(project, cli):
    Path("late.py").write_text("FACTOR = 2\n")
    # By another process, as an editor is: a file that the model writes itself is its output.
    at_batch_5("import late; os.system('echo FACTOR = 3 > late.py')")
    Path("armed").touch()
    shown = cli("run", "suite.yaml", status=3)
    assert shown.row("narrow")[2] == "stale"
    assert "narrow on tiny, seed 0 is stale (late.py has changed). Give the same command again" in shown.err
    assert "stale" not in cli("run", "suite.yaml").out


def test_a_checkpoint_of_other_code_is_not_resumed(project, cli):
    at_batch_5("raise RuntimeError")
    Path("armed").touch()
    cli("run", "suite.yaml", status=1)
    edit("net.py", '"box": 2 *', '"box": 3 *')
    assert "resuming" not in cli("run", "suite.yaml").err


def test_a_script_beside_the_suite_is_not_imported_and_tmpdir_may_be_long(project, tmp_path):
    Path("statistics.py").write_text("raise SystemExit('imported')")
    (long := tmp_path / ("t" * 100)).mkdir()
    with launch("run", "suite.yaml", "--set", "epochs=1", TMPDIR=str(long)) as command:
        printed = command.communicate()[1]
    assert command.returncode == 0, printed


def test_a_full_disk_is_named_by_its_file_under_a_librarys_own_error(tmp_path):
    def save():
        with atomic_write(tmp_path / "checkpoint.pt"):
            try:
                raise OSError(errno.ENOSPC, "No space left on device")
            except OSError:
                raise RuntimeError("unexpected pos") from None  # as torch.save does

    failure = attempt(save)
    assert (failure.kind, failure.message) == (
        "disk full",
        f"{tmp_path / 'checkpoint.pt'}: No space left on device",
    )


def test_a_lack_of_room_is_given_in_units_that_tell_the_sizes_apart(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda folder: SimpleNamespace(free=600_000))
    with pytest.raises(InputError, match=r"needs 990\.0 kB, which is 390\.0 kB more than is free"):
        require_room(tmp_path, 990_000, "copying")
