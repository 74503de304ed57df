"""Slurm's settings, and which runs are in its queue. Needs no submitit."""

import getpass
import json
import os
import re
import subprocess
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from uavbench.config.schema import Settings
from uavbench.errors import InputError
from uavbench.store.layout import slurm_folder
from uavbench.util.files import write_text
from uavbench.util.yamlfile import YamlFile, checking_option, typed

DEFAULT_MAX_ARRAY = 1001  # Slurm's own MaxArraySize
_RUNS_FILE = "runs.json"  # an array's keys, in the order of its tasks
_CLUSTERS_FILE = "clusters.txt"  # where the array went, unless that was the local cluster
_OUR_OPTIONS = ("job_name", "array", "output", "error", "signal", "ntasks", "nodes")
# For each setting, the option that it becomes, and the others that sbatch will not take beside that one.
_ALTERNATIVES = {
    "gpus": ("gres", ("gpus", "gpus_per_node", "gpus_per_socket", "gpus_per_task")),
    "cpus": ("cpus_per_task", ("cpus_per_gpu",)),
    "memory_gb": ("mem", ("mem_per_cpu", "mem_per_gpu")),
}
Word = Annotated[str, Field(pattern=r"^[^\n\r]+$")]


def _minutes(given: object) -> int:
    """As for sbatch: MINUTES, MINUTES:SECONDS, HOURS:MINUTES:SECONDS or DAYS-HOURS[:MINUTES[:SECONDS]]."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,2}){0,2})", str(given))
    if not match:
        raise ValueError("should be minutes, HOURS:MINUTES:SECONDS or DAYS-HOURS")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = 86_400 * int(match[1] or 0) + sum(part * unit for part, unit in zip(parts, units, strict=False))
    if seconds < 180:
        raise ValueError("should be 3 minutes or more; two numbers, as in 12:00, are minutes and seconds")
    return -(-seconds // 60)


def _one_gpu_or_none(given: str) -> str:
    if not re.fullmatch(r"0|([\w.+-]+:)?1", given):
        raise ValueError(
            "a run uses one GPU, so this should be 1, TYPE:1 or 0. max_parallel says how many run at once"
        )
    return given


def _sbatch_options(given: dict[str, Any]) -> dict[str, Any]:
    options = {key.lstrip("-").replace("-", "_"): typed(value) for key, value in given.items()}
    for key, value in options.items():
        if key in _OUR_OPTIONS:
            raise ValueError(f"{key} is set by uavbench, which finds and requeues its jobs by it")
        if not re.fullmatch(r"[a-z][a-z_]+", key) or isinstance(value, list | dict) or "\n" in str(value):
            raise ValueError(f"{key} should be the long name of an option, with one value")
    return {key: True if value is None else value for key, value in options.items()}


class Slurm(Settings):
    """The settings of a suite's Slurm jobs."""

    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    constraint: Word | None = None
    gpus: Annotated[str, AfterValidator(_one_gpu_or_none)] = "1"
    time: Annotated[int, BeforeValidator(_minutes)] = 24 * 60
    cpus: int = Field(default=8, ge=1, le=4096)
    memory_gb: float = Field(default=32, gt=0)
    max_parallel: int = Field(default=256, ge=1)
    setup: list[str] = []  # shell lines before the job, such as `module load`
    sbatch: Annotated[dict[str, Any], AfterValidator(_sbatch_options)] = {}

    @model_validator(mode="after")
    def _settings_have_an_effect(self) -> Self:
        for setting, (_, others) in _ALTERNATIVES.items():
            if setting in self.changed() and (other := self._first_given(others)):
                raise ValueError(f"{setting} has no effect beside {other} under sbatch; remove one")
        return self

    @classmethod
    def of(cls, file: Path | None, options: dict[str, object]) -> "Slurm":
        """Read the `--slurm` file, and apply the command line's options to it."""
        written = YamlFile(file).parse(cls).changed() if file else {}
        with checking_option("option"):
            return cls.model_validate(written | options)

    def sbatch_options(self) -> dict[str, Any]:
        """List what the jobs ask for. An option under `sbatch` replaces ours, and `false` leaves one out."""
        options = self.model_dump(include={"partition", "account", "qos", "constraint"}) | {
            "gres": None if self.gpus == "0" else f"gpu:{self.gpus}",
            "cpus_per_task": self.cpus,
            "mem": f"{round(self.memory_gb * 1024)}MB",
            "requeue": True,
        }
        for ours, others in _ALTERNATIVES.values():
            if self._first_given(others):
                del options[ours]
        options |= self.sbatch
        return {key: value for key, value in options.items() if value is not None and value is not False}

    def clusters(self) -> list[str]:
        """Name the clusters that sbatch may send the jobs to. None are named for the local one."""
        # The environment overrides a script's options.
        named = [os.environ[key] for key in ("SBATCH_CLUSTERS", "SLURM_CLUSTERS") if os.environ.get(key)]
        if not named and (option := self._first_given(("clusters", "cluster"))):
            named = [str(self.sbatch[option])]
        return sorted({name for names in named for name in names.split(",")})

    def _first_given(self, options: tuple[str, ...]) -> str | None:
        return next((option for option in options if self.sbatch.get(option, False) is not False), None)


def max_array_size(clusters: list[str]) -> int:
    """Ask Slurm how many tasks an array may have. With several clusters, the smallest limit holds."""
    limits = []
    for cluster in clusters or [""]:  # scontrol asks one at a time
        config = _ask(["scontrol", *clusters_option(cluster), "show", "config"]).stdout
        limits += re.findall(r"(?:^MaxArraySize *= *|\bmax_array_tasks=)([0-9]+)", config, re.MULTILINE)
    return max(1, min(map(int, limits), default=DEFAULT_MAX_ARRAY))  # a site without arrays says 0


def granted_memory() -> int | None:
    """Inside a job, give the bytes of memory that Slurm has granted it, if Slurm says."""
    per_node, per_gpu, per_cpu = (
        int(os.environ.get(f"SLURM_MEM_PER_{x}", 0)) for x in ("NODE", "GPU", "CPU")
    )
    mebibytes = per_node or per_gpu or per_cpu * int(os.environ.get("SLURM_CPUS_ON_NODE", 1))
    return mebibytes * 2**20 or None


def clusters_option(clusters: str) -> list[str]:
    """Give the words that send one of Slurm's commands to these clusters, which commas separate."""
    return [f"--clusters={clusters}"] if clusters else []


def announce_array(folder: Path, keys: list[str], clusters: list[str]) -> None:
    """Store what `queued` needs to find an array. The folder has the name of its job."""
    if clusters:
        write_text(folder / _CLUSTERS_FILE, ",".join(clusters))
    write_text(folder / _RUNS_FILE, json.dumps(keys))


def queued(results: Path) -> dict[str, str]:
    """Ask Slurm for the state of each run that it has a job for. The result is by the runs' keys."""
    by_clusters: dict[str, dict[str, Path]] = {}
    for path in slurm_folder(results).glob(f"*/{_RUNS_FILE}"):
        named = path.with_name(_CLUSTERS_FILE)
        by_clusters.setdefault(named.read_text() if named.is_file() else "", {})[path.parent.name] = path
    states: dict[str, str] = {}
    for clusters, arrays in by_clusters.items():
        states |= _queued_on(clusters, arrays)
    return states


def _queued_on(clusters: str, arrays: dict[str, Path]) -> dict[str, str]:
    command = ["squeue", *clusters_option(clusters), "--noheader", "--array", "--all", "--format=%K %T %j"]
    try:
        listed = _ask([*command, "--user", getpass.getuser()])
    except FileNotFoundError:  # the folder was copied from a cluster
        return {}
    if listed.returncode:
        raise InputError(
            f"Slurm's queue cannot be read, so it is not known what runs: {listed.stderr.strip()}\n"
            f"If the jobs have ended, and their cluster cannot be reached from here, delete their folders, "
            f"such as {next(iter(arrays.values())).parent}"
        )
    tasks = [line.split(maxsplit=2) for line in listed.stdout.splitlines()]
    tasks = [task for task in tasks if len(task) == 3 and task[2] in arrays]  # each cluster has a heading
    keys = {name: json.loads(arrays[name].read_bytes()) for name in {task[2] for task in tasks}}
    return {keys[name][int(index) if index.isdecimal() else 0]: state for index, state, name in tasks}


def _ask(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Run a command without the user's own defaults, such as SQUEUE_PARTITION, which would hide jobs."""
    plain = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
    return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, env=plain)
