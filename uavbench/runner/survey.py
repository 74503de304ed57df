"""What `run --dry-run` lists."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from uavbench.experiment.grid import Grid
from uavbench.experiment.plan import Work, work_left
from uavbench.runner.isolation import clean_start, elsewhere
from uavbench.util.processes import die_with_parent


def survey(grid: Grid, device: str | None) -> list[Work]:
    """Every run's work. Another process asks the device meanwhile, since that means importing torch."""
    runs = grid.runs()
    if not device or not any(run.store.folder.is_dir() for run in runs):
        return [work_left(grid, run) for run in runs]
    with (
        clean_start(),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), die_with_parent) as other,
    ):
        asked = other.submit(elsewhere("runner.machine:describe", device, grid.suite.evaluation.precision))
        states = [grid.state(run) for run in runs]
        return [work_left(grid, run, asked.result(), state) for run, state in zip(runs, states, strict=True)]
