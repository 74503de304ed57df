"""Running a suite, and reading its results as data frames."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from uavbench.config.extras import require_library
from uavbench.config.schema import known_device
from uavbench.errors import InputError, raise_faults, unknown
from uavbench.experiment.cluster import Slurm
from uavbench.experiment.grid import Grid
from uavbench.experiment.opening import grid_for_report, open_grid, reopened
from uavbench.experiment.plan import work_left
from uavbench.experiment.snapshot import Snapshot
from uavbench.runner import job
from uavbench.runner.failures import Failure
from uavbench.runner.isolation import outcome_of
from uavbench.runner.local import Runner, SuiteOutcome
from uavbench.runner.options import Options
from uavbench.runner.slurm import SlurmRunner
from uavbench.util import progress

if TYPE_CHECKING:
    from pandas import DataFrame


def run(
    suite: str | Path,
    *,
    results: str | Path = "results",
    tables: Sequence[str] = (),
    variants: Sequence[str] = (),
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
    device: str = "auto",
    max_minutes: float | None = None,
    redo_old: bool = False,
    in_process: bool = False,
    verbose: bool = False,
) -> SuiteOutcome:
    """Train, score and profile what the suite has left, and write its report, as `uavbench run` does.

    `overrides` are those of `--set`, such as "epochs=30". With `in_process`, the work is done in the calling
    process, so that a debugger can stop in it. With `verbose`, the progress is printed.
    Raises `InputError` for bad input. A run that fails or diverges is listed in the summary.
    """
    from uavbench.report.write import write_report  # slow to import, and a dry run needs none of it

    with progress.printing(verbose):
        grid = open_grid(suite, results, tables, seeds, overrides, redo_old=redo_old)
        grid = with_pretrained(grid, variants)
        summary = new_runner(grid, variants, device, Options(in_process=in_process), max_minutes).run()
        write_report(grid_for_report(grid), ["markdown"])
    return summary


def with_pretrained(grid: Grid, variants: Sequence[str]) -> Grid:
    """Download the published weights that are absent, if the named variants still need them."""
    variants = grid.suite.rows_named(variants)
    lacking = [
        (name, run)
        for (variant, _), cell in grid.cells.items()
        if variant in variants or not variants
        for run in cell
        if (name := grid.absent_weights(run))
    ]
    snapshot = Snapshot(grid, [run for _, run in lacking])
    # Once a run is trained, its own file holds its backbone.
    names = {
        name
        for name, run in lacking
        if ("train" if run.variant.pretrained_backbone else "score") in work_left(snapshot, run).steps
    }
    for name in sorted(names):
        outcome, _ = outcome_of(partial(job.download_pretrained, name), lambda: None)
        if isinstance(outcome, Failure):
            raise outcome.as_error(f"The download of {name}")
    return reopened(grid) if names else grid


def new_runner(
    grid: Grid,
    variants: Sequence[str],
    device: str,
    options: Options,
    max_minutes: float | None,
    slurm: Slurm | None = None,
    *,
    waits: bool = True,
) -> Runner:
    """Make the runner for the named variants, or else for all. `device` may name several, with commas."""
    devices = [known_device(name.strip()) for name in device.split(",")]
    if options.in_process and len(devices) > 1:
        raise InputError("--in-process does one run at a time, so it takes one device")
    if folder := options.tensorboard:
        require_library("tensorboard")
        if folder.exists() and not folder.is_dir():
            raise InputError(f"--tensorboard {folder}: not a folder")
        options = replace(options, tensorboard=folder.resolve())  # a job may start in another folder
    if variants := grid.suite.rows_named(variants):
        shown = dict.fromkeys(variant for variant, _ in grid.cells)
        raise_faults(
            [f"--variant: {unknown('variant', name, shown)}" for name in variants if name not in shown]
        )
        grid = grid.only(run for (name, _), cell in grid.cells.items() if name in variants for run in cell)
    if slurm:
        return SlurmRunner(grid, slurm, options, max_minutes, waits=waits)
    return Runner(grid, devices, options, max_minutes)


def table(
    suite: str | Path,
    name: str | None = None,
    *,
    results: str | Path = "results",
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
) -> "DataFrame":
    """Return one of a suite's tables with the columns of its CSV file. A suite's only table needs no name.

    A cell without a figure is NaN. The frame's `attrs` hold the table's "caption" and its "notes".
    """
    from pandas import DataFrame, to_numeric

    from uavbench.report.measurements import Measurements
    from uavbench.report.write import build_table

    grid = open_grid(suite, results, [name] if name else (), seeds, overrides, only_to_read=True)
    if len(grid.suite.tables) > 1:
        raise InputError(f"{suite} has several tables; name one of {', '.join(grid.suite.tables)}")
    ((name, spec),) = grid.suite.tables.items()
    measured = Measurements(Snapshot(grid), spec)
    built = build_table(measured, name)
    frame = DataFrame(built.data)
    if spec.kind not in ("dataset", "settings"):
        for column in filter(measured.column, frame.columns):  # it may hold words such as "stale"
            frame[column] = to_numeric(frame[column], errors="coerce").astype(float)
    frame.attrs = {"caption": built.caption, "notes": built.notes}
    return frame


def history(
    suite: str | Path,
    *,
    results: str | Path = "results",
    seeds: Sequence[int] = (),
    overrides: Sequence[str] = (),
) -> "DataFrame":
    """Return a row for each run and epoch, with its losses and its validation scores in percent.

    Runs that are still training are included, and stale runs are not.
    """
    from pandas import DataFrame

    grid = open_grid(suite, results, (), seeds, overrides, only_to_read=True)
    snapshot, rows = Snapshot(grid), []
    for run in itertools.chain(*grid.cells.values()):
        record = run.store.record() if snapshot.state(run).record else None
        for epoch in record.history if record else []:
            rows.append(
                {"variant": run.variant.name, "dataset": run.card.name, "seed": run.settings.seed}
                | epoch.model_dump(exclude={"losses"})
                | {"loss": sum(epoch.losses.values())}
                | {f"{term}_loss": value for term, value in epoch.losses.items()}
            )
    columns_if_empty = ["variant", "dataset", "seed", "epoch", "val_ap", "val_ap50"]
    frame = DataFrame(rows) if rows else DataFrame(columns=columns_if_empty)
    frame[["val_ap", "val_ap50"]] = 100 * frame[["val_ap", "val_ap50"]].astype(float)
    return frame
