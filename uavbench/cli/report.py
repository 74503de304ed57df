"""`report` and `bundle`."""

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
    suite: Annotated[
        str, typer.Argument(metavar="SUITE", help="A built-in suite's name, a YAML file, or a bundle's zip.")
    ],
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
    from uavbench.experiment.bundle import is_bundle, opened_bundle
    from uavbench.experiment.opening import open_grid
    from uavbench.report.look import Look
    from uavbench.store.layout import tables_folder

    formats = formats or [Format.markdown]
    figures = not no_figures and set(formats) != {Format.csv}
    if not figures:
        options.refuse("where no figure is drawn", figure_width=figure_width)
    look = Look.of(is_compact=compact, figure_width=figure_width)
    if is_bundle(suite):
        options.refuse("on a bundle", seed=seeds or None, set=overrides or None)
        with opened_bundle(Path(suite), tables or ()) as grid:
            out = out or tables_folder(results, grid.suite.name + look.folder_suffix)
            write_and_show(grid, formats, out, figures=figures, look=look)
    else:
        grid = open_grid(suite, results, tables, seeds, overrides, only_to_read=True)
        write_and_show(grid, formats, out, figures=figures, look=look)


def bundle(
    suite: options.SuiteName,
    out: Annotated[Path, typer.Option(metavar="FILE.zip", help="The zip to write.")],
    tables: options.Tables = None,
    seeds: options.Seeds = None,
    overrides: options.Overrides = None,
    results: options.Results = options.DEFAULT_RESULTS,
) -> None:
    """Write one zip from which `report` rebuilds a suite's tables, with no data, weights or GPU."""
    from uavbench.tools.bundle import write_bundle

    names = write_bundle(suite, out, results, tables or (), seeds or (), overrides or ())
    say(f"Wrote {out}, with the tables {', '.join(names)}. To rebuild them: uavbench report {out}")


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
