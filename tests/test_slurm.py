"""`--executor slurm`. The slow test needs root, and Debian's slurmctld, slurmd, slurm-client and munge."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import NOISY_BODY, edit, outcomes, until, write
from slurm_cluster import private_cluster

from uavbench.experiment.cluster import Slurm

# While the file `hold` exists, a run crawls through its second epoch.
CRAWL = """import os, time
        if self.body[1].num_batches_tracked >= 4 and os.path.exists("hold"):
            open(f"reached-{os.environ['SLURM_ARRAY_TASK_ID']}", "w").close()
            time.sleep(3)
        if os.path.exists("fatal"):
            os.kill(os.getpid(), 9)
        boxes, logits = self(images)"""


@pytest.mark.parametrize(
    ("time", "minutes"), [("90", 90), ("12:30", 13), ("12:00:00", 720), ("2-0", 2880), ("1-1:30", 1530)]
)
def test_time_is_read_as_sbatch_reads_it(tmp_path, time, minutes):
    write(
        tmp_path / "slurm.yaml",
        f"time: {time}\npartition: short\ngpus: 0\nsbatch: {{exclusive: true, no-kill: no}}",
    )
    settings = Slurm.of(tmp_path / "slurm.yaml", {"partition": "long"})
    assert (settings.time, settings.partition, settings.gpus) == (minutes, "long", "0")
    assert settings.sbatch == {"exclusive": True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--partition", "gpu"], "no effect without --executor slurm"),
        (["--executor", "slurm", "--device", "cuda"], "--gpus decides"),
        (["--executor", "slurm", "--gpus", "4"], "a run uses one GPU"),
        (["--executor", "slurm", "--time", "2:00"], "minutes and seconds"),
        (["--executor", "slurm", "--slurm", "tiny.yaml"], "tiny.yaml:1: format: unknown key"),
        (["--executor", "slurm"], "not on the PATH"),
    ],
)
def test_bad_settings_are_refused(project, cli, monkeypatch, options, message):
    monkeypatch.setenv("PATH", "")
    assert message in cli("run", "suite.yaml", *options, status=2).err


def test_the_jobs_name_cannot_be_changed(project, cli):
    write("slurm.yaml", "sbatch: {job-name: mine}")
    assert (
        "set by uavbench"
        in cli("run", "suite.yaml", "--executor", "slurm", "--slurm", "slurm.yaml", status=2).err
    )


@pytest.fixture
def mock_slurm(tmp_path, monkeypatch):
    """Its jobs wait for ever."""
    scripts = {
        "sbatch": f"cp $1 {tmp_path}/sent; sed -n 's/.*--job-name=//p' $1 >> {tmp_path}/jobs; echo job 7",
        "squeue": f"[ -e {tmp_path}/down ] && exit 1; sed 's/.*/0 PENDING &\\n1 RUNNING &/' {tmp_path}/jobs",
        "srun": "",
    }
    for name, text in scripts.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return tmp_path


def test_one_array_is_submitted_however_often_the_command_is_given(project, cli, mock_slurm):
    command = ["run", "suite.yaml", "--executor", "slurm", "--no-wait"]
    cli(*command, "--partition", "a b", "--gpus", "a100:1", "--time", "2:00:00")
    sent = (mock_slurm / "sent").read_text()
    for line in (
        "array=0-1%2",
        "partition='a b'",
        "gres=gpu:a100:1",
        "time=120",
        "requeue",
        "signal=USR2@120",
    ):
        assert f"#SBATCH --{line}\n" in sent
    assert "2 runs are in Slurm's queue already" in cli(*command).err
    assert [run["state"] for run in cli("status", "suite.yaml", "--json").json] == ["queued", "running"]
    (mock_slurm / "down").touch()
    assert "queue cannot be read" in cli(*command, status=2).err
    assert len((mock_slurm / "jobs").read_text().splitlines()) == 1


@pytest.mark.slow
def test_a_real_slurm_requeues_jobs_and_gives_the_local_table(project, tmp_path_factory, monkeypatch):
    assert shutil.which("slurmctld"), __doc__
    edit("net.py", "self.body(images)", NOISY_BODY)
    edit("net.py", "boxes, logits = self(images)", CRAWL)
    edit("suite.yaml", ", fps]", "]")
    edit("suite.yaml", "epochs: 3", "epochs: 30")
    write("slurm.yaml", "partition: main\ngpus: 0\ncpus: 1\nmemory_gb: 1\ntime: 30\n")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # weights are equal bit for bit at equal thread counts
    run = [sys.executable, "-m", "uavbench", "run", "suite.yaml"]
    local = subprocess.check_output([*run, "--results", "local"], text=True)
    run += ["--executor", "slurm", "--slurm", "slurm.yaml"]

    with private_cluster(tmp_path_factory.mktemp("slurm")) as inside:

        def say(*command):
            done = subprocess.run([*inside, *command], capture_output=True, text=True, check=False)
            return done.returncode, done.stdout + done.stderr

        assert "Slurm refused the jobs" in say(*run, "--partition", "absent")[1]
        Path("hold").touch()
        with subprocess.Popen([*inside, *run], stdout=subprocess.PIPE, text=True) as waiting:
            until(lambda: len(list(Path().glob("reached-*"))) == 2, 120)
            assert "2 runs are in Slurm's queue already" in say(*run, "--no-wait")[1]
            first, second = sorted(say("squeue", "-h", "-r", "-o", "%i")[1].split())
            assert say("scontrol", "requeue", first)[0] == 0  # as pre-emption does
            assert say("scancel", "--signal", "USR2", second)[0] == 0  # as before the time limit
            until(lambda: say("squeue", "-h", "-r", "-o", "%T")[1].split() == ["PENDING"] * 2)
            Path("hold").unlink()
            for job in (first, second):  # or they would wait two minutes
                say("scontrol", "update", f"JobId={job}", "StartTime=now")
            table = waiting.communicate(timeout=400)[0]
        assert (waiting.returncode, table) == (0, local)
        assert outcomes() == outcomes("local")
        logs = [path.read_text() for path in Path("results/slurm").rglob("*_log.out")]
        assert [log.count("resuming after epoch") for log in logs] == [1, 1]
        assert "Submitted" not in say(*run)[1]

        Path("fatal").touch()
        status, printed = say(*run, "--seed", "1")
        assert (status, "died, as when memory runs out" in printed) == (1, True)
