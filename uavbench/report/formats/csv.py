"""Tables as CSV: the measured rows, with a number to a cell."""

import csv
import io

from uavbench.report.table import Table
from uavbench.util.progress import printable


def to_csv(table: Table) -> str:
    """Return the table's data as the text of a CSV file."""
    keys = list(dict.fromkeys(key for row in table.data for key in row))
    text = io.StringIO()
    # Text is always quoted, so that a spreadsheet which splits at semicolons cannot start a cell inside it.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([map(_cell, keys), *([_cell(row.get(key)) for key in keys] for row in table.data)])
    return text.getvalue()


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return round(value, 6) if isinstance(value, float) else value
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # or it would be a formula
