"""Tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from tabulate import tabulate

from uavbench.report.table import Number, Row, Table
from uavbench.util.progress import printable

# An underscore inside a word is no emphasis, and a dot only makes a link after "www".
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|(?!\d\d:)\w+:)|(?<=www)\.")
_BLOCK_START = re.compile(r"^(\d*)([-+=.)])")


def escape(text: str) -> str:
    return _MARKUP.sub(lambda match: "\\" + match[0], printable(text).strip())


def to_markdown(table: Table, figures: Sequence[tuple[str, str]] = ()) -> str:
    """Each figure is a caption and its path without a suffix."""
    rows = [[_cell(cell, row) for cell in row.cells] for row in table.rows]
    alignment = ["left" if n < table.text_columns else "right" for n in range(len(table.headers))]
    grid = tabulate(
        rows, list(map(escape, table.flat_headers)), "pipe", disable_numparse=True, colalign=alignment
    )
    notes = "\n".join(f"- {_paragraph(note)}" for note in table.notes)
    parts = [f"## {escape(table.title)}", _paragraph(table.caption), grid, notes]
    for caption, path in figures:
        parts.append(
            f"![{escape(caption)}]({quote(path)}.png)\n\n{_paragraph(caption)} ([PDF]({quote(path)}.pdf))"
        )
    return "\n\n".join(filter(None, parts)) + "\n"


def _paragraph(text: str) -> str:
    return _BLOCK_START.sub(r"\1\\\2", escape(text))


def _cell(cell: str, row: Row) -> str:
    if isinstance(cell, Number) and cell.is_best:
        return f"**{cell.value}**{cell.removeprefix(cell.value)}"
    return f"*{escape(cell)}*" if row.quoted and cell.strip() else escape(cell)
