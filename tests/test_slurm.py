"""`--executor slurm`. The slow test needs root, and Debian's slurmctld, slurmd, slurm-client and munge."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import NOISY_BODY, edit, outcomes, until, write
from slurm_cluster import private_cluster

from uavbench.experiment.cluster import Slurm, granted_memory
from uavbench.runner import slurm
from uavbench.runner.options import Options
from uavbench.util import progress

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
    assert settings.sbatch_options()["exclusive"] is True
    assert "no_kill" not in settings.sbatch_options()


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


# They keep each cluster's scripts in a folder of its own. The jobs wait for ever.
MOCKS = {
    "sbatch": """
        cluster=${SBATCH_CLUSTERS:-$(sed -n 's/.*--clusters=//p' $1)}; cluster=${cluster:-home}
        name=$(sed -n 's/.*--job-name=//p' $1)
        mkdir -p sent/$cluster; cp $1 sent/$cluster/$name; echo job 7""",
    "squeue": """
        [ -e down ] && exit 1
        [ -n "$SQUEUE_PARTITION" ] && exit 0
        case $1 in --clusters=*) cluster=${1#*=}; echo "CLUSTER: $cluster"; echo;; *) cluster=home;; esac
        for name in $(ls sent/$cluster); do
            last=$(sed -n 's/.*--array=0-\\([0-9]*\\).*/\\1/p' sent/$cluster/$name)
            [ -z "$last" ] && echo N/A PENDING $name && continue
            echo 0 PENDING $name
            for index in $(seq $last); do echo $index RUNNING $name; done
        done""",
    "scontrol": "case $1 in --clusters=*) cat ${1#*=}.conf;; *) cat home.conf;; esac",
    "srun": "",
}
SUBMIT = ["run", "suite.yaml", "--executor", "slurm", "--no-wait", "--slurm", "slurm.yaml"]


@pytest.fixture
def sent(project, tmp_path, monkeypatch):
    """Gives the scripts that a mock Slurm has got."""
    for name, text in MOCKS.items():
        write(tmp_path / "bin" / name, f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    write("slurm.yaml", "time: 60")
    return lambda cluster="home": [path.read_text() for path in Path("sent", cluster).iterdir()]


@pytest.fixture
def unchecked(monkeypatch):
    """Leaves out the trial of the models, which takes seconds."""
    monkeypatch.setattr("uavbench.runner.local.Runner.check", lambda *_, **__: None)


def test_one_array_is_submitted_however_often_the_command_is_given(cli, sent, monkeypatch):
    cli(*SUBMIT, "--partition", "a b", "--gpus", "a100:1", "--time", "2:00:00")
    for line in (
        "array=0-1%2",
        "partition='a b'",
        "gres=gpu:a100:1",
        "mem=32768MB",
        "cpus-per-task=8",
        "time=120",
        "requeue",
        "signal=USR2@120",
    ):
        assert f"#SBATCH --{line}\n" in sent()[0]
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    assert "2 runs are in Slurm's queue already" in cli(*SUBMIT).err
    assert [run["state"] for run in cli("status", "suite.yaml", "--json").json] == ["queued", "running"]
    Path("down").touch()
    assert "queue cannot be read" in cli(*SUBMIT, status=2).err
    assert len(sent()) == 1


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        ("mem-per-cpu: 4G, gpus: 1", ["--mem-per-cpu=4G", "--gpus=1"], ["--mem=", "--gres", "--wckey"]),
        ("mem-per-gpu: 9G, cpus-per-gpu: 3", ["--mem-per-gpu=9G", "--gres=gpu:1"], ["--mem=", "per-task"]),
        ("gpus-per-node: 1, gres: 'disk:9'", ["--gpus-per-node=1", "--gres=disk:9"], ["gpu:1"]),
        ("mem: false, gres: false", ["--cpus-per-task=8"], ["--mem", "--gres"]),
        ("mem: 0, cpus-per-task: 3", ["--mem=0", "--cpus-per-task=3"], ["--cpus-per-task=8"]),
    ],
)
def test_a_site_can_ask_for_memory_and_gpus_in_its_own_way(cli, sent, unchecked, options, present, absent):
    write("slurm.yaml", f"sbatch: {{{options}}}")
    cli(*SUBMIT)
    assert [text for text in present + absent if text in sent()[0]] == present


@pytest.mark.parametrize(
    "text",
    [
        "memory_gb: 8\nsbatch: {mem-per-cpu: 1G}",
        "gpus: 0\nsbatch: {gpus: 1}",
        "cpus: 2\nsbatch: {cpus-per-gpu: 4}",
    ],
)
def test_a_setting_that_an_option_replaces_is_refused(cli, sent, text):
    write("slurm.yaml", text)
    assert "has no effect beside" in cli(*SUBMIT, status=2).err


@pytest.mark.parametrize(
    ("granted", "mebibytes"),
    [({"NODE": 900}, 900), ({"CPU": 100}, 400), ({"GPU": 700, "CPU": 1}, 700), ({}, None)],
)
def test_a_job_knows_its_own_memory(monkeypatch, granted, mebibytes):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    for unit, amount in granted.items():
        monkeypatch.setenv(f"SLURM_MEM_PER_{unit}", str(amount))
    assert granted_memory() == (mebibytes and mebibytes * 2**20)


def test_a_job_writes_its_progress_to_its_log_and_keeps_to_its_memory(monkeypatch, capsys):
    def train_and_score(grid, run, device, options):
        progress.say(f"A cache of {options.cache_gib} GiB")
        return True

    monkeypatch.setenv("SLURM_MEM_PER_NODE", "2048")
    monkeypatch.setattr(slurm, "reuse_freed_memory", lambda: None)
    monkeypatch.setattr(slurm.job, "train_and_score", train_and_score)
    monkeypatch.setattr(slurm.job, "profile", lambda *_: True)
    slurm.Task(None, None, "cpu", Options())()
    assert "A cache of 0.5 GiB" in capsys.readouterr().err


@pytest.mark.parametrize("by_environment", [False, True])
def test_jobs_on_another_cluster_are_found_there(cli, sent, unchecked, monkeypatch, by_environment):
    if by_environment:
        monkeypatch.setenv("SBATCH_CLUSTERS", "far")
    else:
        write("slurm.yaml", "sbatch: {clusters: far}")
    assert "scancel --clusters=far --name=uavbench-" in cli(*SUBMIT).err
    monkeypatch.delenv("SBATCH_CLUSTERS", raising=False)
    assert "2 runs are in Slurm's queue already" in cli(*SUBMIT).err
    assert [run["state"] for run in cli("status", "suite.yaml", "--json").json] == ["queued", "running"]
    assert len(sent("far")) == 1


@pytest.mark.parametrize(
    ("config", "arrays"),
    [
        ("MaxArraySize            = 6", ["0-5%4"]),
        ("MaxArraySize            = 5", ["0-2%2", "0-2%2"]),
        ("MaxArraySize = 900\nSchedulerParameters = bf_continue,max_array_tasks=2", ["0-1%1"] * 3),
        ("MaxArraySize            = 0", []),
    ],
)
def test_arrays_keep_to_the_clusters_limit(cli, sent, unchecked, config, arrays):
    write("far.conf", config)
    write("slurm.yaml", "max_parallel: 4\nsbatch: {clusters: far}")
    command = [*SUBMIT, "--seed=0", "--seed=1", "--seed=2"]
    cli(*command)
    assert re.findall(r"--array=(.*)", "".join(sent("far"))) == arrays
    assert "6 runs are in Slurm's queue already" in cli(*command).err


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

        # Four runs do not fit one array here. They ask for memory and a GPU as some sites demand.
        write("site.yaml", "cpus: 1\nsbatch: {mem-per-cpu: 500M, gpus: 1, hold: true}")
        at_site = [*run[:-1], "site.yaml", "--seed", "2", "--seed", "3", "--no-wait"]
        printed = say(*at_site)[1]
        assert printed.count("Submitted 2 runs") == 2, printed
        assert "4 runs are in Slurm's queue already" in say(*at_site)[1]
        for cancel in re.findall(r"To stop them: (.*)", printed):
            assert say(*cancel.split())[0] == 0
        until(lambda: not say("squeue", "-h")[1])
        ask = "from uavbench.experiment.cluster import granted_memory; print(granted_memory() / 2**20)"
        write("ask.py", ask)
        for memory in ("--mem=600", "--mem-per-cpu=300", "--mem-per-gpu=600"):
            job = [
                "--wait",
                "-c2",
                "--gpus=1",
                "--output=granted",
                f"--wrap=srun -c2 {sys.executable} ask.py",
            ]
            assert (say("sbatch", memory, *job)[0], Path("granted").read_text()) == (0, "600.0\n")

        Path("fatal").touch()
        status, printed = say(*run, "--seed", "1")
        assert (status, "died, as when memory runs out" in printed) == (1, True)
