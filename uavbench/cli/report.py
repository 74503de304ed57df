"""`report`."""

from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from uavbench.cli import options
from uavbench.util.processes import without_collection
from uavbench.util.progress import say

if TYPE_CHECKING:
    from uavbench.experiment.grid import Grid
    from uavbench.report.look import Look


class Format(StrEnum):
    markdown = "markdown"
    latex = "latex"
    csv = "csv"
    html = "html"


def report(
    suite: options.SuiteName,
    tables: options.Tables = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    results: options.Results = options.DEFAULT_RESULTS,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Default: RESULTS/tables/SUITE.")] = None,
    formats: Annotated[
        list[Format] | None,
        typer.Option("--format", help="Of the files written. Repeatable. Default: markdown."),
    ] = None,
    no_figures: Annotated[bool, typer.Option("--no-figures", help="Write the tables alone.")] = False,
    compact: Annotated[
        bool, typer.Option("--compact", help="Fit tables and figures to one column of a two-column paper.")
    ] = False,
    figure_width: Annotated[
        str | None,
        typer.Option(
            metavar="WIDTH",
            help="column, page, or a length such as 8.4cm. Default: page, or column if compact.",
        ),
    ] = None,
) -> None:
    """Write a suite's tables and figures from stored records alone, and print the tables."""
    from uavbench.experiment.opening import open_grid
    from uavbench.report.look import Look

    formats = formats or [Format.markdown]
    only_csv = set(formats) == {Format.csv}
    if no_figures or only_csv:
        options.refuse("where no figure is drawn", figure_width=figure_width)
    look = Look.of(is_compact=compact, figure_width=figure_width)
    grid = open_grid(suite, results, tables, seeds, overrides)
    write_and_show(grid, formats, out, figures=not (no_figures or only_csv), look=look)


@without_collection()
def write_and_show(
    grid: "Grid",
    formats: Sequence[str] = ("markdown",),
    out: Path | None = None,
    *,
    figures: bool = True,
    look: "Look | None" = None,
) -> None:
    """Write a suite's report, print its tables and name its files."""
    from uavbench.report.formats.terminal import show
    from uavbench.report.look import DEFAULT_LOOK
    from uavbench.report.write import write_report

    tables, paths = write_report(grid, formats, out, figures=figures, look=look or DEFAULT_LOOK)
    for table in tables:
        show(table)
    for path in paths:
        say(f"Wrote {path}")
