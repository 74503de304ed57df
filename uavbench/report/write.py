"""A suite's tables as files, from stored records alone."""

from pathlib import Path

from uavbench.files import write_text
from uavbench.grid import Grid
from uavbench.report.comparison import comparison_table
from uavbench.report.datasets import statistics_table
from uavbench.report.markdown import to_markdown
from uavbench.report.table import Table
from uavbench.store import tables_folder

KINDS = {"comparison": comparison_table, "dataset": statistics_table}


def write_tables(grid: Grid, out: Path | None = None) -> dict[Path, Table]:
    folder = out or tables_folder(grid.results, grid.suite.name)
    tables = {folder / f"{name}.md": KINDS[spec.kind](grid, name) for name, spec in grid.suite.tables.items()}
    for path, table in tables.items():
        write_text(path, to_markdown(table))
    return tables
