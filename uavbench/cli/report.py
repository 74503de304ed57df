"""`report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from uavbench.cli import options
from uavbench.progress import say

if TYPE_CHECKING:
    from uavbench.grid import Grid


def report(
    suite: options.SuiteName,
    tables: options.Tables = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    results: options.Results = options.DEFAULT_RESULTS,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RESULTS/tables/SUITE.")] = None,
    _format: Annotated[
        Literal["markdown"], typer.Option("--format", help="Of the files written.")
    ] = "markdown",
) -> None:
    """Write and print a suite's tables from stored records alone."""
    write_and_show(options.open_grid(suite, results, tables, seeds, overrides), out)


def write_and_show(grid: "Grid", out: Path | None = None) -> None:
    from uavbench.report.terminal import show
    from uavbench.report.write import write_tables

    for path, table in write_tables(grid, out).items():
        show(table)
        say(f"Wrote {path}")
