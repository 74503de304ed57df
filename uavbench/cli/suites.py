"""`run` and `report`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uavbench.cli.options import (
    DEFAULT_RESULTS,
    Device,
    JobBackend,
    Overrides,
    Results,
    Seeds,
    SuiteName,
    Tables,
    open_grid,
)
from uavbench.progress import say

if TYPE_CHECKING:
    from uavbench.grid import Grid
    from uavbench.runner.execute import Runner


class Format(StrEnum):
    markdown = "markdown"


def run(
    suite: SuiteName,
    tables: Tables = None,
    seeds: Seeds = None,
    overrides: Overrides = None,
    device: Device = "auto",
    results: Results = DEFAULT_RESULTS,
    workers: Annotated[
        int | None,
        typer.Option(min=0, max=256, help="Loader processes: 0 on CPU, up to 8 on a GPU. Changes no result."),
    ] = None,
    cache_gib: Annotated[
        float | None,
        typer.Option(
            min=0, max=4096, help="For decoded training images. Default: 6, or a quarter of memory."
        ),
    ] = None,
    compiled: Annotated[bool, typer.Option("--compile", help="Train under torch.compile.")] = False,
    backend: JobBackend = "auto",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would run and what is done.")] = False,
    submission: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write each run's detections as VisDrone text files."),
    ] = None,
) -> None:
    """Train, score and profile whatever is not done yet, then write and print the tables."""
    grid = open_grid(suite, results, tables, seeds, overrides)

    from uavbench.engine.devices import choose_device
    from uavbench.memory import reuse_freed_memory
    from uavbench.runner.evaluate import write_submissions
    from uavbench.runner.execute import Runner
    from uavbench.runner.options import Options

    runner = Runner(grid, choose_device(device), Options(workers, cache_gib, compiled, backend))
    if dry_run:
        _show_plan(runner)
        return
    reuse_freed_memory()
    problems = runner.run()
    _write_and_show(grid, None)
    if submission:
        write_submissions(grid, submission)
    if problems:
        say("\n".join(problems), "red")
        raise typer.Exit(1)


def report(
    suite: SuiteName,
    tables: Tables = None,
    seeds: Seeds = None,
    overrides: Overrides = None,
    results: Results = DEFAULT_RESULTS,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RESULTS/tables/SUITE.")] = None,
    _format: Annotated[Format, typer.Option("--format", help="Of the files written.")] = Format.markdown,
) -> None:
    """Write and print a suite's tables from stored records alone."""
    _write_and_show(open_grid(suite, results, tables, seeds, overrides), out)


def _write_and_show(grid: "Grid", out: Path | None) -> None:
    from uavbench.report.terminal import show
    from uavbench.report.write import write_tables

    for path, table in write_tables(grid, out).items():
        show(table)
        say(f"Wrote {path}")


def _show_plan(runner: "Runner") -> None:
    from uavbench.data.download import can_download
    from uavbench.report.table import Row, Table
    from uavbench.report.terminal import show
    from uavbench.runner.preflight import obstacles, unprepared

    rows, pending = [], []
    for item in runner.grid.runs():
        state, left = runner.grid.state(item), runner.steps_left(item)
        seed = "" if item.settings.seed is None else str(item.settings.seed)
        status = f"{state.status}: {state.reason}" if state.reason else state.status
        rows.append(
            Row(
                [
                    item.variant.name,
                    item.card.name,
                    seed,
                    item.store.key,
                    status,
                    ", ".join(left) or "nothing",
                ]
            )
        )
        pending += [item] * bool(left)
    notes = [
        f"{len(pending)} of {len(rows)} runs have work left.",
        *obstacles(runner.grid, runner.pending(), runner.predicting()),
    ]
    notes += [
        f"{card.title} will be downloaded."
        for card in unprepared(runner.grid, runner.pending())
        if can_download(card)
    ]
    headers = ["Variant", "Dataset", "Seed", "Key", "State", "To do"]
    show(Table(f"Plan for {runner.grid.suite.name}", headers, rows, len(headers), notes))
