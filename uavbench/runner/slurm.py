"""Carry out what a suite still needs as a Slurm job array, with one task for each run."""

import math
import shlex
import shutil
import signal
import sys
import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from uavbench.config.catalog import missing_library
from uavbench.errors import InputError
from uavbench.experiment.cluster import (
    Slurm,
    announce_array,
    clusters_option,
    granted_memory,
    max_array_size,
    queued,
)
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import Work, work_left
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner import job
from uavbench.runner.failures import Failure, attempt
from uavbench.runner.isolation import KEPT_OUTPUT
from uavbench.runner.local import Runner
from uavbench.runner.options import Options
from uavbench.store.layout import slurm_folder
from uavbench.util import stopping
from uavbench.util.processes import reuse_freed_memory
from uavbench.util.progress import printing, say

MAX_TIME_OUTS = 1000
POLL_SECONDS = (1, 30)  # at first, and at most


@dataclass(frozen=True)
class Task:
    """What one element of the array does. It is the run's own process."""

    grid: Grid
    run: Run
    device: str
    options: Options

    def __call__(self) -> None:
        reuse_freed_memory()
        # Slurm sends SIGUSR2 shortly before the time limit, and SIGTERM to cancel, pre-empt or requeue.
        with printing(), stopping.on(signal.SIGTERM, signal.SIGUSR2):
            failure = attempt(self._work)
        if signal.SIGUSR2 in stopping.received:
            signal.raise_signal(signal.SIGUSR2)  # now for submitit, which requeues the job
        if failure:
            line = failure.record(self.run) if failure.kind in ("crash", "bad input") else failure.message
            raise RuntimeError(line)

    def checkpoint(self) -> Any:
        """What submitit requeues: the same task, which finds its checkpoint by itself."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _work(self) -> None:
        from uavbench.data.training_set import default_cache_bytes  # only the job needs OpenCV

        options = self.options
        if options.cache_gib is None:  # the node's memory is not the job's
            options = replace(options, cache_gib=default_cache_bytes(memory=granted_memory()) / 2**30)
        while not job.train_and_score(self.grid, self.run, self.device, options):
            time.sleep(1)
        while not job.profile(self.grid, self.run, self.device):
            time.sleep(1)


class SlurmRunner(Runner):
    """Makes the checks here, and hands the runs to Slurm."""

    times_here = False

    def __init__(
        self, grid: Grid, slurm: Slurm, options: Options, minutes: float | None, *, waits: bool
    ) -> None:
        super().__init__(grid, ["cpu"], options, minutes)  # the checks run here, where there may be no GPU
        self.slurm, self.waits, self.backend_to_check = slurm, waits, "auto"
        self._logs: dict[str, tuple[Path, str]] = {}  # by key: the array's folder, and the job's number

    def prepare(self) -> list[Work]:
        if message := missing_library("submitit"):
            raise InputError(message)
        if not all(map(shutil.which, ("sbatch", "scontrol", "squeue", "srun"))):
            raise InputError(
                "--executor slurm: Slurm's sbatch, scontrol, squeue and srun are not on the PATH"
            )
        return super().prepare()

    def carry_out(self, works: list[Work]) -> None:
        folder = slurm_folder(self.grid.results)
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"), stopping.deferred():
            in_queue = queued(self.grid.results)
            snapshot = Snapshot(self.grid)
            # Looked at again, since a job may have ended during the checks.
            runs = [
                w.run for w in works if w.run.store.key not in in_queue and work_left(snapshot, w.run).steps
            ]
            if held := sum(work.run.store.key in in_queue for work in works):
                say(f"{held} runs are in Slurm's queue already")
            arrays = math.ceil(len(runs) / max_array_size(self.slurm.clusters()))
            for first in range(arrays):  # dealt out in turn, so that the early runs still start first
                self._submit(runs[first::arrays], folder, max(1, self.slurm.max_parallel // arrays))
        if self.waits and works:
            say("Waiting for the jobs. Ctrl-C leaves them running, and `uavbench status` shows them.")
            self._wait({work.run.store.key: work.run for work in works})

    def conclude(self) -> None:
        if self.waits:
            super().conclude()

    def _submit(self, runs: list[Run], parent: Path, max_parallel: int) -> None:
        import submitit

        slurm, name = self.slurm, f"uavbench-{uuid.uuid4().hex[:8]}"
        # Before the submission and under the job's name, so that no job can exist that we do not know of.
        announce_array(parent / name, [run.store.key for run in runs], slurm.clusters())
        python = f"{shlex.quote(sys.executable)} -P"  # without the working directory on the import path
        executor = submitit.SlurmExecutor(parent / name, MAX_TIME_OUTS, python=python)
        asked = slurm.sbatch_options()
        cpus = {key: asked[key] for key in ("cpus_per_task", "cpus_per_gpu") if key in asked}
        executor.update_parameters(
            job_name=name,
            time=slurm.time,
            setup=slurm.setup,
            wckey=None,  # submitit's own is refused by sites that check these
            array_parallelism=max_parallel,
            signal_delay_s=min(120, 10 * slurm.time),
            stderr_to_stdout=True,
            # Some versions of srun do not inherit the number of CPUs.
            srun_args=[f"--{key.replace('_', '-')}={value}" for key, value in cpus.items()],
            additional_parameters=asked,
        )
        device = "cpu" if slurm.gpus == "0" else "cuda"
        try:
            jobs = executor.submit_array(
                [Task(self.grid.only([run]), run, device, self.options) for run in runs]
            )
        except submitit.core.utils.FailedJobError as error:
            shutil.rmtree(parent / name)
            raise InputError(f"Slurm refused the jobs: {error}") from error
        self._logs |= {
            run.store.key: (parent / name, task.job_id) for run, task in zip(runs, jobs, strict=True)
        }
        number = jobs[0].job_id.partition("_")[0]
        say(f"Submitted {len(runs)} runs as job {number}, with logs in {parent / name}")
        cancel = ["scancel", *clusters_option(",".join(slurm.clusters())), f"--name={name}"]
        say(f"To stop them: {shlex.join(cancel)}")

    def _wait(self, runs: dict[str, Run]) -> None:
        started = time.monotonic()
        while runs:
            self.check_time()
            time.sleep(min(POLL_SECONDS[0] + (time.monotonic() - started) / 20, POLL_SECONDS[1]))
            try:
                in_queue = queued(self.grid.results)
            except InputError as error:  # controllers restart, and the jobs go on meanwhile
                say(str(error), "yellow")
                continue
            snapshot = Snapshot(self.grid)
            for run in [runs.pop(key) for key in list(runs) if key not in in_queue]:
                self._ended(work_left(snapshot, run))

    def _ended(self, work: Work) -> None:
        run = work.run
        say(f"{run.title}: {work.state.status}")
        if work.steps and run.store.key in self._logs:
            folder, number = self._logs[run.store.key]
            log = folder / f"{number}_0_log.out"
            # A task that ends by itself, or is cancelled, leaves a result. One that was killed does not.
            if log.is_file() and not (folder / f"{number}_0_result.pkl").is_file():
                text = log.read_bytes()[-KEPT_OUTPUT:].decode(errors="replace")
                self.note(run, Failure(f"Slurm's job {number} died, as when memory runs out", log=text))
            elif work.state.status == "done":
                self.summary.problems[run.store.key] = f"{run.title} was not profiled (see {log})"
