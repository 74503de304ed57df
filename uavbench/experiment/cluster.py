"""Slurm's settings, and which runs are in its queue. Needs no submitit."""

import getpass
import json
import re
import subprocess
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from uavbench.config.schema import Settings
from uavbench.errors import InputError
from uavbench.store.layout import slurm_folder
from uavbench.util.yamlfile import YamlFile, checking_option, typed

RUNS_FILE = "runs.json"  # an array's keys, in the order of its tasks
_OUR_OPTIONS = ("job_name", "array", "output", "error", "signal", "ntasks", "nodes")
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
    return {key: True if value is None else value for key, value in options.items() if value is not False}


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

    @classmethod
    def of(cls, file: Path | None, options: dict[str, object]) -> "Slurm":
        """Read the `--slurm` file, and apply the command line's options to it."""
        written = YamlFile(file).parse(cls).changed() if file else {}
        with checking_option("option"):
            return cls.model_validate(written | options)


def queued(results: Path) -> dict[str, str]:
    """Ask Slurm for the state of each run that it has a job for. The result is by the runs' keys."""
    arrays = {path.parent.name: path for path in slurm_folder(results).glob(f"*/{RUNS_FILE}")}
    if not arrays:
        return {}
    command = [
        "squeue",
        "--noheader",
        "--array",
        "--all",
        "--user",
        getpass.getuser(),
        "--format",
        "%K %T %j",
    ]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    except FileNotFoundError:  # the folder was copied from a cluster
        return {}
    if listed.returncode:
        raise InputError(
            f"Slurm's queue cannot be read, so it is not known what runs: {listed.stderr.strip()}"
        )
    tasks = [line.split(maxsplit=2) for line in listed.stdout.splitlines()]
    tasks = [task for task in tasks if task[-1] in arrays]
    keys = {name: json.loads(arrays[name].read_bytes()) for name in {task[-1] for task in tasks}}
    return {keys[name][int(index) if index.isdecimal() else 0]: state for index, state, name in tasks}
