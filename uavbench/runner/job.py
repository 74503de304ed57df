"""What the process of a run does.

The command passes these functions to that process, so they import torch only when they are called.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from uavbench.config.schema import Precision
from uavbench.experiment.grid import Grid, Run
from uavbench.experiment.plan import Work, work_left
from uavbench.experiment.profile_plan import Machine, speed_tables, wanted_backends
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner.options import Options
from uavbench.store.locks import CPU, alone_on, using
from uavbench.store.profile_records import Profiled

if TYPE_CHECKING:
    import torch


def check(grid: Grid, devices: Sequence[str], backend: str, pending: list[Work], *, downloads: bool) -> None:
    """Raise `InputError` for a device, a dataset or a model that would fail later."""
    from uavbench.runner import preflight

    precisions = {
        grid.suite.evaluation.precision,
        *(run.evaluation.precision for w in pending for run in w.unscored),
    }
    for precision in sorted(precisions):
        preflight.check_devices(devices, backend, precision)
    preflight.check_inputs(grid, pending, devices, downloads=downloads)


def download_pretrained(name: str) -> None:
    """Store published weights, such as `coco:yolov13n`."""
    from uavbench.models import pretrained

    pretrained.obtain(name)


def train_and_score(grid: Grid, run: Run, device: str, options: Options, position: str = "") -> bool:
    """Train and score the run, as far as that is left to do. Returns False if another command has it."""
    from uavbench.engine.devices import device_name, use_device
    from uavbench.runner import steps

    with _holding(run) as is_ours:
        if is_ours:
            where = use_device(device)
            with using(device_name(where)):
                steps.train_and_score(grid, run, where, options, position)
    return is_ours


def profile(grid: Grid, run: Run, device: str) -> bool:
    """Count the run, and time it alone if a table shows its speed. Returns as `train_and_score` does."""
    with _holding(run) as is_ours:
        if is_ours and speed_tables(grid, run):
            time_if_due(grid, device, [run])
        elif is_ours and work_left(Snapshot(grid), run).steps == ["profile"]:
            with using(CPU):
                count(grid, [run])
    return is_ours


def count(grid: Grid, runs: Sequence[Run]) -> list[list[Profiled]]:
    """Count the runs' parameters and GFLOPs, and store them."""
    from uavbench.engine.devices import use_device
    from uavbench.runner.profile import profile_runs

    return profile_runs(Snapshot(grid, runs), runs, use_device(CPU), [[] for _ in runs])


def time_if_due(grid: Grid, device: str, runs: Sequence[Run]) -> None:
    """Time the runs in one sitting, unless none needs it: another command may just have done so."""
    with _device_to_ourselves(grid, device) as (where, machine):
        snapshot = Snapshot(grid, runs)
        if not any(work_left(snapshot, run, machine).steps == ["profile"] for run in runs):
            return
        for run in runs:
            with suppress(filelock.Timeout), run.store.lock().acquire(blocking=False):
                run.store.tidy()
        _time(snapshot, runs, where, machine)


def time_together(
    grid: Grid, device: str, backend: str | None, images: Path | None, runs: Sequence[Run]
) -> list[list[Profiled]]:
    """Count runs of one dataset, time them in one sitting, and store the results."""
    with _device_to_ourselves(grid, device) as (where, machine):
        return _time(Snapshot(grid, runs), runs, where, machine, backend, images)


@contextmanager
def _device_to_ourselves(grid: Grid, device: str) -> Iterator[tuple["torch.device", Machine]]:
    """Wait until no other run uses the device, and keep them off it in the block."""
    from uavbench.engine.devices import device_name, use_device

    where, machine = use_device(device), describe(device, grid.suite.evaluation.precision)
    with alone_on(device_name(where)):
        yield where, machine


def _time(
    snapshot: Snapshot,
    runs: Sequence[Run],
    device: "torch.device",
    machine: Machine,
    backend: str | None = None,
    images: Path | None = None,
) -> list[list[Profiled]]:
    from uavbench.runner.profile import profile_runs

    backends = [wanted_backends(snapshot.grid, run, machine, backend) for run in runs]
    return profile_runs(snapshot, runs, device, backends, images)


@contextmanager
def _holding(run: Run) -> Iterator[bool]:
    """Hold the run's lock in the block, if it can be had."""
    with ExitStack() as held:
        try:
            held.enter_context(run.store.lock().acquire(timeout=0.5))  # `status` takes it for an instant
        except filelock.Timeout:
            yield False
        else:
            run.store.tidy()
            yield True


def describe(name: str, precision: Precision) -> Machine:
    """Say what the device offers."""
    from uavbench.engine import backends
    from uavbench.engine.devices import choose_device, environment

    device = choose_device(name)
    return Machine(
        identity=environment(device).machine(),
        backends=backends.available(device, precision),
        candidates=backends.candidates(device, precision),
        runtimes=backends.runtimes_for(device),
    )
